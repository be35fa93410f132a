//! The `heddle` command. `docs/commands.md` is its manual.

mod args;
mod claim;
mod client;
mod commands;
mod error;
mod follow;
mod interrupt;
mod job;
mod keys;
mod link;
mod local;
mod logging;
mod plugin;
mod print;
mod profile;
mod sandbox;
mod scratch;
mod seen;
mod settings;
mod show;
mod state_folder;
mod terminal;
mod watch;

use args::{Cli, ClusterCommand, Command};
use clap::{CommandFactory, Parser};
use error::{Error, Exit, Result};
use heddle_proto::{Code, Failure};
use std::process::ExitCode;

/// Tasks move between threads, and the C library keeps what each thread frees to that thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments = match settings::arguments(Cli::command) {
        Ok(arguments) => arguments,
        Err(error) => {
            keep_log_format();
            return error.report().into();
        }
    };
    let exit = match Cli::try_parse_from(arguments) {
        Ok(Cli::CompilePlugin) => return heddle_sandbox::compile_main(),
        Ok(Cli::Public(command)) => execute(*command).map_or_else(Error::report, |()| Exit::Done),
        Err(error) => explain_usage(&error),
    };
    exit.into()
}

/// Whoever collects a server's log should be able to read why it did not start.
fn keep_log_format() {
    if settings::asks_for_json_log(Cli::command) {
        logging::start_json_notes();
    }
}

fn explain_usage(error: &clap::Error) -> Exit {
    if error.use_stderr() {
        keep_log_format();
        // It quotes the arguments, so it goes through the escaping.
        terminal::note(error.to_string().trim_end());
        return Exit::Usage;
    }
    terminal::result(error.to_string().trim_end()).map_or_else(Error::report, |()| Exit::Done)
}

fn execute(command: Command) -> Result {
    logging::start(match &command {
        Command::Am(args) => Some(&args.server),
        Command::Worker(args) => Some(&args.server),
        _ => None,
    })?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // Tasks have threads of their own. Idle ones here would only wake each other for every message.
    let threads = if matches!(command, Command::Am(_)) { cores } else { cores.div_ceil(2) };
    let runtime = (tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build())
    .map_err(|error| Failure::new(Code::INTERNAL, format!("cannot start threads: {error}")))?;
    let result = runtime.block_on(dispatch(command));
    // An interrupted build, or a write to a stalled pipe, must not keep the process alive.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command) -> Result {
    use commands::{
        check, drain, inspect, project, query, replay, run, serve, stream, submit, tenant, test,
    };
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Check(args) => check::check(args).await,
        Command::New(args) => project::new(args),
        Command::Build(args) => project::build(args).await,
        Command::Test(args) => test::test(args).await,
        Command::Inspect(args) => inspect::inspect(args).await,
        Command::Cluster(ClusterCommand::Init { dir, format }) => serve::init(&dir, format),
        Command::Tenant(command) => tenant::tenant(*command).await,
        Command::Usage(args) => query::usage(args).await,
        Command::Audit(args) => query::audit(args).await,
        Command::Am(args) => serve::am(args).await,
        Command::Worker(args) => serve::worker(args).await,
        Command::Completions { shell } => commands::completions::completions(shell),
        Command::Submit(args) => submit::submit(args).await,
        Command::Jobs(args) => query::jobs(args).await,
        Command::Workers(args) => query::workers(args).await,
        Command::Drain(args) => drain::drain(args).await,
        Command::Status(args) => query::status(args).await,
        Command::Why(args) => query::why(args).await,
        Command::Ui(args) => query::ui(args).await,
        Command::Wait { job, patience } => query::wait(job, patience).await,
        Command::Cancel(args) => query::cancel(args).await,
        Command::Restart(args) => query::restart(args).await,
        Command::Suspend(args) => stream::suspend(args).await,
        Command::Resume(args) => stream::resume(args).await,
        Command::Upgrade(args) => submit::upgrade(args).await,
        Command::Savepoint(command) => stream::savepoint(command).await,
        Command::State(command) => stream::state(command).await,
        Command::Delete { ids, client } => query::delete(&ids, client).await,
        Command::Attempts(args) => query::attempts(args).await,
        Command::Logs { job, follow, filter, patience } => {
            query::logs(job, follow, &filter, patience).await
        }
        Command::Replay(args) => replay::replay(args).await,
        Command::Events(args) => query::events(args).await,
    }
}
