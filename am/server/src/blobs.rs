//! Plugins and side files, stored under the hash of their content.
//!
//! Each tenant has copies of its own, so it can neither use another's nor learn that they exist.

use crate::line::{Stream, patiently};
use crate::requests::Exchange;
use crate::store::Store;
use bytes::Bytes;
use heddle_net::Sender;
use heddle_proto::client::Response;
use heddle_proto::limits::BLOB_BYTES;
use heddle_proto::tenancy::{Tenant, TenantName};
use heddle_proto::units::format_size;
use heddle_proto::{BlobHash, Code, Failure};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

pub(crate) const FOLDER: &str = "blobs";
/// A larger blob goes to the store in parts of this size.
const PART_BYTES: u64 = 8 << 20;
/// How much is sent, or hashed, at a time. In a tenant's upload each counts as a request.
const STEP_BYTES: u64 = 1 << 20;
/// Further uploads wait, which bounds the memory that parts take. A tenant has one at a time.
const ADMINS_UPLOADS: u32 = 16;
/// What a blob counts for at least.
const LEAST_BYTES: u64 = 64 << 10;
/// A blob that was asked for this lately may be part of a submission on its way.
const FRESH_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Blobs {
    store: Store,
    /// With none for the admin.
    shelves: Mutex<HashMap<Option<TenantName>, Arc<Shelf>>>,
}

struct Shelf {
    tenant: Option<TenantName>,
    /// What the store holds, so that a submission need not ask it.
    index: Mutex<HashMap<BlobHash, Stored>>,
    /// Deletion takes them all, so that a fresh copy is never deleted.
    uploads: Semaphore,
}

#[derive(Clone, Copy)]
struct Stored {
    size: u64,
    used: Instant,
}

/// An upload, read in parts and checked against its name.
struct Arriving<'a, 'b> {
    exchange: &'a mut Exchange<'b>,
    expected: BlobHash,
    hasher: blake3::Hasher,
    left: u64,
}

impl Shelf {
    fn most_uploads(tenant: Option<&TenantName>) -> u32 {
        if tenant.is_some() { 1 } else { ADMINS_UPLOADS }
    }

    fn path(&self, hash: BlobHash) -> Path {
        match &self.tenant {
            None => format!("{FOLDER}/{hash}").into(),
            Some(tenant) => format!("{FOLDER}/{tenant}/{hash}").into(),
        }
    }

    fn bytes(&self) -> u64 {
        self.index.lock().values().map(|stored| stored.size.max(LEAST_BYTES)).sum()
    }
}

impl Blobs {
    pub(crate) async fn open(store: Store) -> Result<Self, Failure> {
        let (listing, used) = (store.persist(|| store.list(FOLDER)).await?, Instant::now());
        let blobs = Self { store, shelves: Mutex::default() };
        for object in listing {
            let mut names = object.location.as_ref().rsplit('/');
            let Some(Ok(hash)) = names.next().map(blake3::Hash::from_hex) else { continue };
            let tenant = names.next().filter(|_| names.next().is_some()).map(Into::into);
            let (shelf, hash) = (blobs.shelf(tenant.as_ref()), BlobHash(hash.into()));
            if object.location == shelf.path(hash) {
                shelf.index.lock().insert(hash, Stored { size: object.size, used });
            }
        }
        Ok(blobs)
    }

    fn shelf(&self, tenant: Option<&TenantName>) -> Arc<Shelf> {
        let new = |tenant: &Option<_>| {
            let uploads = Semaphore::new(Shelf::most_uploads(tenant.as_ref()) as usize);
            Arc::new(Shelf { tenant: tenant.clone(), index: Mutex::default(), uploads })
        };
        self.shelves.lock().entry(tenant.cloned()).or_insert_with_key(new).clone()
    }

    pub(crate) fn bytes_of(&self, tenant: Option<&TenantName>) -> u64 {
        self.shelf(tenant).bytes()
    }

