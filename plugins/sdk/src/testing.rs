//! Runs a plugin's offers in native unit tests, against a host that lives in memory.

mod feed;
pub(crate) mod imports;
mod keyed;
mod managed;
mod stream;
mod web;

pub use stream::Step;

use crate::encoding::{Owned, Role, read_msgpack};
use crate::exports::settle;
use crate::host::{self, Split};
use crate::{Context, Decode, Encode, Plugin, Result, counter, event};
use feed::Feed;
use imports::Host;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One task, input, output or managed vertex of a job whose id is `test`.
///
/// ```
/// use heddle::testing::Harness;
/// use heddle::{Output, Result};
///
/// heddle::plugin! { map measure }
///
/// fn measure(line: &str, out: &mut Output) -> Result {
///     out.emit(line, line.len());
///     Ok(())
/// }
///
/// fn main() -> Result {
///     let mut task = Harness::new(PLUGIN).lines("input", "warp\nheddle");
///     task.process("measure")?;
///     assert_eq!(task.emitted::<&str, u32>("output")?, [("warp", 4), ("heddle", 6)]);
///     Ok(())
/// }
/// ```
pub struct Harness {
    plugin: Plugin,
    host: Host,
    feeds: Vec<Feed>,
    staged: Vec<host::StagedFile>,
    prepared: Vec<u8>,
}

impl Harness {
    /// Starts with no inputs, no files, and a sink named `output`.
    pub fn new(plugin: Plugin) -> Self {
        let host = Host::default();
        let empty =
            Self { plugin, host, feeds: Vec::new(), staged: Vec::new(), prepared: Vec::new() };
        empty
            .config("{}")
            .fact("job-id", "test")
            .fact("staging", "_staging-test")
            .output("output", "sink", 1)
    }

    /// Sets the `config` table, as JSON.
    #[must_use]
    pub fn config(mut self, json: &str) -> Self {
        self.host.config = json.into();
        self
    }

    /// Sets one of the facts that `wit/world.wit` lists, such as `pattern` or `overwrite`.
    #[must_use]
    pub fn fact(mut self, name: &str, value: impl ToString) -> Self {
        self.host.facts.insert(name.into(), value.to_string());
        self
    }

    /// Adds a side file.
    #[must_use]
    pub fn side_file(mut self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.host.side_files.insert(name.into(), bytes.into());
        self
    }

    /// Adds a file to the storage of an initializer or committer.
    #[must_use]
    pub fn file(mut self, path: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.host.files.insert(path.into(), bytes.into());
        self
    }

    /// Makes removing this path fail.
    #[must_use]
    pub fn protected(mut self, path: &str) -> Self {
        self.host.protected.push(path.into());
        self
    }

    /// Adds a file of lines that a task has staged for the committer.
    #[must_use]
    pub fn staged(mut self, lines: &str) -> Self {
        let task = self.staged.len() as u32;
        let path = format!("{}/{task}", self.host.facts["staging"]);
        let (size, records) = (lines.len() as u64, lines.lines().count() as u64);
        self.staged.push(host::StagedFile {
            path: path.clone(),
            vertex: "test".into(),
            task,
            size,
            records,
        });
        self.file(&path, lines)
    }

    /// Adds an event that a task of an earlier vertex sent to the initializer.
    #[must_use]
    pub fn event(mut self, vertex: &str, task: u32, value: impl Serialize) -> Self {
        let payload = event::encode(&value).expect("the event can be encoded");
        self.host.received_events.push(host::Event { vertex: vertex.into(), task, payload });
        self
    }

    /// Adds an input of lines. Unsorted inputs are delivered in the order they are added.
    #[must_use]
    pub fn lines(self, name: &str, text: &str) -> Self {
        self.input(name, "source", false, text.lines().map(|line| ((), line)))
    }

    /// Adds an unsorted hash edge.
    #[must_use]
    pub fn records(
        self,
        name: &str,
        records: impl IntoIterator<Item = (impl Encode, impl Encode)>,
    ) -> Self {
        self.input(name, "hash", false, records)
    }

    /// Adds a sorted hash edge. The records can be in any order.
    #[must_use]
    pub fn sorted(
        self,
        name: &str,
        records: impl IntoIterator<Item = (impl Encode, impl Encode)>,
    ) -> Self {
        self.input(name, "hash", true, records)
    }

    fn input(
        mut self,
        name: &str,
        route: &str,
        sorted: bool,
        records: impl IntoIterator<Item = (impl Encode, impl Encode)>,
    ) -> Self {
        let encode =
            |(key, value)| Ok((Owned::new(&key, Role::Key)?, Owned::new(&value, Role::Value)?));
        let records = records.into_iter().map(encode).collect::<Result<_>>();
        self.feeds.push(Feed { sorted, records: records.expect("the input can be encoded") });
        let port = host::Port { name: name.into(), route: route.into(), sorted, partitions: 1 };
        self.host.inputs.push(port);
        self
    }

