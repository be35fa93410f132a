//! Saves bundles on this machine: those that `replay` fetches, and that of a failed `heddle run`.

use crate::error::Result;
use crate::link::Link;
use crate::sandbox;
use heddle_proto::status::JobStatus;
use heddle_proto::{Code, Failure, JobId};
use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// In the cache folder.
const KEPT_BUNDLES: usize = 8;

/// Saves the bundle of a job whose cluster is about to go, and names the file in its place.
pub(super) async fn keep(link: &Link, status: &mut JobStatus) {
    let causes = status.causes.iter_mut().filter_map(|cause| cause.failure.evidence.as_mut());
    causes.for_each(|evidence| evidence.bundle = None);
    let Some(evidence) = status.failure.as_mut().and_then(|it| it.evidence.as_mut()) else {
        return;
    };
    let Some(task) = evidence.bundle.take() else { return };
    let id = status.id;
    let file =
        link.persist("run this again", async |client| Ok(client.bundle(id, task.clone()).await?));
    match file.await.and_then(|file| save(&file, None, id)) {
        Ok(path) => evidence.bundle = Some(path.display().to_string()),
        Err(error) => _ = error.report(),
    }
}

/// It holds the job's data, so only its owner may read it.
pub(super) fn save(file: &[u8], path: Option<&Path>, job: JobId) -> Result<PathBuf> {
    let own_folder = sandbox::cache_folder().map(|cache| cache.join("bundles"));
    let target = match path {
        Some(path) => path.to_owned(),
        None => own_folder?.join(format!("{job}.bundle")),
    };
    let folder = target.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
    let writing = || {
        if path.is_none() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            make_room(folder)?;
        }
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(file)?;
        io::Result::Ok(draft.persist(&target)?)
    };
    writing().map_err(|error| {
        Failure::new(Code::OUTPUT, format!("cannot save {}: {error}", target.display()))
    })?;
    Ok(target)
}

fn make_room(folder: &Path) -> io::Result<()> {
    let files = fs::read_dir(folder)?.flatten();
    let mut files: Vec<_> = files.filter_map(|it| Some((it.metadata().ok()?, it.path()))).collect();
    files.sort_by_key(|(metadata, _)| Reverse((metadata.mtime(), metadata.mtime_nsec())));
    // Another run may be doing the same.
    files.iter().skip(KEPT_BUNDLES - 1).for_each(|(_, path)| _ = fs::remove_file(path));
    Ok(())
}
