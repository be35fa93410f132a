//! The data of a job, as lineage: what each finished attempt read, and so what it wrote.
//!
//! No records exist. An attempt's output is a function of its share of the input and of its
//! producers' outputs, so a walk back from the committed files shows whether they could have come
//! from one run without faults.

use crate::job::Job;
use crate::violation::{Verdict, ensure};
use heddle_proto::VertexId;
use heddle_proto::control::{KeyRange, Launch, Split};
use heddle_proto::plan::{EdgeId, JobPlan, Route};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// Sampled keys are single bytes below this.
pub(crate) const KEYS: u8 = 16;

/// What a finished attempt did.
pub(crate) struct Work {
    pub launch: Launch,
    /// Ordered by edge, then by the producer's task.
    pub inputs: Vec<(EdgeId, Rc<Work>)>,
    /// Equal for two attempts of a task if they were given the same data.
    pub input_digest: u64,
    /// The attempt's own randomness, or 0 for a vertex that has none.
    pub draw: u64,
}

pub(crate) fn digest(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

/// One of the `count` splits of a listing. The files may change between two listings.
pub(crate) fn split(listing: u16, index: u8, count: u8) -> Split {
    let [high, low] = listing.to_be_bytes();
    Split::Opaque { label: String::new(), bytes: vec![high, low, count, index] }
}

fn split_bytes(launch: &Launch) -> impl Iterator<Item = &[u8]> {
    launch.splits.iter().map(|split| match split {
        Split::Opaque { bytes, .. } => bytes.as_slice(),
        Split::File { path, .. } => path.as_bytes(),
        Split::Partition(_) => unreachable!("no topic is ever listed"),
    })
}

impl Work {
    pub(crate) fn new(
        launch: Launch,
        mut inputs: Vec<(EdgeId, Rc<Self>)>,
        draw: u64,
        job: &Job,
    ) -> Self {
        inputs.sort_by_key(|(edge, producer)| (*edge, producer.task()));
        let (mut hasher, task) = (DefaultHasher::new(), launch.attempt.task);
        (task, launch.parallelism).hash(&mut hasher);
        split_bytes(&launch).for_each(|bytes| bytes.hash(&mut hasher));
        for (edge, producer) in &inputs {
            producer.checksum(*edge, job).hash(&mut hasher);
            match job.plan().edge(*edge).route {
                Route::Range => (&launch.keys.start, &launch.keys.end).hash(&mut hasher),
                Route::Hash | Route::RoundRobin | Route::Plugin => {
                    launch.partitions.hash(&mut hasher)
                }
                Route::Broadcast | Route::Forward => {}
            }
        }
        Self { launch, inputs, input_digest: hasher.finish(), draw }
    }

    pub(crate) fn checksum(&self, edge: EdgeId, job: &Job) -> u64 {
        let draw = if job.shape.random_edges[edge as usize] { self.draw } else { 0 };
        digest((self.input_digest, edge, self.partitions(edge, job.plan()), draw))
    }

    pub(crate) fn task(&self) -> (VertexId, u32) {
        (self.launch.attempt.task.vertex, self.launch.attempt.task.index)
    }

    /// How many partitions it divided an edge into.
    fn partitions(&self, edge: EdgeId, plan: &JobPlan) -> u32 {
        let mut edges = plan.edges_from(self.task().0).zip(&self.launch.consumers);
        edges.find(|((id, _), _)| *id == edge).map_or(0, |(_, &partitions)| partitions)
    }
}

/// The one version of each task that some files were computed from.
#[derive(Default)]
struct Lineage<'a> {
    tasks: BTreeMap<(VertexId, u32), &'a Work>,
    draws: BTreeMap<(VertexId, u32), &'a Work>,
    walked: BTreeSet<*const Work>,
}

/// Checks that these files, taken together, are exact. Returns each ancestor vertex's parallelism.
pub(crate) fn check_exact<'a>(
    files: impl Iterator<Item = &'a Work>,
    job: &Job,
) -> Result<BTreeMap<VertexId, u32>, crate::Violation> {
    let mut lineage = Lineage::default();
    for file in files {
        lineage.walk(file, true, job)?;
    }
    let works: Vec<_> = lineage.tasks.into_values().collect();
    let mut sizes = BTreeMap::new();
    for tasks in works.chunk_by(|a, b| a.task().0 == b.task().0) {
        check_vertex(tasks, job)?;
        sizes.insert(tasks[0].task().0, tasks.len() as u32);
    }
    Ok(sizes)
}

