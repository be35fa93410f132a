//! The store, and each AM's writes to it. A fact counts as true from when it is stored.

use crate::Seen;
use crate::am::AmEvent;
use crate::shape::one_in;
use crate::trace::{self, note};
use crate::violation::{Verdict, ensure};
use crate::world::{Event, World};
use heddle_am_core::{Fact, Input, Ledger, Receipt, Step};
use heddle_proto::JobId;
use heddle_proto::status::State;

/// How long a fact that is not urgent may wait for company.
const UNHURRIED_MS: u64 = 500;

#[derive(Default)]
pub(crate) struct Store {
    facts: Vec<Fact>,
    /// Stands for the first `covered` facts. Each is made from the one before it.
    snapshot: Vec<Fact>,
    covered: usize,
}

/// One write at a time, which takes all that has queued up.
#[derive(Default)]
pub(crate) struct Writer {
    queued: Vec<(Fact, Option<Receipt>)>,
    /// Of the write that is under way.
    facts: Vec<Fact>,
    receipts: Option<Vec<Receipt>>,
}

impl Store {
    /// What an AM starts from.
    pub(crate) fn facts_from_snapshot(&self) -> Vec<Fact> {
        let mut ledger = Ledger::default();
        self.snapshot.iter().for_each(|fact| ledger.apply(fact));
        self.facts[self.covered..].iter().for_each(|fact| ledger.apply(fact));
        ledger.facts()
    }

    /// Everything ever written.
    pub(crate) fn all_facts(&self) -> impl Iterator<Item = &Fact> {
        self.facts.iter()
    }
}

impl Writer {
    pub(crate) fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.receipts.is_none()
    }
}

impl World {
    pub(crate) fn queue_write(&mut self, am: usize, fact: Fact, receipt: Option<Receipt>) {
        // Nobody waits for a job that is only past its retention.
        let is_urgent = fact.is_urgent() && receipt.is_some();
        let queued = &mut self.ams[am].writer.queued;
        queued.push((fact, receipt));
        if is_urgent {
            self.begin_write(am);
        } else if queued.len() == 1 {
            self.agenda.after(self.rng.u64(..UNHURRIED_MS), Event::Am(am, AmEvent::Flush));
        }
    }

    pub(crate) fn begin_write(&mut self, am: usize) {
        let writer = &mut self.ams[am].writer;
        if writer.receipts.is_none() && !writer.queued.is_empty() {
            writer.receipts = Some(writer.queued.iter().filter_map(|it| it.1).collect());
            writer.facts = writer.queued.drain(..).map(|it| it.0).collect();
            self.soon(self.weather.write_ms, Event::Written(am));
        }
    }

    pub(crate) fn finish_write(&mut self, am: usize) -> Verdict {
        let facts = std::mem::take(&mut self.ams[am].writer.facts);
        if !self.owns_store(am) {
            self.agenda.after(0, Event::Am(am, AmEvent::Exit));
            return Ok(());
        }
        facts.into_iter().try_for_each(|fact| self.store_fact(am, fact))?;
        if one_in(&mut self.rng, 8) {
            self.tally.saw(Seen::Snapshot);
            self.store.snapshot = self.store.facts_from_snapshot();
            self.store.covered = self.store.facts.len();
        }
        self.soon(self.weather.write_ms / 4, Event::Am(am, AmEvent::Written));
        Ok(())
    }

    pub(crate) fn acknowledge_write(&mut self, am: usize) {
        for receipt in self.ams[am].writer.receipts.take().unwrap_or_default() {
            note!(self, "am{am} <- {receipt:?}");
            self.push(am, Input::Journaled { receipt, result: Ok(()) });
        }
        self.begin_write(am);
    }

    /// The AM dies, and any beginning of the write that it had under way is stored.
    pub(crate) fn tear_write(&mut self, am: usize) -> Verdict {
        let facts = std::mem::take(&mut self.ams[am].writer.facts);
        let stored = self.rng.usize(..=facts.len());
        self.tally.add(Seen::TornWrite, stored < facts.len());
        facts.into_iter().take(stored).try_for_each(|fact| self.store_fact(am, fact))
    }

    fn store_fact(&mut self, am: usize, fact: Fact) -> Verdict {
        note!(self, "am{am} stores {}", trace::fact(&fact));
        self.believe(am, &fact)?;
        self.store.facts.push(fact);
        Ok(())
    }

    fn believe(&mut self, am: usize, fact: &Fact) -> Verdict {
        let (id, upsets) = (fact.job(), self.upsets);
        match fact {
            Fact::Submitted { .. } => return self.admit(id),
            Fact::Vertex { vertex, step: Step::Won(winner), .. } => {
                let (task, won_under) = ((*vertex, winner.task), &mut self.job(id).won_under);
                match won_under.contains_key(&task) {
                    // A rerun may have made its consumers' work stale.
                    true => self.invite_fault(),
                    false => _ = won_under.insert(task, am),
                }
            }
            Fact::Decided { decisions, .. } => {
                self.invite_fault();
                return self.job(id).decide(decisions);
            }
            Fact::Ended { status, attempts, .. } => {
                let mut reasons = attempts.iter().filter_map(|attempt| attempt.reason.as_ref());
                self.tally.add(Seen::SlotTakenBack, reasons.any(|it| it.contains("its share")));
                self.tally.add(Seen::JobSucceeded, status.state == State::Succeeded);
                self.tally.add(Seen::JobFailed, status.state == State::Failed);
                self.tally.add(Seen::JobKilled, status.state == State::Killed);
                for vertex in &status.vertices {
                    self.tally.add(Seen::SpeculativeAttempt, vertex.speculative_attempts);
                }
                return self.job(id).end(status, upsets);
            }
            Fact::Checkpointed { taken, .. } => {
                self.tally.saw(Seen::Checkpoint);
                self.tally.add(Seen::StreamSucceeded, taken.last);
                self.invite_fault();
                self.job(id).complete(taken)?;
                self.cancel_if_spent(id);
            }
            Fact::Suspended { .. } => {
                self.job(id).was_suspended = true;
                self.invite_fault();
            }
            Fact::Upgraded { revision, .. } => {
                self.tally.add(Seen::UpgradeUndone, revision.failure.is_some());
                self.invite_fault();
            }
            Fact::Deleted { .. } => return self.job(id).forget(),
            Fact::Vertex { step: Step::Released(_) | Step::Settled { .. }, .. }
            | Fact::Restarted { .. } => self.invite_fault(),
            Fact::Stopping { .. } => {
                self.job(id).stopping = true;
                self.invite_fault();
            }
            Fact::Vertex { .. }
            | Fact::AttemptFailed(_)
            | Fact::Quarantined { .. }
            | Fact::CheckpointCommitted { .. }
            | Fact::Numbered { .. }
            | Fact::Listed { .. }
            | Fact::Resumed { .. }
            | Fact::Committed { .. } => {}
        }
        Ok(())
    }

    fn admit(&mut self, id: JobId) -> Verdict {
        let job = &self.jobs[id.0 as usize];
        for other in self.jobs.iter().filter(|other| other.submitted && !other.forgotten) {
            ensure!(
                other.client != job.client,
                Protocol,
                "one submission started the jobs {} and {id}",
                other.id
            );
            let mut theirs = other.plan().outputs.iter();
            let collides = theirs.any(|it| job.plan().outputs.iter().any(|own| own.overlaps(it)));
            ensure!(
                !(collides && other.is_live()),
                CommitOnce,
                "the jobs {} and {id} write one output at once",
                other.id
            );
        }
        self.tally.saw(Seen::Submission);
        self.job(id).submitted = true;
        Ok(())
    }
}
