//! The `lines` format.

mod growing;
mod places;
mod reader;
mod render;
mod writer;

pub use growing::Fingerprint;
pub use reader::LineReader;
pub use render::render;
pub use writer::LineWriter;
