//! Where one vertex's output is, and which workers must hear when that changes.

use heddle_proto::WorkerId;
use heddle_proto::control::{Location, LocationUpdate};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Keeps a message well within a frame.
const UPDATES_PER_MESSAGE: usize = 16_384;
/// Up to this many readers are told each piece of news at once.
const FEW_READERS: usize = 8;

type Updates = Arc<[LocationUpdate]>;

pub(super) struct Directory {
    /// Each consumer reads one task, so a worker hears only of the tasks that it reads.
    pointwise: bool,
    /// For a pointwise directory, each with the tasks that it reads.
    readers: BTreeMap<WorkerId, Vec<u32>>,
    readers_by_task: BTreeSet<(u32, WorkerId)>,
    announced: BTreeMap<u32, Location>,
    /// All of `announced`, shared by the workers that subscribe before the next announcement.
    whole: Option<Vec<Updates>>,
    news: BTreeMap<u32, Option<Location>>,
    /// The news withdraws a location, which no further attempt may be given.
    urgent: bool,
    pub(super) timer_runs: bool,
}

impl Directory {
    pub(super) fn new(pointwise: bool) -> Self {
        Self {
            pointwise,
            readers: BTreeMap::new(),
            readers_by_task: BTreeSet::new(),
            announced: BTreeMap::new(),
            whole: None,
            news: BTreeMap::new(),
            urgent: false,
            timer_runs: false,
        }
    }

    pub(super) fn locate(&mut self, task: u32, location: Option<Location>) {
        self.urgent |= location.is_none();
        self.news.insert(task, location);
    }

    pub(super) fn can_wait(&self) -> bool {
        !self.urgent && !self.pointwise && !self.news.is_empty() && self.readers.len() > FEW_READERS
    }

    /// Returns what the worker has missed.
    pub(super) fn subscribe(&mut self, worker: WorkerId, task: u32) -> Vec<Updates> {
        if self.pointwise {
            if !self.readers_by_task.insert((task, worker)) {
                return Vec::new();
            }
            self.readers.entry(worker).or_default().push(task);
            return messages(self.announced.get(&task).map(|at| (task, Some(at.clone()))));
        }
        if self.readers.insert(worker, Vec::new()).is_some() {
            return Vec::new();
        }
        let all = self.announced.iter().map(|(&task, at)| (task, Some(at.clone())));
        self.whole.get_or_insert_with(|| messages(all)).clone()
    }

    pub(super) fn announce(&mut self, mut send: impl FnMut(WorkerId, Updates)) {
        if self.news.is_empty() {
            return;
        }
        let news = std::mem::take(&mut self.news);
        (self.whole, self.urgent) = (None, false);
        if self.pointwise {
            for (&task, location) in &news {
                let readers = (task, WorkerId(0))..=(task, WorkerId(u32::MAX));
                for &(_, worker) in self.readers_by_task.range(readers) {
                    send(worker, [LocationUpdate { task, location: location.clone() }].into());
                }
            }
        } else if !self.readers.is_empty() {
            for updates in messages(news.clone()) {
                self.readers.keys().for_each(|&worker| send(worker, updates.clone()));
            }
        }
        for (task, location) in news {
            match location {
                Some(location) => self.announced.insert(task, location),
                None => self.announced.remove(&task),
            };
        }
    }

    pub(super) fn forget(&mut self, worker: WorkerId) {
        for task in self.readers.remove(&worker).unwrap_or_default() {
            self.readers_by_task.remove(&(task, worker));
        }
    }
}

fn messages(news: impl IntoIterator<Item = (u32, Option<Location>)>) -> Vec<Updates> {
    let mut updates = news.into_iter().map(|(task, location)| LocationUpdate { task, location });
    let next = || Updates::from_iter(updates.by_ref().take(UPDATES_PER_MESSAGE));
    std::iter::repeat_with(next).take_while(|message| !message.is_empty()).collect()
}
