//! `heddle replay`.

use super::answer::print;
use super::bundles;
use crate::args::{ClientArgs, ReplayArgs};
use crate::error::{Error, Exit, Result};
use crate::link::with_client;
use crate::{job, plugin, sandbox, scratch, show, terminal};
use heddle_jobfile::PluginSource;
use heddle_proto::limits::BUNDLE_BYTES;
use heddle_proto::status::LogLine;
use heddle_proto::{Code, Failure, JobId};
use heddle_sandbox::Bundle;
use heddle_worker::Replay;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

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
    print(&replay, args.format, verdict)?;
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
    let path = bundles::save(&file, args.save.as_deref(), id)?;
    terminal::note(&format!("Saved the bundle as {}", path.display()));
    Ok(file)
}

fn bundle_of(failure: &Failure) -> Option<&String> {
    failure.evidence.as_ref()?.bundle.as_ref()
}
