//! The state machines of a job.
//!
//! Each changes only itself and speaks to the others by queueing events. It may read
//! them. A pair of state and event that a machine does not list is illegal.
//!
//! Stopping is a handshake at each level: a machine that is told to stop answers exactly once, when
//! nothing below it runs any more.

#![deny(clippy::wildcard_enum_match_arm)]

mod attempt;
mod calls;
mod context;
mod dead_letters;
mod dealing;
mod job;
mod layout;
mod links;
mod output;
mod regions;
mod stream;
mod task;
mod vertex;

pub(crate) use attempt::{Attempt, AttemptEvent, AttemptState, WORKER_LOST};
pub(crate) use calls::{CallEvent, Calls};
pub(crate) use context::{Context, Detail};
pub(crate) use job::{Job, JobEvent, Resumption, Upgrade, cancel_after_end, has_ended};
pub(crate) use layout::Layout;
pub(crate) use links::Links;
pub(crate) use output::{Output, OutputEvent};
pub(crate) use regions::{RegionEvent, Regions};
pub(crate) use stream::{Coordinator, StreamEvent, check_fit, save_latest};
pub(crate) use task::{Task, TaskEvent};
pub(crate) use vertex::{Neighbours, Vertex, VertexEvent};

/// The event cannot happen in this state unless the core itself is at fault.
#[derive(Debug)]
pub(crate) struct Illegal;

/// How a task or vertex ends.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
enum End {
    Succeeded,
    Failed,
    Killed,
}
