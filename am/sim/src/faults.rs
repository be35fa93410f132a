//! Which faults a run has, and what each does.

use crate::Seen;
use crate::am::{AmEvent, LEASE_MS};
use crate::network::HEARTBEAT_TIMEOUT_MS;
use crate::shape::{one_in, pick};
use crate::trace::note;
use crate::violation::Verdict;
use crate::world::{Event, World};
use fastrand::Rng;
use strum::IntoEnumIterator;

/// A process is left alone for this long after a freeze or partition, so that two silences never
/// add up to one that its peers should have noticed.
const RESPITE_MS: u64 = 600;

#[derive(Clone, Copy, Debug, strum::EnumIter)]
enum Fault {
    CrashWorker,
    FreezeWorker,
    CutOffWorker,
    SeparateWorkers,
    BreakConnection,
    CorruptOutput,
    CrashAm,
    FreezeAm,
}

/// Each run has only some kinds of fault, so that rare pairs of them meet often in a few runs.
/// Rates are per thousand.
#[derive(Debug)]
pub(crate) struct Weather {
    /// No fault begins after this.
    pub calm_from_ms: u64,
    pub latency_ms: u64,
    pub write_ms: u64,
    pub repeats: u32,
    pub attempt_failures: u32,
    pub call_failures: u32,
    pub stalls: u32,
    pub lost_staged_files: u32,
    /// How often a fault follows hard on a step of the commit protocol.
    pub ambushes: u32,
    kinds: Vec<Fault>,
    strikes: u32,
}

impl Weather {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        let stormy = !one_in(rng, 16);
        let mut rate = |rates: &[u32]| if stormy { pick(rng, rates) } else { 0 };
        Self {
            repeats: rate(&[0, 150]),
            attempt_failures: rate(&[0, 0, 30, 150]),
            call_failures: rate(&[0, 0, 0, 0, 0, 60]),
            stalls: rate(&[0, 0, 0, 50]),
            lost_staged_files: rate(&[0, 300]),
            ambushes: rate(&[0, 100, 400]),
            strikes: rate(&[1, 3, 6, 12]),
            kinds: Fault::iter().filter(|_| stormy && rng.u8(..5) < 2).collect(),
            calm_from_ms: pick(rng, &[1_500, 4_000, 10_000, 25_000]),
            latency_ms: pick(rng, &[0, 16, 200]),
            write_ms: pick(rng, &[8, 80, 1_200]),
        }
    }
}

impl World {
    pub(crate) fn plan_faults(&mut self) {
        for _ in 0..self.weather.strikes {
            // More come early, while most jobs still run.
            let latest_ms = self.rng.u64(1..=self.weather.calm_from_ms);
            self.agenda.after(self.rng.u64(latest_ms / 4..latest_ms), Event::Fault);
        }
        for _ in 0..if self.streams { pick(&mut self.rng, &[0, 1, 3]) } else { 0 } {
            let (at_ms, worker) = (..self.weather.calm_from_ms.min(6_000), ..self.workers.len());
            self.agenda.after(self.rng.u64(at_ms), Event::Drain(self.rng.usize(worker)));
        }
    }

    /// Whether a fault of this rate happens now.
    pub(crate) fn befalls(&mut self, per_thousand: u32) -> bool {
        per_thousand > 0
            && self.now_ms() < self.weather.calm_from_ms
            && self.rng.u32(..1_000) < per_thousand
    }

    /// Marks a short and delicate moment, which faults at random times would seldom hit.
    pub(crate) fn invite_fault(&mut self) {
        if self.befalls(self.weather.ambushes) {
            self.soon(80, Event::Fault);
        }
    }

