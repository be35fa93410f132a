//! Keeps a vertex's winners true to their inputs, and makes lost data again only where it is needed.
//!
//! A winner counts for as long as its producers' winners have the checksums that it read. The
//! [ledger](crate::Ledger) applies the same rule to the journal.

use super::results::Holder;
use super::{Context, Illegal, Neighbours, Span, State, Success, TaskEvent, Vertex, VertexEvent};
use crate::Step;
use crate::ledger::VertexPast;
use crate::machine::StreamEvent;
use crate::scheduler::Contact;
use heddle_proto::plan::Route;
use std::sync::Arc;

impl Vertex {
    pub(super) fn accept(
        &mut self,
        Success { winner, location }: Success,
        others: &Neighbours,
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        let (task, winner) = (winner.task, Arc::new(winner));
        self.roster.succeeded(&winner)?;
        self.outlets.fill();
        // A checkpointed task's work counts only once a checkpoint holds it.
        if !cx.layout.is_checkpointed(self.id) {
            cx.journal_step(self.id, Step::Won(winner.clone()));
        }
        let unstored = cx.layout.pipelined_edges(self.id);
        if let Some(earlier) = self.results.keep(winner.clone(), Holder::Here(location), unstored) {
            let changed = earlier.differences(&winner).fold(0, |edges, at| edges | 1 << at);
            self.disown(changed, &[task], cx);
        }
        if cx.layout.plan.owner.is_some() {
            let all = others.before.iter().chain(others.after).chain([&*self]);
            let bytes = all.map(|vertex| vertex.results.footprint).sum();
            let what = "the tasks' events, counters, accumulators, sampled keys and file names";
            cx.layout.check_kept(what, bytes, 1).unwrap_or_else(|failure| cx.fail_job(failure));
        }
        self.refresh([task], others, cx);
        crate::machine::dead_letters::check(self.id, self.results.dead_letters(), cx);
        Ok(())
    }

    /// Throws away all that one task, or every task, has done and is doing.
    pub(super) fn discard(
        &mut self,
        span: Span,
        reason: &'static str,
        others: &Neighbours,
        cx: &mut Context,
    ) {
        if self.retired || (self.results.won() == 0 && self.roster.is_at_rest()) {
            return;
        }
        let mut revoked = Vec::new();
        for task in self.tasks_in(span) {
            let had_won = self.results.revoke(task).is_some();
            if self.roster.recall(task) || had_won {
                cx.tell_task(self.id, task, TaskEvent::Reset(reason));
            }
            revoked.extend(had_won.then_some(task));
        }
        if !revoked.is_empty() {
            if cx.layout.is_checkpointed(self.id) {
                revoked.iter().for_each(|&task| cx.tell_stream(StreamEvent::Left(self.id, task)));
            } else if cx.layout.is_ganged(self.id) {
                // No checksum tells a later AM that two starts of a region must not be mixed.
                cx.journal_step(self.id, Step::Revoked(span));
            }
            self.disown(u64::MAX, &revoked, cx);
            self.refresh(revoked, others, cx);
        }
    }

    /// Tells those who read what these tasks wrote to these edges that it no longer counts.
    fn disown(&self, edges: u64, tasks: &[u32], cx: &mut Context) {
        for (position, &edge) in cx.layout.edges_from(self.id).iter().enumerate() {
            let edge = cx.layout.plan.edge(edge);
            if edges & 1 << position == 0 {
                continue;
            }
            if edge.route == Route::Forward {
                for &task in tasks {
                    cx.tell_vertex(edge.to, VertexEvent::InputChanged(Some(task)));
                }
            } else {
                cx.tell_vertex(edge.to, VertexEvent::InputChanged(None));
            }
        }
    }

    pub(super) fn lose_holder(
        &mut self,
        task: u32,
        attempt: u32,
        others: &Neighbours,
        cx: &mut Context,
    ) {
        if self.results.move_data(task, attempt, Holder::Away) {
            // So that a later AM does not wait for this worker.
            cx.journal_step(self.id, Step::Lost { task, edges: self.results.all_edges() });
        }
        self.refresh([task], others, cx);
    }

    pub(super) fn spoil(&mut self, task: u32, others: &Neighbours, cx: &mut Context) {
        let edges = self.results.all_edges();
        self.results.lose(task, edges);
        cx.journal_step(self.id, Step::Lost { task, edges });
        self.refresh([task], others, cx);
    }

    pub(super) fn reattach(&mut self, contact: &Contact, others: &Neighbours, cx: &mut Context) {
        let winners = self.results.absent_with(contact.instance);
        let (tasks, attempts): (Vec<_>, Vec<_>) = winners.map(|it| (it.task, it.attempt)).unzip();
        for (&task, attempt) in tasks.iter().zip(attempts) {
            cx.links.hold(contact.worker, cx.attempt(self.id, task, attempt));
            self.results.move_data(task, attempt, Holder::Here(contact.location(attempt)));
        }
        self.refresh(tasks, others, cx);
    }

    pub(super) fn recover(&mut self, past: VertexPast, others: &Neighbours, cx: &mut Context) {
        self.recover_size(&past, cx);
        self.bounds.clone_from(&past.bounds);
        if let Some(manager) = &mut self.manager {
            manager.release(&past.allowed);
        }
        for (task, history) in past.tasks() {
            if let Some(winner) = &history.winner {
                // The journal may end between a winner's failure and the loss of its data.
                let failed = history.mishaps.iter().any(|it| it.attempt.number == winner.attempt);
                let lost = if failed { self.results.all_edges() } else { past.winners[&task].1 };
                let lost = lost | cx.layout.pipelined_edges(self.id);
                self.results.keep(winner.clone(), Holder::Awaited, lost);
                self.roster.time(winner);
                self.outlets.fill();
                let started_at_ms = self.started_at_ms.get_or_insert(winner.started_at_ms);
                *started_at_ms = winner.started_at_ms.min(*started_at_ms);
                self.state = State::Running;
            }
            cx.tell_task(self.id, task, TaskEvent::Recover(Box::new(history)));
        }
        self.refresh(past.winners.into_keys(), others, cx);
    }

    /// Works out again whether these tasks must run, and passes on what has changed.
    pub(super) fn refresh(
        &mut self,
        tasks: impl IntoIterator<Item = u32>,
        others: &Neighbours,
        cx: &mut Context,
    ) {
        let (layout, id) = (cx.layout, self.id);
        let edges = || layout.edges_from(id).iter().map(|&edge| layout.plan.edge(edge));
        for task in tasks {
            let wanted = edges().enumerate().fold(0, |wanted, (position, edge)| {
                wanted | u64::from(others.consumer(edge.to).wants(edge, task)) << position
            });
            let Some(change) = self.results.refresh(task, wanted) else { continue };
            self.has_news = true;
            if change.done {
                self.roster.consider(task);
                for source in layout.sources(id, Route::Forward) {
                    if others.before[source as usize].results.is_incomplete(task) {
                        cx.tell_vertex(source, VertexEvent::DemandChanged(Some(task)));
                    }
                }
            }
            if change.located && edges().any(|edge| !edge.pipelined) {
                let location = self.results.location(task);
                for edge in edges().filter(|it| it.route == Route::Forward && location.is_some()) {
                    cx.tell_vertex(edge.to, VertexEvent::InputLocated(task));
                }
                cx.links.locate(id, task, location.cloned());
            }
        }
    }
}
