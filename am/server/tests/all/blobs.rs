use crate::cluster::{Client, Cluster, next, refused};
use heddle_net::Role;
use heddle_proto::client::{Request, Response};
use heddle_proto::{BlobHash, Code, Failure, limits};

/// Larger than one part of an upload.
const LARGE: usize = (8 << 20) + 5;

fn content(size: usize) -> (BlobHash, Vec<u8>) {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    (BlobHash::of(&bytes), bytes)
}

async fn get(client: &Client, hash: BlobHash) -> Result<Vec<u8>, Failure> {
    let (_, mut receiver) = client.open(Request::GetBlob(hash)).await;
    let size = match next(&mut receiver).await {
        Response::Blob { size } => size,
        other => return Err(refused(other)),
    };
    let mut bytes = vec![0; size as usize];
    receiver.read_raw(&mut bytes).await?;
    Ok(bytes)
}

async fn has(cluster: &Cluster, hash: BlobHash) -> bool {
    cluster.admin.ask(Request::FindBlobs(vec![hash])).await == Response::MissingBlobs(vec![])
}

#[tokio::test]
async fn blobs_of_any_size_come_back_after_a_restart() {
    let temp = tempfile::tempdir().unwrap();
    let store = temp.path().join("my st%20öre #1");
    let blobs = [0, 1, 1 << 20, LARGE].map(content);
    let cluster = Cluster::in_folder(&store).await;
    for (hash, bytes) in &blobs {
        assert!(!has(&cluster, *hash).await);
        assert_eq!(cluster.admin.put(*hash, bytes).await, Response::Done);
    }
    cluster.am.stop().await;

    let cluster = Cluster::in_folder(&store).await;
    let worker = cluster.connect(Role::Worker).await;
    for (hash, bytes) in blobs {
        assert!(has(&cluster, hash).await);
        assert!(get(&worker, hash).await.unwrap() == bytes);
    }
}

#[tokio::test]
async fn an_upload_that_is_not_what_it_claims_replaces_nothing() {
    let cluster = Cluster::in_memory().await;
    let (hash, bytes) = content(10);
    assert_eq!(cluster.admin.put(hash, &bytes).await, Response::Done);
    for size in [0, 9, LARGE] {
        let failure = refused(cluster.admin.put(hash, &content(size).1).await);
        assert!(failure.message.contains("does not have the hash"), "{failure}");
    }
    assert_eq!(get(&cluster.connect(Role::Worker).await, hash).await.unwrap(), bytes);
}

#[tokio::test]
async fn an_upload_that_is_too_large_or_cut_short_is_refused() {
    let cluster = Cluster::in_memory().await;
    let (hash, _) = content(10);
    let too_large = Request::PutBlob { hash, size: limits::BLOB_BYTES + 1 };
    assert_eq!(cluster.admin.refusal(too_large).await.code, Code::LIMIT);
    let (sender, mut receiver) = cluster.admin.open(Request::PutBlob { hash, size: 10 }).await;
    sender.finish();
    let cut_short = refused(next(&mut receiver).await);
    assert!(cut_short.message.contains("in the middle"), "{cut_short}");
    assert!(!has(&cluster, hash).await);
}

#[tokio::test]
async fn a_blob_damaged_in_the_store_is_not_served_and_can_be_uploaded_again() {
    let store = tempfile::tempdir().unwrap();
    let cluster = Cluster::in_folder(store.path()).await;
    let worker = cluster.connect(Role::Worker).await;
    for (size, damaged_size) in [(10, 10), (10, 0), (2 << 20, 2 << 20), (2 << 20, 0)] {
        let (hash, bytes) = content(size);
        cluster.admin.put(hash, &bytes).await;
        std::fs::write(store.path().join(format!("blobs/{hash}")), vec![0; damaged_size]).unwrap();
        assert!(get(&worker, hash).await.is_err());
        assert!(!has(&cluster, hash).await, "{size} bytes became {damaged_size}");
        cluster.admin.put(hash, &bytes).await;
        assert!(get(&worker, hash).await.unwrap() == bytes);
    }
}
