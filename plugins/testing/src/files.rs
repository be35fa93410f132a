//! Guests that deal with files and rows.
//!
//! - The initializer `peek` reads `file` (required) through its `storage`, and makes its bytes a split.
//! - The processor `metres` reads rows with the columns `loom` and `metres`, and emits the second
//!   doubled, in a row with the first.

use heddle::{Output, Result, Row, Source, Split};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Peek {
    file: String,
}

pub(crate) fn peek(source: &mut Source) -> Result {
    let Peek { file } = heddle::config()?;
    let bytes = source.storage().read(&file)?;
    source.add_task([Split::opaque(file, bytes)]);
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Woven<'a> {
    loom: &'a str,
    metres: Option<f64>,
}

pub(crate) fn metres(Row(woven): Row<Woven>, out: &mut Output) -> Result {
    out.emit((), Woven { metres: woven.metres.map(|metres| 2.0 * metres), ..woven });
    Ok(())
}
