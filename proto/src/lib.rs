//! What the AM, workers and clients say to each other: ids, job plans, messages and error codes.
//!
//! Plain data with no I/O. Postcard numbers enum variants and struct fields by position, so any
//! change to a type that travels needs a new [`PROTOCOL_VERSION`]. Plans, statuses, failures,
//! checkpoints and tenants are also stored, and `docs/development.md` says how those may change.

pub mod batch;
pub mod client;
pub mod control;
pub mod evidence;
mod failure;
mod ids;
pub mod limits;
pub mod plan;
pub mod shuffle;
pub mod status;
pub mod stream;
pub mod tenancy;
pub mod units;

pub use failure::{Code, Failure};
pub use ids::{AttemptId, BadId, BlobHash, CallId, Fence, JobId, TaskId, VertexId, WorkerId};

/// Sent at the start of every connection. Both ends must have the same.
pub const PROTOCOL_VERSION: u32 = 1;
