//! Heddle's own log, on stderr.

use crate::args::{LogFormat, ServerArgs};
use crate::error::{Error, Result};
use crate::terminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Commands have their own ways to tell what they do, and log only faults, such as a plugin cache
/// that cannot be written.
const COMMAND_LEVELS: &str = "error,heddle_sandbox=warn";
/// The target of what is written whatever the levels, such as the error that ends the process.
const NOTES: &str = "heddle::process";

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(crate) fn start(server: Option<&ServerArgs>) -> Result {
    let levels = server.map_or_else(command_levels, |server| Ok(server.log.clone()))?;
    install(levels, server.map_or(LogFormat::Text, |server| server.log_format));
    Ok(())
}

/// For a server whose settings are faulty, which will only say so.
pub(crate) fn start_json_notes() {
    install(Targets::new(), LogFormat::Json);
}

fn install(levels: Targets, format: LogFormat) {
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| Entry);
    let registry = tracing_subscriber::registry().with(levels.with_target(NOTES, Level::INFO));
    if format == LogFormat::Json {
        registry.with(lines.json().flatten_event(true).with_span_list(false)).init();
        IS_JSON.store(true, Ordering::Relaxed);
        std::panic::set_hook(Box::new(|panic| tracing::error!(target: NOTES, "{panic}")));
    } else {
        registry.with(lines).init();
    }
}

fn command_levels() -> Result<Targets> {
    let setting = env::var("HEDDLE_LOG").ok().filter(|setting| !setting.is_empty());
    let setting = setting.as_deref().unwrap_or(COMMAND_LEVELS);
    levels(setting).map_err(|fix| {
        Error::usage(format!("HEDDLE_LOG is `{setting}`, which is not a log setting\n  fix: {fix}"))
    })
}

pub(crate) fn levels(setting: &str) -> std::result::Result<Targets, &'static str> {
    // A bare word that is no level would parse as a module's name, and silence everything.
    let plain = |part: &str| part.contains('=') || part.parse::<Level>().is_ok() || part == "off";
    (setting.parse().ok().filter(|_| setting.split(',').all(plain)))
        .ok_or("use off, error, warn, info, debug or trace, or a list like `warn,heddle=debug`")
}

/// Makes a note an entry of the log if that is JSON, which no plain line may come between.
pub(crate) fn takes_note(text: &str) -> bool {
    if !IS_JSON.load(Ordering::Relaxed) {
        return false;
    }
    match text.split_once(": ") {
        Some(("error", rest)) => tracing::error!(target: NOTES, "{rest}"),
        Some(("warning", rest)) => tracing::warn!(target: NOTES, "{rest}"),
        _ => tracing::info!(target: NOTES, "{text}"),
    }
    true
}

/// Is given each entry whole, in one write.
struct Entry;

impl io::Write for Entry {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        if IS_JSON.load(Ordering::Relaxed) {
            terminal::json_note(text.trim_end());
        } else {
            terminal::note(&terminal::hanging(&text));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
