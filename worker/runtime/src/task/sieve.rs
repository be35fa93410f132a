//! Finds the records that fail a task, over several attempts, and knows them again.
//!
//! A record is known by its bytes and time, and by how many equal ones come before it, since neither
//! its batch nor its turn need be the same next time. The records of a call that fails become
//! suspects, which later attempts give one at a time. One that fails alone is a poison. No other is
//! set aside, since an equal record may meet another state.

use heddle_proto::Failure;
use heddle_proto::evidence::{Leads, Poison};
use heddle_proto::stream::CheckpointId;
use std::collections::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// More than one batch holds.
const SUSPECTS: usize = 1 << 17;
/// Attempts that may fail on new suspects, at no cost, before one must find a poison.
const SEARCHES: u32 = 16;
const POISONS: usize = 1_000;
const MESSAGE_BYTES: usize = 1 << 10;

/// How often each watched record has come in this attempt.
type Seen = HashMap<u64, u64>;

#[derive(Default)]
pub(super) struct Sieve {
    /// Without their poisons.
    leads: Leads,
    poisons: Vec<(Mark, Failure)>,
    /// The low bits of the hashes of suspects and poisons, in order.
    watched: Vec<u32>,
    seen: Seen,
    /// Where the next attempt may begin, oldest first, and what had come by then.
    starts: Vec<(Option<CheckpointId>, Seen)>,
}

/// One occurrence of a watched record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    hash: u64,
    occurrence: u64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// It is to be given alone.
    Suspect(Mark),
    Poison(Failure),
}

/// What a failed call says of its records.
pub(super) enum Finding {
    /// They came in groups, and the processor takes them one by one.
    Grouped,
    Among(Vec<u64>),
    Alone(Mark),
}

pub(super) fn hash(port: u32, key: &[u8], value: &[u8], time: Option<i64>) -> u64 {
    let hash = xxh3_64_with_seed(value, xxh3_64_with_seed(key, port.into()));
    time.map_or(hash, |time| xxh3_64_with_seed(&time.to_le_bytes(), hash))
}

impl Mark {
    /// Its occurrence as counted from a checkpoint, unless it came before that.
    fn turn(self, before: &Seen) -> Option<u64> {
        self.occurrence.checked_sub(before.get(&self.hash).copied().unwrap_or(0))
    }
}

impl Sieve {
    pub(super) fn new(mut leads: Leads, checkpoint: Option<CheckpointId>) -> Self {
        let known = std::mem::take(&mut leads.poisons);
        let hashes = known.iter().map(|poison| poison.hash as u32);
        let mut watched: Vec<_> = hashes.chain(leads.suspects.iter().copied()).collect();
        watched.sort_unstable();
        let ahead = known.into_iter().filter_map(|Poison { hash, turns, code, message }| {
            let (_, occurrence) = turns.into_iter().find(|turn| turn.0 == checkpoint)?;
            Some((Mark { hash, occurrence }, Failure::new(code, message)))
        });
        let starts = vec![(checkpoint, Seen::new())];
        Self { leads, poisons: ahead.collect(), watched, seen: Seen::new(), starts }
    }

    pub(super) fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    pub(super) fn is_ungrouped(&self) -> bool {
        self.leads.is_ungrouped
    }

    /// Must see every record once, in the order that the guest would. Most get no verdict.
    pub(super) fn judge(&mut self, hash: u64) -> Option<Verdict> {
        self.watched.binary_search(&(hash as u32)).ok()?;
        let seen = self.seen.entry(hash).or_default();
        let mark = Mark { hash, occurrence: std::mem::replace(seen, *seen + 1) };
        Some(match self.poisons.iter().find(|(poison, _)| *poison == mark) {
            Some((_, failure)) => Verdict::Poison(failure.clone()),
            None => Verdict::Suspect(mark),
        })
    }

    /// Returns the leads that an attempt would need if it began at this checkpoint.
    pub(super) fn snapshot(&mut self, checkpoint: CheckpointId) -> Option<Leads> {
        self.is_watching().then(|| self.starts.push((Some(checkpoint), self.seen.clone())))?;
        (!self.poisons.is_empty()).then(|| self.leads())
    }

    pub(super) fn aborted(&mut self, checkpoint: CheckpointId) {
        self.starts.retain(|(start, _)| *start != Some(checkpoint));
    }

    pub(super) fn completed(&mut self, checkpoint: CheckpointId) {
        if let Some(at) = self.starts.iter().position(|(start, _)| *start == Some(checkpoint)) {
            self.starts.drain(..at);
            self.poisons.retain(|(mark, _)| mark.turn(&self.starts[0].1).is_some());
        }
    }

    pub(super) fn leads(&self) -> Leads {
        let poison = |(mark, Failure { code, message, .. }): &(Mark, Failure)| {
            let turns = self.starts.iter().filter_map(|(at, seen)| Some((*at, mark.turn(seen)?)));
            Poison {
                hash: mark.hash,
                turns: turns.collect(),
                code: *code,
                message: message.clone(),
            }
        };
        Leads { poisons: self.poisons.iter().map(poison).collect(), ..self.leads.clone() }
    }

