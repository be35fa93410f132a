//! The splits of a checkpointed vertex: who reads each, and from where after a restore.

use super::super::dealing;
use heddle_proto::control::Split;
use heddle_proto::limits::STREAM_SPLITS;
use heddle_proto::stream::{SavedSplit, TaskSnapshot, VertexState};
use heddle_proto::{Code, Failure};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

struct Entry {
    /// Among all that the vertex has had.
    order: u64,
    /// It changes only with the parallelism, so one region can go back while others go on.
    task: Option<u32>,
    /// As of the latest checkpoint.
    saved: SavedSplit,
}

pub(super) struct Splits {
    followed: bool,
    /// How many tasks the entries are shared among.
    tasks: u32,
    /// By name, those that are not done.
    entries: BTreeMap<String, Entry>,
    /// The names of those that are done, and that a listing may still hold.
    read: BTreeSet<String>,
    entered: u64,
}

impl Splits {
    pub(super) fn new(followed: bool, state: Option<&VertexState>) -> Self {
        let (entries, read) = Default::default();
        let mut splits = Self { followed, tasks: 0, entries, read, entered: 0 };
        if let Some(state) = state {
            (splits.tasks, splits.read) = (state.tasks.len() as u32, state.read.clone());
            for (task, snapshot) in (0..).zip(&state.tasks) {
                snapshot.splits.iter().for_each(|saved| splits.enter(Some(task), saved.clone()));
            }
            state.waiting.iter().for_each(|saved| splits.enter(None, saved.clone()));
            splits.advance(&state.tasks);
        }
        splits
    }

    pub(super) fn share_among(&mut self, tasks: u32) {
        if std::mem::replace(&mut self.tasks, tasks) != tasks {
            self.entries.values_mut().for_each(|entry| entry.task = None);
        }
        self.deal();
    }

    /// Returns the splits that are new, by task.
    pub(super) fn take_listing(
        &mut self,
        listed: Vec<Split>,
    ) -> Result<BTreeMap<u32, Vec<SavedSplit>>, Failure> {
        let (read, mut seen) = (std::mem::take(&mut self.read), BTreeSet::new());
        for split in listed {
            let name = split.name();
            if !seen.insert(name.clone()) {
                let message = format!("the initializer gave two splits the name `{split}`");
                let fix = "give each split a label of its own, and list each file once";
                return Err(Failure::new(Code::BROKEN_CONTRACT, message).fix(fix).fatal());
            }
            if read.contains(&name) {
                // A followed file is done only when it is gone. This listing may be older than
                // that, but one of the same name in the next is a new file.
                self.read.extend((!matches!(split, Split::File { .. })).then_some(name));
            } else if !self.entries.contains_key(&name) {
                self.enter(None, split.into());
            }
        }
        if self.entries.len() + self.read.len() > STREAM_SPLITS {
            let message = format!("a streaming input has more than {STREAM_SPLITS} splits");
            let fix = "use fewer and larger files, and remove those that have been read";
            return Err(Failure::new(Code::LIMIT, message).fix(fix).fatal());
        }
        Ok(self.deal())
    }

    pub(super) fn footprint(&self) -> usize {
        let entries = self.entries.values().map(|entry| entry.saved.split.footprint());
        entries.chain(self.read.iter().map(String::len)).sum()
    }

    /// What each task is to read, in the order in which it was found.
    pub(super) fn hands(&self) -> Vec<Vec<SavedSplit>> {
        let mut hands = vec![Vec::new(); self.tasks as usize];
        let mut entries: Vec<_> = self.entries.values().collect();
        entries.sort_unstable_by_key(|entry| entry.order);
        for entry in entries {
            entry.task.into_iter().for_each(|task| hands[task as usize].push(entry.saved.clone()));
        }
        hands
    }

    /// Leaves in each snapshot only the splits that are its task's. Returns the splits that none
    /// has, and the names of those that were read earlier.
    pub(super) fn draft(&self, tasks: &mut [TaskSnapshot]) -> (Vec<SavedSplit>, BTreeSet<String>) {
        let mut missing: BTreeMap<_, _> = self.entries.iter().collect();
        for (task, snapshot) in (0..).zip(tasks) {
            snapshot.splits.retain(|saved| {
                let name = saved.split.name();
                let is_own = missing.get(&name).is_some_and(|entry| entry.task == Some(task));
                is_own && missing.remove(&name).is_some()
            });
        }
        let mut waiting: Vec<_> = missing.into_values().collect();
        waiting.sort_unstable_by_key(|entry| entry.order);
        (waiting.into_iter().map(|entry| entry.saved.clone()).collect(), self.read.clone())
    }

    /// To the positions in a completed checkpoint.
    pub(super) fn advance(&mut self, tasks: &[Arc<TaskSnapshot>]) {
        for saved in tasks.iter().flat_map(|task| &task.splits) {
            let name = saved.split.name();
            if saved.done {
                self.entries.remove(&name);
                self.read.extend(self.followed.then_some(name));
            } else if let Some(entry) = self.entries.get_mut(&name) {
                entry.saved = saved.clone();
            }
        }
    }

    fn enter(&mut self, task: Option<u32>, saved: SavedSplit) {
        self.entered += 1;
        self.entries.insert(saved.split.name(), Entry { order: self.entered, task, saved });
    }

    /// Gives out those that have no task, and returns them.
    fn deal(&mut self) -> BTreeMap<u32, Vec<SavedSplit>> {
        let weigh = |entry: &Entry| dealing::weight(&entry.saved.split, self.followed);
        let (mut loads, mut free) = (vec![0u64; self.tasks as usize], Vec::new());
        for entry in self.entries.values_mut().filter(|_| self.tasks > 0) {
            match entry.task {
                Some(task) => {
                    loads[task as usize] = loads[task as usize].saturating_add(weigh(entry))
                }
                None => free.push(entry),
            }
        }
        free.sort_unstable_by_key(|entry| entry.order);
        let weights: Vec<_> = free.iter().map(|entry| weigh(entry)).collect();
        let mut dealt = BTreeMap::<_, Vec<_>>::new();
        for (entry, task) in free.into_iter().zip(dealing::deal(&weights, (0..).zip(loads))) {
            entry.task = Some(task);
            dealt.entry(task).or_default().push(entry.saved.clone());
        }
        dealt
    }
}
