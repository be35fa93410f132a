//! The facts that a new AM would need, kept encoded and ready for the next snapshot.

use super::format::{Entry, encode};
use heddle_am_core::Fact;
use heddle_proto::JobId;
use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub(super) struct Live {
    /// Encoded [`Entry::Fact`] values, by order of arrival.
    entries: BTreeMap<u64, Box<[u8]>>,
    by_job: HashMap<JobId, Vec<u64>>,
    arrivals: u64,
}

impl Live {
    /// Returns the entry's encoding.
    pub(super) fn apply(&mut self, entry: &Entry) -> Vec<u8> {
        let encoded = encode(entry);
        match entry {
            Entry::Forgotten(job) => self.remove(*job),
            Entry::Fact(fact) => {
                if matches!(fact, Fact::Ended { .. }) {
                    self.remove(fact.job());
                }
                self.arrivals += 1;
                self.entries.insert(self.arrivals, encoded.as_slice().into());
                self.by_job.entry(fact.job()).or_default().push(self.arrivals);
            }
        }
        encoded
    }

    pub(super) fn has(&self, job: JobId) -> bool {
        self.by_job.contains_key(&job)
    }

    pub(super) fn encoded(&self) -> Vec<u8> {
        self.entries.values().map(AsRef::as_ref).collect::<Vec<_>>().concat()
    }

    pub(super) fn facts(&self) -> Vec<Fact> {
        let decode = |encoded: &[u8]| match postcard::from_bytes(encoded) {
            Ok(Entry::Fact(fact)) => fact,
            other => unreachable!("only facts are kept, not {other:?}"),
        };
        self.entries.values().map(|encoded| decode(encoded)).collect()
    }

    fn remove(&mut self, job: JobId) {
        for arrival in self.by_job.remove(&job).unwrap_or_default() {
            self.entries.remove(&arrival);
        }
    }
}
