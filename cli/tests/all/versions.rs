//! Clients, AMs and workers of releases that cannot work together.

use crate::support::{Cluster, Project};
use heddle_net::{Endpoint, Identity, Role};
use heddle_proto::PROTOCOL_VERSION;
use tokio::runtime::Runtime;

const NEWER: u32 = PROTOCOL_VERSION + 1;

fn release(protocol: u32) -> String {
    format!("Heddle {} (protocol {protocol})", env!("CARGO_PKG_VERSION"))
}

/// Answers at `address` as an AM of a later release would, until the runtime is dropped.
fn newer_am(project: &Project, address: &str) -> (Runtime, String) {
    let identity = Identity::load(project.path("_cluster/am.pem")).unwrap();
    let runtime = Runtime::new().unwrap();
    let listening = async { Endpoint::listen(&identity, address.parse().unwrap()) };
    let endpoint = runtime.block_on(listening).unwrap();
    let address = endpoint.local_addr().to_string();
    runtime.spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(incoming.establish(NEWER));
        }
    });
    (runtime, address)
}

#[test]
fn a_client_and_a_worker_name_both_releases_and_what_to_upgrade() {
    let project = Project::new();
    project.heddle(&["cluster", "init", "_cluster"]).succeeds();
    let (_am, address) = newer_am(&project, "127.0.0.1:0");
    for line in [
        "jobs --identity _cluster/admin.pem",
        "worker --identity _cluster/worker.pem --listen 127.0.0.1:0 --dir scratch",
    ] {
        let args: Vec<_> = line.split(' ').chain(["--am", &address]).collect();
        (project.heddle(&args).exits(1).says("H0403"))
            .says(&format!("the AM at {address} runs {}", release(NEWER)))
            .says(&format!("this program's {}", release(PROTOCOL_VERSION)))
            .says("upgrade this program");
    }
}

#[test]
fn an_am_logs_the_release_of_a_worker_that_it_turns_away() {
    let project = Project::new();
    let mut cluster = Cluster::start(&project, 0);
    let identity = Identity::load(project.path("_cluster/worker.pem")).unwrap();
    let runtime = Runtime::new().unwrap();
    let dialled = runtime.block_on(async {
        Endpoint::client(&identity).unwrap().connect(&cluster.address, Role::Am, NEWER).await
    });
    assert!(dialled.is_err());
    let logged = cluster.am.as_mut().unwrap().wait_for_stderr("the worker at ");
    assert!(logged.contains(&release(NEWER)), "{logged}");
}

#[test]
fn a_worker_that_still_waits_for_one_am_asks_again_at_another_that_refused_it() {
    let project = Project::new();
    let mut cluster = Cluster::start(&project, 0);
    cluster.am = None;
    let (other_release, _) = newer_am(&project, &cluster.address);
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    cluster.add_worker(&["--am", &silent.local_addr().unwrap().to_string()]);
    cluster.workers[0].wait_for_stderr("cannot join the AM");

    drop(other_release);
    cluster.start_am();
    cluster.wait_for_workers(1);
}
