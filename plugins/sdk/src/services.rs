//! What every kind of plugin can ask of the host: config, the log and side files.

use crate::{Error, Result, host};
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::fmt::Display;

/// Reads the `config` table of the vertex, input, output or manager being served.
/// A missing table is empty.
///
/// # Errors
///
/// If it is not a `T`, or has a key that `T` does not. Serde hides such keys below a
/// `#[serde(flatten)]` field or in an untagged or internally tagged enum, so give those
/// `#[serde(deny_unknown_fields)]`.
pub fn config<T: DeserializeOwned>() -> Result<T> {
    CONFIG_READ.set(true);
    let (json, mut unknown) = (host::config(), Vec::new());
    let reader = &mut serde_json::Deserializer::from_str(&json);
    let mut note_unknown = |key: serde_ignored::Path<'_>| unknown.push(key.to_string());
    let reader = serde_ignored::Deserializer::new(reader, &mut note_unknown);
    let read: Result<T, _> = serde_path_to_error::deserialize(reader);
    if let Some(key) = unknown.first() {
        let missing = read.err().map(|error| error.inner().to_string());
        let missing = missing.as_ref().and_then(|error| error.strip_prefix("missing field "));
        let advice = match missing.and_then(|rest| rest.split(" at line").next()) {
            Some(field) => format!("did you mean {field}?"),
            None => "check its spelling".into(),
        };
        // `?` is how the path shows an `Option`.
        let key = key.replace(".?", "");
        return Err(Error::misuse(format_args!(
            "the `config` in the job file is wrong: the plugin has no key `{key}`; {advice}"
        )));
    }
    read.map_err(|error| {
        let (path, error) = (error.path(), error.inner());
        // The position is in JSON that the user never saw.
        let position = format!(" at line {} column {}", error.line(), error.column());
        let message = error.to_string();
        let message = message.strip_suffix(&position).unwrap_or(&message);
        let place = if path.iter().len() == 0 { String::new() } else { format!(" at `{path}`") };
        Error::misuse(format_args!("the `config` in the job file is wrong{place}: {message}"))
    })
}

thread_local! {
    pub(crate) static CONFIG_READ: Cell<bool> = const { Cell::new(false) };
}

/// Only a warning, since a plugin may read its config only when some record calls for it.
pub(crate) fn warn_if_config_unread() {
    if !CONFIG_READ.get() && host::config() != "{}" {
        crate::warn!("the job file gives a `config`, but the plugin did not read it");
    }
}

/// The job's id, which no other job has.
pub fn job_id() -> String {
    host::fact("job-id").unwrap_or_default()
}

/// The `name` in the job file.
pub fn job_name() -> String {
    host::fact("job-name").unwrap_or_default()
}

/// The most memory that this instance may have, in bytes, if the host says.
pub fn memory_limit() -> Option<u64> {
    number_fact("memory")
}

pub(crate) fn flag_fact(name: &str) -> bool {
    host::fact(name).as_deref() == Some("true")
}

pub(crate) fn number_fact<T: std::str::FromStr>(name: &str) -> Option<T> {
    host::fact(name)?.parse().ok()
}

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// Detail for the plugin's author.
    Debug,
    /// Progress.
    Info,
    /// Something is odd, but the job goes on.
    Warning,
    /// Something is wrong. Logging it does not fail the task.
    Error,
}

/// Adds a line to the job's log. See also [`info!`](crate::info) and [`warn!`](crate::warn).
pub fn log(level: Level, message: impl Display) {
    host::log(level as u8, &message.to_string());
}

/// Adds a formatted line to the job's log at [`Level::Info`].
#[macro_export]
macro_rules! info {
    ($($message:tt)+) => {
        $crate::log($crate::Level::Info, ::core::format_args!($($message)+))
    };
}

/// Adds a formatted line to the job's log at [`Level::Warning`].
#[macro_export]
macro_rules! warn {
    ($($message:tt)+) => {
        $crate::log($crate::Level::Warning, ::core::format_args!($($message)+))
    };
}

/// A read-only file shipped with the job, listed under `files` in the job file.
#[derive(Clone, Debug)]
pub struct SideFile {
    name: String,
    size: u64,
    position: u64,
}

impl SideFile {
    /// Finds it by the name that the job file gives it.
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn open(name: &str) -> Result<Self> {
        let size = host::side_file_size(name).ok_or_else(|| {
            Error::misuse(format_args!(
                "the job has no side file named `{name}`; list it under `files` in the job file"
            ))
        })?;
        Ok(Self { name: name.into(), size, position: 0 })
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// All of it. To read it piece by piece, use [`Read`](std::io::Read).
    ///
    /// # Errors
    ///
    /// If the worker cannot read it.
    pub fn contents(&self) -> Result<Vec<u8>> {
        read_range(0..self.size, |offset, len| host::read_side_file(&self.name, offset, len))
    }

    /// All of it as text, without a byte order mark.
    ///
    /// # Errors
    ///
    /// If it is not UTF-8, or the worker cannot read it.
    pub fn text(&self) -> Result<String> {
        into_text(self.contents()?, &self.name)
    }
}

impl std::io::Read for SideFile {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = buffer.len().min(CHUNK_BYTES as usize) as u32;
        let bytes = host::read_side_file(&self.name, self.position, len)
            .inspect_err(|_| crate::culprit::excuse())
            .map_err(std::io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

/// How much is asked of the host at once, which bounds the extra memory that reading takes.
const CHUNK_BYTES: u64 = 1 << 20;

/// Reads until the end of `range` or of the file.
pub(crate) fn read_range(
    range: std::ops::Range<u64>,
    read: impl Fn(u64, u32) -> Result<Vec<u8>, String>,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(range.end.saturating_sub(range.start))?)?;
    let mut offset = range.start;
    while offset < range.end {
        let chunk = read(offset, (range.end - offset).min(CHUNK_BYTES) as u32)
            .map_err(|cause| Error::new(cause).blameless())?;
        if chunk.is_empty() {
            break;
        }
        offset += chunk.len() as u64;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

pub(crate) fn into_text(mut bytes: Vec<u8>, name: &str) -> Result<String> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    if bytes.starts_with(BYTE_ORDER_MARK) {
        bytes.drain(..BYTE_ORDER_MARK.len());
    }
    String::from_utf8(bytes).map_err(|error| {
        Error::misuse(format_args!("`{name}` is not UTF-8 text ({error}); save it as UTF-8"))
    })
}
