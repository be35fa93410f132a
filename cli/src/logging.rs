//! Heddle's own log, on stderr.

use crate::error::{Error, Result};
use crate::terminal;
use std::{env, io};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// A server tells what it does. Other commands have their own ways to, and log only faults,
/// such as a plugin cache that cannot be written.
pub(crate) fn start(server: bool) -> Result {
    let default = if server { "error,heddle=info" } else { "error,heddle_sandbox=warn" };
    let setting = env::var("HEDDLE_LOG").ok().filter(|setting| !setting.is_empty());
    let setting = setting.as_deref().unwrap_or(default);
    // A bare word that is no level would parse as a module's name, and silence everything.
    let plain = |part: &str| part.contains('=') || part.parse::<tracing::Level>().is_ok();
    let filter = (setting.parse::<Targets>().ok())
        .filter(|_| setting.split(',').all(|part| plain(part) || part == "off"))
        .ok_or_else(|| {
            Error::usage(format!(
                "HEDDLE_LOG is `{setting}`, which is not a log setting\n  \
                 fix: use off, error, warn, info, debug or trace, or a list like `warn,heddle=debug`"
            ))
        })?;
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| Entry);
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

/// Is given each entry whole, in one write.
struct Entry;

impl io::Write for Entry {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        terminal::note(&terminal::hanging(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
