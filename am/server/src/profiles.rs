//! Jobs' profiles, each made at most once in a while however many ask for it.

use crate::engine::now_ms;
use crate::journal::History;
use crate::shell::Shell;
use heddle_proto::status::JobProfile;
use heddle_proto::{Code, Failure, JobId};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::OnceCell;

const FRESH_FOR: Duration = Duration::from_millis(500);
/// A profile lasts at least this many times as long as it took, which bounds its lane's part.
const REST_FACTOR: u32 = 50;

/// With the time until which it will do.
type Slot = Arc<OnceCell<(Arc<JobProfile>, Instant)>>;

#[derive(Default)]
pub(crate) struct Profiles(Mutex<HashMap<JobId, Slot>>);

impl Profiles {
    pub(crate) fn drop_stale(&self) {
        let now = Instant::now();
        self.0
            .lock()
            .retain(|_, slot| slot.get().map_or(Arc::strong_count(slot) > 1, |it| it.1 > now));
    }

    pub(crate) fn forget(&self, job: JobId) {
        self.0.lock().remove(&job);
    }
}

impl Shell {
    pub(crate) async fn profile(self: &Arc<Self>, job: JobId) -> Result<Arc<JobProfile>, Failure> {
        self.jobs.owner(job).ok_or_else(|| Failure::unknown_job(job))?;
        self.profiles.drop_stale();
        let slot = self.profiles.0.lock().entry(job).or_default().clone();
        let making = slot.get_or_try_init(async || {
            let (shell, began) = (self.clone(), Instant::now());
            let live = tokio::task::spawn_blocking(move || {
                shell.engine.with_core(|core| core.profile(job, now_ms()))
            });
            let live =
                live.await.map_err(|error| Failure::new(Code::INTERNAL, error.to_string()))??;
            let lasts = FRESH_FOR.max(REST_FACTOR * began.elapsed());
            let profile = match live {
                Some(profile) => profile,
                None => *History::read(&self.store, job).await?.profile.unwrap_or_default(),
            };
            Ok::<_, Failure>((profile.into(), Instant::now() + lasts))
        });
        Ok(making.await?.0.clone())
    }
}
