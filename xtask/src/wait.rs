//! Waits for a condition, but not for ever.

use anyhow::{Result, bail};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls until there is a value.
pub(crate) fn until<T>(what: &str, poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    up_to(PATIENCE, what, poll)
}

pub(crate) fn up_to<T>(
    patience: Duration,
    what: &str,
    mut poll: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        let started = Instant::now();
        if let Some(value) = poll()? {
            return Ok(value);
        }
        // A poll that starts a process is costly, so it is repeated less often.
        std::thread::sleep(started.elapsed().clamp(POLL_INTERVAL, 10 * POLL_INTERVAL));
    }
    bail!("gave up waiting for {what} after {} s", patience.as_secs())
}
