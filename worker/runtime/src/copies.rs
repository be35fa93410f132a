//! The one registry of the keyed state on a worker, whether a task uses it, it follows checkpoints
//! as a standby, or it only waits to be of use again. It outlives a registration.

mod standby;

pub(crate) use standby::Standbys;

use heddle_proto::stream::{CheckpointId, Holding, TaskSnapshot};
use heddle_proto::{Code, Failure, JobId};
use heddle_state::{Kept, KeyGroups, Restored, Store, TaskState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, Semaphore};

/// How long a copy is kept that is neither active nor a standby.
const UNUSED_FOR: Duration = Duration::from_secs(600);
/// How many standbys read checkpoints at a time.
pub(crate) const FOLLOWERS: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub job: JobId,
    pub vertex: String,
    pub task: u32,
    pub tasks: u32,
}

pub(crate) struct Copies {
    store: Store,
    /// Where copies wait for the next process, if they do.
    shelf: Option<PathBuf>,
    places: Mutex<HashMap<Key, Arc<Place>>>,
    turns: Semaphore,
    /// Deleting gigabytes takes too long for a network thread.
    freeing: Handle,
}

/// It is in use for as long as anything but the registry holds it.
struct Place {
    content: Arc<tokio::sync::Mutex<Content>>,
    label: Mutex<Label>,
}

#[derive(Default)]
enum Content {
    #[default]
    Nothing,
    Kept(Kept),
    Open(Box<TaskState>),
}

struct Label {
    /// The latest that it is known to hold, or to have the way back to.
    checkpoint: Option<CheckpointId>,
    role: Role,
    used_at: Instant,
}

/// What a copy was last used for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Active,
    /// It is at no one checkpoint, and so must not be read.
    Loading,
    Standby,
}

/// The sole right to a copy.
pub(crate) struct Claim {
    store: Store,
    place: Arc<Place>,
    content: OwnedMutexGuard<Content>,
}

impl Place {
    fn new(content: Content, checkpoint: Option<CheckpointId>) -> Arc<Self> {
        let label = Mutex::new(Label { checkpoint, role: Role::Loading, used_at: Instant::now() });
        Arc::new(Self { content: Arc::new(content.into()), label })
    }
}

impl Copies {
    pub(crate) fn new(store: Store, shelf: Option<PathBuf>, freeing: Handle) -> Self {
        let kept = shelf.iter().flat_map(|shelf| store.take_kept(shelf));
        let places = kept.filter_map(|kept| {
            let (key, checkpoint) = postcard::from_bytes(kept.label()).ok()?;
            Some((key, Place::new(Content::Kept(kept), Some(checkpoint))))
        });
        let places = Mutex::new(places.collect());
        Self { store, shelf, places, turns: Semaphore::new(FOLLOWERS), freeing }
    }

    fn place(&self, key: Key) -> Arc<Place> {
        let empty = || Place::new(Content::Nothing, None);
        self.places.lock().entry(key).or_insert_with(empty).clone()
    }

    /// For the task itself. It waits for a standby's present step, or for an earlier attempt to end.
    pub(crate) async fn claim(&self, key: Key) -> Claim {
        let place = self.place(key);
        let content = place.content.clone().lock_owned().await;
        place.label.lock().role = Role::Active;
        Claim { store: self.store.clone(), place, content }
    }

