//! What paths are relative to, and which outputs would do harm.

use crate::support::{COPY, Tree};

fn input_base(tree: &Tree, text: &str) -> String {
    tree.plan(text).vertices.remove(0).input.unwrap().path.unwrap().base
}

#[test]
fn paths_in_the_file_are_relative_to_it() {
    let tree = Tree::new();
    assert_eq!(input_base(&tree, COPY), tree.path("job"));
    assert_eq!(tree.plan(COPY).outputs[0].path, tree.path("job/out"));
}

#[test]
fn paths_that_start_with_a_set_value_are_relative_to_the_caller() {
    let tree = Tree::new().set("input", "logs").set("output", "new/../out/");
    assert_eq!(tree.plan(COPY).outputs[0].path, tree.path("caller/out"));
    for (path, base) in [("${input}", "caller"), ("${input}/a", "caller"), ("a/${input}", "job")] {
        assert_eq!(input_base(&tree, &COPY.replace("${input}", path)), tree.path(base), "{path}");
    }
}

#[test]
fn paths_that_cannot_mean_what_was_intended_are_refused() {
    for (name, path, part) in [
        ("output", "", "empty"),
        ("output", "/", "cannot be `/`"),
        ("output", "~/out", "home folder"),
        ("output", "gs://bucket/out", "URL"),
        ("output", "a\0b", "NUL"),
        ("output", &"a/".repeat(3000), "4096 bytes"),
        ("input", "-", "standard input"),
    ] {
        Tree::new().set(name, path).refuses(COPY, &[part]);
    }
}

#[test]
fn an_output_never_holds_the_input() {
    for input in ["out", "out/", "out/a.txt", "out/*.txt", "other/../out", "link/a.txt"] {
        let tree = Tree::new().set("input", input).set("output", "out");
        tree.write("caller/out/a.txt", "");
        std::os::unix::fs::symlink("out", tree.path("caller/link")).unwrap();
        tree.refuses(COPY, &["would replace the input"]);
    }
}

#[test]
fn overwriting_is_refused_where_the_input_could_have_files() {
    let cases = [
        ("data", "data/out", true),
        (".", "out", true),
        ("data/*", "data/out", true),
        ("data/o*/part-*", "data/out", true),
        ("data/**/*.txt", "data/a/out", true),
        ("data", "data/_out", false),
        ("data", "data-out", false),
        ("*.txt", "out", false),
        ("data/2024-*/log", "data/out", false),
    ];
    for (input, output, refused) in cases {
        let tree = Tree::new().set("input", input).set("output", output);
        tree.plan(COPY);
        let message = tree.overwriting().try_plan(COPY).err().map(|error| error.to_string());
        let overlaps = message.map(|message| message.contains("part of the input"));
        assert_eq!(overlaps, refused.then_some(true), "{input} and {output}");
    }
}

#[test]
fn overwriting_spares_the_job_and_its_files() {
    let tree = Tree::new().set("input", "data").set("output", "../job").overwriting();
    tree.refuses(COPY, &["would overwrite the job file"]);
    let tree = Tree::new().set("output", ".").overwriting();
    tree.refuses(format!("files.a = '../caller/note'{COPY}"), &["overwrite the side file"]);
    tree.refuses(format!("plugins.a = '../caller/note'{COPY}"), &["overwrite the plugin"]);
}

#[test]
fn an_empty_parameter_cannot_stand_for_a_name_in_an_output() {
    let job = |path| COPY.replace("\"${output}\"", &format!("'{path}'"));
    let tree = Tree::new().set("output", "");
    for path in ["out/${output}", "${output}/out", "a/${output}/b", "a/${output}${output}/"] {
        tree.refuses(job(path), &["the parameter `output` is empty", "--set output=VALUE"]);
    }
    for path in ["out${output}", "./${output}out/", "out/$${output}"] {
        assert!(tree.plan(job(path)).outputs[0].path.starts_with(&tree.path("job/out")));
    }
}
