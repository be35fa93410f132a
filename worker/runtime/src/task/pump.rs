//! Runs an async task's records through its guest, as `wit/async.wit` promises.

use super::pool::Pool;
use super::ports::Ports;
use super::{Mail, Mailbox, Stop};
use crate::job::Job;
use crate::mailbox::{Postbox, Priority};
use heddle_proto::control::FromWorker;
use heddle_proto::plan::AsyncPolicy;
use heddle_proto::status::Level;
use heddle_proto::stream::{FromStream, Wish};
use heddle_proto::{AttemptId, Failure};
use heddle_sandbox::{Bell, Processor};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// The counter of failed tries that were followed by another.
const RETRIES: &str = "retries";
const LOGGED_RETRIES: usize = 10;

type Guest = Processor<Ports>;

pub(super) struct Pump {
    job: Arc<Job>,
    attempt: AttemptId,
    bell: Bell,
    alarm: Option<(Instant, AbortHandle)>,
    /// The period of `window`, and when it is next due.
    window: Option<(Duration, Instant)>,
    /// Input has had a turn since `window` had one.
    may_tick: bool,
    /// One request stands for all until the checkpoint that it brings.
    pub has_asked_commit: bool,
    retries: usize,
}

/// Brings the task mail, on which it must call [`Pump::wake`].
pub(super) fn bell(postbox: Postbox<Mail, Stop>) -> Bell {
    // Mail that is refused was for an attempt that is ending anyway.
    Arc::new(move || _ = postbox.post(Priority::Ordinary, Mail::Wake))
}

fn pool(guest: &mut Guest) -> &mut Pool {
    guest.host().pool.as_mut().expect("an async vertex has both")
}

impl Pump {
    pub(super) fn new(job: Arc<Job>, attempt: AttemptId, policy: AsyncPolicy, bell: Bell) -> Self {
        let period = policy.window_ms.map(Duration::from_millis);
        let window = period.map(|period| (period, Instant::now() + period));
        Self {
            job,
            attempt,
            bell,
            alarm: None,
            window,
            may_tick: true,
            has_asked_commit: false,
            retries: 0,
        }
    }

    /// Takes the turn from the task's input, and says so, if there is anything to start or wait for.
    pub(super) async fn step(
        &mut self,
        is_commit_due: bool,
        guest: &mut Guest,
        mailbox: &mut Mailbox,
    ) -> Result<bool, Failure> {
        self.settle(guest)?;
        if !guest.host().has_room(mailbox) {
            // A barrier does not wait for room.
            let may_commit = is_commit_due && pool(guest).is_empty();
            may_commit.then(|| mailbox.resume_input());
            return Ok(!may_commit);
        }
        let now = Instant::now();
        let is_time = !is_commit_due && self.window.is_some_and(|(_, at)| at <= now);
        let is_window_due = is_time && self.may_tick;
        if !is_window_due {
            pool(guest).admit();
        }
        if let Some(start) = pool(guest).start(now) {
            self.may_tick = true;
            guest.start(start.port, &start.tries, start.records.view(), &start.times).await?;
        } else if let Some(port) = pool(guest).take_ended_input() {
            guest.end_input(port).await?;
        } else if !is_window_due {
            self.may_tick = true;
            // Its alarm has rung already, and input may go to sleep.
            is_time.then(|| (self.bell)());
            return Ok(false);
        } else if pool(guest).is_quiet() {
            guest.window().await?;
            self.window = self.window.map(|(period, _)| (period, Instant::now() + period));
            self.may_tick = false;
        } else {
            mailbox.suspend_input();
        }
        self.settle(guest).map(|()| true)
    }

    /// Answers go first, so that none that has come is taken for late.
    pub(super) async fn wake(&mut self, guest: &mut Guest) -> Result<(), Failure> {
        let now = Instant::now();
        guest.resume().await?;
        pool(guest).leave();
        let abandoned = pool(guest).expire(now)?;
        if !abandoned.is_empty() {
            guest.abandon(&abandoned).await?;
        }
        self.settle(guest)
    }

    /// Acts on what the guest's last call has brought about.
    fn settle(&mut self, guest: &mut Guest) -> Result<(), Failure> {
        pool(guest).leave();
        for held in std::mem::take(&mut pool(guest).released) {
            guest.host().outputs.write(held.port as usize, held.emitted())?;
        }
        guest.host().send_rejected()?;
        for failure in std::mem::take(&mut pool(guest).setbacks) {
            *guest.host().read.counters.entry(RETRIES.into()).or_default() += 1;
            self.retries += 1;
            if self.retries <= LOGGED_RETRIES {
                guest.log(Level::Warning, &format!("trying again: {}", failure.message));
            }
        }
        for wish in pool(guest).take_wishes() {
            if wish != Wish::Commit || !std::mem::replace(&mut self.has_asked_commit, true) {
                self.job.tell_am(FromWorker::Stream(FromStream::Wish(self.attempt, wish)));
            }
        }
        self.set_alarm(pool(guest).next_alarm());
        Ok(())
    }

    /// One that rings early does no harm, so it is only ever moved forward.
    fn set_alarm(&mut self, of_records: Option<Instant>) {
        let now = Instant::now();
        let of_window = self.window.map(|(_, at)| at).filter(|&at| at > now);
        let Some(at) = of_records.into_iter().chain(of_window).min() else { return };
        if self.alarm.as_ref().is_some_and(|&(set, _)| now < set && set <= at) {
            return;
        }
        let ring = self.bell.clone();
        let ringing = tokio::spawn(async move {
            tokio::time::sleep_until(at).await;
            ring();
        });
        // One that is due is left to ring, since it may be the window's.
        let old = self.alarm.replace((at, ringing.abort_handle()));
        old.filter(|&(set, _)| now < set).inspect(|(_, old)| old.abort());
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.alarm.iter().for_each(|(_, ringing)| ringing.abort());
    }
}
