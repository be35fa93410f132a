//! The stock offers, run against the SDK's host in memory.

mod committer;
mod initializer;
mod processors;
