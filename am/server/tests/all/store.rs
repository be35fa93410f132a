use crate::cluster::{Cluster, PLUGIN, plan};
use crate::worker::Worker;
use heddle_am::StoreLocation;
use heddle_proto::client::{Request, Response};
use heddle_proto::status::State;
use heddle_proto::{BlobHash, Code};
use std::fs;
use std::time::Duration;

#[tokio::test]
async fn nothing_is_confirmed_while_the_store_is_away_and_nothing_is_lost() {
    let temp = tempfile::tempdir().unwrap();
    let (store, away) = (temp.path().join("store"), temp.path().join("away"));
    let location = StoreLocation::Folder(store.clone());
    let cluster = Cluster::start(location, |config| config.lease = Duration::from_secs(2)).await;
    cluster.admin.put(BlobHash::of(PLUGIN), PLUGIN).await;

    fs::rename(&store, &away).unwrap();
    let submit = Request::Submit { token: 1, plan: plan("job", 1).into() };
    assert_eq!(cluster.admin.refusal(submit).await.code, Code::NOT_LEADER);
    // A write that was under way may have made the folder again.
    let _ = fs::remove_dir_all(&store);

    // An AM that starts now makes another store there, which the first must not take for its own.
    let stranger = Cluster::start(StoreLocation::Folder(store.clone()), |_| ()).await;
    let submit = Request::Submit { token: 1, plan: plan("job", 1).into() };
    stranger.admin.put(BlobHash::of(PLUGIN), PLUGIN).await;
    stranger.admin.submit(2, plan("other", 1)).await;
    assert_eq!(cluster.admin.refusal(submit).await.code, Code::NOT_LEADER);
    stranger.am.stop().await;
    fs::remove_dir_all(&store).unwrap();
    fs::rename(&away, &store).unwrap();

    let job = cluster.admin.submit(1, plan("job", 1)).await;
    Worker::join(&cluster).await.spawn();
    assert_eq!(cluster.admin.wait(job).await.state, State::Succeeded);
    let jobs = cluster.admin.ask(Request::Jobs).await;
    assert!(matches!(&jobs, Response::Jobs(all) if all.len() == 1), "{jobs:?}");
}

#[tokio::test]
async fn the_files_of_writes_that_were_cut_off_are_swept_and_no_others() {
    let store = tempfile::tempdir().unwrap();
    let temporaries = ["lease#9", "journal/00000000000000000007#1", "blobs/ab#2", "history/cd#1"];
    let others = ["notes#1", "journal/notes"];
    for name in temporaries.iter().chain(&others) {
        let path = store.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "half").unwrap();
    }
    Cluster::in_folder(store.path()).await.am.stop().await;
    assert_eq!(temporaries.map(|name| store.path().join(name).exists()), [false; 4]);
    assert_eq!(others.map(|name| store.path().join(name).exists()), [true; 2]);
}

#[tokio::test]
async fn jobs_that_are_deleted_or_past_retention_leave_the_store() {
    let store = tempfile::tempdir().unwrap();
    let location = StoreLocation::Folder(store.path().into());
    let cluster = Cluster::start(location, |config| config.retain_jobs = 2).await;
    Worker::join(&cluster).await.spawn();
    let mut jobs = Vec::new();
    for token in 0..3 {
        jobs.push(cluster.admin.wait(cluster.admin.submit(token, plan("job", 1)).await).await);
    }
    assert_eq!(cluster.admin.ask(Request::Delete(jobs[2].id)).await, Response::Done);
    cluster.am.stop().await;

    let histories = store.path().join("history").read_dir().unwrap();
    let histories = Vec::from_iter(histories.map(|entry| entry.unwrap().file_name()));
    assert_eq!(histories, [jobs[1].id.to_string().as_str()]);
    let cluster = Cluster::in_folder(store.path()).await;
    assert_eq!(cluster.admin.ask(Request::Jobs).await, Response::Jobs(vec![jobs.remove(1)]));
}
