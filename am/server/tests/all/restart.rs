use crate::cluster::{Cluster, PLUGIN, config, plan};
use crate::worker::{Worker, is_commit, is_launch};
use heddle_am::{Am, AmConfig, StoreLocation};
use heddle_net::Authority;
use heddle_proto::client::{Request, Response};
use heddle_proto::control::ToWorker;
use heddle_proto::status::State;
use heddle_proto::{BlobHash, Code};

#[tokio::test]
async fn status_and_events_of_ended_jobs_outlive_a_restart() {
    let store = tempfile::tempdir().unwrap();
    let cluster = Cluster::in_folder(store.path()).await;
    Worker::join(&cluster).await.spawn();
    let mut before = Vec::new();
    for tasks in [1, 200] {
        let job = cluster.admin.submit(tasks.into(), plan("job", tasks)).await;
        before.push((cluster.admin.wait(job).await, cluster.admin.events(job).await));
    }
    cluster.am.stop().await;

    let cluster = Cluster::in_folder(store.path()).await;
    for (status, events) in &before {
        assert_eq!(status.state, State::Succeeded);
        assert_eq!(cluster.admin.wait(status.id).await, *status);
        assert!(!events.is_empty() && cluster.admin.events(status.id).await == *events);
        assert_eq!(
            cluster.admin.logs(status.id).await,
            ["the AM restarted; earlier lines are gone"]
        );
    }
    assert_eq!(cluster.admin.submit(1, plan("job", 1)).await, before[0].0.id);
}

#[tokio::test]
async fn an_unfinished_job_goes_on_under_a_higher_epoch() {
    let store = tempfile::tempdir().unwrap();
    let first = Cluster::in_folder(store.path()).await;
    let job = first.admin.submit(1, plan("job", 1)).await;
    let mut worker = Worker::join(&first).await;
    let Some(ToWorker::Launch(old)) = worker.obey_until(is_launch).await else { panic!() };
    first.am.stop().await;
    assert_eq!(worker.obey_until(|_| false).await, None);

    let second = Cluster::in_folder(store.path()).await;
    let mut worker = Worker::join(&second).await;
    let Some(ToWorker::Launch(new)) = worker.obey_until(is_launch).await else { panic!() };
    assert!(new.fence.epoch > old.fence.epoch);
    worker.obey(ToWorker::Launch(new)).await.unwrap();
    worker.spawn();
    assert_eq!(second.admin.wait(job).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_second_am_stops_the_first_and_finishes_its_commit() {
    let store = tempfile::tempdir().unwrap();
    let first = Cluster::in_folder(store.path()).await;
    let job = first.admin.submit(1, plan("job", 1)).await;
    let mut worker = Worker::join(&first).await;
    let Some(ToWorker::Call { call, .. }) = worker.obey_until(is_commit).await else { panic!() };

    let second = Cluster::in_folder(store.path()).await;
    assert!(first.am.failed().await.message.starts_with("another AM has taken over"));
    assert_eq!(worker.obey_until(|_| false).await, None);
    first.am.stop().await;

    assert_eq!(second.admin.refusal(Request::Cancel(job)).await.code, Code::TOO_LATE);
    let mut worker = Worker::join(&second).await;
    let repeated = worker.obey_until(|message| is_launch(message) || is_commit(message)).await;
    assert!(matches!(&repeated, Some(ToWorker::Call { call: again, .. }) if *again == call));
    worker.obey(repeated.unwrap()).await.unwrap();
    assert_eq!(second.admin.wait(job).await.state, State::Succeeded);
}

#[tokio::test]
async fn an_am_started_twice_on_one_address_leaves_the_first_running() {
    let store = tempfile::tempdir().unwrap();
    let cluster = Cluster::in_folder(store.path()).await;
    let again = config(&Authority::generate().unwrap(), StoreLocation::Folder(store.path().into()));
    let failure = Am::start(AmConfig { listen: cluster.am.local_addr(), ..again }).await.err();
    assert!(failure.unwrap().message.starts_with("cannot listen on"));
    let job = cluster.admin.submit(1, plan("job", 1)).await;
    assert_eq!(cluster.admin.ask(Request::Cancel(job)).await, Response::Done);
}

#[tokio::test]
async fn an_am_that_cannot_write_its_journal_stops_without_accepting_the_job() {
    let store = tempfile::tempdir().unwrap();
    let cluster = Cluster::in_folder(store.path()).await;
    cluster.admin.put(BlobHash::of(PLUGIN), PLUGIN).await;
    let journal = store.path().join("journal");
    std::fs::remove_dir_all(&journal).unwrap();
    std::fs::write(&journal, "in the way").unwrap();

    let submit = Request::Submit { token: 1, plan: plan("job", 1).into() };
    let (_sender, mut receiver) = cluster.admin.open(submit).await;
    let failure = cluster.am.failed().await;
    assert!(failure.code == Code::STORE && failure.message.contains("/journal/"), "{failure}");
    assert!(!matches!(receiver.recv().await, Ok(Some(Response::Submitted(_)))));
}
