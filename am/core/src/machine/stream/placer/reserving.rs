//! The slots that a job has kept for it: its own and its targets' during a move, and those that it
//! had for as long as it may go back on an upgrade.

use super::Placer;
use crate::machine::Context;
use crate::machine::stream::cast::Cast;
use crate::scheduler::{SchedulerEvent, Shares};
use heddle_proto::WorkerId;

#[derive(Default)]
pub(super) struct Reserving {
    /// What the scheduler was last told.
    asked: Shares,
    /// What it keeps, and the job does not use.
    pub(super) spare: Shares,
    before_upgrade: Option<Shares>,
}

fn shares(workers: impl Iterator<Item = WorkerId>) -> Shares {
    let mut shares = Shares::new();
    workers.for_each(|worker| *shares.entry(worker).or_default() += 1);
    shares
}

impl Placer {
    pub(in super::super) fn follow_upgrade(
        &mut self,
        is_under_way: bool,
        cast: &Cast,
        cx: &mut Context,
    ) {
        if is_under_way == self.reserving.before_upgrade.is_some() {
            return;
        }
        let running = || shares(cast.running(cx.layout).into_values());
        (self.reserving.before_upgrade, self.is_stale) = (is_under_way.then(running), true);
        // They are given up by a review, and so only once the job runs again.
        if is_under_way {
            self.reserve(cast, cx);
        }
    }

    pub(super) fn reserve(&mut self, cast: &Cast, cx: &mut Context) {
        let mut wanted = Shares::new();
        if !self.moves.is_empty() || self.reserving.before_upgrade.is_some() {
            let targets = self.moves.values().filter_map(|planned| planned.to);
            wanted = shares(cast.running(cx.layout).into_values().chain(targets));
        }
        for (&worker, &had) in self.reserving.before_upgrade.iter().flatten() {
            let slots = wanted.entry(worker).or_default();
            *slots = had.max(*slots);
        }
        if !(wanted.is_empty() && self.reserving.asked.is_empty()) {
            self.reserving.asked.clone_from(&wanted);
            cx.tell_scheduler(SchedulerEvent::Reserve(cx.job, wanted));
        }
    }

    pub(in super::super) fn give_up_slots(&mut self, cx: &mut Context) {
        if !std::mem::take(&mut self.reserving.asked).is_empty() {
            self.is_stale = true;
            cx.tell_scheduler(SchedulerEvent::Reserve(cx.job, Shares::new()));
        }
    }
}
