use crate::cluster::{Cluster, impatient, plan};
use crate::worker::{Worker, is_launch};
use heddle_am::StoreLocation;
use heddle_proto::control::{FromWorker, ToWorker};
use heddle_proto::status::State;

#[tokio::test]
async fn a_silent_worker_is_lost_and_one_that_beats_is_not() {
    let cluster = Cluster::start(StoreLocation::Memory, impatient).await;
    let mut steady = Worker::join(&cluster).await;
    let mut silent = Worker::join(&cluster).await;
    let mut beat = async |sent_ms| {
        steady.sender.send(&FromWorker::Heartbeat { sent_ms }).await.unwrap();
        assert_eq!(steady.obey_until(|_| true).await, Some(ToWorker::HeartbeatAnswer { sent_ms }));
    };
    let beating = async {
        for sent_ms in 0.. {
            beat(sent_ms).await;
        }
    };
    let losing = async {
        assert_eq!(silent.obey_until(|_| true).await, None);
        cluster.admin.wait_for_workers(1).await;
    };
    tokio::select! {
        () = beating => unreachable!(),
        () = losing => {}
    }
}

#[tokio::test]
async fn the_attempt_of_a_silent_worker_is_killed_and_runs_elsewhere() {
    let cluster = Cluster::start(StoreLocation::Memory, impatient).await;
    let job = cluster.admin.submit(1, plan("job", 1)).await;
    let mut silent = Worker::join(&cluster).await;
    silent.obey_until(is_launch).await.unwrap();
    cluster.admin.wait_for_workers(0).await;
    Worker::join(&cluster).await.spawn();
    let status = cluster.admin.wait(job).await;
    assert_eq!((status.state, status.vertices[0].killed_attempts), (State::Succeeded, 1));
}
