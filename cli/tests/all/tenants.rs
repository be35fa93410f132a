//! Credentials, grants and dedicated workers.

use crate::support::service::Service;
use crate::support::stream::tallies;
use crate::support::{Cluster, Project};
use std::os::unix::fs::PermissionsExt;

const PATHS: [&str; 4] = ["--read", "data", "--write", "out/"];
const SUBMIT: [&str; 2] = ["submit", "job.toml"];

#[test]
fn a_tenant_is_added_runs_a_job_that_others_cannot_see_and_shows_in_usage_and_audit() {
    let project = Project::sample("stock.pass", "");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &PATHS);
    cluster.add_tenant("other", &[]);
    cluster.add_tenant("auditor", &["--read-only"]);
    assert_eq!(
        project.path("_cluster/acme.pem").metadata().unwrap().permissions().mode() & 0o77,
        0
    );
    cluster
        .heddle(&["tenant", "add", "acme", "--cluster", "_cluster"])
        .exits(1)
        .says("already a tenant");
    cluster
        .heddle(&["tenant", "add", "../x", "--cluster", "_cluster"])
        .exits(2)
        .says("a tenant's name");

    cluster
        .heddle_as("other", &SUBMIT)
        .exits(1)
        .says("H0112")
        .says("heddle tenant update other --read");
    let job = cluster.heddle_as("acme", &["submit", "job.toml", "--json"]).succeeds().json();
    assert_eq!(project.output("out"), ["warp", "weft", "reed"]);
    let id = job["id"].as_str().unwrap();
    cluster.heddle_as("other", &["logs", id]).exits(1).says("there is no job");
    cluster.heddle_as("auditor", &["jobs"]).succeeds().prints("acme");
    cluster.heddle_as("auditor", &["delete", id]).exits(1).says("`read-only` may not");

    let usage = crate::support::wait_for("the worker's report", || {
        let usage =
            cluster.heddle_as("acme", &["usage", "--json"]).succeeds().json()["usage"].take();
        (usage[0]["output_bytes"] == 15).then_some(usage)
    });
    assert_eq!((usage.as_array().unwrap().len(), &usage[0]["bytes_in"]), (1, &12.into()));
    for measure in ["cpu_ms", "peak_memory_bytes", "storage_bytes"] {
        assert!(usage[0][measure].as_f64().unwrap() > 0.0, "{usage}");
    }
    let audit = cluster.heddle_as("auditor", &["audit"]).succeeds();
    audit.prints(&format!("): submit {id}\n")).prints("): submit, refused with H0112");
}

#[test]
fn a_revoked_credential_is_cut_off_and_a_renewed_one_works() {
    let project = Project::sample("testing.misbehave", "how = 'sleep'");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &PATHS);
    let mut waiting = cluster.start_as("acme", &SUBMIT);
    let id = waiting.wait_for_stderr("Submitted job ");
    cluster.heddle(&["tenant", "revoke", "acme"]).succeeds().prints("revoked");
    waiting.finish().exits(1).says("has been revoked");
    cluster.heddle(&["wait", &id]).exits(1).says("the tenant `acme` was revoked");

    std::fs::copy(project.path("_cluster/acme.pem"), project.path("_cluster/old.pem")).unwrap();
    cluster.heddle(&["tenant", "renew", "acme", "--cluster", "_cluster"]).succeeds();
    cluster.heddle_as("acme", &["status", &id]).succeeds().prints("Tenant: acme");
    cluster.heddle_as("old", &["jobs"]).exits(1).says("heddle tenant renew acme");
}

