//! Plugins that call services, and the secrets that they use.

use crate::support::server::Tls;
use crate::support::service::Service;
use crate::support::{Cluster, Process, Project, repository, wait_for};
use std::fs;

const TOKEN: &str = "s3cr3t-t0k3n-value";

/// `testing.steps` on these lines, for the service. `top` starts the job file.
fn calling(service: &Service, top: &str, asynchrony: &str, lines: &str) -> Project {
    let project = Project::with_job(&format!(
        "{top}
        [vertex.work]
        processor = \"testing.steps\"
        config.url = '{}'
        async = {{ {asynchrony} }}
        max_attempts = 1
        input.path = 'data'
        output.path = 'out'",
        service.url
    ));
    project.file("data/a", lines);
    project
}

fn allowing(service: &Service) -> String {
    format!("http.hosts = ['{}']\n", service.url)
}

#[test]
fn the_enrich_example_looks_up_each_key_over_few_connections() {
    let (service, project) = (Service::start(None), Project::new());
    let keys = (0..500).map(|it| format!("k{it}\r\n")).collect::<String>();
    project.file("keys", format!("\u{feff}{keys}\na b/c?\u{e9}"));
    let job = repository("examples/enrich/job.toml");
    let url = format!("url={}/", service.url);
    let sets = ["input=keys", "output=out", &url, "concurrency=4"].map(|set| ["--set", set]);
    project.heddle(&[&["run", job.to_str().unwrap()], sets.as_flattened()].concat()).succeeds();
    let mut expected = Vec::from_iter((0..500).map(|it| format!("k{it}\t<k{it}>")));
    expected.push("a b/c?\u{e9}\t<a%20b%2Fc%3F%C3%A9>".into());
    assert_eq!(project.output("out"), expected);
    assert!(service.seen().connections < 100, "{} connections", service.seen().connections);
}

#[test]
fn as_many_requests_are_on_their_way_as_records_are_pending() {
    let service = Service::start(None);
    let lines = "get:gather/64\n".repeat(64);
    let project = calling(&service, &allowing(&service), "max_concurrency = 64", &lines);
    project.run(&[]).succeeds();
    assert_eq!((project.output("out").len(), service.seen().requests.len()), (64, 64));
}

#[test]
fn a_tenants_jobs_share_a_bounded_number_of_a_workers_connections() {
    let service = Service::start(None);
    let top = allowing(&service) + "params = { timeout = '1h', in = 'data', out = 'out' }";
    let (top, hangs) = (top + "\nhttp.timeout = '${timeout}'", "get:hang\n".repeat(300));
    let project = calling(&service, &top, "max_concurrency = 300, timeout = '1h'", &hangs);
    let job = fs::read_to_string(project.path("job.toml")).unwrap();
    project.file(
        "job.toml",
        job.replace("path = 'data'", "path = '${in}'").replace("path = 'out'", "path = '${out}'"),
    );
    project.file("one", "try:x\n");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--write", ".", "--host", &service.url]);
    cluster.heddle_as("acme", &["submit", "job.toml", "--detach"]).succeeds();
    wait_for("the connections", || (service.seen().connections >= 256).then_some(()));
    let sets = ["timeout=200ms", "in=one", "out=second"].map(|set| ["--set", set]);
    cluster.heddle_as("acme", &[&["submit", "job.toml"], sets.as_flattened()].concat()).succeeds();
    assert_eq!(project.output("second"), ["timeout"]);
    assert_eq!(service.seen().connections, 256);
}

#[test]
fn a_host_that_is_not_listed_is_denied_with_the_line_to_add_and_no_redirect_leads_there() {
    let (listed, other) = (Service::start(None), Service::start(None));
    let run = calling(&other, "", "", "get:x\n").run(&[]).exits(1);
    run.says(&format!("http.hosts = [\"{}\"]", other.url));
    let run = calling(&other, &allowing(&listed), "", "get:x\n").run(&[]).exits(1);
    run.says(&format!("add \"{}\" to `http.hosts`", other.url));

    let lines = format!("try:to/{}/x\nget:to//near\n", other.url);
    let project = calling(&listed, &allowing(&listed), "", &lines);
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["302", "<near>"]);
    assert_eq!(other.seen().connections, 0);
}

