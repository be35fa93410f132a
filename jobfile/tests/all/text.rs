//! Job files as editors save them, and at the limits of size.

use crate::support::{COPY, Tree};
use heddle_jobfile::JobFile;

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let (tree, text) = (Tree::new(), format!("{COPY}config.text = '''a\nb'''\n"));
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(tree.plan(saved(&text)), tree.plan(&text));
    assert_eq!(tree.refuses(saved(&COPY.replace("processor", "é")), &["é"]).line(), Some(4));
}

#[test]
fn other_encodings_are_named() {
    let utf16 = format!("\u{feff}{COPY}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    Tree::new().refuses(utf16, &["UTF-16", "save it as UTF-8"]);
    Tree::new().refuses(b"\nname = 'caf\xe9'", &["line 2 is not valid UTF-8"]);
}

#[test]
fn a_folder_stands_for_its_job_file_and_a_near_miss_is_suggested() {
    let tree = Tree::new();
    tree.plan(COPY);
    let load = |path: &str| JobFile::load(path.as_ref(), tree.options.clone());
    load("../job").unwrap();
    let message = load("../job/job.tmol").unwrap_err().to_string();
    assert!(message.contains("did you mean `job.toml`?"), "{message}");
}

#[test]
fn control_characters_do_not_reach_the_message() {
    for mistake in ["\"\\u001b[2J\\n\" = 1", "a = '\x1b[2J'"] {
        let message = Tree::new().refuses(mistake, &["[2J"]).to_string();
        assert!(!message.contains('\x1b'), "{message:?}");
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let vertex = |n| format!("vertex.v{n}.processor = 'stock.pass'\n");
    let edges: String = (0..65).map(|n| format!("vertex.v65.from.v{n}.route = 'hash'\n")).collect();
    let config = |value: String| format!("{COPY}config.a = {value}");
    let repeating = |times| {
        let (value, uses) = ("x".repeat(1 << 19), "${a}".repeat(times));
        format!("params.a = '{value}'\n{}vertex.v0.config.a = '{uses}'", vertex(0))
    };
    let dotted = ["a"; 70].join(".");
    let cases = [
        ("#".repeat((1 << 20) + 1), "over 1 MiB"),
        ((0..1001).map(vertex).collect(), "at most 1000 vertices"),
        ((0..66).map(vertex).collect::<String>() + &edges, "over 64 inputs"),
        (config("[".repeat(33) + &"]".repeat(33)), "at most 32 deep"),
        (config(format!("{{ {dotted} = ").repeat(70) + "1" + &"}".repeat(70)), "32 deep"),
        (config("[".repeat(500_000)), "not valid TOML"),
        (format!("{} = 1", "k".repeat(500_000)), "unknown key"),
        (repeating(3), "config is over 1 MiB"),
        (repeating(100_000), "over 16 MiB"),
    ];
    for (text, part) in cases {
        let message = Tree::new().refuses(text, &[part]).to_string();
        assert!(message.len() < 2000, "{part}: {} bytes", message.len());
    }
}

#[test]
fn the_longest_chain_of_vertices_is_planned() {
    let link = |n: usize| {
        format!("vertex.v{n} = {{ processor = 'stock.pass', from.v{}.route = 'hash' }}\n", n + 1)
    };
    let text = (0..999).map(link).collect::<String>()
        + "vertex.v999 = { processor = 'stock.pass', input.path = 'in' }";
    assert_eq!(Tree::new().plan(text).vertices[0].name, "v999");
}

#[test]
fn a_damaged_file_gives_a_valid_plan_or_a_message() {
    const PIECES: &[&str] =
        &["", "\n", "\r", "\"", "'", "${", "}", "[", "]", ".", "=", "é", "\u{feff}", "\t", "\0"];
    let (tree, mut random) = (Tree::new(), fastrand::Rng::with_seed(7));
    for _ in 0..1000 {
        let mut text = COPY.to_owned();
        for _ in 0..random.usize(1..4) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, PIECES[random.usize(..PIECES.len())]);
        }
        match tree.try_plan(&text) {
            Ok(plan) => assert_eq!(plan.check(), Ok(())),
            Err(error) => assert!(error.to_string().starts_with("error: H0101: "), "{error}"),
        }
    }
}
