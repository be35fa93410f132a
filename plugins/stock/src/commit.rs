//! The `files` committer: renames staged files into place, and only then deletes what they replace.
//!
//! `prepare` drafts the marker in the staging folder, and `commit` moves it into place last. So a
//! repeat that finds no draft knows that nothing is left to do, whatever the output holds by then.
//!
//! A streaming job's first commit replaces what was there, and only its last has a marker.

use heddle::{Committer, Destination, Entry, Error, Result, StagedFile, bail};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const MARKER: &str = "_SUCCESS";

pub(crate) struct Files;

/// What the output held when the job decided to commit.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Replaced {
    files: Vec<String>,
    /// Each before the folders that it holds.
    folders: Vec<String>,
}

impl Committer for Files {
    type Prepared = Replaced;
    const STREAMS: bool = true;
    const KEEPS_BOUND_NAMES: bool = true;

    fn setup(output: &Destination) -> Result {
        crate::refuse_config()?;
        replaceable(output).map(drop)
    }

    fn prepare(output: &Destination, files: &[StagedFile]) -> Result<Replaced> {
        for file in files {
            if output.storage().stat(file.path())?.is_none_or(|found| found.size() != file.size()) {
                bail!(
                    "the staged file `{}` in `{}` is missing or changed; every worker must see \
                     the same output folder, and nothing else may write there",
                    file.path(),
                    output.path()
                );
            }
        }
        let published: BTreeSet<_> = part_names(output, files).collect();
        let mut replaced = Replaced::default();
        for entry in replaceable(output)?.iter().filter(|old| !published.contains(old.path())) {
            let list = if entry.is_folder() { &mut replaced.folders } else { &mut replaced.files };
            list.push(entry.path().into());
        }
        if output.is_last() {
            output.storage().write(&draft_marker(output), "")?;
        }
        Ok(replaced)
    }

    fn commit(output: &Destination, files: &[StagedFile], replaced: Replaced) -> Result {
        let (storage, draft) = (output.storage(), draft_marker(output));
        let unpublished = unpublished(output, files, &replaced)?;
        if output.is_last() && !storage.exists(&draft)? {
            if !unpublished.is_empty() || !storage.exists(MARKER)? {
                return Err(gone(output, &draft));
            }
            return storage.remove(&output.staging());
        }
        // The marker must never stand beside a mix of old and new files.
        if storage.exists(MARKER)? {
            storage.remove(MARKER)?;
            storage.sync()?;
        }
        unpublished.iter().try_for_each(|(file, name)| storage.rename(file.path(), name))?;
        if !replaced.files.is_empty() {
            storage.sync()?;
        }
        replaced.files.iter().try_for_each(|file| storage.remove(file))?;
        replaced.folders.iter().rev().try_for_each(|folder| storage.remove_if_empty(folder))?;
        if !output.is_last() {
            return Ok(());
        }
        storage.sync()?;
        storage.rename(&draft, MARKER)?;
        storage.sync()?;
        storage.remove(&output.staging())
    }
}

fn draft_marker(output: &Destination) -> String {
    format!("{}/{MARKER}", output.staging())
}

/// The files still to move, with their new names. Asked before anything changes, so that a commit
/// that cannot finish leaves alone the output of a job that came after it.
fn unpublished<'a>(
    output: &Destination,
    files: &'a [StagedFile],
    replaced: &Replaced,
) -> Result<Vec<(&'a StagedFile, String)>> {
    let mut unpublished: Vec<_> = files.iter().zip(part_names(output, files)).collect();
    // A stream's output keeps growing, so only this commit's own files are looked for.
    let listing = match output.is_continuing() {
        true => unpublished
            .iter()
            .filter_map(|(_, name)| output.storage().stat(name).transpose())
            .collect(),
        false => output.storage().walk(""),
    }?;
    let parts = listing.iter().filter(|entry| !entry.is_folder() && is_part_name(entry.name()));
    let mut sizes: BTreeMap<_, _> = parts.map(|part| (part.path(), part.size())).collect();
    replaced.files.iter().for_each(|old| _ = sizes.remove(old.as_str()));
    unpublished.retain(|(file, name)| sizes.remove(name.as_str()) != Some(file.size()));
    if let Some(rival) = sizes.keys().next() {
        return Err(Error::fatal(format_args!(
            "another job has written `{rival}` to `{}` since this one decided to commit, and its \
             output was left as it is; run one job at a time on an output",
            output.path()
        )));
    }
    for (file, _) in &unpublished {
        if !output.storage().exists(file.path())? {
            return Err(gone(output, file.path()));
        }
    }
    Ok(unpublished)
}

fn gone(output: &Destination, path: &str) -> Error {
    Error::new(format_args!(
        "the staged file `{path}` is gone from `{}`; every worker must see the same output \
         folder, and nothing else may write there",
        output.path()
    ))
}

/// What the job would replace, or an error if it may not.
fn replaceable(output: &Destination) -> Result<Vec<Entry>> {
    if output.is_continuing() {
        return Ok(Vec::new());
    }
    let storage = output.storage();
    let (entries, is_marked) = (storage.walk("")?, storage.exists(MARKER)?);
    let files = || entries.iter().filter(|entry| !entry.is_folder());
    // An interrupted commit leaves parts without a marker.
    if !is_marked && let Some(foreign) = files().find(|file| !file.name().starts_with("part-")) {
        return Err(Error::fatal(format_args!(
            "`{}` is not the output of an earlier job (it holds `{}` and no `{MARKER}`), so it is \
             never replaced; choose another path, or delete it yourself",
            output.path(),
            foreign.path()
        )));
    }
    if output.overwrite() {
        // After the decision to commit there is no way back to the old output.
        let checked = entries.iter().try_for_each(|entry| storage.check_removable(entry.path()));
        checked.and_then(|()| storage.check_removable(MARKER)).map_err(|error| {
            Error::fatal(format_args!(
                "the output `{}` cannot be replaced: {error}; check its permissions, or choose \
                 another path",
                output.path()
            ))
        })?;
        return Ok(entries);
    }
    let Some(found) = files().map(Entry::path).next().or(is_marked.then_some(MARKER)) else {
        return Ok(Vec::new());
    };
    Err(Error::fatal(format_args!(
        "the output `{}` already exists (it holds `{found}`); choose another path, or to replace \
         it pass `--overwrite` or set `overwrite = true` on the output",
        output.path()
    )))
}

/// Paths whose names sort in the order of the files, and that no other job uses.
fn part_names(output: &Destination, files: &[StagedFile]) -> impl Iterator<Item = String> {
    let checkpoint = output.checkpoint().map(|id| format!("{id:010}-")).unwrap_or_default();
    let (job, extension) = (heddle::job_id(), output.extension());
    let width = files.len().saturating_sub(1).to_string().len().max(5);
    files.iter().enumerate().map(move |(number, file)| {
        match (file.partition(), file.bound_name()) {
            (folder, Some(name)) => format!("{folder}{name}"),
            (folder, None) => {
                format!("{folder}part-{checkpoint}{number:0width$}-{job}.{extension}")
            }
        }
    })
}

/// Whether [`part_names`] could have given this name to a file of some job.
fn is_part_name(name: &str) -> bool {
    let middle = name.strip_prefix("part-").filter(|rest| rest.contains('.'));
    (middle.and_then(|middle| middle.split_once('-'))).is_some_and(|(number, _)| {
        number.len() >= 5 && number.bytes().all(|it| it.is_ascii_digit())
    })
}
