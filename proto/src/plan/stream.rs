//! The settings of a streaming job, and the rules for it and for pipelined edges.

use super::check::require;
use super::policy::LONGEST_MS;
use super::{CommitMode, JobPlan, Route};
use crate::limits::STREAM_TASKS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPolicy {
    /// From the start of one checkpoint to the next, which also waits for it to be committed.
    pub interval_ms: u64,
    /// A checkpoint fails if it takes longer.
    pub timeout_ms: u64,
    /// One more failed checkpoint in a row than this fails the job over.
    pub tolerated_failures: u32,
    /// How many completed checkpoints are kept.
    pub retained: u32,
    /// Keys are hashed into this many groups, which tasks share out. State fits no other number.
    pub key_groups: u32,
    /// A task reads nothing from a producer whose watermark is this far ahead of another's.
    #[serde(default)]
    pub max_drift_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourcePolicy {
    /// The input never ends: its files may grow, and its initializer is called again and again.
    pub follow: bool,
    /// How often a followed input is looked at for new splits.
    pub discover_ms: u64,
    /// How far behind the latest event time of its split a record may be without being late.
    pub max_delay_ms: u64,
    /// A split that has had nothing to read for this long no longer holds the watermark back.
    pub idle_ms: u64,
    /// `skip_missing`: a followed file that is gone before it was all read is only a warning.
    pub skip_missing: bool,
}

/// When a streaming task's file is closed, to be committed with the next checkpoint. With neither
/// set, at every checkpoint. Otherwise when it reaches either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rolling {
    pub bytes: Option<u64>,
    /// Since its first record.
    pub age_ms: Option<u64>,
}

impl Default for StreamPolicy {
    fn default() -> Self {
        Self {
            interval_ms: 10_000,
            timeout_ms: 600_000,
            tolerated_failures: 2,
            retained: 3,
            key_groups: 128,
            max_drift_ms: None,
        }
    }
}

impl Default for SourcePolicy {
    fn default() -> Self {
        Self {
            follow: false,
            discover_ms: 1_000,
            max_delay_ms: 0,
            idle_ms: 60_000,
            skip_missing: false,
        }
    }
}

fn check_time(key: &str, ms: u64) -> Result<(), String> {
    require!((10..=LONGEST_MS).contains(&ms), "`{key}` must be from 10 ms to 30 days");
    Ok(())
}

impl StreamPolicy {
    pub fn check(&self) -> Result<(), String> {
        check_time("interval", self.interval_ms)?;
        check_time("timeout", self.timeout_ms)?;
        self.max_drift_ms.map_or(Ok(()), |ms| check_time("max_drift", ms))?;
        require!((1..=100).contains(&self.retained), "`retain` must be from 1 to 100");
        require!(
            (1..=STREAM_TASKS).contains(&self.key_groups),
            "`key_groups` must be from 1 to {STREAM_TASKS}"
        );
        Ok(())
    }
}

impl SourcePolicy {
    pub fn check(&self) -> Result<(), String> {
        check_time("discover_every", self.discover_ms)?;
        check_time("idle_after", self.idle_ms)?;
        require!(self.max_delay_ms <= 120 * LONGEST_MS, "`max_delay` must be 3,600 days or less");
        Ok(())
    }
}

impl Rolling {
    pub fn check(&self) -> Result<(), String> {
        require!(self.bytes != Some(0), "`roll_size` must be 1 or more");
        self.age_ms.map_or(Ok(()), |ms| check_time("roll_after", ms))
    }
}

impl JobPlan {
    pub(super) fn check_streaming(&self) -> Result<(), String> {
        if let Some(stream) = &self.stream {
            stream.check()?;
            require!(
                self.commit == CommitMode::Job,
                "a streaming job commits at each checkpoint, so it takes no `commit`"
            );
        }
        self.outputs.iter().try_for_each(|output| output.rolling.check())?;
        let gangs = self.gangs();
        for edge in &self.edges {
            let (from, to) = (&self.vertex(edge.from).name, &self.vertex(edge.to).name);
            require!(
                !(edge.pipelined && edge.sorted),
                "the edge from `{from}` to `{to}` cannot be both sorted and pipelined"
            );
            require!(
                edge.pipelined
                    || !matches!(edge.route, Route::Broadcast | Route::Range)
                    || gangs.index_of(edge.from) != gangs.index_of(edge.to),
                "`{to}` would wait for all of its {} edge from `{from}`, which pipelined edges \
                 make run beside it; make those edges blocking",
                edge.route.name()
            );
        }
        for (id, vertex) in (0..).zip(&self.vertices) {
            self.check_in_gang(id, &gangs)
                .map_err(|problem| format!("vertex `{}`: {problem}", vertex.name))?;
        }
        Ok(())
    }

    fn check_in_gang(&self, id: crate::VertexId, gangs: &super::Gangs) -> Result<(), String> {
        let (vertex, gang) = (self.vertex(id), gangs.of(id));
        if let Some(input) = &vertex.input {
            input.source.check()?;
            require!(
                gang.checkpointed || !input.source.follow,
                "a followed input never ends, so it needs a streaming job, and no blocking or \
                 sorted edge may lead on from it"
            );
            for &earlier in &input.after {
                require!(
                    !gangs.of(earlier).checkpointed
                        && gangs.index_of(earlier) != gangs.index_of(id),
                    "its input cannot wait for `{}`, which runs beside it",
                    self.vertex(earlier).name
                );
            }
        }
        require!(
            self.stream.is_none() || gang.checkpointed || vertex.sinks.is_empty(),
            "in a streaming job, a vertex with a blocking edge after it is not checkpointed, and \
             so cannot write an output"
        );
        require!(
            gang.checkpointed || vertex.policy.standbys == 0,
            "`standbys` follow checkpoints, so they need a streaming job, and no blocking or \
             sorted edge may lead on from their vertex"
        );
        if gang.has_regions() {
            let most = self.stream.filter(|_| gang.checkpointed).map(|stream| stream.key_groups);
            let most = most.unwrap_or(STREAM_TASKS);
            require!(
                vertex.parallelism.is_none_or(|tasks| tasks <= most),
                "its tasks all run at once, and there can be at most {most}"
            );
            require!(
                vertex.manager.is_none() && vertex.policy.task_bytes.is_none(),
                "its tasks all start together, so it can have no `manager` or `task_bytes`"
            );
            require!(
                vertex.input.as_ref().is_none_or(|input| input.limit.is_none()),
                "its tasks share its input, so that can have no `limit`"
            );
        }
        Ok(())
    }
}
