//! How a plugin says that it failed.

use std::cell::Cell;
use std::fmt;

/// What plugin code returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A message for the person running the job. `?` makes one from any standard error.
///
/// Returning it fails the attempt, and the task is tried again unless the error is
/// [fatal](Self::fatal).
pub struct Error(Box<Details>);

struct Details {
    message: String,
    fatal: bool,
}

impl Error {
    /// An error that another attempt might not meet.
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        Self(Box::new(Details { message: message.to_string(), fatal: false }))
    }

    /// An error that trying again cannot cure, so the job fails at once.
    #[cold]
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self(Box::new(Details { message: message.to_string(), fatal: true }))
    }

    /// Whether the task will not be tried again.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    pub(crate) fn into_fatal(mut self) -> Self {
        self.0.fatal = true;
        self
    }

    /// Names the record or key that was being handled.
    #[cold]
    pub(crate) fn at(mut self, place: fmt::Arguments<'_>) -> Self {
        self.0.message = format!("{} ({place})", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<E: std::error::Error> From<E> for Error {
    #[cold]
    fn from(error: E) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self::new(causes.fold(error.to_string(), |message, cause| format!("{message}: {cause}")))
    }
}

/// Says what went wrong in the job's terms.
pub trait Context<T> {
    /// Puts `message` before an error, or makes it the error for `None`.
    fn context(self, message: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline]
    fn context(self, message: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let mut error = error.into();
            error.0.message = format!("{message}: {error}");
            error
        })
    }
}

impl<T> Context<T> for Option<T> {
    #[inline]
    fn context(self, message: impl fmt::Display) -> Result<T> {
        self.ok_or_else(|| Error::new(message))
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => {
        return ::core::result::Result::Err($crate::Error::new(::core::format_args!($($message)+)))
    };
}

thread_local! {
    static DEFERRED: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Fails the current call when it returns. This spares `emit` and iterators a `Result`, and is safe
/// because nothing that a failed attempt emitted is ever used. The first error is kept.
#[cold]
pub(crate) fn defer(error: Error) {
    DEFERRED.set(DEFERRED.take().or(Some(error)));
}

/// Puts a deferred error ahead of `result`, whose own error may be only a consequence of it.
pub(crate) fn or_deferred<T>(result: Result<T>) -> Result<T> {
    DEFERRED.take().map_or(result, Err)
}

/// The start of some user data, quoted, for a message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const SHOWN_BYTES: usize = 120;
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if bytes.len() > SHOWN_BYTES { "..." } else { "" })
}
