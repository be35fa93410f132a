//! Passwords and tokens, which the job file names and the workers know.

use crate::{Error, Result, host};
use std::fmt;

/// The value of a secret. It cannot be printed or emitted by accident.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// Finds it by the name under `secrets` in the job file.
    ///
    /// # Errors
    ///
    /// If it is not listed there.
    pub fn named(name: &str) -> Result<Self> {
        host::secret(name).map(Self).ok_or_else(|| {
            Error::misuse(format_args!(
                "the job has no secret named `{name}`; add this line at the top of the job file: \
                 secrets = [\"{name}\"]"
            ))
        })
    }

    /// The host blanks it in logs and errors, but not once it has been encoded in some other way.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
