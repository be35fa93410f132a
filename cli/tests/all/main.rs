//! The `heddle` binary, as users run it.

mod asynchrony;
mod check;
mod cluster;
mod commit;
mod data_path;
mod draining;
mod event_time;
mod examples;
mod faults;
mod following;
mod history;
mod http;
mod kafka;
mod kafka_faults;
mod managers;
mod pipelines;
mod run;
mod sandbox;
mod scheduling;
mod standbys;
mod streams;
mod support;
mod suspension;
mod takeover;
mod upgrades;
mod usage;
