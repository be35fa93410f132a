//! Plugins and side files, stored under the hash of their content.

use crate::requests::patiently;
use crate::store::Store;
use bytes::Bytes;
use heddle_net::{Receiver, Sender};
use heddle_proto::client::Response;
use heddle_proto::limits::BLOB_BYTES;
use heddle_proto::units::format_size;
use heddle_proto::{BlobHash, Code, Failure};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};
use tokio::sync::{RwLock, Semaphore};

pub(crate) const FOLDER: &str = "blobs";
/// A larger blob goes to the store in parts of this size.
const PART_BYTES: u64 = 8 << 20;
/// How much is sent, or hashed, at a time.
const STEP_BYTES: u64 = 1 << 20;
/// Further uploads wait, which bounds the memory that parts take.
const MAX_UPLOADS: usize = 16;

pub(crate) struct Blobs {
    store: Store,
    /// What the store holds, so that a submission need not ask it.
    index: Mutex<HashMap<BlobHash, Stored>>,
    uploads: Semaphore,
    /// Uploads share it and deletion takes it alone, so that a fresh copy is never deleted.
    writing: RwLock<()>,
}

#[derive(Clone, Copy)]
struct Stored {
    size: u64,
    used: Instant,
}

/// An upload, read in parts and checked against its name.
struct Arriving<'a> {
    receiver: &'a mut Receiver,
    expected: BlobHash,
    hasher: blake3::Hasher,
    left: u64,
}

impl Blobs {
    pub(crate) async fn open(store: Store) -> Result<Self, Failure> {
        let used = Instant::now();
        let listing = store.persist(|| store.list(FOLDER)).await?;
        let index = listing.into_iter().filter_map(|object| {
            let hash = BlobHash(blake3::Hash::from_hex(object.location.filename()?).ok()?.into());
            (object.location == path(hash)).then_some((hash, Stored { size: object.size, used }))
        });
        Ok(Self {
            index: Mutex::new(index.collect()),
            store,
            uploads: Semaphore::new(MAX_UPLOADS),
            writing: RwLock::new(()),
        })
    }

    /// Marks blobs as used just now, and returns those that are missing.
    pub(crate) fn touch(&self, hashes: impl IntoIterator<Item = BlobHash>) -> Vec<BlobHash> {
        let (mut index, now) = (self.index.lock(), Instant::now());
        let is_missing = |hash: &_| index.get_mut(hash).map(|stored| stored.used = now).is_none();
        hashes.into_iter().filter(is_missing).collect()
    }

    pub(crate) async fn delete_unused(&self, unused_for: Duration) {
        // While an upload runs, the next sweep will do.
        let Ok(_alone) = self.writing.try_write() else { return };
        let is_unused = |_: &_, stored: &mut Stored| stored.used.elapsed() >= unused_for;
        let unused: Vec<_> = self.index.lock().extract_if(is_unused).collect();
        for (hash, _) in unused {
            self.store.discard(&path(hash)).await;
        }
    }

    /// Stores `size` bytes from the stream, provided that they have this hash.
    pub(crate) async fn receive(
        &self,
        hash: BlobHash,
        size: u64,
        receiver: &mut Receiver,
    ) -> Result<(), Failure> {
        if size > BLOB_BYTES {
            let most = format_size(BLOB_BYTES);
            let problem = format!("a plugin or side file of {size} bytes is over {most}");
            return Err(Failure::new(Code::LIMIT, problem).fatal());
        }
        let _turn = (self.uploads.acquire().await, self.writing.read().await);
        let path = path(hash);
        let mut blob =
            Arriving { receiver, expected: hash, hasher: Default::default(), left: size };
        if size <= PART_BYTES {
            let bytes = Bytes::from(blob.next_part().await?);
            self.store.persist(|| self.store.write(&path, bytes.clone())).await?;
        } else {
            let begin =
                || self.store.guarded("write", &path, self.store.objects.put_multipart(&path));
            let mut upload = self.store.persist(begin).await?;
            if let Err(failure) = self.copy_parts(blob, &mut upload, &path).await {
                // The first error is the one to report.
                let _ = upload.abort().await;
                return Err(failure);
            }
        }
        self.index.lock().insert(hash, Stored { size, used: Instant::now() });
        Ok(())
    }

