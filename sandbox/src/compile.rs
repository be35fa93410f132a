//! Compiles in a child process, which can be killed and whose memory can be capped.

use heddle_proto::{Code, Failure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::io::{Read, Write};
use std::process::{ExitCode, Stdio};
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

const TIME_LIMIT: Duration = Duration::from_secs(600);
const MEMORY_LIMIT_BYTES: u64 = 8 << 30;
/// Each child uses every core.
static RUNNING: Semaphore = Semaphore::const_new(2);

/// The child's side: a component on stdin becomes native code on stdout.
pub fn compile_main() -> ExitCode {
    match compile_stdin() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compile_stdin() -> wasmtime::Result<()> {
    let limit = getrlimit(Resource::Data);
    let current = limit.current.unwrap_or(u64::MAX).min(MEMORY_LIMIT_BYTES);
    setrlimit(Resource::Data, Rlimit { current: Some(current), ..limit })?;
    let mut component = Vec::new();
    std::io::stdin().read_to_end(&mut component)?;
    let code = crate::engine::new()?.precompile_component(&component)?;
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(&code)?;
    Ok(stdout.flush()?)
}

pub(crate) async fn run(compiler: &[OsString], component: &[u8]) -> Result<Vec<u8>, Failure> {
    check_header(component)?;
    let _turn = RUNNING.acquire().await;
    let cannot_run = |cause: &dyn std::fmt::Display| {
        Failure::new(Code::INTERNAL, format!("cannot run the plugin compiler: {cause}"))
    };
    let (program, arguments) = compiler.split_first().ok_or_else(|| cannot_run(&"none is set"))?;
    let mut child = tokio::process::Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Out of reach of Ctrl-C, which would otherwise look like a plugin that does not compile.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| cannot_run(&error))?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let feed = async move {
        // A child that stops reading has failed, and its exit status says so.
        let _ = stdin.write_all(component).await;
    };
    let both = async { tokio::join!(feed, child.wait_with_output()).1 };
    let Ok(output) = tokio::time::timeout(TIME_LIMIT, both).await else {
        return Err(bad_plugin("compiling it took more than 10 minutes"));
    };
    let output = output.map_err(|error| cannot_run(&error))?;
    let complaint = crate::log::clip(String::from_utf8_lossy(&output.stderr).trim()).to_owned();
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(_) => Err(bad_plugin(format!("it is not a valid component: {complaint}"))
            .fix("build it again; the file may be cut short or damaged")),
        None => Err(Failure::new(
            Code::BAD_PLUGIN,
            format!("the compiler stopped ({}), with a limit of 8 GiB: {complaint}", output.status),
        )),
    }
}

fn check_header(component: &[u8]) -> Result<(), Failure> {
    let build = "name a plugin's source folder, or a file built for `wasm32-wasip2`";
    match component {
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
