//! A real AM over real QUIC, with workers that the tests play.

mod access;
mod blobs;
mod cluster;
mod heartbeats;
mod jobs;
mod misbehaving;
mod restart;
mod roles;
mod store;
mod tenants;
mod worker;
