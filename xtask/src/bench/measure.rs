//! The time and memory that processes use.

use super::machine;
use crate::process::CommandExt;
use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

const LOG_LINES_SHOWN: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sample {
    pub(super) wall_s: f64,
    pub(super) cpu_s: f64,
    pub(super) peak_rss_kib: u64,
}

/// Runs a command from its start to its exit, with its output going to `log`.
pub(super) fn whole_process(command: &mut Command, log: &Path) -> Result<Sample> {
    let file = File::create(log)?;
    to_exit(command.stdout(file.try_clone()?).stderr(file), log)
}

/// The same, but what it prints on its standard output is returned.
pub(super) fn printing(command: &mut Command, log: &Path) -> Result<(Sample, String)> {
    let printed = log.with_extension("out");
    let sample = to_exit(command.stdout(File::create(&printed)?).stderr(File::create(log)?), log)?;
    Ok((sample, fs::read_to_string(printed)?))
}

fn to_exit(command: &mut Command, log: &Path) -> Result<Sample> {
    command.stdin(Stdio::null());
    let start = Instant::now();
    let id = command.start()?.id().cast_signed();
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers outlive the call.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(id, &mut status, 0, &mut usage), usage)
    };
    let wall_s = start.elapsed().as_secs_f64();
    ensure!(reaped == id, "cannot wait for `{}`: {}", command.line(), io::Error::last_os_error());

    let status = ExitStatus::from_raw(status);
    if !status.success() {
        let logged = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        let lines: Vec<_> = logged.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        bail!("`{}` ended with {status}; {} ends:\n{tail}", command.line(), log.display());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let cpu_s = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    Ok(Sample { wall_s, cpu_s, peak_rss_kib: usage.ru_maxrss.try_into()? })
}

/// The CPU time so far of a running process, and of the children it has waited for.
pub(super) fn cpu_s(id: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("unreadable process status")?;
    // utime, stime, cutime and cstime.
    let ticks =
        after_name.split(' ').skip(11).take(4).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    // SAFETY: `sysconf` touches no memory of ours.
    Ok(ticks / unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64)
}

pub(super) fn peak_rss_kib(id: u32) -> Result<u64> {
    machine::kib_field(&format!("/proc/{id}/status"), "VmHWM")
}
