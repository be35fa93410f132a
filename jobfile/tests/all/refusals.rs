//! Mistakes in job files, each refused at its line with advice.

use crate::support::{COPY, Tree};

const VERTICES: &str = r#"params = { input = "data", tasks = 2 }
vertex.first.processor = "stock.pass"
vertex.first.input.path = "in"
[vertex.second]
processor = "stock.count"
"#;

#[test]
fn a_message_quotes_the_line_and_suggests_the_fix() {
    let error = Tree::new().refuses(COPY.replace("processor", "procesor"), &["procesor"]);
    let expected = r#"error: H0101: unknown key `procesor`
 --> ../job/job.toml:4:1
  |
4 | procesor = "stock.pass"
  | ^^^^^^^^
  |
  = fix: did you mean `processor`?"#;
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_mistake_in_a_vertex_is_refused_at_its_line() {
    let cases: &[(&str, &[&str])] = &[
        ("colour = 1", &["unknown key `colour`", "`processor`, `input`, `from`"]),
        ("input = { pth = 'a' }", &["unknown key `pth`", "did you mean `path`?"]),
        ("input = 'a'", &["`input` must be a table", "input = { path ="]),
        ("input = {}", &["`input` has no `path`"]),
        ("input.path = '${inptu}'", &["unknown parameter `inptu`", "did you mean `input`?"]),
        ("input.path = '${input'", &["no closing"]),
        ("input = { path = 'a', format = 'line' }", &["unknown format", "did you mean `lines`?"]),
        ("input.initializer = 'stock.pass'", &["has no `path`"]),
        (
            "output = { path = 'o', committer = 'stock.pass' }\nfrom.first.route = 'hash'",
            &["no committer", "`processor`"],
        ),
        (
            "output = { path = 'o', committer = 'stok.files' }\nfrom.first.route = 'hash'",
            &["did you mean `stock`?"],
        ),
        ("output = { path = 'o', committer = 'files' }", &["PLUGIN.NAME"]),
        ("output = { path = 'o', overwrite = 'yes' }", &["true or false, not `yes`"]),
        ("output.path = '-'\nfrom.first.route = 'hash'", &["only with `heddle run`"]),
        (
            "outputs = { a.path = 'o', b.path = 'o/b' }\nfrom.first.route = 'hash'",
            &["overlaps the output"],
        ),
        ("outputs = { a.path = 'o', b = { path = 'o', overwrite = true } }", &["other settings"]),
        ("from.frist.route = 'hash'", &["unknown vertex `frist`", "did you mean `first`?"]),
        ("from.first.route = 'round_robin'", &["did you mean `round-robin`?"]),
        ("from.first = {}", &["`first` has no `route`"]),
        ("from.first = { route = 'range', sorted = false }", &["always sorted"]),
        ("from.second.route = 'hash'", &["cycle: `second -> second`"]),
        ("from.first = { route = 'hash', name = 'input' }\ninput.path = 'a'", &["two inputs"]),
        ("parallelism = 2\nfrom.first.route = 'forward'", &["cannot have `parallelism`"]),
        ("parallelism = 0", &["from 1 to 1000000, not 0"]),
        ("parallelism = '${input}'", &["whole number", "not `data`"]),
        ("parallelism = 99999999999999999999", &["64 bits"]),
        ("max_attempts = 1.5", &["from 1 to 100, not 1.5"]),
        ("memory = 512", &["\"2MiB\" to \"4GiB\", not 512"]),
        ("call_timeout = 30", &["a duration"]),
        ("config = [1]", &["must be a table, not an array"]),
        ("config.ratio = nan", &["finite"]),
        ("processor = 'again'", &["not valid TOML", "duplicate key"]),
        ("[vertex.third]", &["`third` has no `processor`"]),
        ("[vertex.'a/b']", &["`a/b` cannot be a name"]),
        ("[vertexes.a]", &["did you mean `vertex`?"]),
        ("from.first.route = 'round-robin'", &["can spread a key"]),
    ];
    for (mistake, parts) in cases {
        let error = Tree::new().refuses(format!("{VERTICES}{mistake}"), parts);
        assert_eq!(error.line(), Some(6), "{error}");
    }
}

#[test]
fn a_mistake_above_the_vertices_is_refused_at_its_line() {
    let cases: &[(&str, &[&str])] = &[
        ("nmae = 'a'", &["did you mean `name`?"]),
        ("name = ''", &["cannot be a name"]),
        ("name = 5", &["text in quotes, not 5"]),
        ("commit = 'never'", &["`job`, `vertex`"]),
        ("plugins.mine = 'my.wsam'", &["cannot find the plugin `mine`", "mean `my.wasm`?"]),
        ("plugins.stock = 'my.wasm'", &["comes with Heddle"]),
        ("files.table = 'absent'", &["cannot find the side file `table`"]),
        ("files.table = '.'", &["is a folder"]),
        ("files.table.txt = 'my.wasm'", &["in quotes"]),
        ("params = { a = '${b}', b = 'c' }", &["cannot use other parameters"]),
        ("params.list = []", &["not an array"]),
        ("= 1", &["not valid TOML"]),
    ];
    for (mistake, parts) in cases {
        let text = format!("{mistake}\nvertex.a.processor = 'stock.pass'");
        let error = Tree::new().refuses(text, parts);
        assert_eq!(error.line(), Some(1), "{error}");
    }
}

#[test]
fn an_unknown_processor_gets_the_nearest_or_a_list() {
    let tree = Tree::new();
    tree.refuses(COPY.replace(".pass", ".cuont"), &["no processor named `cuont`", "mean `count`?"]);
    tree.refuses(
        COPY.replace(".pass", ".shuffle"),
        &["processors in `stock`: `pass`, `call`, `count`"],
    );
}

#[test]
fn a_cycle_is_spelled_out_in_the_direction_of_the_data() {
    let text = r#"
        vertex.end = { processor = "stock.pass", from.a.route = "hash" }
        vertex.a = { processor = "stock.pass", from.c.route = "hash" }
        vertex.b = { processor = "stock.pass", from.a.route = "hash" }
        vertex.c = { processor = "stock.pass", from.b.route = "hash" }
    "#;
    assert_eq!(Tree::new().refuses(text, &["`a -> b -> c -> a`"]).line(), Some(4));
}

#[test]
fn set_must_name_a_parameter_and_fit_its_type() {
    Tree::new().set("inptu", "a").refuses(VERTICES, &["--set names `inptu`", "mean `input`?"]);
    Tree::new().set("tasks", "1.5").refuses(VERTICES, &["`1.5`, which is not a whole number"]);
}

#[test]
fn a_job_needs_a_vertex() {
    Tree::new().refuses("", &["no vertices"]);
}

const READERS: &str = "plugins.my = 'my.wasm'
vertex.a = { processor = 'stock.pass', input.path = 'a' }
vertex.b = { processor = 'stock.pass', input.path = 'b' }
[vertex.last]
output.path = 'out'
";

#[test]
fn a_forgotten_from_is_refused() {
    let unfed = "vertex `last` has no `input` and no `from`";
    let cases = [
        ("processor = 'my.count'", unfed, 4),
        ("processor = 'stock.count'\nparallelism = 2", unfed, 4),
        ("processor = 'my.count'\nparallelism = 2", "nothing reads vertex `a`", 2),
        ("processor = 'my.count'\nfrom.a.route = 'hash'", "add `from.b`", 3),
    ];
    for (last, part, line) in cases {
        assert_eq!(Tree::new().refuses(format!("{READERS}{last}"), &[part]).line(), Some(line));
    }
    let generator = "plugins.my = 'my.wasm'
        vertex.make = { processor = 'my.pass', parallelism = 2, output.path = 'out' }";
    assert_eq!(Tree::new().plan(generator).vertices.len(), 1);
}

#[test]
fn sorted_edges_whose_keys_cannot_meet_are_refused() {
    let cases = [
        ("hash", "round-robin", false),
        ("range", "round-robin", false),
        ("round-robin", "round-robin", false),
        ("range", "hash", false),
        ("range", "forward", false),
        ("range", "plugin", false),
        ("range", "range", true),
        ("range", "broadcast", true),
        ("round-robin", "broadcast", true),
        ("hash", "forward", true),
    ];
    for (first, second, allowed) in cases {
        for (a, b) in [(first, second), (second, first)] {
            let planned = Tree::new().try_plan(format!(
                "{READERS}processor = 'stock.count'
                 from.a = {{ route = '{a}', sorted = true }}
                 from.b = {{ route = '{b}', sorted = true }}"
            ));
            let apart = planned.err().map(|error| error.to_string().contains("different tasks"));
            assert_eq!(apart, (!allowed).then_some(true), "{a} and {b}");
        }
    }
}

#[test]
fn groups_of_part_of_a_key_must_be_asked_for() {
    let job = |rest: &str| {
        format!("{READERS}processor = 'stock.count'\nfrom.a.route = 'broadcast'\n{rest}")
    };
    for route in ["forward", "round-robin"] {
        let edge = format!("from.b.route = '{route}'");
        Tree::new().refuses(job(&edge), &["can spread a key over many tasks", "`sorted = true`"]);
        assert!(Tree::new().plan(job(&format!("{edge}\nfrom.b.sorted = true"))).edges[1].sorted);
    }
    assert!(Tree::new().plan(job("from.b.route = 'round-robin'\nparallelism = 1")).edges[1].sorted);
}
