//! `heddle replay`, and keeping the bundle of a failed `heddle run`.

use crate::args::{ClientArgs, ReplayArgs};
use crate::error::{Error, Exit, Result};
use crate::link::{Link, with_client};
use crate::scratch;
use crate::{job, plugin, sandbox, show, terminal};
use heddle_jobfile::PluginSource;
use heddle_proto::limits::BUNDLE_BYTES;
use heddle_proto::status::{JobStatus, LogLine};
use heddle_proto::{Code, Failure, JobId};
use heddle_sandbox::Bundle;
use heddle_worker::Replay;
use std::cmp::Reverse;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// In the cache folder.
const KEPT_BUNDLES: usize = 8;

pub(crate) async fn replay(args: ReplayArgs) -> Result {
    let id = args.bundle.to_str().and_then(|text| text.parse().ok());
    let file = match id.filter(|_| !args.bundle.exists()) {
        Some(id) => fetch(id, &args).await?,
        None if args.task.is_some() || args.save.is_some() => {
            return Err(Error::usage("--task and --save go with a job's id, not with a file"));
        }
        None => {
            read(&args.bundle).map_err(|it| Error::usage(job::unreadable(&args.bundle, &it)))?
        }
    };
    let place = args.bundle.display().to_string();
    let bundle = Bundle::decode(&file).map_err(|failure| Error::usage(failure.within(place)))?;
    drop(file);
    let component = match &args.plugin {
        Some(path) => {
            let source = if path.is_dir() { PluginSource::Folder } else { PluginSource::Component };
            let (name, source) = (plugin::name_at(path), source(path.clone()));
            Some(plugin::component(&name, &source).await.map_err(Error::usage)?)
        }
        None => None,
    };

    let [vertex, task, attempt] =
        ["vertex", "task", "attempt"].map(|it| bundle.fact(it).unwrap_or("?"));
    let source = format!("{vertex}/{task}.{attempt}");
    terminal::note(&format!("Replaying attempt {}", terminal::escape(&source)));
    let log = Arc::new(move |level, message: &str| {
        let line = LogLine { at_ms: 0, level, source: source.clone(), message: message.into() };
        terminal::note(&show::brief_log_line(&line));
    });
    let (sandbox, scratch) = (sandbox::open()?, scratch::make(&std::env::temp_dir())?);
    let replay = heddle_worker::replay(&sandbox, bundle, component.as_deref(), scratch.path(), log);
    let replay = replay.await?;
    super::query::print(&replay, args.format, verdict)?;
    replay.failure.map_or(Ok(()), |failure| Err(Error::new(Exit::Failed, show::failure(&failure))))
}

fn verdict(replay: &Replay) -> String {
    let Replay { calls, calls_returned, records_out, recorded_failure, .. } = replay;
    let recorded =
        format!("{}: {}", recorded_failure.code, terminal::hanging(&recorded_failure.message));
    let outcome = match replay.failure {
        _ if replay.reproduced => return "The failure is reproduced.".into(),
        Some(_) => {
            format!("The plugin failed differently, in call {} of {calls}.", calls_returned + 1)
        }
        None => format!(
            "The plugin did not fail: {calls} calls returned, and emitted {records_out} records."
        ),
    };
    let doubt =
        "\nThe bundle holds only part of the attempt, so the plugin may lack state that it had.";
    format!(
        "{outcome}\nThe attempt failed with {recorded}{}",
        if replay.partial { doubt } else { "" }
    )
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = Vec::new();
    fs::File::open(path)?.take(BUNDLE_BYTES).read_to_end(&mut file).map(|_| file)
}

async fn fetch(id: JobId, args: &ReplayArgs) -> Result<Vec<u8>> {
    let Some(identity) = args.identity.clone().filter(|_| !args.am.is_empty()) else {
        return Err(Error::usage("fetching a job's bundle needs --am and --identity"));
    };
    let mut file = Vec::new();
    let cluster = ClientArgs { am: args.am.clone(), identity, format: args.format };
    with_client(&cluster, async |client| {
        let status = client.status(id).await?;
        let failures =
            status.failure.iter().chain(status.causes.iter().rev().map(|it| &it.failure));
        let task =
            args.task.as_ref().or(failures.filter_map(bundle_of).next()).ok_or_else(|| {
                Failure::new(Code::BAD_BUNDLE, format!("no failure of job {id} has a bundle")).fix(
                    "a processor's retries are recorded; name one with --task, or set its vertex's \
                 `record = \"always\"` and run the job again",
                )
            })?;
        file = client.bundle(id, task.clone()).await?;
        Ok(())
    })
    .await?;
    let path = save(&file, args.save.as_deref(), id)?;
    terminal::note(&format!("Saved the bundle as {}", path.display()));
    Ok(file)
}

fn bundle_of(failure: &Failure) -> Option<&String> {
    failure.evidence.as_ref()?.bundle.as_ref()
}

/// Saves the bundle of a job whose cluster is about to go, and names the file in its place.
pub(crate) async fn keep(link: &Link, status: &mut JobStatus) {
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
fn save(file: &[u8], path: Option<&Path>, job: JobId) -> Result<PathBuf> {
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