#[test]
fn a_service_that_hangs_resets_or_floods_fails_that_record_alone() {
    let service = Service::start(None);
    let top = allowing(&service) + "http.timeout = '3s'\nhttp.max_response = '64KiB'";
    let lines = "try:hang\ntry:reset\ntry:endless\ntry:status/503\nget:fine\n";
    let project = calling(&service, &top, "", lines);
    project.run(&[]).succeeds();
    assert_eq!(project.output("out"), ["timeout", "broken", "too-large", "503", "<fine>"]);

    let failures =
        [("endless", "is over 64 KiB; raise `http.max_response`"), ("status/503", "answered 503")];
    for (path, message) in failures {
        let project = calling(&service, &top, "backoff = '1ms'", &format!("get:{path}\n"));
        project.run(&[]).exits(1).says(message).says(&format!("get:{path}"));
    }
}

#[test]
fn a_records_timeout_cancels_its_request() {
    let service = Service::start(None);
    let top = allowing(&service) + "http.timeout = '1h'";
    let project = calling(&service, &top, "timeout = '500ms', retries = 1000", "get:hang\n");
    let _run = project.start(&["run", "job.toml"]);
    wait_for("requests to be given up", || (service.seen().abandoned >= 2).then_some(()));
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let tls = Tls::new();
    let service = Service::start(Some(&tls));
    let project =
        calling(&service, &(allowing(&service) + "http.ca = 'ca.pem'"), "retries = 0", "get:x\n");
    project.file("ca.pem", Tls::new().ca).run(&[]).exits(1).says("invalid peer certificate");
    assert_eq!(service.seen().requests, [""; 0]);
    project
        .file("ca.pem", format!("\u{feff}# ours\n{}", tls.ca).replace('\n', "\r\n"))
        .run(&[])
        .succeeds();
    assert_eq!(project.output("out"), ["<x>"]);
}

#[test]
fn an_initializer_and_a_committer_call_a_service_with_a_secret_that_is_stored_nowhere() {
    let service = Service::start(None);
    let project = Project::with_job(&format!(
        r#"
        {}
        secrets = ["TOKEN"]
        [vertex.work]
        processor = "stock.pass"
        input = {{ initializer = "testing.fetch", {config} }}
        output = {{ path = "out", committer = "testing.fetch", {config} }}
        "#,
        allowing(&service),
        config = format!("config = {{ url = '{}', token = 'TOKEN' }}", service.url)
    ));
    project.run(&[]).exits(1).says("the secret TOKEN is not set").says("HEDDLE_SECRET_TOKEN");

    project.file("secrets/TOKEN", format!("\u{feff}{TOKEN}\r\n"));
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--secrets", "secrets"]);
    let id = cluster.detach(&[]);
    cluster.heddle(&["wait", &id]).succeeds();
    let expected =
        [format!("GET /splits Bearer {TOKEN}"), format!("POST /commit Bearer {TOKEN} [2]")];
    assert_eq!(service.seen().requests, expected);
    for file in project.files("_cluster/store") {
        let bytes = fs::read(project.path("_cluster/store").join(&file)).unwrap_or_default();
        assert!(!bytes.windows(TOKEN.len()).any(|it| it == TOKEN.as_bytes()), "it is in {file}");
    }
}

#[test]
fn a_secret_that_a_plugin_lets_slip_is_blanked_or_refused() {
    let project = Project::with_job(
        r#"
        params = { how = "", name = "TOKEN" }
        secrets = ["${name}"]
        [vertex.work]
        processor = "stock.pass"
        input = { initializer = "testing.leak", config.how = "${how}" }
        "#,
    );
    let cases = [
        ("how=log", "it is [secret TOKEN]!"),
        ("how=error", "it is [secret TOKEN]!"),
        ("how=panic", "it is [secret TOKEN]!"),
        ("how=split", "put the secret TOKEN in a split"),
        ("how=counter", "put the secret TOKEN in the name of a counter"),
        ("name=OTHER", "secrets = [\"TOKEN\"]"),
    ];
    for (set, message) in cases {
        let mut run = project.command(&["run", "job.toml", "--json", "--set", set]);
        run.env("HEDDLE_SECRET_TOKEN", TOKEN).env("HEDDLE_SECRET_OTHER", "another value");
        let run = Process::start(&mut run).finish().says(message);
        assert!(!(run.stdout + &run.stderr).contains(TOKEN), "{set}");
    }
}
