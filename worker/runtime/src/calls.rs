//! Runs initializers, managers and committers for the AM, each on a thread of its own since storage blocks.

mod commit;
mod folder;
mod initialize;
mod manage;
mod walk;

use crate::job::Job;
use crate::restraint::{Restraint, giving_way};
use commit::Output;
use futures::future::OptionFuture;
use heddle_proto::control::{Call, CallOutput, FromWorker};
use heddle_proto::plan::{InputPlan, OutputId};
use heddle_proto::stream::StreamCall;
use heddle_proto::{CallId, Code, Failure};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

type Facts = Vec<(&'static str, String)>;

pub(crate) fn start(job: Arc<Job>, id: CallId, call: Arc<Call>) {
    let cancelled = job.closed.child_token();
    job.calls.lock().insert(id, cancelled.clone());
    let compute = job.node().compute.clone();
    if job.restraint.is_none() {
        compute
            .clone()
            .spawn_blocking(move || compute.block_on(answer(&job, id, &call, &cancelled)));
        return;
    }
    // A tenant's calls may all hang, so they must not take threads that others wait for.
    compute.clone().spawn(async move {
        let waiting = OptionFuture::from(job.restraint.as_ref().map(Restraint::turn_to_call));
        let Some(turn) = cancelled.run_until_cancelled(waiting).await else {
            return end(&job, id, Err(cancellation()));
        };
        let own = job.clone();
        let spawned = std::thread::Builder::new().name("heddle-call".into()).spawn(move || {
            compute.block_on(giving_way(answer(&own, id, &call, &cancelled)));
            drop(turn);
        });
        if let Err(cause) = spawned {
            end(
                &job,
                id,
                Err(Failure::new(Code::LIMIT, format!("cannot start a thread: {cause}"))),
            );
        }
    });
}

async fn answer(job: &Arc<Job>, id: CallId, call: &Call, cancelled: &CancellationToken) {
    let cpu_ns = Default::default();
    let running =
        job.meter.time(&cpu_ns, crate::without_panic(Box::pin(run(job, call, cancelled))));
    let explaining = async {
        let mut result = running.await.flatten();
        if let Err(failure) = &mut result {
            job.add_source_lines(failure).await;
        }
        result
    };
    let result = cancelled.run_until_cancelled(explaining).await;
    end(job, id, result.unwrap_or_else(|| Err(cancellation())));
}

fn end(job: &Job, id: CallId, result: Result<CallOutput, Failure>) {
    job.calls.lock().remove(&id);
    job.tell_am(FromWorker::CallEnded { id, result });
}

fn cancellation() -> Failure {
    Failure::new(Code::CANCELLED, "the call was cancelled")
}

async fn run(
    job: &Arc<Job>,
    call: &Call,
    cancelled: &CancellationToken,
) -> Result<CallOutput, Failure> {
    let (done, facts) = (|()| CallOutput::Done, stream_facts(call));
    let reach = job.reach_until(cancelled);
    let to = |output: &OutputId| Output::open(job, &reach, *output);
    match call {
        Call::Initialize { vertex, slots, events, again } => {
            let input = job.plan.vertex(*vertex).input.as_ref();
            let tasks = match input.and_then(InputPlan::initializer) {
                Some(plugin) => {
                    initialize::run(job, &reach, *vertex, plugin, *slots, events).await?
                }
                None => job.list_partitions(*vertex, *again, &|| !cancelled.is_cancelled())?,
            };
            let is_limited = input.is_some_and(|input| input.limit.is_some());
            Ok(CallOutput::Tasks(if is_limited { initialize::merged(tasks) } else { tasks }))
        }
        Call::Manage { vertex, view } => {
            manage::run(job, *vertex, view).await.map(CallOutput::Managed)
        }
        Call::Recover { output, files } => to(output)?.missing(files).map(CallOutput::Missing),
        Call::Setup(output) | Call::Stream(StreamCall::Setup { output, .. }) => {
            to(output)?.setup(facts).await.map(done)
        }
        Call::Prepare { output, files }
        | Call::Stream(StreamCall::Prepare { output, files, .. }) => {
            to(output)?.prepare(files, facts).await.map(CallOutput::Prepared)
        }
        Call::Commit { output, files, prepared }
        | Call::Stream(StreamCall::Commit { output, files, prepared, .. }) => {
            to(output)?.commit(files, prepared, facts).await.map(done)
        }
        Call::Abort(output) => to(output)?.abort().await.map(done),
    }
}

/// What a committer is told of the checkpoint that it is called for.
fn stream_facts(call: &Call) -> Facts {
    match *call {
        Call::Stream(StreamCall::Setup { continuing, .. }) => {
            vec![("continuing", continuing.to_string())]
        }
        Call::Stream(
            StreamCall::Prepare { continuing, checkpoint, last, .. }
            | StreamCall::Commit { continuing, checkpoint, last, .. },
        ) => vec![
            ("continuing", continuing.to_string()),
            ("checkpoint", checkpoint.to_string()),
            ("last", last.to_string()),
        ],
        _ => Vec::new(),
    }
}
