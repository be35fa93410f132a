//! Nexmark's three streams, and the results of its queries.

pub mod generate;
pub mod queries;
