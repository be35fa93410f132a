//! The JSON API, its tokens, and the metrics and probes.

use crate::kafka::{TO_FILES, job, numbered};
use crate::support::kafka::Kafka;
use crate::support::{Cluster, Project, Signal, wait_for};
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

const SERVES: [&str; 4] = ["--http", "0", "--metrics", "0"];

struct Caller {
    address: String,
    token: String,
}

fn send(address: &str, route: &str, headers: &str) -> BufReader<TcpStream> {
    let mut socket = TcpStream::connect(address).unwrap();
    // This version has no chunks.
    write!(socket, "{route} HTTP/1.0\r\nhost: {address}\r\n{headers}\r\n").unwrap();
    BufReader::new(socket)
}

fn read_whole(mut answer: impl Read) -> (u16, String) {
    let mut text = String::new();
    answer.read_to_string(&mut text).unwrap();
    (text[9..12].parse().unwrap(), text.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(address: &str, path: &str) -> (u16, String) {
    read_whole(send(address, &format!("GET {path}"), ""))
}

impl Caller {
    fn sign_in(cluster: &Cluster, name: &str, flags: &[&str]) -> Self {
        let ticket =
            cluster.heddle_as(name, &[&["ui", "--json"], flags].concat()).succeeds().json();
        let text = |field: &str| ticket[field].as_str().unwrap().to_owned();
        Self { address: text("url").replace("http://", ""), token: text("token") }
    }

    fn open(&self, route: &str, headers: &str) -> BufReader<TcpStream> {
        send(&self.address, route, &format!("authorization: Bearer {}\r\n{headers}", self.token))
    }

    fn ask(&self, route: &str) -> (u16, Value) {
        let (status, body) = read_whole(self.open(route, ""));
        (status, serde_json::from_str(&body).unwrap_or(body.into()))
    }
}

#[test]
fn a_request_needs_a_true_token_that_is_in_force_and_the_same_origin() {
    let project = Project::new();
    let cluster = Cluster::start_with(&project, 0, &SERVES);
    cluster.add_tenant("acme", &[]);
    let acme = Caller::sign_in(&cluster, "acme", &[]);
    let with =
        |token: String| Caller { address: acme.address.clone(), token }.ask("GET /api/v1/jobs");
    assert_eq!(get(&acme.address, "/").0, 200);
    for path in ["/api/v1/jobs", "/api/v1/changes", "/metrics"] {
        assert_eq!(get(&acme.address, path).0, 401);
    }
    assert_eq!(with(acme.token.replace("tenant.acme.", "admin..")).0, 401);
    let expired = with(Caller::sign_in(&cluster, "acme", &["--valid-for", "0s"]).token);
    assert_eq!((expired.0, &expired.1["error"]["message"]), (401, &"the token has expired".into()));
    cluster.heddle(&["ui", "--valid-for", "367d"]).exits(1).says("at most 366d");
    for (header, status) in [
        (format!("origin: http://{}", acme.address), 200),
        ("origin: http://example.test".into(), 403),
        ("origin: http://127.0.0.1".into(), 403),
        ("origin: null".into(), 403),
        ("sec-fetch-site: cross-site".into(), 403),
    ] {
        assert_eq!(
            read_whole(acme.open("GET /api/v1/jobs", &format!("{header}\r\n"))).0,
            status,
            "{header}"
        );
    }
    assert_eq!([acme.ask("GET /metrics").0, acme.ask("GET /api/v1/audit").0], [403, 403]);

    let mut changes = acme.open("GET /api/v1/changes", "");
    changes.fill_buf().unwrap();
    cluster.heddle(&["tenant", "revoke", "acme"]).succeeds();
    assert_eq!([read_whole(changes).0, acme.ask("GET /api/v1/jobs").0], [200, 401]);
}

#[test]
fn a_token_sees_and_changes_only_its_tenants_jobs_and_hears_each_of_their_states() {
    let project = Project::sample("testing.misbehave", "how = 'sleep'");
    let mut cluster = Cluster::start_with(&project, 1, &SERVES);
    for name in ["acme", "other"] {
        cluster.add_tenant(name, &["--read", "data", "--write", name]);
    }
    let [acme, other] = ["acme", "other"].map(|name| Caller::sign_in(&cluster, name, &[]));
    let mut changes = acme.open("GET /api/v1/changes", "");
    changes.fill_buf().unwrap();
    let [_, id] = ["other", "acme"].map(|name| {
        let submit = ["submit", "job.toml", "--detach", "--set", &format!("output={name}")];
        cluster.heddle_as(name, &submit).succeeds().stdout.trim().to_owned()
    });
    cluster.wait_for_log(&id, "misbehaving");
    for route in [
        "GET #",
        "GET #/profile",
        "GET #/why",
        "GET #/logs",
        "GET #/events",
        "GET #/attempts",
        "POST #/cancel",
    ] {
        let route = route.replace('#', &format!("/api/v1/jobs/{id}"));
        assert_eq!([other.ask(&route).0, acme.ask(&route).0], [404, 200], "{route}");
    }
    let heard = changes.lines().filter_map(|line| {
        serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok()
    });
    let heard = Vec::from_iter(heard.take(3).map(|it| format!("{} {}", it["id"], it["state"])));
    assert_eq!(
        heard,
        ["running", "stopping", "killed"].map(|state| format!("\"{id}\" \"{state}\""))
    );
    assert_eq!(
        acme.ask("GET /api/v1/jobs").1,
        cluster.heddle_as("acme", &["jobs", "--json"]).json()
    );
    let admin = Caller::sign_in(&cluster, "admin", &[]);
    let lists = ["jobs", "workers", "usage", "tenants", "savepoints", "audit"].map(String::from);
    let of_job = ["attempts", "events", "logs"].map(|list| format!("jobs/{id}/{list}"));
    for route in lists.into_iter().chain(of_job) {
        let answer = admin.ask(&format!("GET /api/v1/{route}")).1;
        assert!(answer[route.rsplit('/').next().unwrap()].is_array(), "{route}: {answer}");
    }
    assert_eq!(acme.ask(&format!("POST /api/v1/jobs/{id}/restart")).0, 409);
    assert_eq!(acme.ask(&format!("GET /api/v1/jobs/{id}/why?transition=x")).0, 400);
    assert_eq!(acme.ask("GET /api/v1/jobs/../../../etc").0, 404);

    cluster.am.take().inspect(|am| am.signal(Signal::TERM)).unwrap().finish().succeeds();
    cluster.start_am();
    let again = Caller { token: acme.token, ..Caller::sign_in(&cluster, "acme", &[]) };
    let profile = again.ask(&format!("GET /api/v1/jobs/{id}/profile")).1;
    assert_eq!(profile["timeline"][0]["lanes"][0][0]["state"], "killed", "{profile}");
}

#[test]
fn clients_that_never_read_or_never_finish_hold_no_job_up() {
    let project = Project::sample("testing.chatter", "repeat = 4000");
    let cluster = Cluster::start_with(&project, 1, &SERVES);
    let admin = Caller::sign_in(&cluster, "admin", &[]);
    let first = cluster.detach(&["--set", "output=first"]);
    let routes =
        ["GET /api/v1/changes".to_owned(), format!("GET /api/v1/jobs/{first}/logs?follow=true")];
    let _deaf = Vec::from_iter(routes.iter().cycle().take(40).map(|route| admin.open(route, "")));
    let _mute = Vec::from_iter((0..40).map(|_| TcpStream::connect(&admin.address).unwrap()));
    cluster.heddle(&["submit", "job.toml"]).succeeds();
    assert_eq!(admin.ask("GET /api/v1/jobs").1["jobs"].as_array().unwrap().len(), 2);
}

#[test]
fn metrics_and_probes_say_how_the_am_a_standby_and_a_worker_stand() {
    let project = Project::tally(0..20);
    let mut cluster = Cluster::start_with(&project, 0, &SERVES);
    cluster.add_worker(&["--slots", "2", "--metrics", "0"]);
    let (mut standby, _) = cluster.start_standby();
    let standby_ui = standby.wait_for_stderr("Web UI at http://");
    let id = cluster.detach(&[]);
    cluster.pass_a_checkpoint(&id);
    let processes = [cluster.am.as_mut().unwrap(), &mut standby, &mut cluster.workers[0]];
    let [am, standby, worker] =
        processes.map(|it| it.wait_for_stderr("Metrics at http://").replace("/metrics", ""));
    wait_for("the standby", || {
        (get(&standby, "/readyz") == (200, "standby\n".into())).then_some(())
    });
    for path in ["/readyz?leader", "/readyz?leader=true", "/readyz?from=proxy&leader"] {
        assert_eq!([&am, &standby].map(|it| get(it, path).0), [200, 503], "{path}");
    }
    let token = Caller::sign_in(&cluster, "admin", &[]).token;
    let (status, refusal) = Caller { address: standby_ui, token }.ask("GET /api/v1/jobs");
    assert_eq!(status, 503);
    assert!(refusal["error"]["fix"].as_str().unwrap().contains("heddle ui"), "{refusal}");
    assert_eq!(
        [get(&worker, "/readyz").0, get(&worker, "/healthz").0, get(&am, "/api/v1/jobs").0],
        [200, 200, 404]
    );

    let value = |address: &str, series: &str| -> f64 {
        let text = get(address, "/metrics").1;
        let line = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
    };
    assert_eq!([&am, &standby].map(|it| value(it, "heddle_am_leader")), [1.0, 0.0]);
    assert_eq!(
        [
            value(&am, "heddle_busy_slots"),
            value(&am, r#"heddle_jobs{state="running",tenant="admin"}"#)
        ],
        [2.0, 1.0]
    );
    let checkpoints = format!(
        r#"heddle_stream_checkpoints_total{{job_id="{id}",job_name="tally",tenant="admin"}}"#
    );
    for (address, series) in [
        (&am, &*checkpoints),
        (&am, "heddle_am_dispatch_seconds_count"),
        (&worker, "heddle_worker_mail_wait_seconds_count"),
    ] {
        assert!(value(address, series) > 0.0, "{series}");
    }
}

#[test]
fn a_streams_lag_is_what_it_has_yet_to_read_of_its_partitions() {
    let kafka = Kafka::with_topics(&[("in", 2)]);
    (0..2).for_each(|partition| kafka.send("in", partition, &numbered(0..3)));
    // One task reads, and the other soon stops taking from it.
    let rest = format!(
        "parallelism = 1
        [vertex.stuck]\nprocessor = \"testing.misbehave\"\nparallelism = 1
        config = {{ how = 'sleep', line = 'stop' }}\nfrom.work.route = 'hash'\n{TO_FILES}"
    );
    let project = Project::with_job(&job(&kafka.brokers, "stream = {}", "stock.pass", "", &rest));
    let mut cluster = Cluster::start_with(&project, 1, &SERVES);
    let am = cluster.am.as_mut().unwrap().wait_for_stderr("Metrics at http://");
    let id = cluster.detach(&[]);
    let comes_to_account_for = |sent: u64, is_behind: bool| {
        wait_for("the lag", || {
            let vertex = cluster.status(&id)["vertices"][0].take();
            let (lag, read) =
                (vertex["input_lag_records"].as_u64()?, &vertex["metrics"]["records_in"]);
            let series = format!("}} {lag}");
            let is_it = |it: &str| {
                it.starts_with("heddle_stream_input_lag_records{") && it.ends_with(&series)
            };
            let is_served = get(&am.replace("/metrics", ""), "/metrics").1.lines().any(is_it);
            (read.as_u64()? + lag == sent && (lag > 0) == is_behind && is_served).then_some(())
        });
    };
    comes_to_account_for(6, false);
    kafka.send("in", 0, &[(9_000, "stop")]);
    cluster.wait_for_log(&id, "misbehaving");
    // More than the edge holds, and less than the mock keeps of a partition.
    (0..2).for_each(|partition| {
        kafka.send("in", partition, &vec![(9_000, "x".repeat(4_000)); 1_000])
    });
    comes_to_account_for(2_007, true);
}

#[test]
fn a_port_in_use_an_expired_certificate_and_an_am_without_a_ui_each_have_their_message() {
    let project = Project::new();
    let cluster = Cluster::start(&project, 0);
    cluster.heddle(&["ui"]).exits(1).says("serves no web UI").says("--http");
    let am = |flags: &[&str]| {
        let args =
            ["am", "--identity", "_cluster/am.pem", "--store", "other", "--listen", "127.0.0.1:0"];
        project.start(&[&args[..], flags].concat())
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    am(&["--http", &port]).finish().exits(1).says("is in use").says("give --http another port");

    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    let current = params.self_signed(&key).unwrap();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    project.file("key.pem", key.serialize_pem()).file("current.pem", current.pem());
    project.file("old.pem", params.self_signed(&key).unwrap().pem());
    let with =
        |certificate| am(&["--http", "0", "--http-cert", certificate, "--http-key", "key.pem"]);
    with("old.pem").finish().exits(1).says("old.pem").says("its certificate expired");

    let mut secure = with("current.pem");
    let socket = TcpStream::connect(secure.wait_for_stderr("Web UI at https://")).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(current.der().clone()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(heddle_net::crypto_provider());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let session =
        rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut tls = rustls::StreamOwned::new(session, socket);
    write!(tls, "GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(read_whole(tls), (200, "alive\n".into()));
}

#[test]
fn run_keeps_its_ui_up_after_the_job_until_it_is_stopped() {
    let project = Project::sample("stock.pass", "");
    let mut run = project.start(&["run", "--ui", "job.toml"]);
    let link = run.wait_for_stderr("Web UI: http://");
    run.wait_for_stderr("stays up");
    let (address, token) =
        (link.split('/').next().unwrap().into(), link.rsplit('=').next().unwrap().into());
    assert_eq!(
        Caller { address, token }.ask("GET /api/v1/jobs").1["jobs"][0]["state"],
        "succeeded"
    );
    run.signal(Signal::INT);
    run.finish().succeeds().prints("succeeded");
}
