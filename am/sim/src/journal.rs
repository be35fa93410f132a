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

pub(crate) enum Entry {
    Fact(Fact),
    Forgotten(JobId),
}

#[derive(Default)]
pub(crate) struct Store {
    entries: Vec<Entry>,
    /// Stands for the first `covered` entries. Each is made from the one before it.
    snapshot: Vec<Fact>,
    covered: usize,
}

/// One write at a time, which takes all that has queued up.
#[derive(Default)]
pub(crate) struct Writer {
    queued: Vec<(Entry, Option<Receipt>)>,
    /// Of the write that is under way.
    entries: Vec<Entry>,
    receipts: Option<Vec<Receipt>>,
}

impl Store {
    /// What an AM starts from.
    pub(crate) fn facts_from_snapshot(&self) -> Vec<Fact> {
        let mut ledger = Ledger::default();
        self.snapshot.iter().for_each(|fact| ledger.apply(fact));
        for entry in &self.entries[self.covered..] {
            match entry {
                Entry::Fact(fact) => ledger.apply(fact),
                Entry::Forgotten(job) => ledger.forget(*job),
            }
        }
        ledger.facts()
    }

    /// Everything ever written.
    pub(crate) fn all_facts(&self) -> impl Iterator<Item = &Fact> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Fact(fact) => Some(fact),
            Entry::Forgotten(_) => None,
        })
    }
}

impl Writer {
    pub(crate) fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.receipts.is_none()
    }
}

impl World {
    pub(crate) fn queue_write(&mut self, am: usize, entry: Entry, receipt: Option<Receipt>) {
        let is_urgent = matches!(&entry, Entry::Fact(fact) if fact.is_urgent());
        let queued = &mut self.ams[am].writer.queued;
        queued.push((entry, receipt));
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
            writer.entries = writer.queued.drain(..).map(|it| it.0).collect();
            self.soon(self.weather.write_ms, Event::Written(am));
        }
    }

    pub(crate) fn finish_write(&mut self, am: usize) -> Verdict {
        let entries = std::mem::take(&mut self.ams[am].writer.entries);
        if !self.owns_store(am) {
            self.agenda.after(0, Event::Am(am, AmEvent::Exit));
            return Ok(());
        }
        entries.into_iter().try_for_each(|entry| self.store_entry(am, entry))?;
        if one_in(&mut self.rng, 8) {
            self.tally.saw(Seen::Snapshot);
            self.store.snapshot = self.store.facts_from_snapshot();
            self.store.covered = self.store.entries.len();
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
        let entries = std::mem::take(&mut self.ams[am].writer.entries);
        let stored = self.rng.usize(..=entries.len());
        self.tally.add(Seen::TornWrite, stored < entries.len());
        entries.into_iter().take(stored).try_for_each(|entry| self.store_entry(am, entry))
    }

    fn store_entry(&mut self, am: usize, entry: Entry) -> Verdict {
        match &entry {
            Entry::Fact(fact) => {
                note!(self, "am{am} stores {}", trace::fact(fact));
                self.believe(am, fact)?;
            }
            Entry::Forgotten(id) => {
                note!(self, "am{am} forgets job {id}");
                self.job(*id).forget()?;
            }
        }
        self.store.entries.push(entry);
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
            Fact::Ended { status, .. } => {
                self.tally.add(Seen::JobSucceeded, status.state == State::Succeeded);
                self.tally.add(Seen::JobFailed, status.state == State::Failed);
                self.tally.add(Seen::JobKilled, status.state == State::Killed);
                for vertex in &status.vertices {
                    self.tally.add(Seen::SpeculativeAttempt, vertex.speculative_attempts);
                }
                return self.job(id).end(status, upsets);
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
