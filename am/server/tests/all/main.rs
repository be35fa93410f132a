//! A real AM over real QUIC, with workers that the tests play.

mod access;
mod blobs;
mod cluster;
mod jobs;
mod restart;
mod worker;