    /// Marks blobs as used just now, and returns those that are missing.
    pub(crate) fn touch(
        &self,
        tenant: Option<&TenantName>,
        hashes: impl IntoIterator<Item = BlobHash>,
    ) -> Vec<BlobHash> {
        let shelf = self.shelf(tenant);
        let (mut index, now) = (shelf.index.lock(), Instant::now());
        let is_missing = |hash: &_| index.get_mut(hash).map(|stored| stored.used = now).is_none();
        hashes.into_iter().filter(is_missing).collect()
    }

    pub(crate) async fn delete_unused(
        &self,
        unused_for: Duration,
        needed: impl Fn(Option<&TenantName>) -> BTreeSet<BlobHash>,
    ) {
        let shelves = Vec::from_iter(self.shelves.lock().values().cloned());
        for shelf in shelves {
            let tenant = shelf.tenant.as_ref();
            self.touch(tenant, needed(tenant));
            // While an upload runs, the next sweep will do.
            let Ok(_alone) = shelf.uploads.try_acquire_many(Shelf::most_uploads(tenant)) else {
                continue;
            };
            let is_unused = |_: &_, stored: &mut Stored| stored.used.elapsed() >= unused_for;
            let unused: Vec<_> = shelf.index.lock().extract_if(is_unused).collect();
            for (hash, _) in unused {
                self.store.discard(&shelf.path(hash)).await;
            }
        }
    }

    /// Deletes the tenant's least lately used blobs, until one of `size` fits.
    async fn make_room(
        &self,
        tenant: &Tenant,
        size: u64,
        needed: impl Fn() -> BTreeSet<BlobHash>,
    ) -> Result<(), Failure> {
        let (shelf, most) = (self.shelf(Some(&tenant.name)), tenant.quotas.storage);
        let mut wanted = shelf.bytes() + size.max(LEAST_BYTES);
        let needed = if wanted > most { needed() } else { return Ok(()) };
        let mut evicted = Vec::new();
        {
            let mut index = shelf.index.lock();
            let spare = index
                .iter()
                .filter(|(hash, it)| !needed.contains(hash) && it.used.elapsed() >= FRESH_FOR);
            let mut spare = Vec::from_iter(spare.map(|(&hash, &stored)| (hash, stored)));
            spare.sort_by_key(|(_, stored)| std::cmp::Reverse(stored.used));
            while let Some((hash, stored)) = spare.pop().filter(|_| wanted > most) {
                wanted -= stored.size.max(LEAST_BYTES);
                evicted.push(hash);
            }
            if wanted > most {
                let problem = format!(
                    "its plugins and side files that are or just were in use would take {}",
                    format_size(wanted)
                );
                return Err(Failure::over_quota(
                    &tenant.name,
                    "storage",
                    format_size(most),
                    problem,
                ));
            }
            evicted.iter().for_each(|hash| _ = index.remove(hash));
        }
        for hash in evicted {
            self.store.discard(&shelf.path(hash)).await;
        }
        Ok(())
    }

