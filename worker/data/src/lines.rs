//! The `lines` format.

mod reader;
mod render;
mod writer;

pub use reader::LineReader;
pub use writer::LineWriter;
