//! A vertex's side of its manager: when to call it, and what it may order.

use super::{CallEvent, Context, Sources, Vertex};
use crate::Step;
use heddle_proto::control::{Call, ManagerOrders, ManagerView, SourceProgress};
use heddle_proto::plan::Route;
use heddle_proto::{Code, Failure};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Manager {
    /// The tasks that it has not released. Empty until the parallelism is final.
    held: BTreeSet<u32>,
    /// The parallelism that it has asked for, which its first release makes final.
    wish: Option<u32>,
    state: Vec<u8>,
    /// The progress that its last call was shown: the sources', and the vertex's own.
    shown: Option<(Vec<SourceProgress>, u32)>,
}

impl Manager {
    pub(super) fn hold(&mut self, tasks: u32) {
        self.held = (0..tasks).collect();
    }

    pub(super) fn has_released(&self, task: u32) -> bool {
        !self.held.contains(&task)
    }

    /// Returns those that were still held.
    pub(super) fn release(&mut self, ranges: &[Range<u32>]) -> Vec<Range<u32>> {
        let mut freed = Vec::<Range<u32>>::new();
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            for task in self.held.extract_if(range.clone(), |_| true) {
                match freed.last_mut().filter(|last| last.end == task) {
                    Some(last) => last.end += 1,
                    None => freed.push(task..task + 1),
                }
            }
        }
        freed
    }
}

impl Vertex {
    pub(super) fn consult_manager(
        &mut self,
        sources: Sources,
        cx: &mut Context,
    ) -> Result<(), Failure> {
        let plan = cx.layout.plan.vertex(self.id);
        let (Some(manager), Some(slots), Some(partitions)) =
            (&mut self.manager, self.slots, self.partitions)
        else {
            return Ok(());
        };
        let resizable = self.parallelism.is_none();
        let sized_by_others = plan.input.is_some() || sources.by(Route::Forward).next().is_some();
        let has_a_say = if resizable { !sized_by_others } else { !manager.held.is_empty() };
        if self.calling || !has_a_say || !sources.are_settled() {
            return Ok(());
        }
        let parallelism = self.parallelism.or(manager.wish).unwrap_or(partitions);
        let released = self.parallelism.map_or(0, |tasks| tasks - manager.held.len() as u32);
        let progress = (sources.all().map(|it| it.progress()).collect(), self.results.won());
        if manager.shown.as_ref() != Some(&progress) {
            let (sources, succeeded) = manager.shown.insert(progress).clone();
            let state = manager.state.clone();
            let view =
                ManagerView { parallelism, resizable, released, succeeded, slots, sources, state };
            self.calling = true;
            cx.tell_calls(CallEvent::Start(Arc::new(Call::Manage { vertex: self.id, view })));
        } else if progress.1 == released && sources.all().all(|it| it.producer.has_all_winners()) {
            let message = format!(
                "the manager of vertex `{}` holds back {} of {parallelism} tasks, though nothing \
                 is left to wait for",
                plan.name,
                parallelism - released
            );
            let fix = "release more tasks once the sources and all released tasks have succeeded";
            return Err(Failure::new(Code::BROKEN_CONTRACT, message).fix(fix));
        }
        Ok(())
    }

    pub(super) fn obey(&mut self, orders: ManagerOrders, cx: &mut Context) -> Result<(), Failure> {
        let wish = self.manager.as_ref().and_then(|manager| manager.wish);
        let present = self.parallelism.or(wish).or(self.partitions).unwrap_or(0);
        let tasks = orders.parallelism.unwrap_or(present);
        let broken = |what: String| {
            let failure = Failure::new(Code::BROKEN_CONTRACT, format!("the manager {what}"));
            Err(failure.fix("this is a fault in the plugin; tell its author"))
        };
        if tasks != present && self.parallelism.is_some() {
            return broken("tried to change a parallelism that is fixed".into());
        }
        if !(1..=present).contains(&tasks) {
            return broken(format!("asked for {tasks} tasks, and may have 1 to {present}"));
        }
        if let Some(range) = orders.release.iter().find(|it| it.start > it.end || it.end > tasks) {
            return broken(format!("released tasks {range:?} of {tasks}"));
        }
        if self.parallelism.is_none() && orders.release.iter().any(|range| !range.is_empty()) {
            self.settle(tasks, cx);
        }
        let Some(manager) = &mut self.manager else { return Ok(()) };
        (manager.wish, manager.state) = (Some(tasks), orders.state);
        let freed = manager.release(&orders.release);
        if !freed.is_empty() {
            freed.iter().cloned().flatten().for_each(|task| self.roster.consider(task));
            cx.journal_step(self.id, Step::Allowed(freed));
        }
        Ok(())
    }
}
