use crate::cluster::{Cluster, PLUGIN, next, plan, remaining_logs};
use crate::worker::{Worker, is_commit, is_launch};
use heddle_am::StoreLocation;
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{FromWorker, ToWorker};
use heddle_proto::status::State;
use heddle_proto::{BlobHash, Code, Failure, JobId, limits};

#[tokio::test(flavor = "multi_thread")]
async fn many_jobs_run_at_once_on_one_lane_or_several() {
    for lanes in [1, 4] {
        let cluster = Cluster::start(StoreLocation::Memory, |config| config.lanes = lanes).await;
        Worker::join(&cluster).await.spawn();
        Worker::join(&cluster).await.spawn();
        let runs =
            (0..30).map(|number| {
                let admin = &cluster.admin;
                async move {
                    admin.wait(admin.submit(number, plan(&format!("j{number}"), 5)).await).await
                }
            });
        for status in futures::future::join_all(runs).await {
            assert_eq!(status.state, State::Succeeded, "{status:?}");
            assert!(status.outputs[0].committed);
        }
        assert!(
            matches!(cluster.admin.ask(Request::Jobs).await, Response::Jobs(all) if all.len() == 30)
        );
        cluster.am.stop().await;
    }
}

#[tokio::test]
async fn a_plan_is_refused_if_it_is_unsound_too_large_or_lacks_a_blob() {
    let cluster = Cluster::in_memory().await;
    let (mut unsound, mut large) = (plan("job", 1), plan("job", 1));
    unsound.edges[0].to = 7;
    large.vertices[0].processor.config = " ".repeat(limits::CONFIG_BYTES);
    large.vertices = vec![large.vertices[0].clone(); 16];
    for (plan, cause) in [
        (unsound, "an edge must lead".into()),
        (large, "over 16 MiB".into()),
        (plan("job", 1), format!("{} has not been uploaded", BlobHash::of(PLUGIN))),
    ] {
        let failure = cluster.admin.refusal(Request::Submit { token: 1, plan: plan.into() }).await;
        assert!(failure.message.contains::<&String>(&cause), "{failure}");
    }
    assert_eq!(cluster.admin.ask(Request::Jobs).await, Response::Jobs(vec![]));
}

#[tokio::test]
async fn every_request_about_an_unknown_job_says_so() {
    let cluster = Cluster::in_memory().await;
    let job = JobId(5);
    let logs = Request::Logs { job, follow: true };
    for request in [
        Request::Status(job),
        Request::Watch(job),
        Request::Cancel(job),
        Request::Events(job),
        Request::Attempts(job),
        Request::Restart(job),
        Request::Delete(job),
        logs,
    ] {
        assert_eq!(cluster.admin.refusal(request).await.code, Code::UNKNOWN_JOB);
    }
}

#[tokio::test]
async fn cancelling_kills_running_attempts() {
    let cluster = Cluster::in_memory().await;
    let mut worker = Worker::join(&cluster).await;
    let job = cluster.admin.submit(1, plan("job", 1)).await;
    worker.obey_until(is_launch).await.unwrap();
    assert_eq!(cluster.admin.ask(Request::Cancel(job)).await, Response::Done);
    worker.spawn();
    assert_eq!(cluster.admin.wait(job).await.state, State::Killed);
}

#[tokio::test]
async fn the_work_of_a_lost_worker_goes_to_another() {
    let cluster = Cluster::in_memory().await;
    let mut doomed = Worker::join(&cluster).await;
    let job = cluster.admin.submit(1, plan("job", 1)).await;
    doomed.obey_until(is_launch).await.unwrap();
    doomed.sender.finish();
    Worker::join(&cluster).await.spawn();
    let status = cluster.admin.wait(job).await;
    assert_eq!((status.state, status.vertices[0].killed_attempts), (State::Succeeded, 1));
}

#[tokio::test]
async fn a_failed_commit_is_repeated_after_a_timer() {
    let cluster = Cluster::in_memory().await;
    let mut worker = Worker::join(&cluster).await;
    let job = cluster.admin.submit(1, plan("job", 1)).await;
    let Some(ToWorker::Call { id, .. }) = worker.obey_until(is_commit).await else { panic!() };
    let result = Err(Failure::new(Code::OUTPUT, "the disk is away"));
    worker.sender.send(&FromWorker::CallEnded { id, result }).await.unwrap();
    worker.spawn();
    assert_eq!(cluster.admin.wait(job).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_followed_log_shows_lines_as_they_come_and_ends_with_the_job() {
    let cluster = Cluster::in_memory().await;
    let mut worker = Worker::join(&cluster).await;
    let job = cluster.admin.submit(1, plan("job", 1)).await;
    let (_, mut following) = cluster.admin.open(Request::Logs { job, follow: true }).await;
    worker.log(job, "first").await;
    assert!(
        matches!(next(&mut following).await, Response::Logs(lines) if lines[0].message == "first")
    );
    let commit = worker.obey_until(is_commit).await.unwrap();
    worker.log(JobId(5), "for no job").await;
    worker.log(job, "last").await;
    worker.obey(commit).await.unwrap();
    assert_eq!(remaining_logs(following).await, ["last"]);
    assert_eq!(cluster.admin.logs(job).await, ["first", "last"]);
}
