//! Keeps the bundles of failed attempts in the store, for as long as their job is known.

use crate::line::{Stream, patiently};
use crate::store::Store;
use futures::StreamExt;
use heddle_proto::client::Response;
use heddle_proto::limits::BUNDLE_BYTES;
use heddle_proto::{BlobHash, Code, Failure, JobId};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use std::cmp::Reverse;
use tokio::io::AsyncWriteExt;

const FOLDER: &str = "bundles";
/// Of one job. Each task's latest counts.
const KEPT: usize = 16;
const CHUNK_BYTES: usize = 1 << 20;

fn path(job: JobId, task: &str) -> Path {
    format!("{FOLDER}/{job}/{}", BlobHash::of(task.as_bytes())).into()
}

pub(crate) async fn receive(
    store: &Store,
    (job, task): (JobId, &str),
    size: u64,
    Stream { peer, receiver, .. }: &mut Stream,
) -> Result<(), Failure> {
    if size > BUNDLE_BYTES {
        return Err(Failure::new(Code::LIMIT, "a bundle is at most 256 MiB"));
    }
    // This also finds out whether the store is in its place.
    keep_latest(store, job, KEPT).await?;
    let path = path(job, task);
    let mut file = BufWriter::new(store.objects.clone(), path.clone()).with_max_concurrency(1);
    let copying = async {
        for start in (0..size).step_by(CHUNK_BYTES) {
            let mut chunk = vec![0; CHUNK_BYTES.min((size - start) as usize)];
            patiently(peer, receiver.read_raw(&mut chunk)).await?;
            file.put(chunk.into()).await.map_err(|cause| store.cannot("write", &path, cause))?;
        }
        Ok(())
    };
    if let Err(failure) = copying.await {
        // What it leaves is never read.
        let _ = file.abort().await;
        return Err(failure);
    }
    file.shutdown().await.map_err(|cause| store.cannot("write", &path, cause))?;
    keep_latest(store, job, KEPT).await
}

pub(crate) async fn send(
    store: &Store,
    (job, task): (JobId, &str),
    Stream { peer, sender, .. }: &mut Stream,
) -> Result<(), Failure> {
    let path = path(job, task);
    let found = match store.objects.get(&path).await {
        Err(object_store::Error::NotFound { .. }) => {
            return Err(Failure::new(Code::BAD_BUNDLE, format!("job {job} has no such bundle"))
                .fix(format!("`heddle status {job}` names those of its failures"))
                .fatal());
        }
        found => found.map_err(|cause| store.cannot("read", &path, cause))?,
    };
    sender.send(&Response::Blob { size: found.meta.size }).await?;
    let mut pieces = found.into_stream();
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|cause| store.cannot("read", &path, cause))?;
        patiently(peer, sender.send_raw(piece)).await?;
    }
    Ok(())
}

pub(crate) async fn remove(store: Store, job: JobId) {
    if let Err(failure) = keep_latest(&store, job, 0).await {
        store.warn(&failure);
    }
    // It is there only if the job had any.
    store.folder().map(|root| std::fs::remove_dir(root.join(FOLDER).join(job.to_string())));
}

async fn keep_latest(store: &Store, job: JobId, count: usize) -> Result<(), Failure> {
    let mut all = store.list(&format!("{FOLDER}/{job}")).await?;
    all.sort_by_key(|bundle| Reverse(bundle.last_modified));
    for old in all.iter().skip(count) {
        store.discard(&old.location).await;
    }
    Ok(())
}
