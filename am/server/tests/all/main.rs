//! A real AM over real QUIC, with workers that the tests play.

mod access;
mod blobs;
mod cluster;
mod heartbeats;
mod jobs;
mod restart;
mod store;
mod worker;
