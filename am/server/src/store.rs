//! Where the AM keeps what must outlive it, with errors that name the file.

use bytes::Bytes;
use futures::TryStreamExt;
use heddle_proto::plan::is_url;
use heddle_proto::{Code, Failure};
use heddle_storage::S3Settings;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Holds a random id, which tells a store from whatever takes its place when it is unmounted or moved.
const MARKER: &str = "heddle-store";
const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_millis(250);
const WARNING_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum StoreLocation {
    /// Created if it is missing. Every write is synced to disk.
    Folder(PathBuf),
    /// An `s3://` URL, reached with the variables of this process.
    Bucket(String),
    /// Lost when the AM stops.
    Memory,
    /// It must be able to create an object only if it is absent, and show every write at once.
    Objects(Arc<dyn ObjectStore>),
}

impl From<PathBuf> for StoreLocation {
    fn from(place: PathBuf) -> Self {
        match place.to_str().filter(|text| text.contains("://")) {
            Some(url) => Self::Bucket(url.into()),
            None => Self::Folder(place),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// For messages.
    root: Arc<str>,
    folder: Option<Arc<Folder>>,
    last_warning: Arc<Mutex<Option<Instant>>>,
}

struct Folder {
    path: PathBuf,
    /// What the marker held at the start.
    id: Vec<u8>,
}

impl Store {
    pub(crate) fn open(location: &StoreLocation) -> Result<Self, Failure> {
        let (objects, root, folder): (Arc<dyn ObjectStore>, _, _) = match location {
            StoreLocation::Memory => {
                (Arc::new(object_store::memory::InMemory::new()), "memory:".into(), None)
            }
            StoreLocation::Objects(objects) => (objects.clone(), objects.to_string(), None),
            StoreLocation::Bucket(url) => {
                let objects = S3Settings::from_environment()?.objects(url)?;
                (objects, url.trim_end_matches('/').into(), None)
            }
            StoreLocation::Folder(folder) => {
                let root = folder.display().to_string();
                let opening =
                    std::path::absolute(folder).and_then(|path| Ok((open_folder(&path)?, path)));
                let ((files, id), path) = opening.map_err(|cause| {
                    Failure::new(Code::STORE, format!("cannot use {root} as a store: {cause}"))
                        .fix("give a folder that the AM may write to")
                        .fatal()
                })?;
                (files, root, Some(Arc::new(Folder { path, id })))
            }
        };
        Ok(Self { objects, root: root.into(), folder, last_warning: Arc::default() })
    }

    /// Repeats `attempt` until it succeeds or its failure is fatal.
    pub(crate) async fn persist<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Failure> {
        let mut pause = FIRST_RETRY;
        loop {
            match attempt().await {
                Err(failure) if !failure.fatal => self.warn(&failure),
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_RETRY.min(pause * 2);
        }
    }

    /// For a failure that will be tried again.
    pub(crate) fn warn(&self, failure: &Failure) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= WARNING_PERIOD) {
            *last = Some(Instant::now());
            tracing::warn!("waiting for the store: {}", failure.message);
        }
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>, Failure> {
        let folder = Path::from(folder);
        self.guarded("list", &folder, self.objects.list(Some(&folder)).try_collect()).await
    }

    pub(crate) async fn read(&self, path: &Path) -> Result<Option<Bytes>, Failure> {
        let reading = async {
            match async { self.objects.get(path).await?.bytes().await }.await {
                Err(Error::NotFound { .. }) => Ok(None),
                read => read.map(Some),
            }
        };
        self.guarded("read", path, reading).await
    }

    /// The object appears whole or not at all. After an error it is unknown which.
    pub(crate) async fn write(&self, path: &Path, bytes: Bytes) -> Result<(), Failure> {
        self.guarded("write", path, self.objects.put(path, bytes.into())).await.map(drop)
    }

    /// Like [`write`](Self::write), but gives false and changes nothing if the object exists.
    pub(crate) async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool, Failure> {
        let creating = async {
            match self.objects.put_opts(path, bytes.into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                created => created.map(|_| true),
            }
        };
        self.guarded("write", path, creating).await
    }

    /// For tidying up, where a failure costs only space.
    pub(crate) async fn discard(&self, path: &Path) {
        match self.objects.delete(path).await {
            Ok(()) | Err(Error::NotFound { .. }) => {}
            Err(cause) => tracing::warn!("{}", self.cannot("delete", path, cause).message),
        }
    }

    /// Counts `work` only if the store was in its place before and after. Otherwise a write would
    /// start a second store there, and a read would find every file missing.
    pub(crate) async fn guarded<T>(
        &self,
        verb: &str,
        path: &Path,
        work: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        let in_place = async || {
            let Some(folder) = &self.folder else { return Ok(()) };
            let cause = match tokio::fs::read(folder.path.join(MARKER)).await {
                Ok(id) if id == folder.id => return Ok(()),
                Ok(_) => "another store is in its place".into(),
                Err(cause) => cause.to_string(),
            };
            Err(self.cannot(verb, path, format!("the store is away: {cause}")))
        };
        in_place().await?;
        let outcome = work.await.map_err(|cause| self.cannot(verb, path, cause))?;
        in_place().await?;
        Ok(outcome)
    }

    /// Deletes the `NAME#NUMBER` files of writes that were cut off, which listings do not show:
    /// those for `file`, and all in `folders`.
    pub(crate) async fn sweep_temporaries(&self, file: &'static str, folders: [&'static str; 5]) {
        let Some(root) = self.folder.as_ref().map(|folder| folder.path.clone()) else { return };
        let sweep = move || {
            remove_temporaries(&root, Some(file));
            folders.iter().for_each(|folder| remove_temporaries(&root.join(folder), None));
        };
        if let Err(error) = tokio::task::spawn_blocking(sweep).await {
            tracing::warn!("temporary files were not deleted: {error}");
        }
    }

    pub(crate) fn cannot(&self, verb: &str, path: &Path, cause: impl Display) -> Failure {
        Failure::new(Code::STORE, format!("cannot {verb} {}/{path}: {cause}", self.root))
    }

    pub(crate) fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_ref().map(|folder| folder.path.as_path())
    }

