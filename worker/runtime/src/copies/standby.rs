//! A job's standbys on this worker. Each follows checkpoints, and runs none of the guest's code.

use super::{Claim, Content, Goal, Key, Place, Role};
use crate::blobs;
use crate::job::Job;
use heddle_proto::control::FromWorker;
use heddle_proto::status::Level;
use heddle_proto::stream::{FromStream, Standby};
use heddle_proto::{Code, Failure, VertexId};
use heddle_sandbox::processing_time;
use heddle_state::KeyGroups;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The first and the longest wait for a copy that is claimed, or before another try.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(10));
/// One failure may only mean that the checkpoint was replaced while it was being read.
const FAILURES_TOLD_OF: u32 = 3;

#[derive(Default)]
pub(crate) struct Standbys(Mutex<HashMap<(VertexId, u32), Follower>>);

struct Follower {
    orders: watch::Sender<Standby>,
    place: Arc<Place>,
    _stops: DropGuard,
}

impl Job {
    pub(crate) fn stand_by(self: &Arc<Self>, wanted: Vec<Standby>) {
        let mut followers = self.standbys.0.lock();
        let mut former = std::mem::take(&mut *followers);
        for standby in wanted {
            let (id, Standby { task, tasks, .. }) = ((standby.vertex, standby.task), &standby);
            let Some(vertex) = self.plan.vertices.get(id.0 as usize) else { continue };
            let key = Key { job: self.id, vertex: vertex.name.clone(), task: *task, tasks: *tasks };
            let follower = former.remove(&id).unwrap_or_else(|| {
                let (orders, heard) = watch::channel(standby.clone());
                let (place, stop) =
                    (self.node().copies.place(key.clone()), self.closed.child_token());
                let following = self.clone().follow(key, place.clone(), heard, stop.clone());
                self.node().compute.spawn(stop.clone().run_until_cancelled_owned(following));
                Follower { orders, place, _stops: stop.drop_guard() }
            });
            follower.orders.send_replace(standby);
            followers.insert(id, follower);
        }
    }

    async fn follow(
        self: Arc<Self>,
        key: Key,
        place: Arc<Place>,
        mut orders: watch::Receiver<Standby>,
        stop: CancellationToken,
    ) {
        let plugin = self.plan.vertex(orders.borrow().vertex).processor.component;
        // So that a promotion need not wait for that. The task will report any failure.
        let _ =
            self.node().config.sandbox.load(plugin, blobs::fetch(&self.session.am, plugin)).await;
        let (mut pause, mut failures) = (PAUSES.0, 0);
        loop {
            let standby = orders.borrow_and_update().clone();
            let checkpoint = standby.checkpoint;
            match self.step(&place, standby, stop.clone()).await {
                Some(Ok(())) => {
                    (pause, failures) = (PAUSES.0, 0);
                    let holding = key.holding(checkpoint, false);
                    self.tell_am(FromWorker::Stream(FromStream::Holds(self.id, holding)));
                    if orders.changed().await.is_err() {
                        return;
                    }
                    continue;
                }
                Some(Err(failure)) => {
                    failures += 1;
                    if failures == FAILURES_TOLD_OF {
                        let source = format!("{}/{} on {}", key.vertex, key.task, self.session.id);
                        let message = format!("this standby falls behind: {}", failure.message);
                        self.log(Level::Warning, &source, &message);
                    }
                }
                None => {}
            }
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(PAUSES.1);
        }
    }

    /// Gives `None` if the copy is claimed.
    async fn step(
        &self,
        place: &Arc<Place>,
        Standby { task, tasks, folder, checkpoint, snapshot, .. }: Standby,
        stop: CancellationToken,
    ) -> Option<Result<(), Failure>> {
        let copies = &self.node().copies;
        let _turn = copies.turns.acquire().await;
        let content = place.content.clone().try_lock_owned().ok()?;
        let mut claim = Claim { store: copies.store.clone(), place: place.clone(), content };
        let groups = KeyGroups::of_task(task, self.plan.stream?.key_groups, tasks);
        let loading = tokio::task::spawn_blocking(move || {
            claim.place.label.lock().role = Role::Loading;
            let goal = Goal { folder: &folder, checkpoint, snapshots: &[snapshot], groups };
            claim.catch_up(goal, &|| stop.is_cancelled())?;
            claim.place.label.lock().role = Role::Standby;
            Ok(())
        });
        Some(loading.await.unwrap_or_else(|it| Err(Failure::new(Code::INTERNAL, it.to_string()))))
    }

    /// As in [`FromStream::State`], with the checkpoint that it is of in the field `_stale`.
    pub(crate) fn read_standby(
        &self,
        task: (VertexId, u32),
        key: String,
    ) -> impl Future<Output = Result<Option<String>, Failure>> + use<> {
        let place = self.standbys.0.lock().get(&task).map(|follower| follower.place.clone());
        async move {
            let Some(place) = place else { return Ok(None) };
            // A task that has been promoted would never let go.
            let claiming = tokio::time::timeout(PAUSES.1 / 5, place.content.lock()).await;
            let (label, content) = (place.label.lock(), claiming.as_deref());
            let checkpoint = label.checkpoint.filter(|_| label.role == Role::Standby);
            let (Ok(Content::Open(state)), Some(checkpoint)) = (content, checkpoint) else {
                return Ok(None);
            };
            let mark = format!(r#"{{"_stale":{{"checkpoint":{checkpoint}}}}}"#);
            let shown = state.show(&key, processing_time())?;
            Ok(shown.map(|shown| heddle_proto::stream::merge_shown_state(mark, shown)))
        }
    }
}
