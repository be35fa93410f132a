//! The `files` committer: renames staged files into place, and only then deletes what they replace.

use heddle::{Committer, Destination, Entry, Error, Result, StagedFile, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const MARKER: &str = "_SUCCESS";

pub(crate) struct Files;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {}

/// What the output held when the job decided to commit.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Replaced {
    files: Vec<String>,
    /// Each before the folders that it holds.
    folders: Vec<String>,
}

impl Committer for Files {
    type Prepared = Replaced;

    fn setup(output: &Destination) -> Result {
        let Config {} = heddle::config()?;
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
        let published: BTreeSet<_> = part_names(files.len()).collect();
        let mut replaced = Replaced::default();
        for entry in replaceable(output)?.iter().filter(|old| !published.contains(old.path())) {
            let list = if entry.is_folder() { &mut replaced.folders } else { &mut replaced.files };
            list.push(entry.path().into());
        }
        Ok(replaced)
    }

    fn commit(output: &Destination, files: &[StagedFile], replaced: Replaced) -> Result {
        let storage = output.storage();
        // The marker must never stand beside a mix of old and new files.
        if storage.exists(MARKER)? {
            storage.remove(MARKER)?;
            storage.sync()?;
        }
        for (file, name) in files.iter().zip(part_names(files.len())) {
            output.publish(file, &name)?;
        }
        if !replaced.files.is_empty() {
            storage.sync()?;
        }
        replaced.files.iter().try_for_each(|file| storage.remove(file))?;
        replaced.folders.iter().rev().try_for_each(|folder| storage.remove_if_empty(folder))?;
        storage.remove(&output.staging())?;
        storage.sync()?;
        storage.write(MARKER, "")
    }
}

/// What the job would replace, or an error if it may not.
fn replaceable(output: &Destination) -> Result<Vec<Entry>> {
    let entries = output.storage().walk("")?;
    if output.overwrite() {
        return Ok(entries);
    }
    let found = match entries.iter().find(|entry| !entry.is_folder()) {
        Some(file) => file.path(),
        None if output.storage().exists(MARKER)? => MARKER,
        None => return Ok(Vec::new()),
    };
    Err(Error::fatal(format_args!(
        "the output `{}` already exists (it holds `{found}`); choose another path, or set \
         `overwrite = true` on the output to replace it",
        output.path()
    )))
}

/// Names that sort in the order of the files, and that no other job uses.
fn part_names(count: usize) -> impl Iterator<Item = String> {
    let job = heddle::job_id();
    let width = count.saturating_sub(1).to_string().len().max(5);
    (0..count).map(move |number| format!("part-{number:0width$}-{job}.txt"))
}
