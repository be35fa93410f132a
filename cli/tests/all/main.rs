//! The `heddle` binary, as users run it.

mod check;
mod cluster;
mod commit;
mod data_path;
mod examples;
mod run;
mod sandbox;
mod support;
mod usage;
