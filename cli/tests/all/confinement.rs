//! No path takes a job out of its grants, or into the cluster's own files.

use crate::support::{Cluster, Outcome, Project, one_vertex_job};
use std::os::unix::fs::symlink;

const PRIVATE: &str = "not for acme";

/// The tenant `acme` has the folder `acme`, and others have those beside it.
fn site() -> Project {
    let project = Project::with_job(&one_vertex_job("stock.pass", ""));
    project.file("acme/in/a", "own\n").file("acme-2/a", PRIVATE).file("other/a", PRIVATE);
    project
}

fn submit(cluster: &Cluster, input: &str, output: &str) -> Outcome {
    let (input, output) = (format!("input={input}"), format!("output={output}"));
    cluster.heddle_as(
        "acme",
        &["submit", "job.toml", "--overwrite", "--set", &input, "--set", &output],
    )
}

fn link(project: &Project, name: &str, target: &str) {
    std::fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
    symlink(target, project.path(name)).unwrap();
}

#[test]
fn a_tenant_reads_nothing_beside_its_grant() {
    let project = site();
    link(&project, "acme/away", "../other");
    link(&project, "acme/file/a", "../../other/a");
    link(&project, "acme/folder/a", project.path("other").to_str().unwrap());
    link(&project, "acme/near/a", "../in/a");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--write", "acme"]);
    for input in ["acme-2", "acme*/a", "acme/../other"] {
        submit(&cluster, input, "acme/out").exits(1).says("H0112");
    }
    for input in
        ["acme/away", "acme/away/a", "acme/away/*", "acme/file", "acme/folder", "acme/aw*/a"]
    {
        submit(&cluster, input, "acme/out").exits(1).says("what the job may read");
    }
    submit(&cluster, "acme/in/{a,../../other/a}", "acme/out").exits(1).says("`..`");
    assert!(!project.path("acme/out").exists());
    submit(&cluster, "acme/near", "acme/out").succeeds();
    assert_eq!(project.output("acme/out"), ["own"]);
}

#[test]
fn a_tenant_changes_nothing_beside_its_grant() {
    let project = site();
    project.file("other/_SUCCESS", "").file("acme/out/_SUCCESS", "");
    link(&project, "acme/away", "../other");
    link(&project, "acme/out/old", "../../other");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--write", "acme", "--read", "other"]);
    for output in ["other", "acme-2", "acme/../other", "acme/away", "acme/away/new"] {
        submit(&cluster, "acme/in", output).exits(1).says("H0112");
    }
    submit(&cluster, "acme/in", "acme/out").succeeds();
    assert_eq!(project.output("acme/out"), ["own"]);
    assert_eq!(project.files("other"), ["_SUCCESS", "a"]);
}

#[test]
fn the_clusters_own_files_are_refused_under_a_grant_that_covers_them() {
    let project = site();
    link(&project, "acme/keys/a", "../../_cluster/ca.key");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--write", ".", "--read", "/proc"]);
    let own = ["ca.key", "admin.pem", "worker.pem", "*.pem", "store", "store/*", "worker-0"];
    for input in own.map(|name| format!("_cluster/{name}")).iter().map(String::as_str).chain([
        "_cluster",
        "acme/keys",
        "/proc/version",
    ]) {
        submit(&cluster, input, "out").exits(1).says("no job may use it");
    }
    for output in ["_cluster/store/new", "_cluster/worker-0/new"] {
        submit(&cluster, "acme/in", output).exits(1).says("no job may use it");
    }
    project.file("_cluster/_SUCCESS", "");
    submit(&cluster, "acme/in", "_cluster").exits(1).says("no job may use it");
    cluster
        .heddle(&["submit", "job.toml", "--set", "input=_cluster/ca.key"])
        .exits(1)
        .says("H0112");
    assert!(!project.path("out").exists());
    submit(&cluster, "acme/in", "out").succeeds();
}

#[test]
fn without_a_tenant_a_plugin_reaches_only_what_the_job_lists() {
    let project = site();
    project.file("acme/in/b", PRIVATE);
    link(&project, "acme/in/away", "../../other");
    project.job(
        r#"
        params = { input = "", file = "" }
        [vertex.read]
        processor = "stock.pass"
        input = { path = "${input}", initializer = "testing.peek", config = { file = "${file}" } }
        output = { path = "-" }
        "#,
    );
    let peek = |input, file| {
        project.run(&["--set", &format!("input={input}"), "--set", &format!("file={file}")])
    };
    peek("acme/in/a", "a").succeeds().prints("own");
    peek("acme/in/a", "b").exits(1).says("what the job may read");
    peek("acme/in", "away/a").exits(1).says("what the job may read");
    peek("acme/in", "../../other/a").exits(1).says("`..`");
    peek("acme/in/away", "a").succeeds().prints(PRIVATE);
}

#[test]
fn a_followed_file_that_becomes_a_link_out_of_the_grant_is_read_no_further() {
    let project = site();
    project.file("other/a", format!("own\n{PRIVATE}\n")).job(
        r#"
        stream = { interval = "100ms" }
        [vertex.read]
        processor = "stock.pass"
        input = { path = "acme/in", follow = true, discover_every = "100ms" }
        output = { path = "acme/out" }
        "#,
    );
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--write", "acme"]);
    let id = cluster.heddle_as("acme", &["submit", "job.toml", "--detach"]).succeeds().stdout;
    project.comes_to_hold("acme/out", &["own"]);
    link(&project, "acme/new", "../../other/a");
    std::fs::rename(project.path("acme/new"), project.path("acme/in/a")).unwrap();
    cluster.heddle_as("acme", &["wait", id.trim()]).exits(1).says("what the job may read");
    assert_eq!(project.committed("acme/out"), ["own"]);
}
