use crate::cluster::{Cluster, config, impatient, next, refused};
use crate::worker::{Worker, info};
use heddle_am::{Am, AmConfig, StoreLocation};
use heddle_net::{Authority, Role};
use heddle_proto::Code;
use heddle_proto::client::Request;
use heddle_proto::control::WorkerInfo;
use std::time::Duration;

#[tokio::test]
async fn an_am_needs_its_own_identity_and_sound_settings() {
    let authority = Authority::generate().unwrap();
    let good = config(&authority, StoreLocation::Memory);
    let identity = authority.issue(Role::Worker, "worker").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (config, code) in [
        (AmConfig { identity, ..good.clone() }, Code::NOT_ALLOWED),
        (AmConfig { lanes: 0, ..good.clone() }, Code::LIMIT),
        (AmConfig { lanes: 63, ..good.clone() }, Code::LIMIT),
        (AmConfig { lease: Duration::ZERO, ..good.clone() }, Code::LIMIT),
        (AmConfig { heartbeat_timeout: Duration::MAX, ..good.clone() }, Code::LIMIT),
        (AmConfig { retain_jobs: 0, ..good.clone() }, Code::LIMIT),
        (AmConfig { retain_for: Some(Duration::ZERO), ..good.clone() }, Code::LIMIT),
        (AmConfig { store: StoreLocation::Folder(file.path().into()), ..good }, Code::STORE),
    ] {
        assert_eq!(Am::start(config).await.err().unwrap().code, code);
    }
}

#[tokio::test]
async fn a_worker_must_describe_itself_sensibly() {
    let cluster = Cluster::in_memory().await;
    let client = cluster.connect(Role::Worker).await;
    for info in [
        WorkerInfo { slots: 0, ..info() },
        WorkerInfo { slots: u32::MAX, ..info() },
        WorkerInfo { host: "\x1b[2J".into(), ..info() },
        WorkerInfo { address: "x".repeat(1000), ..info() },
    ] {
        assert_eq!(client.refusal(Request::Join(info)).await.code, Code::LIMIT);
    }
}

#[tokio::test]
async fn a_bad_frame_is_explained_and_the_connection_goes_on() {
    let cluster = Cluster::in_memory().await;
    for (bytes, cause) in [
        (&[0, 0, 0, 0x40][..], "over the frame limit of 64 MiB"),
        (&[1, 0, 0, 0, 99], "malformed message"),
    ] {
        let (mut sender, mut receiver) = cluster.admin.0.open().await.unwrap();
        sender.send_raw(bytes.into()).await.unwrap();
        let failure = refused(next(&mut receiver).await);
        assert!(failure.message.contains(cause), "{failure}");
    }
}

#[tokio::test]
async fn a_worker_is_listed_at_a_reachable_address_until_it_talks_nonsense() {
    let cluster = Cluster::start(StoreLocation::Memory, impatient).await;
    let mut worker = Worker::join(&cluster).await;
    assert_eq!(cluster.admin.wait_for_workers(1).await, ["127.0.0.1:9"]);
    worker.sender.send(&99u8).await.unwrap();
    assert_eq!(worker.obey_until(|_| true).await, None);
    cluster.admin.wait_for_workers(0).await;
}
