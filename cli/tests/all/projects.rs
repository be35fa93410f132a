//! `heddle new`, `build`, `inspect` and `run --watch`. The manual's pages run each template.

use crate::support::{Process, Project, Signal, raw_plugin, renamed, testing_plugin, wait_for};
use std::fs;

fn made(language: &str) -> Project {
    let project = Project::new();
    project.heddle(&["new", "mine", "--lang", language]).succeeds().prints("cd mine\n  heddle run");
    project
}

fn edit(project: &Project, path: &str, old: &str, new: &str) {
    let text = fs::read_to_string(project.path(path)).unwrap();
    assert!(text.contains(old), "{text}");
    project.file(path, text.replace(old, new));
}

#[test]
fn new_refuses_a_name_that_would_not_build_and_a_folder_that_is_in_use() {
    let project = Project::new();
    project.file("used/notes.txt", "mine").file("cloned/.git/HEAD", "");
    let cases = [
        ("used", "already exists"),
        ("used/notes.txt", "cannot be a project's name"),
        ("1st", "cannot be a project's name"),
        ("a\"b", "cannot be a project's name"),
        ("heddle", "choose another name"),
    ];
    for (name, cause) in cases {
        project.heddle(&["new", name]).exits(2).says(cause);
    }
    project.heddle(&["new", "x", "--lang", "go"]).exits(2).says("rust, python, c");
    assert_eq!(project.files(""), ["cloned/.git/HEAD", "used/notes.txt"]);
    project.heddle(&["new", "cloned"]).succeeds();
    project.heddle(&["new", "my plugins/one"]).succeeds().prints("cd 'my plugins/one'");
}

#[test]
fn a_missing_toolchain_gets_the_command_that_installs_it() {
    let cases = [
        ("rust", "rustup target add wasm32-wasip2"),
        ("python", "/bin/pip install componentize-py=="),
        ("c", "sudo apt-get install clang lld wasi-libc libclang-rt-dev-wasm32"),
    ];
    for (language, install) in cases {
        let project = Project::new();
        let bare = |args: &[&str]| {
            let mut command = project.command(args);
            command.env("PATH", project.path("none")).env("XDG_CACHE_HOME", project.path("none"));
            command.env_remove("HEDDLE_WASM_TOOLCHAIN").env_remove("WASI_SDK_PATH");
            Process::start(&mut command).finish()
        };
        bare(&["new", "mine", "--lang", language]).succeeds().prints(install);
        for command in ["build", "run", "test"] {
            bare(&[command, "mine"]).exits(2).says("H0230").says(install);
        }
    }
}

#[test]
fn a_fresh_clone_gets_its_sdk_and_is_built_again_only_after_an_edit() {
    let project = made("c");
    fs::remove_dir_all(project.path("mine/.heddle")).unwrap();
    project.file("mine/step.h", "#define STEP 1\n");
    edit(&project, "mine/src/plugin.c", "heddle_int(1)", "heddle_int(STEP)");
    edit(
        &project,
        "mine/src/plugin.c",
        "#include <ctype.h>",
        "#include <ctype.h>\n#include \"../step.h\"",
    );
    project.heddle(&["build", "mine"]).succeeds().says("Building").prints("mine/target/mine.wasm");
    assert!(
        !project.heddle(&["run", "mine"]).succeeds().prints("the\t4").stderr.contains("Building")
    );
    project.file("mine/step.h", "#define STEP 10\n");
    project.heddle(&["run", "mine"]).succeeds().prints("the\t40");
}

#[test]
fn a_compile_error_is_shown_as_the_compiler_wrote_it() {
    let project = made("c");
    project.file("mine/src/more.c", "int broken(void) {\n    return absent;\n}\n");
    let said = "src/more.c:2:12: error: use of undeclared identifier 'absent'\n";
    project.heddle(&["build", "mine"]).exits(2).says(said).says("    return absent;\n");
    project.file(
        "mine/src/more.c",
        "int absent(void);\n__attribute__((constructor)) void f(void) { absent(); }",
    );
    project.heddle(&["run", "mine"]).exits(2).says("undefined symbol: absent");
}

#[test]
fn a_python_plugin_that_cannot_be_imported_says_where() {
    let project = made("python");
    project.file("mine/src/plugin.py", "import heddle\n\ndef broken(:\n");
    let outcome = project.heddle(&["run", "mine"]).exits(2);
    outcome.says("File \"src/plugin.py\", line 3\n    def broken(:\n").says("SyntaxError");
    edit(&project, "mine/pyproject.toml", "dependencies = []", "dependencies = 'idna'");
    project
        .heddle(&["build", "mine"])
        .exits(2)
        .says("`dependencies` in pyproject.toml must be a list");
}