    /// Takes in what has ended the attempt. If that does not help to set a record aside, says why.
    pub(super) fn learn(
        &mut self,
        finding: Finding,
        failure: &Failure,
        may_set_aside: bool,
    ) -> Result<(), &'static str> {
        let Leads { suspects, searches, is_ungrouped, .. } = &mut self.leads;
        match finding {
            Finding::Grouped => *is_ungrouped = true,
            Finding::Among(hashes) => {
                if suspects.len() + hashes.len() > SUSPECTS {
                    suspects.clear();
                }
                suspects.extend(hashes.into_iter().map(|hash| hash as u32));
                suspects.sort_unstable();
                suspects.dedup();
                suspects.truncate(SUSPECTS);
                *searches = searches.saturating_add(1);
                if *searches > SEARCHES {
                    return Err("no record has failed twice in 16 restarts");
                }
            }
            Finding::Alone(_) if !may_set_aside => {}
            Finding::Alone(_) if self.poisons.len() >= POISONS => {
                return Err("1,000 records have each cost a restart already");
            }
            Finding::Alone(mark) => {
                let Failure { code, message, .. } = failure;
                let message = &message[..message.floor_char_boundary(MESSAGE_BYTES)];
                self.poisons.push((mark, Failure::new(*code, message)));
                *searches = 0;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::Code;

    /// Runs attempts until one passes. `fails` sees what the guest has taken, and the next record.
    fn survivors(
        mut order: impl FnMut() -> Vec<u64>,
        fails: impl Fn(&[u64], u64) -> bool,
    ) -> (Vec<u64>, usize) {
        let (mut leads, failure) = (Leads::default(), Failure::new(Code::PLUGIN_PANICKED, "no"));
        for attempts in 1.. {
            let (mut sieve, mut taken) = (Sieve::new(leads, None), Vec::new());
            let finding = order().into_iter().find_map(|record| match sieve.judge(record) {
                Some(Verdict::Poison(_)) => None,
                Some(Verdict::Suspect(mark)) if fails(&taken, record) => Some(Finding::Alone(mark)),
                None if fails(&taken, record) => Some(Finding::Among(vec![record])),
                _ => {
                    taken.push(record);
                    None
                }
            });
            let Some(finding) = finding else { return (taken, attempts) };
            sieve.learn(finding, &failure, true).unwrap();
            leads = sieve.leads();
        }
        unreachable!()
    }

    #[test]
    fn of_equal_records_only_those_that_fail_are_set_aside() {
        let repeats = |taken: &[u64], record| taken.contains(&record);
        assert_eq!(survivors(|| vec![1, 2, 1, 3, 1, 1, 1, 2], repeats).0, [1, 2, 3]);
        let too_early = |taken: &[u64], record| record == 1 && !taken.contains(&2);
        assert_eq!(survivors(|| vec![1, 1, 2, 1], too_early).0, [2, 1]);
    }

    #[test]
    fn an_equal_record_is_tried_however_many_have_failed() {
        let too_early = |taken: &[u64], record| record == 1 && !taken.contains(&2);
        assert_eq!(survivors(|| vec![1, 1, 1, 1, 1, 2, 1, 1], too_early), (vec![2, 1, 1], 7));
    }

    #[test]
    fn a_poison_keeps_its_turn_across_checkpoints_until_it_is_behind_one() {
        let failure = Failure::new(Code::PLUGIN_PANICKED, "no");
        let turn = |leads: &Leads, checkpoint| {
            let mut sieve = Sieve::new(leads.clone(), checkpoint);
            (0..9).find(|_| matches!(sieve.judge(7), Some(Verdict::Poison(_))))
        };
        let mut sieve = Sieve::new(Leads { suspects: vec![7], ..Leads::default() }, None);
        sieve.judge(7);
        sieve.snapshot(1);
        sieve.judge(7);
        let Some(Verdict::Suspect(third)) = sieve.judge(7) else { panic!("it is not suspect") };
        sieve.learn(Finding::Alone(third), &failure, true).unwrap();
        let leads = sieve.leads();
        assert_eq!([None, Some(1), Some(5)].map(|at| turn(&leads, at)), [Some(2), Some(1), None]);

        let mut sieve = Sieve::new(leads, Some(1));
        sieve.judge(7);
        assert_eq!(turn(&sieve.snapshot(2).unwrap(), Some(2)), Some(0));
        sieve.judge(7);
        assert_eq!(turn(&sieve.snapshot(3).unwrap(), Some(3)), None);
        sieve.completed(3);
        assert_eq!(sieve.snapshot(4), None);
    }

    #[test]
    fn poisons_are_found_in_whatever_order_records_come() {
        let mut random = fastrand::Rng::with_seed(8);
        let shuffled = || {
            let mut records: Vec<_> = (0..300).collect();
            random.shuffle(&mut records);
            records
        };
        let (mut taken, _) = survivors(shuffled, |_, record| record % 20 == 0);
        taken.sort_unstable();
        assert_eq!(taken, Vec::from_iter((0..300).filter(|record| record % 20 != 0)));
    }

    #[test]
    fn failures_that_never_repeat_soon_count() {
        let (mut leads, failure) = (Leads::default(), Failure::new(Code::PLUGIN_PANICKED, "no"));
        for search in 1..=SEARCHES + 1 {
            let mut sieve = Sieve::new(leads, Some(search.into()));
            let learned = sieve.learn(Finding::Among(vec![search.into()]), &failure, true);
            assert_eq!(learned.is_ok(), search <= SEARCHES);
            leads = sieve.leads();
        }
    }
}
