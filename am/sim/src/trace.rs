//! The story of a run, a line for each thing that happened.

use heddle_am_core::Fact;
use heddle_proto::control::{FromWorker, Outcome, ToWorker};
use heddle_proto::plan::JobPlan;
use heddle_proto::stream::FromStream;
use std::fmt::{Arguments, Write};

pub(crate) struct Trace(Option<String>);

impl Trace {
    pub(crate) fn on() -> Self {
        Self(Some(String::new()))
    }

    pub(crate) fn off() -> Self {
        Self(None)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn write(&mut self, now_ms: u64, line: Arguments) {
        if let Some(text) = &mut self.0 {
            writeln!(text, "{now_ms:>6} {line}").expect("a string takes any text");
        }
    }

    pub(crate) fn into_text(self) -> String {
        self.0.unwrap_or_default()
    }
}

/// Its arguments are not worked out while the trace is off.
macro_rules! note {
    ($world:expr, $($line:tt)+) => {
        if $world.trace.is_on() {
            $world.trace.write($world.agenda.now_ms(), format_args!($($line)+));
        }
    };
}

pub(crate) use note;

pub(crate) fn plan(plan: &JobPlan) -> String {
    let mut lines =
        vec![format!("commit by {:?}, {:?}, {:?}", plan.commit, plan.policy, plan.stream)];
    for (id, vertex) in (0..).zip(&plan.vertices) {
        let edges = plan.edges_into(id);
        let from = edges.map(|(id, edge)| {
            let piped = if edge.pipelined { " pipelined" } else { "" };
            format!("e{id}: v{} {}{piped}", edge.from, edge.route.name())
        });
        lines.push(format!(
            "v{id}: parallelism {:?}, input after and followed {:?}, from {:?}, outputs {:?}, manager {}, \
             max_attempts {}, {:?}",
            vertex.parallelism,
            vertex.input.as_ref().map(|input| (&input.after, input.source.follow)),
            from.collect::<Vec<_>>(),
            vertex.sinks.iter().map(|sink| sink.output).collect::<Vec<_>>(),
            vertex.manager.is_some(),
            vertex.max_attempts,
            vertex.policy,
        ));
    }
    lines.join("\n         ")
}

pub(crate) fn to_worker(message: &ToWorker) -> String {
    match message {
        ToWorker::OpenJob { job, fence, .. } => format!("OpenJob({job}) {fence:?}"),
        ToWorker::Launch(it) => format!(
            "Launch({}) e{}.{} of {}, producers {:?}, consumers {:?}, partitions {:?}, keys {:?}..{:?}",
            it.attempt,
            it.fence.epoch,
            it.fence.version,
            it.parallelism,
            it.producers,
            it.consumers,
            it.partitions,
            it.keys.start,
            it.keys.end,
        ),
        ToWorker::Kill(attempt) => format!("Kill({attempt})"),
        ToWorker::CommitAnswer { attempt, answer } => format!("{answer:?} to {attempt}"),
        ToWorker::Locations { job, vertex, updates } => {
            let updates = updates.iter().map(|update| match &update.location {
                Some(at) => format!("t{}-a{} at {}", update.task, at.attempt, at.address),
                None => format!("t{} nowhere", update.task),
            });
            format!("Locations({job}-v{vertex}) {}", updates.collect::<Vec<_>>().join(", "))
        }
        other => format!("{other:?}"),
    }
}

pub(crate) fn from_worker(message: &FromWorker) -> String {
    let report = match message {
        FromWorker::Report(report) => report,
        FromWorker::MayCommit(attempt) => return format!("MayCommit({attempt})"),
        FromWorker::Stream(FromStream::Answer { attempt, checkpoint, result }) => {
            let verb = if result.is_ok() { "answers" } else { "declines" };
            return format!("{attempt} {verb} checkpoint {checkpoint}");
        }
        other => return format!("{other:?}"),
    };
    let progress = report.progress.iter().map(|(attempt, progress)| {
        let waiting = if progress.waiting { " waiting" } else { "" };
        format!("{attempt} at step {}{waiting}", progress.steps)
    });
    let ended = report.ended.iter().map(|(attempt, outcome)| match outcome {
        Outcome::Succeeded(produced) => {
            let sums: Vec<_> = produced.edges.iter().map(|edge| edge.checksum as u16).collect();
            format!("{attempt} succeeded with checksums {sums:x?}")
        }
        Outcome::PluginFailed { is_excused: true, .. } => format!("{attempt} failed, excused"),
        Outcome::Failed(failure) | Outcome::PluginFailed { failure, .. } => {
            format!("{attempt} failed, fatal {}", failure.fatal)
        }
        Outcome::InputLost { producer, certain, .. } => {
            format!("{attempt} could not read {producer}, certain {certain}")
        }
        Outcome::Killed => format!("{attempt} killed"),
        Outcome::PeerLost(_) => format!("{attempt} lost a peer"),
        Outcome::Returned => format!("{attempt} returned"),
    });
    progress.chain(ended).collect::<Vec<_>>().join(", ")
}

pub(crate) fn fact(fact: &Fact) -> String {
    match fact {
        Fact::Submitted { job, .. } => format!("Submitted({job})"),
        Fact::Checkpointed { job, taken } => {
            format!("Checkpointed({job}) {}, last {}", taken.checkpoint.id, taken.last)
        }
        Fact::Upgraded { job, revision, .. } => format!("Upgraded({job}) {:?}", revision.failure),
        Fact::Ended { status, .. } => format!("Ended({}) as {}", status.id, status.state.name()),
        other => format!("{other:?}").chars().take(240).collect(),
    }
}
