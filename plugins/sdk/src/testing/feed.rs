//! Delivers a harness's inputs in the order and the shapes that the contract allows.

use super::imports::with_host;
use crate::encoding::{Owned, Sink};
use crate::exports::settle;
use crate::host::{Batch, Column, Groups, Side};
use crate::{Encoding, Plugin, Raw, Result};
use std::collections::{BTreeMap, VecDeque};

const BATCH_RECORDS: usize = 1000;
/// Small, so that even small tests meet a group that has to be streamed.
const GROUP_VALUES: usize = 4;

pub(super) struct Feed {
    pub(super) sorted: bool,
    pub(super) records: Vec<(Owned, Owned)>,
}

/// A key, and its values from each sorted input.
type Gathered<'a> = (Raw<'a>, Vec<Vec<Raw<'a>>>);

pub(super) fn run(plugin: Plugin, name: &str, feeds: &[Feed]) -> Result {
    let mut processor = settle(|| plugin.open(name))?;
    let (sorted, unsorted): (Vec<_>, Vec<_>) = (0..).zip(feeds).partition(|(_, feed)| feed.sorted);
    for (input, feed) in unsorted {
        for records in feed.records.chunks(BATCH_RECORDS) {
            let keys = pack(records.iter().map(|(key, _)| key.raw()));
            let values = pack(records.iter().map(|(_, value)| value.raw()));
            settle(|| processor.process(input, &Batch { keys, values }, &[]))?;
        }
        settle(|| processor.end_input(input))?;
    }
    let inputs: Vec<_> = sorted.iter().map(|&(input, _)| input).collect();
    let is_large = |(_, sides): &Gathered| sides.iter().any(|values| values.len() > GROUP_VALUES);
    for run in gather(&sorted).split_inclusive(is_large) {
        settle(|| processor.process_groups(&pack_groups(run, &inputs)))?;
    }
    inputs.iter().try_for_each(|&input| settle(|| processor.end_input(input)))?;
    settle(|| processor.close())
}

fn gather<'a>(sorted: &[(u32, &'a Feed)]) -> Vec<Gathered<'a>> {
    let mut groups = BTreeMap::new();
    for (side, (_, feed)) in sorted.iter().enumerate() {
        for (key, value) in &feed.records {
            let empty = || (key.raw(), vec![Vec::new(); sorted.len()]);
            groups.entry(key.raw().bytes).or_insert_with(empty).1[side].push(value.raw());
        }
    }
    groups.into_values().collect()
}

/// Only the last key of `run` may be large. What does not fit is left for `more_values`.
fn pack_groups(run: &[Gathered], inputs: &[u32]) -> Groups {
    let sides = inputs.iter().enumerate().map(|(side, &input)| {
        let (mut values, mut ends, mut rest) = (Vec::new(), Vec::new(), VecDeque::new());
        for (_, sides) in run {
            let mut chunks = sides[side].chunks(GROUP_VALUES);
            values.extend(chunks.next().unwrap_or_default());
            ends.push(values.len() as u32);
            rest = chunks.map(|chunk| pack(chunk.iter().copied())).collect();
        }
        let unfinished = !rest.is_empty();
        with_host(|host| host.more_values.insert(input, rest));
        Side { input, values: pack(values), ends, unfinished }
    });
    Groups { keys: pack(run.iter().map(|&(key, _)| key)), sides: sides.collect() }
}

pub(super) fn pack<'a>(cells: impl IntoIterator<Item = Raw<'a>>) -> Column {
    let mut cells = cells.into_iter().peekable();
    let encoding = cells.peek().map_or(Encoding::UNIT, |cell| cell.encoding).0;
    let mut column = Column { encoding, ..Column::unset() };
    assert!(cells.all(|cell| column.put(cell)), "an input's cells must have one encoding");
    column
}