impl<'a> Lineage<'a> {
    fn walk(&mut self, work: &'a Work, shows_draw: bool, job: &Job) -> Verdict {
        let (task, attempt) = (work.task(), work.launch.attempt);
        if shows_draw {
            let first = *self.draws.entry(task).or_insert(work);
            let other = first.launch.attempt;
            ensure!(
                first.draw == work.draw,
                ExactResult,
                "the result mixes {other} and {attempt}, which wrote different data"
            );
        }
        let first = *self.tasks.entry(task).or_insert(work);
        if self.walked.insert(work) {
            for (edge, producer) in &work.inputs {
                self.walk(producer, job.shape.random_edges[*edge as usize], job)?;
            }
        }
        ensure!(
            first.input_digest == work.input_digest,
            ExactResult,
            "the result mixes {} and {attempt}, which read different data",
            first.launch.attempt
        );
        Ok(())
    }
}

/// Between them, a vertex's tasks must have read all its input once.
fn check_vertex(tasks: &[&Work], job: &Job) -> Verdict {
    let (vertex, name) = (tasks[0].task().0, tasks[0].launch.attempt);
    for (index, work) in (0..).zip(tasks) {
        ensure!(
            work.task().1 == index && work.launch.parallelism as usize == tasks.len(),
            ExactResult,
            "{} is one of {} tasks, but the result has {}",
            work.launch.attempt,
            work.launch.parallelism,
            tasks.len()
        );
    }
    let mut splits: Vec<_> = tasks.iter().flat_map(|work| split_bytes(&work.launch)).collect();
    if job.shape.is_ganged(vertex) {
        splits.sort_unstable();
    }
    // A checkpoint accounts for the splits and the pipelined edges of its own tasks.
    let streams = job.shape.is_checkpointed(vertex);
    let has_input = job.plan().vertex(vertex).input.is_some() && !streams;
    let whole = match splits.first() {
        Some(&&[high, low, count, _]) => {
            (0..count).map(|index| [high, low, count, index]).eq(splits.iter().copied())
        }
        Some(_) => false,
        None => !has_input || job.listed_nothing.contains(&vertex),
    };
    ensure!(whole, ExactResult, "the vertex of {name} read the splits {splits:?}");
    let mut edges = job.plan().edges_into(vertex).filter(|(_, edge)| !(streams && edge.pipelined));
    edges.try_for_each(|(edge, _)| check_edge(edge, tasks, job))
}

fn check_edge(edge: EdgeId, tasks: &[&Work], job: &Job) -> Verdict {
    let (plan, name) = (job.plan(), tasks[0].launch.attempt);
    let (from, route) = (plan.edge(edge).from, plan.edge(edge).route);
    let mut partitions = BTreeSet::new();
    for work in tasks {
        let on_edge = work.inputs.iter().filter(|(id, _)| *id == edge);
        let read: Vec<_> = on_edge.map(|(_, producer)| producer).collect();
        let expected = if route == Route::Forward { tasks.len() } else { read.len() };
        let complete = match read.is_empty() {
            true => job.may_have_no_tasks(from),
            false => read.iter().all(|it| it.launch.parallelism as usize == expected),
        };
        ensure!(complete, ExactResult, "{} missed producers on e{edge}", work.launch.attempt);
        partitions.extend(read.iter().map(|producer| producer.partitions(edge, plan)));
    }
    if route.partitions_at_producer() {
        ensure!(
            partitions.len() <= 1,
            ExactResult,
            "the producers of {name} divided e{edge} into {partitions:?} partitions"
        );
        for partition in 0..partitions.pop_first().unwrap_or(0) {
            let readers = tasks.iter().filter(|it| it.launch.partitions.contains(&partition));
            let readers = readers.count();
            ensure!(
                readers == 1,
                ExactResult,
                "{readers} tasks of the vertex of {name} read partition {partition} of e{edge}"
            );
        }
    } else if route == Route::Range && !partitions.is_empty() {
        for key in (0..=KEYS).map(|byte| vec![byte]).chain([Vec::new()]) {
            let readers = tasks.iter().filter(|it| holds(&it.launch.keys, &key)).count();
            ensure!(
                readers == 1,
                ExactResult,
                "{readers} tasks of the vertex of {name} read the key {key:?} of e{edge}"
            );
        }
    }
    Ok(())
}

fn holds(range: &KeyRange, key: &[u8]) -> bool {
    *range.start <= *key && range.end.as_deref().is_none_or(|end| key < end)
}
