use crate::PLUGIN;
use heddle::testing::Harness;

fn selected(pattern: &str) -> heddle::Result<String> {
    let paths = "a.txt b.log _c.txt .d.txt x/e.txt x/_y/f.txt x/z/g.txt _w/h.txt [i]{j,k}.csv";
    let input = paths.split(' ').fold(Harness::new(PLUGIN), |input, path| input.file(path, "1"));
    let tasks = input.fact("pattern", pattern).initialize("files")?;
    Ok(tasks.concat().join(" ").replace(" 0..1", ""))
}

#[test]
fn patterns_select_files_and_skip_hidden_names() {
    let cases = [
        ("", "[i]{j,k}.csv a.txt b.log x/e.txt x/z/g.txt"),
        ("*.txt", "a.txt"),
        ("**/*.txt", "a.txt x/e.txt x/z/g.txt"),
        ("x/**", "x/e.txt x/z/g.txt"),
        ("*/?.txt", "x/e.txt"),
        ("?", "x/e.txt x/z/g.txt"),
        ("_c.txt", "_c.txt"),
        ("_*", "_c.txt _w/h.txt"),
        ("*/_y/*", "x/_y/f.txt"),
        ("{b.log,x/{e,q*}.txt,b*}", "b.log x/e.txt"),
        ("{x,x/z}", "x/e.txt x/z/g.txt"),
        (r"\[i\]\{j,k\}.csv", "[i]{j,k}.csv"),
    ];
    for (pattern, files) in cases {
        assert_eq!(selected(pattern).unwrap(), files, "{pattern}");
    }
}

#[test]
fn a_pattern_that_matches_nothing_or_explodes_is_an_error() {
    let message = |pattern: &str| selected(pattern).unwrap_err().to_string();
    assert!(message("x/*.csv").starts_with("no file matches `x/*.csv`"));
    assert!(message(&"{a,b}".repeat(40)).contains("more than 1024 choices"));
}

#[test]
fn a_choice_in_braces_that_matches_nothing_is_never_silent() {
    let message = selected("{a,q}.txt").unwrap_err().to_string();
    assert!(message.starts_with("`q.txt`, which `{a,q}.txt` names, does not exist"), "{message}");
    let mut input = Harness::new(PLUGIN).file("a.txt", "1").fact("pattern", "*.{txt,log}");
    assert_eq!(input.initialize("files").unwrap(), [["a.txt 0..1"]]);
    assert_eq!(input.log(), ["no file matches `*.log`, one of the choices in `*.{txt,log}`"]);
}

#[test]
fn an_empty_input_has_no_tasks_and_a_warning() {
    let mut input = Harness::new(PLUGIN).fact("path", "in").file("_SUCCESS", "").file("a", "");
    assert!(input.initialize("files").unwrap().is_empty());
    assert_eq!(input.log(), ["the input `in` is empty"]);
}

#[test]
fn big_files_are_split_and_small_ones_grouped() {
    let input = || {
        let sizes = [("a", 2), ("b", 0), ("c", 3), ("d", 20)].into_iter();
        sizes.fold(Harness::new(PLUGIN), |input, (path, size)| input.file(path, vec![0; size]))
    };
    let in_three = [vec!["a 0..2", "c 0..3", "d 0..4"], vec!["d 4..12"], vec!["d 12..20"]];
    assert_eq!(input().fact("tasks", 3).initialize("files").unwrap(), in_three);
    assert_eq!(input().config(r#"{"task_bytes":10}"#).initialize("files").unwrap(), in_three);
    assert_eq!(input().fact("slots", 8).initialize("files").unwrap().len(), 1);
    assert_eq!(input().fact("tasks", 99).initialize("files").unwrap().len(), 25);
}
