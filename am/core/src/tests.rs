//! These drive the whole core through its public calls. They are inside the crate only so that a
//! few can inject events that no input causes.

mod checkpoints;
mod cluster;
mod commit;
mod convoys;
mod dispatch;
mod failover;
mod greed;
mod lifecycle;
mod malformed;
mod managers;
mod misfits;
mod placement;
mod plans;
mod protocol;
mod recovery;
mod regions;
mod restarts;
mod scheduling;
mod sizing;
mod speculation;
mod streaming;
mod suspension;
mod tenants;
