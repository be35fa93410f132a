//! How a plugin says that it failed.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;

/// What plugin code returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A message for the person running the job. `?` makes one from any standard error.
///
/// Returning it fails the attempt, and the task is tried again unless the error is
/// [fatal](Self::fatal). In a vertex with a `dead_letter`, the record goes there instead, unless the
/// error came from the SDK and is about the job: its config, secrets, files or types.
pub struct Error(Box<Details>);

struct Details {
    message: String,
    fatal: bool,
    /// The record being handled is not at fault, so it is no dead letter.
    is_blameless: bool,
    origin: &'static Location<'static>,
}

impl Error {
    /// An error that another attempt might not meet.
    #[cold]
    #[track_caller]
    pub fn new(message: impl fmt::Display) -> Self {
        let origin = Location::caller();
        let message = message.to_string();
        Self(Box::new(Details { message, fatal: false, is_blameless: false, origin }))
    }

    /// An error that trying again cannot cure, so the job fails at once.
    #[cold]
    #[track_caller]
    pub fn fatal(message: impl fmt::Display) -> Self {
        Self::new(message).into_fatal()
    }

    /// Whether the task will not be tried again.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    pub(crate) fn into_fatal(mut self) -> Self {
        self.0.fatal = true;
        self
    }

    /// A fault of the job file or of the plugin, which any record would meet.
    #[cold]
    #[track_caller]
    pub(crate) fn misuse(message: impl fmt::Display) -> Self {
        Self::fatal(message).blameless()
    }

    pub(crate) fn blameless(mut self) -> Self {
        self.0.is_blameless = true;
        self
    }

    pub(crate) fn is_blameless(&self) -> bool {
        self.0.is_blameless
    }

    /// Tells the host all about it, and returns the message to fail with.
    #[cold]
    pub(crate) fn report(self) -> String {
        if self.0.fatal {
            crate::host::mark_fatal();
        }
        if self.0.is_blameless {
            crate::host::failures::absolve();
        }
        self.tell_origin();
        self.0.message
    }

    /// Tells the host where it was made, unless that is in the SDK, in the stock plugin beside it,
    /// or in the standard library.
    #[cold]
    pub(crate) fn tell_origin(&self) {
        let (origin, sdk) = (self.0.origin, file!().trim_end_matches("error.rs"));
        let stock = format!("{}stock/src/", sdk.trim_end_matches("sdk/src/"));
        if ![sdk, &stock, "/rustc/"].iter().any(|folder| origin.file().starts_with(folder)) {
            crate::host::failures::traceback(&format!("at {origin}"));
        }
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
        // Plugin code may be unwrapping it, or making an error of its own from the text.
        if self.0.is_blameless {
            crate::culprit::excuse();
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    #[cold]
    #[track_caller]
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
    #[track_caller]
    fn context(self, message: impl fmt::Display) -> Result<T> {
        let origin = Location::caller();
        self.map_err(|error| {
            let mut error = error.into();
            error.0.origin = origin;
            error.0.message = format!("{message}: {error}");
            error
        })
    }
}

impl<T> Context<T> for Option<T> {
    #[inline]
    #[track_caller]
    fn context(self, message: impl fmt::Display) -> Result<T> {
        // A closure would be taken for the caller.
        let Some(value) = self else { return Err(Error::new(message)) };
        Ok(value)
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
    DEFERRED.set(DEFERRED.take().or(Some(error.blameless())));
}

pub(crate) fn has_deferred() -> bool {
    DEFERRED.take().map(defer).is_some()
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