    /// Stores `size` bytes from the stream, provided that they have this hash.
    pub(crate) async fn receive(
        &self,
        hash: BlobHash,
        size: u64,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Failure> {
        if size > BLOB_BYTES {
            let most = format_size(BLOB_BYTES);
            let problem = format!("a plugin or side file of {size} bytes is over {most}");
            return Err(Failure::new(Code::LIMIT, problem).fatal());
        }
        let (caller, jobs) = (exchange.caller, &exchange.shell.jobs);
        let shelf = self.shelf(caller.account());
        let _turn = shelf.uploads.acquire().await;
        // Clients that submit at the same moment each upload it.
        let is_new = shelf.index.lock().get(&hash).is_none_or(|stored| stored.size != size);
        if let Some(tenant) = caller.tenant.as_ref().filter(|_| is_new) {
            self.make_room(tenant, size, || jobs.needed_blobs(caller.account())).await?;
        }
        let path = shelf.path(hash);
        let mut blob =
            Arriving { exchange, expected: hash, hasher: Default::default(), left: size };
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
        shelf.index.lock().insert(hash, Stored { size, used: Instant::now() });
        Ok(())
    }

    async fn copy_parts(
        &self,
        mut blob: Arriving<'_, '_>,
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
    ///
    /// A dedicated worker gets only the blobs of its `tenant`.
    pub(crate) async fn send(
        &self,
        tenant: Option<&TenantName>,
        hash: BlobHash,
        sender: &mut Sender,
    ) -> Result<(), Failure> {
        let found = self.shelves.lock().values().find_map(|shelf| {
            let is_open = tenant.is_none() || shelf.tenant.as_ref() == tenant;
            Some((shelf.clone(), shelf.index.lock().get(&hash).filter(|_| is_open)?.size))
        });
        let Some((shelf, size)) = found else {
            let problem = format!("the store has no plugin or side file {hash}");
            return Err(Failure::new(Code::STORE, problem).fix("submit the job again").fatal());
        };
        let mut hasher = blake3::Hasher::new();
        loop {
            let is_first = hasher.count() == 0;
            let bytes = match self.read_next(&shelf, hash, size, &mut hasher).await {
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
        shelf: &Shelf,
        hash: BlobHash,
        size: u64,
        hasher: &mut blake3::Hasher,
    ) -> Result<Bytes, Failure> {
        let (path, start) = (shelf.path(hash), hasher.count());
        let end = size.min(start + STEP_BYTES);
        // Forgetting it makes the next submission upload it again.
        let lost = |cause| {
            shelf.index.lock().remove(&hash);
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

impl Arriving<'_, '_> {
    /// The last part is given only if the whole has the expected hash.
    async fn next_part(&mut self) -> Result<Vec<u8>, Failure> {
        let mut part = vec![0; self.left.min(PART_BYTES) as usize];
        for step in part.chunks_mut(STEP_BYTES as usize) {
            let Exchange { pass, line, .. } = self.exchange;
            let Stream { peer, receiver, .. } = line.stream()?;
            if let Some(pass) = pass.filter(|_| self.hasher.count() > 0) {
                pass.pay(1, Duration::MAX).await?;
            }
            for piece in step.chunks_mut(LEAST_BYTES as usize) {
                patiently(peer, receiver.read_raw(piece)).await?;
            }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::StoreLocation;

    /// Each was last used long ago, the first longest.
    async fn shelved(store: &Store, folder: &str, hashes: &[BlobHash]) -> Blobs {
        for hash in hashes {
            store.write(&format!("{folder}/{hash}").into(), vec![0].into()).await.unwrap();
        }
        let blobs = Blobs::open(store.clone()).await.unwrap();
        for shelf in blobs.shelves.lock().values() {
            for (age, hash) in (1..).zip(hashes.iter().rev()) {
                shelf.index.lock().get_mut(hash).unwrap().used -=
                    FRESH_FOR + Duration::from_millis(age);
            }
        }
        blobs
    }

    #[tokio::test]
    async fn only_blobs_that_nobody_has_asked_for_are_deleted() {
        let store = Store::open(&StoreLocation::Memory).unwrap();
        let all @ [asked, needed, unwanted] = [b"a", b"b", b"c"].map(|bytes| BlobHash::of(bytes));
        let blobs = shelved(&store, "blobs", &all).await;
        blobs.touch(None, [asked]);
        blobs.delete_unused(FRESH_FOR, |_| [needed].into()).await;
        assert_eq!(blobs.touch(None, all), [unwanted]);
        assert_eq!(Blobs::open(store).await.unwrap().touch(None, all), [unwanted]);
    }

    #[tokio::test]
    async fn a_tenants_oldest_spare_blob_makes_room_and_none_goes_in_vain() {
        let store = Store::open(&StoreLocation::Memory).unwrap();
        let all @ [needed, oldest, _] = [b"a", b"b", b"c"].map(|bytes| BlobHash::of(bytes));
        let blobs = shelved(&store, "blobs/acme", &all).await;
        let mut tenant = Tenant::new("acme".into(), 0);
        tenant.quotas.storage = 3 * LEAST_BYTES;
        let refusal = blobs.make_room(&tenant, 3 * LEAST_BYTES, || [needed].into()).await;
        assert_eq!(refusal.unwrap_err().code, Code::QUOTA);
        blobs.make_room(&tenant, 1, || [needed].into()).await.unwrap();
        assert_eq!(blobs.touch(Some(&tenant.name), all), [oldest]);
        assert_eq!(blobs.touch(None, all), all);
    }
}