    pub(crate) fn strike(&mut self) -> Verdict {
        let now_ms = self.now_ms();
        let Some(&fault) = self.rng.choice(&self.weather.kinds) else { return Ok(()) };
        if now_ms >= self.weather.calm_from_ms {
            return Ok(());
        }
        let number = self.rng.usize(..self.workers.len());
        let length_ms = pick(&mut self.rng, &[200, 2_000, 4_000, 5_500, 9_000]);
        let worker = &mut self.workers[number];
        let silent_until_ms = worker.frozen_until_ms.max(worker.cut_off_until_ms);
        let is_rested = |until_ms| until_ms == 0 || now_ms >= until_ms + RESPITE_MS;
        let leader = self.leader().filter(|&am| is_rested(self.ams[am].frozen_until_ms));
        self.upsets.endangered_data |= !matches!(fault, Fault::CrashAm | Fault::FreezeAm);
        match (fault, leader) {
            (Fault::CrashWorker, _) => self.crash_worker(number),
            (Fault::FreezeWorker, _) if is_rested(silent_until_ms) => {
                note!(self, "host{number} freezes for {length_ms} ms");
                self.tally.saw(Seen::WorkerFreeze);
                self.workers[number].frozen_until_ms = now_ms + length_ms;
                self.silence(self.workers[number].link, length_ms);
            }
            (Fault::CutOffWorker, _) if is_rested(silent_until_ms) => {
                note!(self, "host{number} is cut off for {length_ms} ms");
                self.tally.saw(Seen::Partition);
                self.workers[number].cut_off_until_ms = now_ms + length_ms;
                self.silence(self.workers[number].link, length_ms);
            }
            (Fault::SeparateWorkers, _) => {
                note!(self, "host{number} is cut off from other workers for {length_ms} ms");
                self.tally.saw(Seen::Partition);
                self.workers[number].apart_until_ms = now_ms + length_ms;
            }
            (Fault::BreakConnection, _) => {
                if let Some(link) = self.workers[number].link {
                    note!(self, "the connection of host{number} breaks");
                    self.tally.saw(Seen::BrokenConnection);
                    self.break_link(link);
                }
            }
            (Fault::CorruptOutput, _) => self.corrupt_output(number),
            (Fault::CrashAm, Some(am)) => {
                self.tally.saw(Seen::AmCrash);
                self.tear_write(am)?;
                self.stop_am(am);
                self.agenda.after(pick(&mut self.rng, &[20, 300, LEASE_MS]), Event::StartAm);
            }
            (Fault::FreezeAm, Some(am)) => self.freeze_am(am, length_ms),
            (Fault::FreezeWorker | Fault::CutOffWorker, _)
            | (Fault::CrashAm | Fault::FreezeAm, None) => {}
        }
        Ok(())
    }

    fn freeze_am(&mut self, am: usize, length_ms: u64) {
        note!(self, "am{am} freezes for {length_ms} ms");
        self.tally.saw(Seen::AmFreeze);
        self.ams[am].frozen_until_ms = self.now_ms() + length_ms;
        for link in self.ams[am].links.clone() {
            self.silence(Some(link), length_ms);
        }
        if length_ms > LEASE_MS {
            self.agenda.after(LEASE_MS, Event::StartAm);
            // It carries on as the leader until it next looks at the store.
            let finds_out_ms = length_ms + self.rng.u64(..1_000);
            self.agenda.after(finds_out_ms, Event::Am(am, AmEvent::Exit));
        }
    }

    fn silence(&mut self, link: Option<usize>, length_ms: u64) {
        if let Some(link) = link.filter(|_| length_ms >= HEARTBEAT_TIMEOUT_MS) {
            self.expire(link);
        }
    }

    /// Staged files that were not synced can go with the machine that an AM ran on.
    pub(crate) fn lose_staged_files(&mut self) {
        let rate = if self.now_ms() < self.weather.calm_from_ms {
            self.weather.lost_staged_files
        } else {
            0
        };
        let outputs = self.jobs.iter_mut().flat_map(|job| &mut job.outputs);
        for output in outputs.filter(|output| output.decided.is_none()) {
            for (path, _) in output.staged.extract_if(.., |_, _| self.rng.u32(..1_000) < rate) {
                note!(self, "the staged file {path} is lost");
                self.tally.saw(Seen::LostStagedFile);
                self.upsets.endangered_data = true;
            }
        }
    }
}
