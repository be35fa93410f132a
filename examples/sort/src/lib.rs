//! Sorts lines by the text before their first tab.

use heddle::{Output, Result, text};

heddle::plugin! { map key, map write }

/// A line without a tab is all key.
fn key(line: &[u8], out: &mut Output) -> Result {
    out.emit(text::split(line, b'\t').next().unwrap_or(line), line);
    Ok(())
}

/// The range edge has done the sorting, so the key is no longer needed.
fn write(line: &[u8], out: &mut Output) -> Result {
    out.emit((), line);
    Ok(())
}