    /// Adds an output with a route such as `hash`, `plugin` or `sink`, or replaces the one so named.
    #[must_use]
    pub fn output(mut self, name: &str, route: &str, partitions: u32) -> Self {
        self.host.outputs.retain(|port| port.name != name);
        let port = host::Port { name: name.into(), route: route.into(), sorted: false, partitions };
        self.host.outputs.push(port);
        self
    }

    /// Runs a processor over all the inputs.
    pub fn process(&mut self, name: &str) -> Result {
        self.start_afresh();
        self.host.serve(|| feed::run(self.plugin, name, &self.feeds))
    }

    fn start_afresh(&mut self) {
        let Host { emitted, counters, observed, sent_events, kept, .. } = &mut self.host;
        (*emitted, *counters, *observed, *sent_events, *kept) = Default::default();
        counter::forget_all();
    }

    /// What the processor sent to an output, in order.
    pub fn emitted<'a, K: Decode<'a>, V: Decode<'a>>(
        &'a self,
        output: &str,
    ) -> Result<Vec<(K, V)>> {
        let sent = self.sent_to(output)?;
        let records =
            sent.flat_map(|sent| (0..sent.batch.keys.len as usize).map(|at| (&sent.batch, at)));
        records
            .map(|(batch, at)| {
                Ok((K::decode(batch.keys.cell(at), Role::Key)?, batch.values.cell(at).decode()?))
            })
            .collect()
    }

    /// The task that `emit_to` chose for each record of an output.
    pub fn partitions(&self, output: &str) -> Result<Vec<u32>> {
        Ok(self.sent_to(output)?.flat_map(|sent| sent.partitions.iter().copied()).collect())
    }

    fn sent_to(&self, output: &str) -> Result<impl Iterator<Item = &imports::Sent> + use<'_>> {
        let index = self.host.outputs.iter().position(|port| port.name == output);
        let index = index.context(format_args!("there is no output named `{output}`"))?;
        Ok(self.host.emitted.iter().filter(move |sent| sent.output as usize == index))
    }

    /// The events that the processor sent, in order.
    pub fn sent_events<'a, T: Deserialize<'a>>(&'a self) -> Result<Vec<T>> {
        self.host.sent_events.iter().map(|payload| Ok(read_msgpack(payload)?)).collect()
    }

    /// A counter's value, if the plugin made it.
    pub fn counter(&self, name: &str) -> Option<i64> {
        self.host.counters.get(name).copied()
    }

    /// The lines that the plugin logged.
    pub fn log(&self) -> &[String] {
        &self.host.log
    }

    /// Runs an initializer. Gives each task's splits as `PATH START..END`, or by their labels.
    pub fn initialize(&mut self, name: &str) -> Result<Vec<Vec<String>>> {
        self.host.tasks.clear();
        self.host.serve(|| settle(|| self.plugin.initialize(name)))?;
        let describe = |split: &Split| match split {
            Split::File(file) => format!("{} {}..{}", file.path, file.start, file.end),
            Split::Opaque(payload) => payload.label.clone(),
        };
        Ok(self.host.tasks.iter().map(|task| task.iter().map(describe).collect()).collect())
    }

    /// Runs a committer's `setup`.
    pub fn setup(&mut self, name: &str) -> Result {
        self.host.serve(|| self.plugin.committer(name)?.setup())
    }

    /// Runs a committer's `prepare` on the [staged](Self::staged) files, and keeps its result.
    pub fn prepare(&mut self, name: &str) -> Result {
        self.prepared =
            self.host.serve(|| self.plugin.committer(name)?.prepare(self.staged.clone()))?;
        Ok(())
    }

    /// Runs a committer's `commit`.
    pub fn commit(&mut self, name: &str) -> Result {
        self.host.serve(|| self.plugin.committer(name)?.commit(self.staged.clone(), &self.prepared))
    }

    /// Runs a committer's `abort`.
    pub fn abort(&mut self, name: &str) -> Result {
        self.host.serve(|| self.plugin.committer(name)?.abort())
    }

    /// In the next call, storage fails after this many changes, as if the worker had been lost.
    pub fn interrupt_after(&mut self, changes: usize) {
        self.host.changes_left = Some(changes);
    }

    /// Replaces all that storage holds, as if another job had changed it between two calls.
    pub fn replace_files(&mut self, files: BTreeMap<String, Vec<u8>>) {
        self.host.files = files;
    }

    /// Every file in storage, by path.
    pub fn files(&self) -> &BTreeMap<String, Vec<u8>> {
        &self.host.files
    }
}
