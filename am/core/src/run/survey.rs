//! Copies out of a job what its profile is made from.

use super::Run;
use crate::machine::{Attempt, WORKER_LOST};
use crate::profile::Survey;
use heddle_proto::status::{Load, Setback, State, VertexProfile};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const SETBACKS: usize = 16;

impl Run {
    pub(crate) fn survey(&self) -> Survey {
        let machines = &self.machines;
        let vertices =
            machines.vertices.iter().zip(&machines.tallies).map(|(vertex, tally)| VertexProfile {
                queued_tasks: tally.queued,
                load: Load::of(&vertex.status("").metrics),
                ..VertexProfile::default()
            });
        let current = machines.tasks.iter().flatten().flat_map(|cell| &cell.attempts);
        let current = current.filter_map(|attempt| attempt.stint(true));
        Survey {
            plan: self.plan(),
            vertices: vertices.collect(),
            stints: current
                .chain(machines.retired.iter().filter_map(|it| it.stint(false)))
                .collect(),
            setbacks: setbacks(machines.retired.iter()),
        }
    }
}

fn setbacks<'a>(retired: impl Iterator<Item = &'a Attempt>) -> Vec<Setback> {
    let mut found = BTreeMap::<_, (u32, u64)>::new();
    for attempt in retired {
        if let Some(stint) = attempt.stint(false).filter(|stint| stint.state == State::Killed)
            && let Some(reason) = attempt.reason()
        {
            let (count, latest) =
                found.entry((reason, stint.worker.filter(|_| reason == WORKER_LOST))).or_default();
            (*count, *latest) = (*count + 1, stint.ended_at_ms.unwrap_or(0).max(*latest));
        }
    }
    let mut found = Vec::from_iter(found);
    found.sort_by_key(|&(_, (_, latest_at_ms))| Reverse(latest_at_ms));
    let latest = found.into_iter().take(SETBACKS);
    let setback = |((reason, lost_worker), (attempts, latest_at_ms)): ((&str, _), _)| Setback {
        reason: reason.to_owned(),
        lost_worker,
        attempts,
        latest_at_ms,
    };
    latest.map(setback).collect()
}
