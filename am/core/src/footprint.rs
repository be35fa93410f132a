//! About how much memory the AM takes to keep what workers report.

use crate::jobs::Archive;
use heddle_proto::Failure;
use heddle_proto::control::{Produced, StagedFile};
use heddle_proto::evidence::Evidence;
use heddle_proto::status::{JobStatus, Metrics};
use heddle_proto::stream::{Checkpoint, SavedSplit, TaskSnapshot};

/// What any string, list or entry counts for besides its contents.
const ITEM_BYTES: usize = 64;

pub(crate) trait Footprint {
    fn footprint(&self) -> usize;
}

fn sum<T>(items: impl IntoIterator<Item = T>, bytes: impl Fn(T) -> usize) -> usize {
    items.into_iter().map(|item| ITEM_BYTES + bytes(item)).sum()
}

impl Footprint for Failure {
    fn footprint(&self) -> usize {
        sum(self.context.iter().chain(&self.fix).chain([&self.message]), String::len)
            + self.evidence.as_ref().map_or(0, |evidence| evidence.footprint())
    }
}

impl Footprint for Evidence {
    fn footprint(&self) -> usize {
        let record = self.record.iter().flat_map(|it| {
            let file = it.place.iter().map(|place| &place.file);
            it.key.iter().chain(&it.value).chain(file).chain([&it.input])
        });
        let frames = self.backtrace.iter().flat_map(|it| it.file.iter().chain([&it.function]));
        let texts = self.log.iter().chain(&self.traceback).chain(&self.bundle);
        sum(record.chain(frames).chain(texts), String::len)
    }
}

impl Footprint for Metrics {
    fn footprint(&self) -> usize {
        sum(self.counters.keys(), String::len)
            + sum(&self.accumulators, |(name, it)| name.len() + size_of_val(&*it.histogram))
    }
}

impl Footprint for StagedFile {
    fn footprint(&self) -> usize {
        self.path.len()
    }
}

impl Footprint for Produced {
    fn footprint(&self) -> usize {
        self.metrics.footprint()
            + sum(&self.edges, |edge| sum(&edge.samples, |sample| sample.key.len()))
            + sum(&self.staged, |(_, file)| file.footprint())
            + sum(&self.events, Vec::len)
    }
}

fn of_splits(splits: &[SavedSplit]) -> usize {
    sum(splits, |it| it.split.footprint() + it.position.as_ref().map_or(0, Vec::len))
}

impl Footprint for TaskSnapshot {
    fn footprint(&self) -> usize {
        self.metrics.footprint()
            + self.manifest.len()
            + of_splits(&self.splits)
            + sum(&self.files, |file| file.name.len())
            + sum(&self.staged, |(.., file)| file.footprint())
    }
}

impl Footprint for Checkpoint {
    fn footprint(&self) -> usize {
        sum(&self.vertices, |vertex| {
            let tasks = sum(&vertex.tasks, |task| size_of::<TaskSnapshot>() + task.footprint());
            tasks + of_splits(&vertex.waiting) + sum(&vertex.read, String::len)
        })
    }
}

impl Footprint for JobStatus {
    fn footprint(&self) -> usize {
        let failures = self.causes.iter().map(|cause| &cause.failure).chain(&self.failure);
        sum(failures, Failure::footprint)
            + sum(&self.vertices, |it| size_of_val(it) + it.name.len() + it.metrics.footprint())
            + sum(&self.outputs, |output| output.path.len())
    }
}

impl Footprint for Archive {
    /// Without its history, which goes to the store.
    fn footprint(&self) -> usize {
        self.status.footprint() + sum(&self.checkpoints, |checkpoint| checkpoint.footprint())
    }
}