    pub(crate) fn holdings(&self) -> Vec<(JobId, Vec<Holding>)> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for (key, place) in self.places.lock().iter() {
            let Label { checkpoint, role, .. } = *place.label.lock();
            let holding = checkpoint.map(|it| key.holding(it, role == Role::Active));
            jobs.entry(key.job).or_default().extend(holding);
        }
        jobs.into_iter().collect()
    }

    /// For one that may be damaged.
    pub(crate) fn discard(&self, damaged: &Key) {
        self.drop_if(|key, _| key == damaged);
    }

    pub(crate) fn drop_job(&self, job: JobId) {
        self.drop_if(|key, _| key.job == job);
    }

    pub(crate) fn drop_unused(&self) {
        self.drop_if(|_, place| {
            let used_at = &mut place.label.lock().used_at;
            if Arc::strong_count(place) > 1 {
                *used_at = Instant::now();
            }
            used_at.elapsed() >= UNUSED_FOR
        });
    }

    fn drop_if(&self, is_doomed: impl Fn(&Key, &Arc<Place>) -> bool) {
        let doomed = Vec::from_iter(self.places.lock().extract_if(|key, it| is_doomed(key, it)));
        if !doomed.is_empty() {
            self.freeing.spawn_blocking(move || drop(doomed));
        }
    }

    /// Once nothing runs any more. It blocks.
    pub(crate) fn put_away(&self) {
        let Some(shelf) = &self.shelf else { return };
        for (key, place) in self.places.lock().drain() {
            let content = place.content.try_lock().map(|mut it| std::mem::take(&mut *it));
            if let Ok(Content::Open(state)) = content
                && let Some(checkpoint) = place.label.lock().checkpoint
                && let Ok(label) = postcard::to_stdvec(&(&key, checkpoint))
                && let Err(failure) = state.put_away(checkpoint, label, shelf)
            {
                tracing::warn!("job {} will read its state anew: {}", key.job, failure.message);
            }
        }
    }
}

impl Key {
    fn holding(&self, checkpoint: CheckpointId, was_active: bool) -> Holding {
        let Self { vertex, task, tasks, .. } = self.clone();
        Holding { vertex, task, tasks, checkpoint, was_active }
    }
}

/// What a copy is to catch up with.
pub(crate) struct Goal<'a> {
    pub folder: &'a str,
    pub checkpoint: CheckpointId,
    pub snapshots: &'a [Arc<TaskSnapshot>],
    pub groups: KeyGroups,
}

impl Claim {
    /// Blocks for long. A copy that turns out to be damaged is built anew.
    pub(crate) fn catch_up(
        &mut self,
        Goal { folder, checkpoint, snapshots, groups }: Goal,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Restored, Failure> {
        let mut found = match std::mem::take(&mut *self.content) {
            Content::Nothing => None,
            Content::Open(state) => Some(*state),
            Content::Kept(kept) => match kept.open(cancelled) {
                Err(failure) if failure.code == Code::CANCELLED => return Err(failure),
                opened => opened.inspect_err(warn_of_damage).ok(),
            },
        };
        found.take_if(|state| *state.groups() != groups);
        loop {
            let is_new = found.is_none();
            let mut state =
                found.take().unwrap_or_else(|| self.store.fresh(folder, groups.clone()));
            match state.catch_up(folder, checkpoint, snapshots, cancelled) {
                Err(failure) if failure.code == Code::WORKER_DISK => {
                    self.discard();
                    if is_new {
                        return Err(failure);
                    }
                    warn_of_damage(&failure);
                }
                result => {
                    self.give_back(state);
                    return result.inspect(|_| self.completed(checkpoint));
                }
            }
        }
    }

    /// After [`catch_up`](Self::catch_up).
    pub(crate) fn take(&mut self) -> Option<TaskState> {
        match std::mem::take(&mut *self.content) {
            Content::Open(state) => Some(*state),
            Content::Nothing | Content::Kept(_) => None,
        }
    }

    pub(crate) fn give_back(&mut self, state: TaskState) {
        *self.content = Content::Open(Box::new(state));
    }

    pub(crate) fn completed(&self, checkpoint: CheckpointId) {
        self.place.label.lock().checkpoint = Some(checkpoint);
    }

    pub(crate) fn discard(&mut self) {
        (*self.content, self.place.label.lock().checkpoint) = (Content::Nothing, None);
    }
}

fn warn_of_damage(failure: &Failure) {
    tracing::warn!("a task's local state is rebuilt from its checkpoint: {}", failure.message);
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[tokio::test]
    async fn a_task_waits_for_state_that_is_still_claimed_and_others_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into(), 1 << 20);
        let copies = Copies::new(store.clone(), None, Handle::current());
        let key = |task| Key { job: JobId(1), vertex: "tally".into(), task, tasks: 2 };
        let mut earlier = copies.claim(key(0)).await;
        let mut later = Box::pin(copies.claim(key(0)));
        assert!((&mut later).now_or_never().is_none());
        assert!(copies.claim(key(1)).now_or_never().is_some());

        earlier.give_back(store.fresh("", KeyGroups::of_task(0, 8, 2)));
        drop(earlier);
        assert!(later.await.take().is_some());
    }
}
