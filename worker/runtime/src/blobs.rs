//! Fetches plugins and side files from the AM by their hashes.

use heddle_net::Connection;
use heddle_proto::client::{Request, Response};
use heddle_proto::{BlobHash, Code, Failure, limits};
use heddle_sandbox::SideFiles;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use tempfile::{NamedTempFile, TempPath};

const CHUNK_BYTES: u64 = 1 << 20;

/// A job's side files, deleted on drop.
pub(crate) struct Downloaded {
    pub paths: SideFiles,
    _files: BTreeMap<BlobHash, TempPath>,
}

pub(crate) async fn fetch(am: &Connection, hash: BlobHash) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    copy(am, hash, &mut bytes).await?;
    Ok(bytes)
}

pub(crate) async fn download(
    am: &Connection,
    side_files: &BTreeMap<String, BlobHash>,
    dir: &Path,
) -> Result<Downloaded, Failure> {
    let (mut paths, mut files) = (BTreeMap::new(), BTreeMap::new());
    for (name, &hash) in side_files {
        // A tenant's quota counts a file once, however many names it has.
        if let Entry::Vacant(place) = files.entry(hash) {
            let mut file = NamedTempFile::with_prefix_in("side-", dir).map_err(unwritable)?;
            let copied = copy(am, hash, &mut file).await;
            copied.map_err(|failure| failure.within(format!("side file `{name}`")))?;
            place.insert(file.into_temp_path());
        }
        paths.insert(name.clone(), files[&hash].to_path_buf());
    }
    Ok(Downloaded { paths: Arc::new(paths), _files: files })
}

async fn copy(am: &Connection, hash: BlobHash, target: &mut impl Write) -> Result<(), Failure> {
    let (mut sender, mut receiver) = am.open().await?;
    sender.send(&Request::GetBlob(hash)).await?;
    let mut left = match receiver.recv().await? {
        Some(Response::Blob { size }) if size <= limits::BLOB_BYTES => size,
        Some(Response::Refused(failure)) => return Err(failure),
        _ => return Err(Failure::new(Code::PROTOCOL, format!("the AM did not send {hash}"))),
    };
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; left.min(CHUNK_BYTES) as usize];
    while left > 0 {
        let chunk = &mut buffer[..left.min(CHUNK_BYTES) as usize];
        receiver.read_raw(chunk).await?;
        hasher.update(chunk);
        target.write_all(chunk).map_err(unwritable)?;
        left -= chunk.len() as u64;
    }
    if hasher.finalize() != hash.0 {
        return Err(Failure::new(Code::STORE, format!("the AM's copy of {hash} is damaged")));
    }
    Ok(())
}

fn unwritable(error: io::Error) -> Failure {
    Failure::new(Code::WORKER_DISK, format!("cannot keep a side file on the worker: {error}"))
}
