//! Ctrl-C and its kin: the first asks for a clean stop, and a second exits at once.

use crate::error::{Error, Exit, Result};
use crate::terminal;
use heddle_proto::{Code, Failure};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What shells report for a command that Ctrl-C ended.
const FORCED_EXIT: i32 = 130;

#[derive(Clone, Default)]
pub(crate) struct Interrupt {
    requested: CancellationToken,
    /// By Ctrl-C itself.
    urged: CancellationToken,
    scratch: Arc<Mutex<Option<PathBuf>>>,
}

impl Interrupt {
    /// From now on SIGINT and SIGTERM no longer end the process by themselves.
    pub(crate) fn listen() -> Result<Self> {
        let mut interrupts = catch(SignalKind::interrupt())?;
        let mut terminations = catch(SignalKind::terminate())?;
        let this = Self::default();
        let Self { requested, urged, scratch } = this.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    // Only Ctrl-C insists. `timeout` and the like send SIGTERM twice in a row.
                    Some(()) = interrupts.recv() => if requested.is_cancelled() { break } else { urged.cancel() },
                    Some(()) = terminations.recv() => {}
                    else => return,
                }
                requested.cancel();
            }
            let folder = scratch.lock().ok().and_then(|mut folder| folder.take());
            if let Some(Err(error)) = folder.filter(|it| it.exists()).map(std::fs::remove_dir_all) {
                terminal::note(&format!("warning: cannot remove the scratch folder: {error}"));
            }
            std::process::exit(FORCED_EXIT);
        });
        Ok(this)
    }

    /// Lets the loss of the terminal ask for a stop too, unless `nohup` has said to outlive it.
    pub(crate) fn include_hangups(&self) -> Result {
        if is_ignored(SignalKind::hangup()) {
            return Ok(());
        }
        let (mut hangups, requested) = (catch(SignalKind::hangup())?, self.requested.clone());
        tokio::spawn(async move {
            if hangups.recv().await.is_some() {
                requested.cancel();
            }
        });
        Ok(())
    }

    /// Names the folder to delete if the process has to exit without unwinding.
    pub(crate) fn guard_scratch(&self, folder: PathBuf) {
        if let Ok(mut scratch) = self.scratch.lock() {
            *scratch = Some(folder);
        }
    }

    /// For a part of the work, which can also be asked to stop by itself.
    pub(crate) fn part(&self) -> Self {
        Self { requested: self.requested.child_token(), ..self.clone() }
    }

    pub(crate) fn request(&self) {
        self.requested.cancel();
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }

    pub(crate) async fn requested(&self) {
        self.requested.cancelled().await;
    }

    pub(crate) async fn urged(&self) {
        self.urged.cancelled().await;
    }

    /// Runs work that can simply be dropped when a stop is asked for.
    pub(crate) async fn unless_requested<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.requested() => Err(Failure::new(Code::CANCELLED, "interrupted").into()),
            result = work => result,
        }
    }
}

fn catch(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Error::new(Exit::Failed, format!("cannot catch signals: {error}")))
}

fn is_ignored(kind: SignalKind) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(kind.as_raw_value(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
