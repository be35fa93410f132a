//! The `files` initializer: cuts the input's files, taken end to end, into tasks of equal size.

use crate::glob;
use heddle::{Entry, Error, Result, Source, Split, bail};
use serde::Deserialize;
use std::num::NonZeroU64;

const MIN_TASK_BYTES: u64 = 1 << 20;
const MAX_TASK_BYTES: u64 = 256 << 20;
const MAX_TASKS: u64 = 1_000_000;
/// Opening a file takes about as long as reading this much of one.
const OPENING_BYTES: u64 = 16 << 10;
const PACKED: [&str; 4] = [".gz", ".gzip", ".zst", ".zstd"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The most that one task reads.
    task_bytes: Option<NonZeroU64>,
}

pub(crate) fn split_files(source: &mut Source) -> Result {
    let config: Config = heddle::config()?;
    let pattern = source.pattern();
    let found = glob::find(source.storage(), &pattern, source.is_followed())?;
    if source.is_followed() {
        let files = found.iter().flatten().filter(|file| file.size() > 0);
        source.add_task(files.map(Split::file));
        return Ok(());
    }
    let Some(files) = found else {
        return Err(Error::fatal(format_args!(
            "no file matches `{pattern}` in the input `{}`; check the path, and note that \
             wildcards skip names that start with `_` or `.`",
            source.path()
        )));
    };
    let total: u64 = files.iter().map(Entry::size).sum();
    if total == 0 {
        heddle::warn!("the input `{}` is empty", source.path());
        return Ok(());
    }
    let tasks = match (config.task_bytes, source.wanted_tasks()) {
        (Some(bytes), _) => total.div_ceil(bytes.get()),
        (None, Some(wanted)) => u64::from(wanted).clamp(1, total),
        (None, None) => {
            default_tasks(total + OPENING_BYTES * files.len() as u64, source.slots().into())
        }
    };
    if tasks > MAX_TASKS {
        bail!(
            "the input would need {tasks} tasks, over the limit of {MAX_TASKS}; raise `task_bytes`"
        );
    }
    let is_whole = source.format() == "whole";
    let mut files = files.iter().filter(|file| file.size() > 0).peekable();
    let (mut offset, mut dealt) = (0, 0);
    for task in 1..=tasks {
        let goal = total / tasks * task + task.min(total % tasks);
        let mut splits = Vec::new();
        while let Some(file) = files.peek().filter(|_| dealt < goal) {
            let can_cut = !is_whole && !is_packed(file);
            let end = if can_cut { file.size().min(offset + goal - dealt) } else { file.size() };
            splits.push(Split::range(file, offset..end));
            dealt += end - offset;
            offset = end;
            if end == file.size() {
                files.next();
                offset = 0;
            }
        }
        if !splits.is_empty() {
            source.add_task(splits);
        }
    }
    Ok(())
}

/// One task reads all of such a file, however it is cut.
fn is_packed(file: &Entry) -> bool {
    let name = file.name().to_ascii_lowercase();
    PACKED.iter().any(|extension| name.ends_with(extension))
}

/// The fewest whole waves of tasks: large tasks combine better, and no slot idles in the last wave.
fn default_tasks(total: u64, slots: u64) -> u64 {
    let in_waves = total.div_ceil(MAX_TASK_BYTES).next_multiple_of(slots);
    in_waves.min(total / MIN_TASK_BYTES).clamp(1, MAX_TASKS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_fill_the_slots_within_the_size_bounds() {
        const MIB: u64 = 1 << 20;
        let cases = [
            (10, 8, 1),
            (3 * MIB, 8, 3),
            (100 * MIB, 8, 8),
            (1024 * MIB, 2, 4),
            (1025 * MIB, 2, 6),
        ];
        for (total, slots, tasks) in cases {
            assert_eq!(default_tasks(total, slots), tasks, "{total} bytes on {slots} slots");
        }
    }
}
