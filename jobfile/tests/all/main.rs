//! Job files, from text on disk to a plan or a message.

mod paths;
mod plans;
mod policy;
mod refusals;
mod services;
mod streaming;
mod support;
mod text;
