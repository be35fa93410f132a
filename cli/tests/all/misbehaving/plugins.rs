//! The jobs in `cli/tests/misbehaving`, whose README gives their format.

use crate::support::wait_for;
use crate::support::{Cluster, Outcome, Process, Project, raw_plugin, repository, shared_folder};
use heddle_proto::BlobHash;
use std::fs;
use std::path::{Path, PathBuf};

struct Case {
    name: String,
    file: PathBuf,
    code: String,
    words: String,
}

fn cases() -> Vec<Case> {
    let files = repository("cli/tests/misbehaving").read_dir().unwrap();
    let jobs = files.map(|it| it.unwrap().path()).filter(|it| it.extension().unwrap() == "toml");
    let case = |file: PathBuf| {
        let text = fs::read_to_string(&file).unwrap();
        let (code, words) = text.lines().next().unwrap()[2..].split_once(": ").unwrap();
        let name = file.file_stem().unwrap().to_str().unwrap().into();
        Case { name, code: code.into(), words: words.into(), file }
    };
    jobs.map(case).collect()
}

fn assemble(fields: &str) -> Vec<u8> {
    let around = fs::read_to_string(repository("cli/tests/misbehaving/around.wat")).unwrap();
    wat::parse_str(around.replace("(; FIELDS ;)", fields)).unwrap()
}

/// A client's cache that has all the shared one's code, and that of `raw` for `component`.
fn forge_cache(cache: &Path, component: &[u8]) {
    let raw = BlobHash::of(&fs::read(raw_plugin()).unwrap()).to_string();
    let own = BlobHash::of(component).to_string();
    for file in shared_folder().join("cache").read_dir().unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        // An earlier run's worker has compiled the component itself.
        if !name.starts_with(&own) {
            std::os::unix::fs::symlink(file.path(), cache.join(name.replace(&raw, &own))).unwrap();
        }
    }
}

fn submit(project: &Project, cluster: &Cluster, case: &Case) -> Outcome {
    let mut command = project.command(&["submit", case.file.to_str().unwrap(), "--json"]);
    command.args(["--am", &cluster.address, "--identity", "_cluster/admin.pem"]);
    command.args(["--set", &format!("output={}", case.name)]);
    let cache = tempfile::tempdir().unwrap();
    if let Ok(fields) = fs::read_to_string(case.file.with_extension("wat")) {
        let component = assemble(&fields);
        forge_cache(cache.path(), &component);
        project.file("forged.wasm", component);
        command.args(["--set", "plugin=forged.wasm"]).env("HEDDLE_CACHE", cache.path());
    }
    Process::start(&mut command).finish()
}

#[test]
fn each_misbehaving_plugin_ends_only_its_own_job_and_is_told_the_limit() {
    let project = Project::with_job("[vertex.v]\nprocessor = \"raw.valid\"\ninput.path = 'in'");
    project.file("in/lines", "warp\n").heddle(&["check", "job.toml"]).succeeds();
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--slots", "3", "--compile-time", "2s"]);
    cluster.wait_for_workers(1);
    project.job(
        "[stream]\n[vertex.good]\nprocessor = 'stock.pass'\nparallelism = 1\n\
         input = { path = 'in', follow = true }\noutput.path = 'out'",
    );
    let neighbour = cluster.detach(&[]);

    let (cases, mut wrong) = (cases(), Vec::new());
    for case in &cases {
        let outcome = submit(&project, &cluster, case);
        let job: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
        let message = job["failure"]["message"].as_str().unwrap_or_default();
        if job["failure"]["code"] != *case.code || !message.contains(&case.words) {
            wrong.push(format!("{}: {}", case.name, outcome.stderr));
        }
        assert!(!project.path(&case.name).exists(), "{} left output", case.name);
        project.append("in/lines", "warp\n");
    }
    assert!(cases.len() >= 25 && wrong.is_empty(), "{}", wrong.join("\n"));

    wait_for("the neighbour", || (project.committed("out").len() > cases.len()).then_some(()));
    assert_eq!(project.committed("out"), vec!["warp"; cases.len() + 1]);
    let neighbour = cluster.heddle(&["status", &neighbour, "--json"]);
    assert_eq!(neighbour.json()["state"], "running");
    assert_eq!(neighbour.vertex("good")["failed_attempts"], 0);
    cluster.wait_for_workers(1);
}

#[test]
fn a_plugin_that_would_take_unmetered_memory_is_refused() {
    let globals = "(global (mut i32) (i32.const 0))".repeat(5_000);
    let fields =
        format!("(core module $m {globals}) {}", "(core instance (instantiate $m))".repeat(900));
    let project = Project::with_job(
        "plugins.bad = 'bad.wasm'\n[vertex.v]\nprocessor = 'bad.any'\ninput.path = 'job.toml'",
    );
    project.file("bad.wasm", assemble(&fields)).run(&[]).exits(2).says("more than 4,000,000");
}
