//! What blocking and pipelined edges agree on: where a key goes, and what may be emitted.

use heddle_proto::batch::{Batch, Encodings};
use heddle_proto::plan::Route;
use heddle_proto::stream::owner_of;
use heddle_proto::{Code, Failure};

/// Which of `count` partitions, or key groups, a key with this XXH3 hash belongs to.
#[inline(always)]
pub(super) fn share_of(key_hash: u64, count: u32) -> u32 {
    ((u128::from(key_hash) * u128::from(count)) >> 64) as u32
}

/// The consumer for each share of the hash: a key group, or without those a partition.
pub(super) fn owners(key_groups: Option<u32>, consumers: u32) -> Vec<u32> {
    let shares = key_groups.unwrap_or(consumers);
    (0..shares).map(|share| owner_of(share, shares, consumers)).collect()
}

/// `before` are the encodings of what the edge has carried so far.
pub(super) fn check_emitted(
    (route, partitions): (Route, u32),
    before: Option<Encodings>,
    records: Batch<'_>,
    chosen: Option<&[u32]>,
) -> Result<(), Failure> {
    let invalid = |message: String| Err(Failure::new(Code::BROKEN_CONTRACT, message).fatal());
    if chosen.is_some() != (route == Route::Plugin) && !records.is_empty() {
        let (did, route) = (if chosen.is_some() { "chose" } else { "chose no" }, route.name());
        return invalid(format!("the plugin {did} partitions on an edge routed by `{route}`"));
    }
    if let Some(bad) = chosen.and_then(|all| all.iter().find(|&&one| one >= partitions)) {
        return invalid(format!("the plugin chose partition {bad}, but there are {partitions}"));
    }
    if let Some(before) = before.filter(|&before| before != records.encodings())
        && !records.is_empty()
    {
        let names = |(keys, values): Encodings| format!("{}/{}", keys.name(), values.name());
        let (before, now) = (names(before), names(records.encodings()));
        return invalid(format!("the plugin changed an edge's encoding from {before} to {now}"));
    }
    Ok(())
}
