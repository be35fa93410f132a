//! `heddle test`.

use crate::args::{CommitArgs, JobArgs, TestArgs};
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::job::{self, Blob, Job};
use crate::terminal::{escape, hanging};
use crate::{sandbox, show, terminal};
use bytes::Bytes;
use heddle_cases::{Case, CaseFile, Problem, Report, Subject};
use heddle_proto::BlobHash;
use heddle_proto::status::LogLine;
use heddle_sandbox::Sandbox;
use serde_json::json;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const LOST_STATE: &str = "\
The case passes until its tasks are restarted from checkpoints, so a failure would change the result.
Keep what a processor remembers in keyed state, in timers or in its saved fields.";

pub(crate) async fn test(args: TestArgs) -> Result {
    Interrupt::listen()?.unless_requested(run_cases(args)).await
}

async fn run_cases(TestArgs { path, case: filter, format }: TestArgs) -> Result {
    let mut files = Vec::new();
    for path in case_files(&path)? {
        files.push((CaseFile::read(&path).map_err(Error::usage)?, path));
    }
    let (sandbox, mut subjects) = (sandbox::open()?, BTreeMap::new());
    let (mut results, mut failed, mut components) = (Vec::new(), 0, BTreeMap::new());
    for (file, path) in &files {
        let path = path.strip_prefix(".").unwrap_or(path).to_string_lossy();
        let is_chosen = |case: &&Case| filter.as_ref().is_none_or(|text| case.name.contains(text));
        for case in file.cases.iter().filter(is_chosen) {
            let subject = match subjects.entry((&file.job, case.params())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(load(&file.job, case, &sandbox, &mut components).await?)
                }
            };
            let mut report = subject.run(case).await.map_err(|mut failure| {
                failure.message.insert_str(0, &format!("the case {:?} is faulty: ", case.name));
                Error::usage(failure.within(&*path))
            })?;
            for problem in &mut report.problems {
                if let Problem::Failed(failure) = problem {
                    let fetch = |hash| std::future::ready(Ok(&components[&hash]));
                    sandbox.add_source_lines(failure, fetch).await;
                }
            }
            let (passed, details) = (report.problems.is_empty(), details(report));
            failed += usize::from(!passed);
            if !format.json {
                let verdict = if passed { "ok    " } else { "FAILED" };
                let line = escape(&format!("{verdict}  {path}: {}", case.name));
                terminal::result(&hanging(&format!("{line}\n{details}")))?;
            }
            results.push(
                json!({ "file": path, "name": case.name, "passed": passed, "details": details }),
            );
        }
    }
    if results.is_empty() {
        let such = filter.map(|text| format!(" whose name has {text:?}")).unwrap_or_default();
        return Err(Error::usage(format!("`{}` has no case{such}", path.display())));
    }
    if format.json {
        terminal::json(&json!({ "cases": results }))?;
    } else {
        terminal::result(&format!("\n{} passed, {failed} failed", results.len() - failed))?;
    }
    if failed == 0 { Ok(()) } else { Err(Error::already_told(Exit::Failed)) }
}

fn case_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let tests = path.join("tests");
    let folder = if path.ends_with("tests") && !tests.is_dir() { path } else { &tests };
    let mut files: Vec<_> = (folder.read_dir().into_iter().flatten().flatten())
        .filter(
            |entry| matches!(entry.file_name().as_encoded_bytes(), [first, ..] if *first != b'.'),
        )
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .collect();
    files.sort();
    if files.is_empty() {
        return Err(Error::usage(format!(
            "there are no cases in `{}`\n  fix: write some in a .toml file there, like the one that \
             `heddle new` makes",
            folder.display()
        )));
    }
    Ok(files)
}

async fn load(
    job: &Path,
    case: &Case,
    sandbox: &Sandbox,
    components: &mut BTreeMap<BlobHash, Bytes>,
) -> Result<Subject> {
    let args = JobArgs { file: job.into(), set: case.params() };
    let file = job::read_file(args, CommitArgs::default(), None)?;
    let side_files = file.side_files().map(|(name, path)| (name.into(), path.into())).collect();
    let mut job = Job::gather(file, sandbox).await?;
    let mut plugins = BTreeMap::new();
    for (&hash, blob) in &job.blobs {
        if let Blob::Plugin(bytes) = blob {
            components.insert(hash, bytes.clone());
            plugins.insert(hash, sandbox.load(hash, async { Ok(bytes) }).await?);
        }
    }
    Ok(Subject { plan: job.plan(Some("/dev/stdout"))?, plugins, side_files: Arc::new(side_files) })
}

/// Empty for a case that passed.
fn details(Report { problems, after_restarts, log }: Report) -> String {
    if problems.is_empty() {
        return String::new();
    }
    let problems = problems.into_iter().map(|problem| match problem {
        Problem::Differs(text) => text,
        Problem::Failed(failure) => show::failure(&failure),
    });
    let log = log.into_iter().map(|(source, level, message)| {
        show::brief_log_line(&LogLine { at_ms: 0, level, source, message })
    });
    let reason = after_restarts.then(|| LOST_STATE.to_owned());
    Vec::from_iter(reason.into_iter().chain(problems).chain(log)).join("\n")
}
