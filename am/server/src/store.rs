//! Where the AM keeps what must outlive it, with errors that name the file.

use bytes::Bytes;
use futures::TryStreamExt;
use heddle_proto::{Code, Failure};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreLocation {
    /// Created if it is missing. Every write is synced to disk.
    Folder(PathBuf),
    /// Lost when the AM stops.
    Memory,
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// For messages.
    root: Arc<str>,
}

impl Store {
    pub(crate) fn open(location: &StoreLocation) -> Result<Self, Failure> {
        let StoreLocation::Folder(folder) = location else {
            let objects = Arc::new(object_store::memory::InMemory::new());
            return Ok(Self { objects, root: "memory:".into() });
        };
        let unusable = |cause: &dyn Display| {
            Failure::new(
                Code::STORE,
                format!("cannot use {} as a store: {cause}", folder.display()),
            )
            .fix("give a folder that the AM may write to")
            .fatal()
        };
        std::fs::create_dir_all(folder).map_err(|cause| unusable(&cause))?;
        let files = object_store::local::LocalFileSystem::new_with_prefix(folder)
            .map_err(|cause| unusable(&cause))?;
        Ok(Self {
            objects: Arc::new(files.with_fsync(true)),
            root: folder.display().to_string().into(),
        })
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>, Failure> {
        let folder = Path::from(folder);
        let listing = self.objects.list(Some(&folder)).try_collect().await;
        listing.map_err(|cause| self.cannot("list", &folder, cause))
    }

    pub(crate) async fn read(&self, path: &Path) -> Result<Option<Bytes>, Failure> {
        match async { self.objects.get(path).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.cannot("read", path, cause)),
        }
    }

    /// The object appears whole or not at all.
    pub(crate) async fn write(&self, path: &Path, bytes: Vec<u8>) -> Result<(), Failure> {
        let written = self.objects.put(path, bytes.into()).await;
        written.map(drop).map_err(|cause| self.cannot("write", path, cause))
    }

    /// Like [`write`](Self::write), but gives false and changes nothing if the object exists.
    pub(crate) async fn create(&self, path: &Path, bytes: Vec<u8>) -> Result<bool, Failure> {
        match self.objects.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(self.cannot("write", path, cause)),
        }
    }

    /// For tidying up, where a failure costs only space.
    pub(crate) async fn discard(&self, path: &Path) {
        match self.objects.delete(path).await {
            Ok(()) | Err(Error::NotFound { .. }) => {}
            Err(cause) => tracing::warn!("{}", self.cannot("delete", path, cause).message),
        }
    }

    pub(crate) fn cannot(&self, verb: &str, path: &Path, cause: impl Display) -> Failure {
        Failure::new(Code::STORE, format!("cannot {verb} {}/{path}: {cause}", self.root))
    }

    pub(crate) fn root(&self) -> &str {
        &self.root
    }
}
