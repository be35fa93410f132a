//! The `heddle` binary, as users run it.

mod check;
mod cluster;
mod commit;
mod data_path;
mod examples;
mod faults;
mod history;
mod managers;
mod run;
mod sandbox;
mod scheduling;
mod support;
mod takeover;
mod usage;
