//! What workers say of attempts and calls.

use crate::Dice;
use heddle_proto::control::*;
use heddle_proto::plan::JobPlan;
use heddle_proto::status::{Accumulator, Metrics};
use heddle_proto::stream::{FromStream, Holding, StoredFile, StreamCall, TaskSnapshot, Wish};
use heddle_proto::{AttemptId, Code, Failure, TaskId};

fn failure(dice: &mut Dice) -> Failure {
    let code = dice.pick(&[Code::PLUGIN_FAILED, Code::WORKER_DISK, Code::CHECKPOINT]);
    Failure { fatal: dice.one_in(8), ..Failure::new(code, "no") }
}

fn metrics(dice: &mut Dice) -> Metrics {
    let mut metrics = Metrics::default();
    if dice.one_in(4) {
        let (number, mut accumulator) = (dice.pick(&[1, i64::MIN]), Accumulator::default());
        accumulator.observe(number);
        metrics.accumulators.insert("a".into(), accumulator);
        metrics.counters.insert("c".into(), number);
        metrics.records_in = u64::MAX;
    }
    metrics
}

fn staged(attempt: AttemptId, plan: &JobPlan) -> impl Iterator<Item = (u32, StagedFile)> {
    let TaskId { vertex, index: task, .. } = attempt.task;
    let file = StagedFile { path: format!("{vertex}-{task}"), vertex, task, size: 1, records: 1 };
    plan.vertex(vertex).sinks.iter().map(move |sink| (sink.output, file.clone()))
}

fn snapshot(launch: &Launch, plan: &JobPlan, id: u64, dice: &mut Dice) -> Box<TaskSnapshot> {
    let mut splits = Vec::from_iter(launch.restore.iter().flat_map(|it| it.splits.clone()));
    splits.iter_mut().for_each(|split| split.done = dice.one_in(3));
    let staged = staged(launch.attempt, plan).map(|(output, file)| (id - 1, output, file));
    Box::new(TaskSnapshot {
        files: vec![StoredFile { name: format!("{id}-f"), size: dice.pick(&[1, u64::MAX]) }],
        splits,
        staged: staged.collect(),
        metrics: metrics(dice),
        written_bytes: dice.pick(&[1, u64::MAX]),
        ..TaskSnapshot::default()
    })
}

pub(crate) fn ending(launch: &Launch, plan: &JobPlan, dice: &mut Dice) -> Outcome {
    let attempt = launch.attempt;
    match dice.below(12) {
        8 | 9 => return Outcome::Failed(failure(dice)),
        10 => return Outcome::PeerLost(failure(dice)),
        11 => {
            let (vertex, index) = (dice.below(4) as u32, dice.below(3) as u32);
            let task = TaskId { vertex, index, ..attempt.task };
            let producer = AttemptId { task, number: dice.below(2) as u32 };
            return Outcome::InputLost {
                producer,
                certain: dice.one_in(2),
                failure: failure(dice),
            };
        }
        _ => {}
    }
    let edges = plan.edges_from(attempt.task.vertex).map(|(edge, _)| {
        let bytes = dice.pick(&[60, 0, u64::MAX]);
        let samples = vec![KeySample { key: dice.bytes(1).into(), weight: bytes }];
        EdgeSummary { edge, bytes, checksum: dice.one_in(4).into(), samples }
    });
    let mut produced = Produced { edges: edges.collect(), ..Produced::default() };
    (produced.metrics, produced.events) = (metrics(dice), vec![vec![1]]);
    match launch.restore {
        None => produced.staged = staged(attempt, plan).collect(),
        Some(_) => produced.last.insert(snapshot(launch, plan, 1, dice)).finished = true,
    }
    Outcome::Succeeded(produced.into())
}

pub(crate) fn checkpoint(launch: &Launch, plan: &JobPlan, id: u64, dice: &mut Dice) -> FromWorker {
    let declines = dice.one_in(16);
    let result = if declines { Err(failure(dice)) } else { Ok(snapshot(launch, plan, id, dice)) };
    FromWorker::Stream(FromStream::Answer { attempt: launch.attempt, checkpoint: id, result })
}

/// Something that a running attempt may say at any time.
pub(crate) fn remark(launch: &Launch, dice: &mut Dice) -> FromWorker {
    let attempt = launch.attempt;
    match dice.below(4) {
        0 => FromWorker::MayCommit(attempt),
        1 => {
            let wish = dice.pick(&[Wish::Commit, Wish::Shutdown]);
            FromWorker::Stream(FromStream::Wish(attempt, wish))
        }
        2 => {
            let holding = Holding {
                vertex: format!("v{}", attempt.task.vertex),
                task: attempt.task.index,
                tasks: launch.parallelism,
                checkpoint: dice.below(4) as u64,
                was_active: dice.one_in(2),
            };
            FromWorker::Stream(FromStream::Holds(attempt.task.job, holding))
        }
        _ => {
            let (fraction, metrics) = (dice.pick(&[0.1, 1.0, 1e-30, f32::NAN]), metrics(dice));
            let (steps, waiting) = (dice.byte().into(), dice.one_in(2));
            let progress = vec![(
                attempt,
                Progress { fraction, metrics, steps, waiting, ..Progress::default() },
            )];
            FromWorker::Report(Report { progress, ended: Vec::new() })
        }
    }
}

pub(crate) fn answer(call: &Call, dice: &mut Dice) -> Result<CallOutput, Failure> {
    if dice.one_in(16) {
        return Err(failure(dice));
    }
    Ok(match call {
        Call::Initialize { .. } => {
            let tasks = (0..dice.pick(&[1, 2, 0, 5])).map(|start| {
                let (path, end) = (dice.below(3).to_string(), dice.pick(&[9, u64::MAX]));
                let split = Split::File { path, start, end, version: String::new() };
                TaskInput { splits: [split].into(), hosts: vec!["h".into()] }
            });
            CallOutput::Tasks(tasks.collect())
        }
        Call::Manage { view, .. } => CallOutput::Managed(ManagerOrders {
            parallelism: dice.pick(&[None, Some(1), Some(0)]),
            release: [0..dice.pick(&[view.parallelism, 1, 0]), 0..0].into(),
            state: Vec::new(),
        }),
        Call::Recover { .. } => CallOutput::Missing(Vec::from_iter(dice.one_in(2).then_some(0))),
        Call::Prepare { .. } | Call::Stream(StreamCall::Prepare { .. }) => {
            CallOutput::Prepared(vec![1])
        }
        _ => CallOutput::Done,
    })
}
