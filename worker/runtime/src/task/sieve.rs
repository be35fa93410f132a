//! Finds the records that fail a task, over several attempts, and knows them again.
//!
//! A record is known by its bytes, since neither its batch nor its turn need be the same next time.
//! The records of a call that fails become suspects, which later attempts give one at a time. One
//! that fails alone is a poison.

use heddle_proto::Failure;
use heddle_proto::evidence::{Leads, Poison};
use std::collections::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// More than one batch holds.
const SUSPECTS: usize = 1 << 17;
/// Attempts that may fail on new suspects, at no cost, before one must find a poison.
const SEARCHES: u32 = 16;
/// When so many records of the same bytes have failed, the later ones are not tried.
const STRIKES: u32 = 3;
const POISONS: usize = 1_000;
/// How many are remembered past a checkpoint.
const LASTING_POISONS: usize = 100;
const MESSAGE_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Sieve {
    leads: Leads,
    /// The low bits of the hashes of suspects and poisons, in order.
    watched: Vec<u32>,
    /// How often each of those has come.
    seen: HashMap<u64, u64>,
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
    Among(Vec<u64>),
    Alone(Mark),
}

pub(super) fn hash(port: u32, key: &[u8], value: &[u8]) -> u64 {
    xxh3_64_with_seed(value, xxh3_64_with_seed(key, port.into()))
}

impl Sieve {
    pub(super) fn new(mut leads: Leads, checkpoint: Option<u64>) -> Self {
        if std::mem::replace(&mut leads.checkpoint, checkpoint) != checkpoint {
            leads.searches = 0;
            leads.poisons.drain(..leads.poisons.len().saturating_sub(LASTING_POISONS));
            leads.poisons.iter_mut().for_each(|poison| poison.occurrences.clear());
        }
        let mut sieve = Self { leads, ..Self::default() };
        sieve.watch();
        sieve
    }

    fn watch(&mut self) {
        let poisons = self.leads.poisons.iter().map(|poison| poison.hash as u32);
        self.watched = poisons.chain(self.leads.suspects.iter().copied()).collect();
        self.watched.sort_unstable();
    }

    /// For a stream that has got well past its failure.
    pub(super) fn clear_suspects(&mut self) {
        self.leads.suspects.clear();
        self.watch();
    }

    pub(super) fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    /// Must see every record once, in the order that the guest would. Most get no verdict.
    pub(super) fn judge(&mut self, hash: u64) -> Option<Verdict> {
        self.watched.binary_search(&(hash as u32)).ok()?;
        let seen = self.seen.entry(hash).or_default();
        let occurrence = std::mem::replace(seen, *seen + 1);
        let is_guilty = |Poison { occurrences, strikes, .. }: &&Poison| {
            occurrences.contains(&occurrence)
                || (*strikes >= STRIKES && occurrences.iter().all(|&known| known < occurrence))
        };
        Some(match self.leads.poisons.iter().find(|it| it.hash == hash).filter(is_guilty) {
            Some(poison) => Verdict::Poison(Failure::new(poison.code, &poison.message)),
            None => Verdict::Suspect(Mark { hash, occurrence }),
        })
    }

    /// Returns the leads for the next attempt, and whether this one has helped to set a record aside.
    pub(super) fn conclude(
        self,
        finding: Option<Finding>,
        failure: &Failure,
        may_set_aside: bool,
    ) -> (Leads, bool) {
        let mut leads = self.leads;
        let has_helped = match finding {
            Some(Finding::Among(hashes)) => {
                if leads.suspects.len() + hashes.len() > SUSPECTS {
                    leads.suspects.clear();
                }
                leads.suspects.extend(hashes.into_iter().map(|hash| hash as u32));
                leads.suspects.sort_unstable();
                leads.suspects.dedup();
                leads.suspects.truncate(SUSPECTS);
                leads.searches = leads.searches.saturating_add(1);
                may_set_aside && leads.searches <= SEARCHES
            }
            Some(Finding::Alone(mark)) if may_set_aside => convict(&mut leads, mark, failure),
            Some(Finding::Alone(_)) | None => false,
        };
        (leads, has_helped)
    }
}

fn convict(leads: &mut Leads, Mark { hash, occurrence }: Mark, failure: &Failure) -> bool {
    let known = leads.poisons.iter().position(|poison| poison.hash == hash);
    if known.is_none() && leads.poisons.len() == POISONS {
        return false;
    }
    let known = known.map(|at| leads.poisons.remove(at));
    let (mut occurrences, strikes) =
        known.map(|it| (it.occurrences, it.strikes)).unwrap_or_default();
    occurrences.push(occurrence);
    let Failure { code, message, .. } = failure;
    let message = message[..message.floor_char_boundary(MESSAGE_BYTES)].into();
    leads.poisons.push(Poison { hash, occurrences, strikes: strikes + 1, code: *code, message });
    leads.searches = 0;
    true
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
            if finding.is_none() {
                return (taken, attempts);
            }
            let has_helped;
            (leads, has_helped) = sieve.conclude(finding, &failure, true);
            assert!(has_helped);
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
    fn a_thousand_equal_poisons_take_five_attempts() {
        assert_eq!(survivors(|| [7, 0].repeat(1_000), |_, it| it == 0), (vec![7; 1_000], 5));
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
            let (finding, has_helped) =
                (Some(Finding::Among(vec![search.into()])), search <= SEARCHES);
            let concluded = Sieve::new(leads, None).conclude(finding, &failure, true);
            assert_eq!(concluded.1, has_helped);
            leads = concluded.0;
        }
    }
}
