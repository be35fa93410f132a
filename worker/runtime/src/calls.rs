//! Runs initializers, managers and committers for the AM, each on a thread of its own since storage blocks.

mod commit;
mod folder;
mod initialize;
mod manage;

use crate::job::Job;
use heddle_proto::control::{Call, CallOutput, FromWorker};
use heddle_proto::plan::InputPlan;
use heddle_proto::stream::StreamCall;
use heddle_proto::{CallId, Code, Failure};
pub(crate) use initialize::fixed_part;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

type Facts = Vec<(&'static str, String)>;

pub(crate) fn start(job: Arc<Job>, id: CallId, call: Arc<Call>) {
    let cancelled = job.closed.child_token();
    job.calls.lock().insert(id, cancelled.clone());
    let compute = job.node().compute.clone();
    compute.clone().spawn_blocking(move || {
        let running =
            cancelled.run_until_cancelled(crate::without_panic(run(&job, &call, &cancelled)));
        let result = match compute.block_on(running) {
            Some(result) => result.flatten(),
            None => Err(Failure::new(Code::CANCELLED, "the call was cancelled")),
        };
        job.calls.lock().remove(&id);
        job.tell_am(FromWorker::CallEnded { id, result });
    });
}

async fn run(
    job: &Arc<Job>,
    call: &Call,
    cancelled: &CancellationToken,
) -> Result<CallOutput, Failure> {
    let (done, facts) = (|()| CallOutput::Done, stream_facts(call));
    match call {
        Call::Initialize { vertex, slots, events, again } => {
            let input = job.plan.vertex(*vertex).input.as_ref();
            let tasks = match input.and_then(InputPlan::initializer) {
                Some(plugin) => initialize::run(job, *vertex, plugin, *slots, events).await?,
                None => job.list_partitions(*vertex, *again, &|| !cancelled.is_cancelled())?,
            };
            let is_limited = input.is_some_and(|input| input.limit.is_some());
            Ok(CallOutput::Tasks(if is_limited { initialize::merged(tasks) } else { tasks }))
        }
        Call::Manage { vertex, view } => {
            manage::run(job, *vertex, view).await.map(CallOutput::Managed)
        }
        Call::Recover { output, files } => {
            commit::missing(job, *output, files).map(CallOutput::Missing)
        }
        Call::Setup(output) | Call::Stream(StreamCall::Setup { output, .. }) => {
            commit::setup(job, *output, facts).await.map(done)
        }
        Call::Prepare { output, files }
        | Call::Stream(StreamCall::Prepare { output, files, .. }) => {
            commit::prepare(job, *output, files, facts).await.map(CallOutput::Prepared)
        }
        Call::Commit { output, files, prepared }
        | Call::Stream(StreamCall::Commit { output, files, prepared, .. }) => {
            commit::commit(job, *output, files, prepared, facts).await.map(done)
        }
        Call::Abort(output) => commit::abort(job, *output).await.map(done),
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