#[test]
fn an_update_changes_only_what_it_names_and_another_clusters_key_is_refused() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    cluster
        .add_tenant("acme", &["--secret", "A", "--secret", "B*", "--weight", "3", "--slots", "2"]);
    let update =
        ["tenant", "update", "acme", "--json", "--remove", "--secret", "A", "--slots", "none"];
    let tenant = cluster.heddle(&update).succeeds().json();
    assert_eq!(tenant["grants"]["secrets"], serde_json::json!(["B*"]));
    assert_eq!(
        (&tenant["quotas"]["weight"], tenant["quotas"]["slots"].is_null()),
        (&3.into(), true)
    );
    assert_eq!(tenant["quotas"]["storage_bytes"], 2u64 << 30);
    cluster.heddle(&update).exits(1).says("no such grant");
    cluster
        .heddle_as("acme", &["tenant", "update", "acme", "--weight", "9"])
        .exits(1)
        .says("may not");

    project.heddle(&["cluster", "init", "foreign"]).succeeds();
    cluster
        .heddle(&["tenant", "add", "x", "--cluster", "foreign"])
        .exits(2)
        .says("another cluster");
    assert_eq!(project.files("foreign").len(), 4);
}

#[test]
fn a_host_that_resolves_to_a_private_address_needs_that_network_granted() {
    let service = Service::start(None);
    let url = service.url.replace("127.0.0.1", "localhost");
    let project = Project::with_job(&format!(
        "http.hosts = ['{url}']\n[vertex.work]\nprocessor = \"testing.steps\"\nconfig.url = '{url}'
        async = {{}}\nmax_attempts = 1\ninput.path = 'data'\noutput.path = 'out'"
    ));
    project.file("data/a", "get:x\n");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &PATHS);
    cluster.heddle_as("acme", &SUBMIT).exits(1).says("may not reach");
    cluster.heddle(&["tenant", "update", "acme", "--host", &url]).succeeds();
    cluster.heddle_as("acme", &SUBMIT).exits(1).says("not public").says("--network");
    assert_eq!(service.seen().connections, 0);
    cluster.heddle(&["tenant", "update", "acme", "--network", "127.0.0.1/32"]).succeeds();
    cluster.heddle_as("acme", &SUBMIT).succeeds();
    assert_eq!(project.output("out"), ["<x>"]);
}

#[test]
fn a_dedicated_tenants_stream_runs_on_its_own_workers_and_keeps_its_own_savepoints() {
    let project = Project::tally(0..30);
    project.job(&crate::support::stream::TALLY.replace("20ms", "100ms").replace("50ms", "100ms"));
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &[&PATHS[..], &["--dedicated"]].concat());
    cluster.add_tenant("other", &[&PATHS[..2], &["--write", "new"]].concat());
    cluster
        .heddle(&["tenant", "issue", "acme", "--role", "worker", "--cluster", "_cluster"])
        .succeeds();
    let _own = ["a", "b"].map(|dir| {
        let args =
            ["worker", "--identity", "_cluster/acme.worker.pem", "--slots", "1", "--dir", dir];
        project.start(&[&args[..], &["--listen", "127.0.0.1:0", "--am", &cluster.address]].concat())
    });
    cluster.wait_for_workers(3);
    let id = cluster.heddle_as("acme", &["submit", "job.toml", "--detach"]).succeeds().stdout;
    project.comes_to_hold("out", &tallies(0..30));
    assert!(cluster.attempts(id.trim()).iter().all(|attempt| attempt["worker"] != 1));
    assert_eq!(
        cluster.heddle_as("other", &["workers", "--json"]).json()["workers"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    cluster.heddle_as("acme", &["savepoint", "create", id.trim(), "monday"]).succeeds();
    cluster.heddle(&["savepoint", "list"]).succeeds().prints("acme:monday");
    assert_eq!(
        cluster.heddle_as("other", &["savepoint", "list", "--json"]).json(),
        serde_json::json!({ "savepoints": [] })
    );
    for (name, words) in [("monday", "no savepoint"), ("acme:monday", "another tenant's")] {
        let submit = ["submit", "job.toml", "--set", "output=new", "--from", name];
        cluster.heddle_as("other", &submit).exits(1).says(words);
    }
    cluster.heddle_as("acme", &["savepoint", "delete", "monday"]).succeeds();
}

#[test]
fn a_key_that_everyone_can_read_is_warned_of() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    assert_eq!(cluster.heddle(&["jobs"]).succeeds().stderr, "");
    std::fs::set_permissions(project.path("_cluster/admin.pem"), PermissionsExt::from_mode(0o644))
        .unwrap();
    cluster.heddle(&["jobs"]).succeeds().says("chmod 600");
}
