//! A running `heddle`, and what it left when it ended.

use super::poll;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use tempfile::NamedTempFile;

pub(crate) use rustix::process::Signal;

/// Killed when dropped.
pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    /// Absent if a signal ended the process.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::start_writing_to(command, None)
    }

    /// With a `target`, stdout goes there and is not captured.
    pub(crate) fn start_writing_to(command: &mut Command, target: Option<Stdio>) -> Self {
        // The mock Kafka's connections would be inherited, and so outlive its outages.
        let keep_nothing = || {
            // SAFETY: it only marks descriptors, and is a plain system call.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
            Ok(())
        };
        // SAFETY: the closure neither allocates nor takes a lock.
        unsafe { command.pre_exec(keep_nothing) };
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stderr(stderr.reopen().unwrap());
        command.stdout(target.unwrap_or_else(|| stdout.reopen().unwrap().into()));
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// What it has written so far.
    pub(crate) fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Waits for a line of stderr that has `text` in it, and gives the rest of that line.
    #[track_caller]
    pub(crate) fn wait_for_stderr(&mut self, text: &str) -> String {
        let found = poll(|| {
            let ended = self.child.try_wait().unwrap().is_some();
            let stderr = read(&self.stderr);
            let rest = stderr.split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            (ended || rest.is_some()).then(|| rest.map(|(rest, _)| rest.to_owned()))
        });
        found.flatten().unwrap_or_else(|| panic!("no `{text}` in:\n{}", read(&self.stderr)))
    }

    /// Waits for the process to end.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Outcome {
        let status = poll(|| self.child.try_wait().unwrap());
        let status = status.unwrap_or_else(|| panic!("it did not end:\n{}", read(&self.stderr)));
        Outcome { code: status.code(), stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- stderr of process {}\n{}", self.child.id(), read(&self.stderr));
        }
        // Both fail only if it has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Outcome {
    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr has `text` in it.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no `{text}` in stderr:\n{}", self.stderr);
        self
    }

    /// Asserts that stdout has `text` in it.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no `{text}` in stdout:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One vertex of the job that `--json` printed.
    #[track_caller]
    pub(crate) fn vertex(&self, name: &str) -> Value {
        let job = self.json();
        let found = job["vertices"].as_array().unwrap().iter().find(|it| it["name"] == name);
        found.unwrap_or_else(|| panic!("no vertex `{name}` in {job}")).clone()
    }
}
