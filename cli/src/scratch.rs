//! The scratch folder of `heddle run` and `heddle replay`.

use heddle_proto::{Code, Failure};
use heddle_worker::Scratch;
use std::io;
use std::path::Path;

/// Hidden, so that it is no part of an input or output in the same folder.
const PREFIX: &str = ".heddle-run-";

pub(crate) fn make(parent: &Path) -> Result<Scratch, Failure> {
    // Plans name folders inside it, as text.
    let made = Scratch::make(parent, PREFIX).and_then(|scratch| match scratch.path().to_str() {
        Some(_) => Ok(scratch),
        None => Err(io::Error::other("its path is not valid UTF-8")),
    });
    made.map_err(|error| {
        let message = format!("cannot make a scratch folder in {}: {error}", parent.display());
        Failure::new(Code::WORKER_DISK, message).fix("name another folder with --dir")
    })
}
