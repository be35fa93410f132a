use crate::cluster::{Cluster, config, impatient, plan};
use crate::worker::{Worker, info, is_commit, is_launch};
use heddle_am::{Am, AmConfig, StoreLocation};
use heddle_net::{Authority, Role};
use heddle_proto::Code;
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{ToWorker, WorkerInfo};
use heddle_proto::status::State;
use object_store::memory::InMemory;
use std::sync::Arc;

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
async fn a_standby_refuses_requests_and_then_finishes_the_commit_of_the_leader() {
    let store = StoreLocation::Objects(Arc::new(InMemory::new()));
    let first = Cluster::start(store.clone(), impatient).await;
    let job = first.admin.submit(1, plan("job", 1)).await;
    let mut worker = Worker::join(&first).await;
    let Some(ToWorker::Call { call, .. }) = worker.obey_until(is_commit).await else { panic!() };

    let second = Cluster::launch(store, |_| {}).await;
    assert_eq!(second.admin.refusal(Request::Jobs).await.code, Code::NOT_LEADER);
    let turned_away = second.connect(Role::Worker).await.refusal(Request::Join(info())).await;
    assert_eq!((turned_away.code, turned_away.fatal), (Code::NOT_LEADER, false));
    first.am.stop().await;
    second.am.leading().await;

    assert_eq!(second.admin.submit(1, plan("job", 1)).await, job);
    assert_eq!(second.admin.refusal(Request::Cancel(job)).await.code, Code::TOO_LATE);
    let mut worker = Worker::join(&second).await;
    let repeated = worker.obey_until(|message| is_launch(message) || is_commit(message)).await;
    assert!(matches!(&repeated, Some(ToWorker::Call { call: again, .. }) if *again == call));
    worker.obey(repeated.unwrap()).await.unwrap();
    assert_eq!(second.admin.wait(job).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_worker_that_comes_back_with_its_data_spares_finished_tasks() {
    let store = StoreLocation::Objects(Arc::new(InMemory::new()));
    let (first, info) = (Cluster::start(store.clone(), |_| {}).await, info());
    let job = first.admin.submit(1, plan("job", 1)).await;
    let reduces = |it: &_| matches!(it, ToWorker::Launch(it) if it.attempt.task.vertex == 1);
    let mut worker = Worker::join_as(&first, info.clone()).await;
    worker.obey_until(reduces).await.unwrap();
    first.am.stop().await;

    let second = Cluster::start(store, |_| {}).await;
    let mut worker = Worker::join_as(&second, WorkerInfo { jobs: vec![job], ..info }).await;
    let launch = worker.obey_until(is_launch).await.unwrap();
    assert!(reduces(&launch), "{launch:?}");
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
