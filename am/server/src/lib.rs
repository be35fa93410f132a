//! The AM's shell. It gives the pure core what it lacks: connections, threads, timers and a store.
//!
//! Requests and workers' messages become the core's inputs, and the core's effects become messages,
//! journal writes and replies. How a job moves from state to state is never decided here.

mod access;
mod am;
mod audit;
mod blobs;
mod bundles;
mod connections;
mod engine;
mod gate;
mod halt;
mod jobs;
mod journal;
mod leader;
mod lease;
mod line;
mod listing;
mod logs;
mod monitoring;
mod profiles;
mod requests;
mod sealed;
mod shell;
mod store;
mod streams;
mod submission;
mod takeover;
mod tenancy;
mod tenants;
mod throttle;
mod timers;
mod usage;
mod vault;
mod web;
mod why;
mod workers;

pub use am::{Am, AmConfig};
pub use journal::facts_in_segment;
pub use store::StoreLocation;
pub use web::HttpConfig;
