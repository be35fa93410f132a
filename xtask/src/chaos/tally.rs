//! Counts what really happened, since a fault that misses the job tests nothing.

use anyhow::Result;
use std::collections::BTreeMap;
use std::fmt;

const LANDED: &str = "faults landed: ";

#[derive(Default)]
pub(super) struct Tally(BTreeMap<String, u64>);

impl Tally {
    pub(super) fn count(&mut self, what: &str, more: u64) {
        *self.0.entry(what.to_owned()).or_default() += more;
    }

    pub(super) fn land(&mut self, fault: &str) {
        self.count(&format!("{LANDED}{fault}"), 1);
    }

    pub(super) fn landed(&self) -> u64 {
        self.0.iter().filter(|(what, _)| what.starts_with(LANDED)).map(|(_, count)| count).sum()
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.count(what, *count));
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::json!(self.0).to_string()
    }

    pub(super) fn from_json(json: &[u8]) -> Result<Self> {
        Ok(Self(serde_json::from_slice(json)?))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:>8}  faults landed", self.landed())?;
        self.0.iter().try_for_each(|(what, count)| write!(f, "\n{count:>8}  {what}"))
    }
}
