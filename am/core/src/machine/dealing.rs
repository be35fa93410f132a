//! Shares splits out among a fixed number of tasks.

use heddle_proto::control::Split;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// What reading a split is taken to cost. A followed file's size says little of what is to come.
pub(super) fn weight(split: &Split, followed: bool) -> u64 {
    match split {
        Split::File { start, end, .. } if !followed => end.saturating_sub(*start).max(1),
        Split::File { .. } | Split::Opaque { .. } | Split::Partition(_) => 1,
    }
}

/// Gives the task for each weight: the heaviest go first, each to the task with the least so far.
/// `loads` has at least one task, with the weight that it already bears.
pub(super) fn deal(weights: &[u64], loads: impl Iterator<Item = (u32, u64)>) -> Vec<u32> {
    let mut lightest: BinaryHeap<_> = loads.map(|(task, load)| Reverse((load, task))).collect();
    let mut order: Vec<_> = (0..weights.len()).collect();
    order.sort_by_key(|&at| Reverse(weights[at]));
    let mut tasks = vec![0; weights.len()];
    for at in order {
        if let Some(mut top) = lightest.peek_mut() {
            let Reverse((load, task)) = &mut *top;
            (*load, tasks[at]) = (load.saturating_add(weights[at]), *task);
        }
    }
    tasks
}
