//! The channels of pipelined edges: one for each pair of tasks, bounded, and in order.

mod channel;
mod remote;

pub(crate) use channel::{Item, PipeEnd, Pipes};
pub(crate) use remote::{Subscriber, serve};

use crate::job::Job;
use heddle_proto::control::{Launch, Location};
use heddle_proto::plan::EdgeId;
use heddle_proto::shuffle::PipeId;
use heddle_proto::{Code, Failure};

/// Names the channel between two tasks of a launch's region, and says where the producer runs.
pub(crate) fn locate<'a>(
    job: &Job,
    launch: &'a Launch,
    (edge, is_narrow): (EdgeId, bool),
    (from, to): (u32, u32),
) -> Result<(PipeId, &'a Location), Failure> {
    let found = launch.deployment.as_ref().and_then(|deployment| {
        let producer = deployment.slots.get(from.checked_sub(deployment.first)? as usize)?;
        let (fence, deployment) = (launch.fence, deployment.number);
        Some((PipeId { job: job.id, fence, deployment, edge, from, to, is_narrow }, producer))
    });
    found.ok_or_else(|| Failure::new(Code::PROTOCOL, "the AM named no worker for a pipelined edge"))
}
