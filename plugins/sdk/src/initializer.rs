//! Dividing an input among tasks.

use crate::services::{flag_fact, number_fact};
use crate::{Entry, Event, Storage, host};
use std::ops::Range;

/// The input that an initializer divides, by calling [`add_task`](Self::add_task) for each task.
/// With no tasks the vertex succeeds without running.
///
/// ```
/// use heddle::{Result, Source, Split};
///
/// heddle::plugin! { initializer task_per_file }
///
/// fn task_per_file(source: &mut Source) -> Result {
///     for file in source.storage().walk("")?.iter().filter(|entry| !entry.is_folder()) {
///         source.add_task([Split::file(file)]);
///     }
///     Ok(())
/// }
/// # fn main() {}
/// ```
#[derive(Debug)]
pub struct Source(Storage);

impl Source {
    pub(crate) fn new() -> Self {
        Self(Storage(()))
    }

    /// The files below the input's root.
    pub fn storage(&self) -> &Storage {
        &self.0
    }

    /// The input's path, for messages.
    pub fn path(&self) -> String {
        host::fact("path").unwrap_or_default()
    }

    /// The glob that selects the input below the root; empty for all of it.
    /// `\` escapes the next character.
    pub fn pattern(&self) -> String {
        host::fact("pattern").unwrap_or_default()
    }

    /// The input's format, such as `lines`.
    pub fn format(&self) -> String {
        host::fact("format").unwrap_or_default()
    }

    /// How many tasks the cluster can run at once; at least 1.
    pub fn slots(&self) -> u32 {
        number_fact("slots").unwrap_or(1).max(1)
    }

    /// The vertex's `parallelism`, if the job file sets it.
    pub fn wanted_tasks(&self) -> Option<u32> {
        number_fact("tasks")
    }

    /// Whether the input is followed. The initializer is then run again and again, and must list all
    /// that there is each time. A file is known by its path and a range's start, and is read on as it
    /// grows; an opaque split is known by its label.
    pub fn is_followed(&self) -> bool {
        flag_fact("follow")
    }

    /// What the vertices in the input's `after` passed to [`send_event`](crate::send_event),
    /// ordered by vertex, then task, then as sent.
    pub fn events(&self) -> Vec<Event> {
        host::events::received().into_iter().map(Event).collect()
    }

    /// Adds a task that reads `splits` in order.
    pub fn add_task(&mut self, splits: impl IntoIterator<Item = Split>) {
        self.add_task_near(splits, &[]);
    }

    /// Adds a task that should run on a worker with one of these host names, if one is free.
    pub fn add_task_near(&mut self, splits: impl IntoIterator<Item = Split>, hosts: &[&str]) {
        let splits: Vec<_> = splits.into_iter().map(|split| split.0).collect();
        let hosts: Vec<_> = hosts.iter().map(|&host| host.into()).collect();
        host::add_task(&splits, &hosts);
    }
}

/// Something for a task to read.
#[derive(Clone, Debug)]
pub struct Split(pub(crate) host::Split);

impl Split {
    /// A whole file. The task fails if the file has changed since it was listed.
    pub fn file(file: &Entry) -> Self {
        Self::range(file, 0..file.size())
    }

    /// The records that start within these bytes of a file. Any offsets divide a file correctly.
    pub fn range(file: &Entry, Range { start, end }: Range<u64>) -> Self {
        let (path, version) = (file.path().into(), file.version.clone());
        Self(host::Split::File(host::FileRange { path, start, end, version }))
    }

    /// Bytes that the processor gets as one record's value. `label` names the split in messages.
    pub fn opaque(label: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self(host::Split::Opaque(host::Payload { label: label.into(), bytes: bytes.into() }))
    }
}