    /// How workers name it, if they can reach it.
    pub(crate) fn address(&self) -> Option<&str> {
        if is_url(&self.root) { Some(&self.root) } else { self.folder()?.to_str() }
    }

    pub(crate) fn root(&self) -> &str {
        &self.root
    }
}

/// Also returns the store's id.
fn open_folder(folder: &std::path::Path) -> std::io::Result<(Arc<dyn ObjectStore>, Vec<u8>)> {
    folder.to_str().ok_or_else(|| std::io::Error::other("its path is not valid UTF-8"))?;
    std::fs::create_dir_all(folder)?;
    let marker = folder.join(MARKER);
    if !marker.try_exists()? {
        tracing::info!("creating a new store in {}", folder.display());
        // Linked into place, so that two AMs that start together read the same whole id.
        let id = getrandom::u64().map_err(std::io::Error::other)?;
        let draft = folder.join(format!("{MARKER}#{id}"));
        std::fs::write(&draft, format!("{id:016x}\n"))?;
        std::fs::File::open(&draft)?.sync_all()?;
        let linked = std::fs::hard_link(&draft, &marker);
        std::fs::remove_file(draft)?;
        linked.or_else(|error| if marker.exists() { Ok(()) } else { Err(error) })?;
    }
    let files = object_store::local::LocalFileSystem::new_with_prefix(folder)?.with_fsync(true);
    Ok((Arc::new(files), std::fs::read(marker)?))
}

fn remove_temporaries(folder: &std::path::Path, only_for: Option<&str>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if only_for.is_none() && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_temporaries(&entry.path(), None);
        } else if let Some((name, number)) =
            entry.file_name().to_str().and_then(|n| n.split_once('#'))
            && number.parse::<u64>().is_ok()
            && only_for.is_none_or(|only| only == name)
            && let Err(cause) = std::fs::remove_file(entry.path())
        {
            tracing::warn!("cannot delete {}: {cause}", entry.path().display());
        }
    }
}
