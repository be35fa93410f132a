//! What each release built, stored and answered must still work. `docs/compatibility.md` has the
//! promises, and `cargo xtask fixtures` keeps the releases.

mod answers;
mod release;

use crate::support::service::Service;
use crate::support::{Cluster, Project, repository, shared_folder, wait_for};
use release::Release;
use std::fs;

/// The committed lines of each output below `out/JOB`, as in `expected/JOB.txt`.
fn outputs(project: &Project, job: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for output in project.path(&format!("out/{job}")).read_dir().unwrap() {
        let name = output.unwrap().file_name().into_string().unwrap();
        let committed = project.committed(&format!("out/{job}/{name}"));
        lines.extend(committed.iter().map(|line| format!("{name}: {line}")));
    }
    lines.sort();
    lines
}

fn expected(release: &Release, job: &str) -> Vec<String> {
    release.text(&format!("expected/{job}.txt")).lines().map(str::to_owned).collect()
}

/// Gives a stream that goes on from the stored one the rest of its input.
fn finish_stream(release: &Release, cluster: &Cluster, id: &str) {
    let (project, expected) = (&release.project, expected(release, "stream"));
    project.append("data/events/events.txt", &release.text("data/later-events.txt"));
    wait_for("the last watermark", || {
        let job = cluster.status(id);
        assert!(job["ended_at_ms"].is_null(), "{job:#}");
        let mut vertices = job["vertices"].as_array()?.iter();
        let tally = vertices.find(|vertex| vertex["name"] == "tally")?;
        (tally["metrics"]["watermark"].as_i64()? >= 100_000).then_some(())
    });
    cluster.pass_a_checkpoint(id);
    cluster.heddle(&["suspend", id]).succeeds();
    assert_eq!(outputs(project, "stream"), expected);
}

/// With the plugins that the release built, or those that are now in their place.
fn run_batch(release: &Release) {
    let outcome = release.project.heddle(&["run", "batch.toml", "--json"]).succeeds();
    assert_eq!(outputs(&release.project, "batch"), expected(release, "batch"));
    let metrics = &outcome.vertex("split")["metrics"];
    assert_eq!([&metrics["dead_letters"], &metrics["counters"]["lines"]], [2, 3]);
    assert_eq!(metrics["accumulators"]["lengths"]["count"], 10);
}

fn rebuild_plugins(project: &Project) {
    // The same folder each time, so that cargo finds the dependencies built.
    let home = shared_folder().join("compatibility");
    let turn = fs::File::create(home.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    let home = home.to_str().unwrap();
    let versions = fs::read(repository("plugins/Cargo.lock")).unwrap();
    project.file(&format!("{home}/rust/Cargo.lock"), versions);
    for language in ["rust", "c"] {
        let (folder, output) = (format!("{home}/{language}"), format!("{language}.wasm"));
        // It is absent the first time.
        let _ = fs::remove_dir_all(format!("{folder}/src"));
        for name in project.files(language) {
            let source = fs::read(project.path(language).join(&name)).unwrap();
            project.file(&format!("{folder}/{name}"), source);
        }
        project.heddle(&["build", &folder, "--output", &output]).succeeds();
    }
}

#[test]
fn built_plugins_and_job_files_give_the_same_output() {
    for release in Release::all() {
        run_batch(&release);

        let service = Service::start(None);
        let url = format!("url={}", service.url);
        let run = ["run", "services.toml", "--secrets", "secrets", "--set", &url];
        release.project.heddle(&run).succeeds();
        assert_eq!(outputs(&release.project, "services"), expected(&release, "services"));
        assert!(service.seen().requests.contains(&"GET /the Bearer open sesame".into()));
    }
}

#[test]
fn a_suspended_stream_resumes_to_exact_output() {
    for release in Release::all() {
        let (cluster, id) = (release.cluster(), release.job("stream"));
        assert_eq!(cluster.status(&id)["state"], "suspended");
        cluster.heddle_as("acme", &["resume", &id]).succeeds();
        finish_stream(&release, &cluster, &id);
    }
}

#[test]
fn plugins_build_from_their_old_sources_and_rescale_from_the_old_savepoint() {
    for release in Release::all() {
        rebuild_plugins(&release.project);
        run_batch(&release);

        let (cluster, old) = (release.cluster(), release.job("stream"));
        cluster.heddle(&["cancel", &old]).succeeds();
        cluster.heddle(&["wait", &old]).exits(1);
        cluster.heddle(&["delete", &old]).succeeds();
        let submit = ["submit", "stream.toml", "--detach", "--from", "kept", "--set", "tasks=3"];
        let id = cluster.heddle_as("acme", &submit).succeeds().stdout;
        finish_stream(&release, &cluster, id.trim());
    }
}

#[test]
fn every_command_and_flag_is_still_known() {
    for release in Release::all() {
        let flags = release.text("flags.txt");
        assert!(flags.contains("\nrun --set VALUE\n"), "{flags}");
        for line in flags.lines() {
            let heddle = |line: &str| release.project.heddle(&Vec::from_iter(line.split(' ')));
            match line.strip_suffix(" VALUE") {
                Some(line) => heddle(line).exits(2).says("a value is required for"),
                None => heddle(&format!("{line} --help")).succeeds(),
            };
        }
    }
}