#[test]
fn watch_runs_again_after_each_save_even_a_faulty_one() {
    let project = made("c");
    let mut watch = project.start(&["run", "mine", "--watch", "--set", "output=out"]);
    let has = |line: &str| {
        let found = || {
            let files = project.path("out").read_dir().ok()?.flatten();
            files.flat_map(|it| fs::read_to_string(it.path())).find(|text| text.contains(line))
        };
        wait_for(line, found);
    };
    watch.wait_for_stderr("Waiting for a change");
    has("the\t4\n");
    edit(&project, "mine/src/plugin.c", "heddle_int(1)", "heddle_int(two)");
    watch.wait_for_stderr("undeclared identifier 'two'");
    edit(&project, "mine/job.toml", "[vertex.count]", "[vertex.count");
    watch.wait_for_stderr("not valid TOML");
    edit(&project, "mine/job.toml", "[vertex.count", "[vertex.count]");
    edit(&project, "mine/src/plugin.c", "two", "2");
    has("the\t8\n");
    watch.signal(Signal::INT);
    watch.finish().succeeds();
    assert!(project.leftovers().is_empty());
}

#[test]
fn watch_stops_a_job_that_is_running_and_replaces_no_output_but_its_own() {
    let project = Project::sample("testing.misbehave", "how = 'spin'");
    project.file("kept/part-0", "earlier").file("kept/_SUCCESS", "");
    let mut watch = project.start(&["run", "--watch"]);
    watch.wait_for_stderr("misbehaving in task");
    edit(&project, "job.toml", "output = \"out\"", "output = \"kept\"");
    watch.wait_for_stderr("Waiting for a change");
    watch.signal(Signal::TERM);
    watch.finish().succeeds().says("overwrite");
    assert_eq!(project.output_bytes("kept"), b"earlier");
}

#[test]
fn inspect_shows_offers_imports_needs_and_the_version() {
    let (project, plugin) = (Project::new(), testing_plugin().to_str().unwrap());
    let text = project.heddle(&["inspect", plugin]).succeeds();
    text.prints("Interface version: 1.0.0").prints("group_sizes").prints("lists under `http`");
    let found = project.heddle(&["inspect", plugin, "--json"]).succeeds().json();
    let grouped =
        serde_json::json!({ "name": "group_sizes", "kind": "processor", "traits": ["grouped"] });
    assert!(found["offers"].as_array().unwrap().contains(&grouped));
    assert!(found["imports"]["heddle:plugin/http@1.0.0"].to_string().contains("send"));
    assert!(found["memory_bytes"].as_u64() >= Some(1 << 20));

    let raw = project.heddle(&["inspect", raw_plugin().to_str().unwrap(), "--json"]).json();
    assert!(!raw["may_use"].to_string().contains("http"), "{raw}");
    project
        .file("text.wasm", "hello")
        .heddle(&["inspect", "text.wasm"])
        .exits(2)
        .says("not a WebAssembly");
}

#[test]
fn a_missing_export_or_unknown_import_is_refused_by_name_before_anything_runs() {
    let cases = [
        ("plugin/processor", "plugin/professor", "does not export the interface `processor`"),
        ("end-input", "end-later", "does not export the function `processor.end-input`"),
        ("unfinished", "unfastened", "its `processor.process-groups` has the wrong type"),
        ("heddle:plugin/streams", "vendor:clocks/streams", "imports `vendor:clocks/streams@1.0.0`"),
    ];
    let project = made("c");
    project.heddle(&["build", "mine", "--output", "good.wasm"]).succeeds();
    project.job("plugins.bad = 'bad.wasm'\n[vertex.v]\nprocessor = 'bad.split'\ninput.path = 'in'");
    for (old, new, cause) in cases {
        project.file("bad.wasm", renamed(&project.path("good.wasm"), old, new));
        let fix = if cause.starts_with("imports") { "remove" } else { "export `heddle:plugin/" };
        project.heddle(&["check"]).exits(2).says(cause).says(&format!("fix: {fix}"));
        project.heddle(&["inspect", "bad.wasm"]).exits(2).says(cause).prints("IMPORTS");
    }
}
