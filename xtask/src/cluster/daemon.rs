//! A process that can be killed, frozen and started again, with one log for all its runs.

use super::Host;
use crate::process::CommandExt;
use crate::wait;
use anyhow::{Result, ensure};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

/// Killed when dropped.
pub(crate) struct Daemon {
    pub(crate) host: Host,
    command: Command,
    /// Until it has been reaped.
    process: Option<Child>,
    log: PathBuf,
    /// Where the latest run starts in the log.
    run_offset: usize,
    /// This run has been sent SIGTERM.
    pub(crate) is_leaving: bool,
}

impl Daemon {
    pub(crate) fn start(host: Host, mut command: Command, folder: &Path) -> Result<Self> {
        let log = folder.join(format!("{}.log", host.name));
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut daemon =
            Self { host, command, process: None, log, run_offset: 0, is_leaving: false };
        daemon.restart()?;
        Ok(daemon)
    }

    pub(crate) fn restart(&mut self) -> Result<()> {
        self.kill();
        self.run_offset = fs::metadata(&self.log)?.len().try_into()?;
        (self.process, self.is_leaving) = (Some(self.command.start()?), false);
        Ok(())
    }

    pub(crate) fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Tells, once, that it has ended by itself.
    pub(crate) fn reap(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.process.as_mut().map(Child::try_wait).transpose()?.flatten();
        self.process.take_if(|_| status.is_some());
        Ok(status)
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub(crate) fn freeze(&self) {
        self.signal(libc::SIGSTOP);
    }

    pub(crate) fn wake(&self) {
        self.signal(libc::SIGCONT);
    }

    pub(crate) fn terminate(&mut self) {
        self.is_leaving = true;
        self.signal(libc::SIGTERM);
    }

    /// Sends SIGTERM, and requires a clean exit.
    pub(crate) fn stop(&mut self) -> Result<()> {
        if self.process.is_some() {
            self.terminate();
            self.await_clean_exit()?;
        }
        Ok(())
    }

    pub(crate) fn await_clean_exit(&mut self) -> Result<()> {
        let name = self.host.name;
        let status = wait::until(&format!("{name} to stop"), || self.reap())?;
        ensure!(status.success(), "{name} ended with {status}{}", self.logged());
        Ok(())
    }

    /// Whether this is a live AM that has taken the store over since it last started.
    pub(crate) fn claims_to_lead(&self) -> bool {
        self.process.is_some() && self.latest_run().lines().any(|line| line == "AM leading")
    }

    /// What it has logged since it last started.
    pub(crate) fn latest_run(&self) -> String {
        self.log_from(self.run_offset)
    }

    /// The whole log, under a heading.
    pub(crate) fn logged(&self) -> String {
        format!("\n--- {} logged:\n{}", self.host.name, self.log_from(0))
    }

    fn log_from(&self, offset: usize) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(log.get(offset..).unwrap_or_default()).into_owned()
    }

    fn signal(&self, signal: libc::c_int) {
        if let Some(id) = self.process_id() {
            // SAFETY: `kill` touches no memory. The child has not been reaped, so the id is still its own.
            unsafe { libc::kill(id.cast_signed(), signal) };
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}
