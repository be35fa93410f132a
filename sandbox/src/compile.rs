//! Compiles in a child process, whose time and memory are capped.

mod child;
mod lanes;
mod lines;

pub use child::compile_main;
pub(crate) use lanes::Lanes;

use crate::limits;
use heddle_proto::evidence::Frame;
use heddle_proto::units::format_size;
use heddle_proto::{Code, Failure};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Output, Stdio};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

const COMPONENT_BYTES: usize = 256 << 20;
const CODE_BYTES: u64 = 1 << 30;
const MEMORY_BYTES: u64 = 4 << 30;
/// For a start, and again for each MiB of the component. It is about ten times what real ones take.
const CPU_SECONDS_PER_MIB: u64 = 30;
const MOST_CPU_SECONDS: u64 = 1_200;
/// For a child that gets no CPU, or hangs without using any.
const WALL_TIME: Duration = Duration::from_secs(1_800);
/// For finding source lines.
const LINES_CPU_SECONDS: u64 = 10;
const LINES_BYTES: u64 = 64 << 20;
/// A busy task gets about nine times its share of a core.
const NICENESS: i32 = 10;

/// How plugins are compiled.
#[derive(Default)]
pub struct Compiler {
    /// A command line that runs [`compile_main`].
    pub command: Vec<OsString>,
    /// For one plugin. By default it grows with the plugin's size.
    pub cpu_time: Option<Duration>,
    /// Whether it gives way to other work.
    pub is_low_priority: bool,
}

impl Compiler {
    pub(crate) async fn run(&self, component: &[u8]) -> Result<Vec<u8>, Failure> {
        let by_size = CPU_SECONDS_PER_MIB * (1 + (component.len() as u64 >> 20));
        let cpu_seconds = self.cpu_time.map_or(by_size.min(MOST_CPU_SECONDS), |time| {
            time.as_secs_f64().ceil().max(1.0) as u64
        });
        let running =
            async { converse(self.start(cpu_seconds)?, [&[], component], CODE_BYTES + 1).await };
        let Ok(output) = tokio::time::timeout(WALL_TIME, running).await else {
            return Err(Failure::new(Code::SANDBOX_LIMIT, "compiling it took over 30 minutes"));
        };
        let output = output.map_err(|error| {
            Failure::new(Code::INTERNAL, format!("cannot run the plugin compiler: {error}"))
        })?;
        judge(output, cpu_seconds)
    }

    /// For each offset in the component, the functions that are inlined there.
    pub(crate) async fn find_lines(
        &self,
        component: &[u8],
        offsets: &[u32],
    ) -> Option<Vec<Vec<Frame>>> {
        let request = postcard::to_extend(offsets, vec![lines::TAG]).ok()?;
        let child = self.start(LINES_CPU_SECONDS).ok()?;
        postcard::from_bytes(
            &converse(child, [&request, component], LINES_BYTES).await.ok()?.stdout,
        )
        .ok()
    }

    /// The child waits for its input, so it does nothing before it is limited.
    fn start(&self, cpu_seconds: u64) -> io::Result<Child> {
        let (program, arguments) = self.command.split_first().ok_or(io::ErrorKind::NotFound)?;
        let child = tokio::process::Command::new(program)
            .args(arguments)
            // A worker's environment holds secrets.
            .env_clear()
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Out of reach of Ctrl-C, which would otherwise look like a plugin that does not compile.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let pid = pid.ok_or(io::ErrorKind::NotFound)?;
        let caps =
            [(Resource::Cpu, cpu_seconds), (Resource::Data, MEMORY_BYTES), (Resource::Core, 0)];
        for (resource, most) in caps {
            let inherited = getrlimit(resource);
            let current = Some(inherited.current.map_or(most, |current| current.min(most)));
            prlimit(Some(pid), resource, Rlimit { current, ..inherited })?;
        }
        if self.is_low_priority {
            // It is refused only if the priority is lower already.
            let _ = rustix::process::setpriority_pgrp(Some(pid), NICENESS);
        }
        Ok(child)
    }
}

async fn converse(mut child: Child, input: [&[u8]; 2], most: u64) -> io::Result<Output> {
    async fn read(pipe: Option<impl AsyncRead + Unpin>, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(most).read_to_end(&mut bytes).await?;
        Ok(bytes)
    }
    let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let feed = async move {
        for part in input {
            // A child that stops reading has failed, and its exit status says so.
            let _ = stdin.write_all(part).await;
        }
        Ok(())
    };
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let ((), stdout, stderr) = tokio::try_join!(feed, read(stdout, most), read(stderr, 64 << 10))?;
    Ok(Output { status: child.wait().await?, stdout, stderr })
}

fn judge(Output { status, stdout, stderr }: Output, cpu_seconds: u64) -> Result<Vec<u8>, Failure> {
    let complaint = String::from_utf8_lossy(&stderr);
    let complaint = crate::log::clip(complaint.trim());
    let too_much = |what: String| {
        limits::failure(format!("compiling it takes more than {what}"))
            .fix("build it with optimisation, and split its largest functions")
    };
    Err(match status.code() {
        _ if stdout.len() as u64 > CODE_BYTES => too_much(format_size(CODE_BYTES) + " of code"),
        Some(0) => return Ok(stdout),
        _ if status.signal() == Some(Signal::XCPU.as_raw()) => {
            too_much(format!("{cpu_seconds} s of CPU time"))
        }
        _ if complaint.starts_with("memory allocation of")
            || complaint.contains("out of memory") =>
        {
            too_much(format_size(MEMORY_BYTES) + " of memory")
        }
        Some(code) if code == i32::from(child::OVER_LIMIT) => limits::failure(complaint),
        Some(_) => bad_plugin(format!("it is not a valid component: {complaint}"))
            .fix("build it again; the file may be damaged, or use a feature that is turned off"),
        None => {
            Failure::new(Code::BAD_PLUGIN, format!("the compiler stopped ({status}): {complaint}"))
        }
    })
}

/// Refuses what is not worth a turn.
pub(crate) fn check(component: &[u8]) -> Result<(), Failure> {
    let build = "name a plugin's source folder, or a file built for `wasm32-wasip2`";
    match component {
        _ if component.len() > COMPONENT_BYTES => {
            Err(limits::failure("it is larger than 256 MiB").fix("give its data as side files"))
        }
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(()),
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            Err(bad_plugin("it is a core WebAssembly module, not a component").fix(build))
        }
        _ => Err(bad_plugin("it is not a WebAssembly component").fix(build)),
    }
}

pub(crate) fn bad_plugin(message: impl Into<String>) -> Failure {
    Failure::new(Code::BAD_PLUGIN, message).fatal()
}