    async fn copy_parts(
        &self,
        mut blob: Arriving<'_>,
        upload: &mut dyn MultipartUpload,
        path: &Path,
    ) -> Result<(), Failure> {
        while blob.left > 0 {
            let part = blob.next_part().await?;
            self.store.guarded("write", path, upload.put_part(part.into())).await?;
        }
        self.store.guarded("write", path, upload.complete()).await.map(drop)
    }

    /// Sends [`Response::Blob`] and the bytes. An error means that nothing has been sent; trouble
    /// that shows later cuts the stream short, so nobody gets the whole of a damaged blob.
    pub(crate) async fn send(&self, hash: BlobHash, sender: &mut Sender) -> Result<(), Failure> {
        let Some(Stored { size, .. }) = self.index.lock().get(&hash).copied() else {
            let problem = format!("the store has no plugin or side file {hash}");
            return Err(Failure::new(Code::STORE, problem).fix("submit the job again").fatal());
        };
        let mut hasher = blake3::Hasher::new();
        loop {
            let is_first = hasher.count() == 0;
            let bytes = match self.read_next(hash, size, &mut hasher).await {
                Ok(bytes) => bytes,
                Err(failure) => {
                    tracing::warn!("{}", failure.message);
                    return if is_first { Err(failure) } else { Ok(()) };
                }
            };
            if is_first {
                sender.queue(&Response::Blob { size })?;
            }
            if sender.send_raw(bytes).await.is_err() || hasher.count() == size {
                return Ok(());
            }
        }
    }

    /// Reads what follows the bytes that `hasher` has seen.
    async fn read_next(
        &self,
        hash: BlobHash,
        size: u64,
        hasher: &mut blake3::Hasher,
    ) -> Result<Bytes, Failure> {
        let (path, start) = (path(hash), hasher.count());
        let end = size.min(start + STEP_BYTES);
        // Forgetting it makes the next submission upload it again.
        let lost = |cause| {
            self.index.lock().remove(&hash);
            self.store.cannot("read", &path, cause).fix("submit the job again").fatal()
        };
        let read = || self.store.guarded("read", &path, self.read_range(&path, start..end, size));
        let bytes = self.store.persist(read).await?.ok_or_else(|| lost("it is missing"))?;
        hasher.update(&bytes);
        if hasher.count() != end || (end == size && hasher.finalize() != hash.0) {
            return Err(lost("it is damaged"));
        }
        Ok(bytes)
    }

    /// Gives no bytes if the object is not of its `size`.
    async fn read_range(
        &self,
        path: &Path,
        range: Range<u64>,
        size: u64,
    ) -> object_store::Result<Option<Bytes>> {
        // A store refuses an empty range.
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }
        match self.store.objects.get_range(path, range).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(_) if self.store.objects.head(path).await?.size != size => Ok(Some(Bytes::new())),
            read => read.map(Some),
        }
    }
}

impl Arriving<'_> {
    /// The last part is given only if the whole has the expected hash.
    async fn next_part(&mut self) -> Result<Vec<u8>, Failure> {
        let mut part = vec![0; self.left.min(PART_BYTES) as usize];
        for step in part.chunks_mut(STEP_BYTES as usize) {
            patiently(self.receiver.read_raw(step)).await?;
            self.hasher.update(step);
        }
        self.left -= part.len() as u64;
        if self.left == 0 && self.hasher.finalize() != self.expected.0 {
            let problem = format!("an upload does not have the hash {}", self.expected);
            return Err(Failure::new(Code::PROTOCOL, problem)
                .fix("the file may have changed while it was sent; submit the job again"));
        }
        Ok(part)
    }
}

fn path(hash: BlobHash) -> Path {
    format!("{FOLDER}/{hash}").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StoreLocation;

    #[tokio::test]
    async fn only_blobs_that_nobody_has_asked_for_are_deleted() {
        let store = Store::open(&StoreLocation::Memory).unwrap();
        let [wanted, unwanted] = [b"a", b"b"].map(|bytes| BlobHash::of(bytes));
        for hash in [wanted, unwanted] {
            store.write(&path(hash), vec![0].into()).await.unwrap();
        }
        let blobs = Blobs::open(store.clone()).await.unwrap();
        let age = Duration::from_secs(30);
        blobs.index.lock().values_mut().for_each(|stored| stored.used -= age);
        blobs.touch([wanted]);
        blobs.delete_unused(age).await;
        assert_eq!(blobs.touch([wanted, unwanted]), [unwanted]);
        assert_eq!(Blobs::open(store).await.unwrap().touch([wanted, unwanted]), [unwanted]);
    }
}
