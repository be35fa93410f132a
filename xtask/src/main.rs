//! The project's chores, run as `cargo xtask TASK`. See `docs/development.md`.

#[cfg(target_os = "linux")]
mod bench;
#[cfg(target_os = "linux")]
mod chaos;
#[cfg(target_os = "linux")]
mod cluster;
mod demo;
#[cfg(target_os = "linux")]
mod deploy;
#[cfg(target_os = "linux")]
mod dist;
#[cfg(target_os = "linux")]
mod e2e;
mod files;
#[cfg(target_os = "linux")]
mod fixtures;
#[cfg(target_os = "linux")]
mod flags;
#[cfg(target_os = "linux")]
mod isolation;
#[cfg(target_os = "linux")]
mod job;
mod lint;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod network;
mod process;
mod project;
#[cfg(target_os = "linux")]
mod sample;
mod sim;
mod test;
#[cfg(target_os = "linux")]
mod wait;

use anyhow::Context;
use project::Project;
use std::process::ExitCode;

const USAGE: &str = "\
usage: cargo xtask TASK

  setup            install Rust's WebAssembly target, as the other tasks do when it is missing
  demo             set everything up, then count the words of the sample text
  test [ARG...]    run the host's and the guests' tests; each ARG goes to the test programs
  lint             check the format and lints of all Rust and Python code
  e2e              run the tests that need network namespaces, a Kafka broker or S3 (Linux)
  cluster [OPTION] run AMs and workers on loopback (Linux); see `cargo xtask cluster --help`
  dist             pack a release build, or `--heddle FILE`, into an archive (Linux)
  deploy-check     try all of deploy/ with a dev build, or `--heddle FILE` (Linux, root)
  fixtures         keep what a dev build, or `--heddle FILE`, stores and answers (Linux)
  sim [ARG...]     run the AM's simulator in release; see `cargo xtask sim --help`
  chaos [OPTION]   run jobs under random faults (Linux); see `cargo xtask chaos --help`
  bench [OPTION]   time Heddle beside other engines (Linux); see `cargo xtask bench --help`";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let arguments: Vec<&str> = arguments.iter().map(|argument| &**argument).collect();
    let project = || Project::locate().context("cannot find the project's folders");

    let outcome = match arguments[..] {
        ["setup"] => project().and_then(|project| setup(&project)),
        ["demo"] => project().and_then(|project| demo::run(&project)),
        ["test", ref rest @ ..] => project().and_then(|project| test::run(&project, rest)),
        ["sim", ref rest @ ..] => project().and_then(|project| sim::run(&project, rest)),
        ["lint"] => project().and_then(|project| lint::run(&project)),
        #[cfg(target_os = "linux")]
        ["e2e"] => project().and_then(|project| e2e::run(&project)),
        #[cfg(target_os = "linux")]
        ["e2e", isolation::ISOLATED] => project().and_then(|project| e2e::run_isolated(&project)),
        #[cfg(target_os = "linux")]
        ["chaos", "-h" | "--help"] => return help(chaos::USAGE),
        #[cfg(target_os = "linux")]
        ["chaos", isolation::ISOLATED, seed, heddle] => {
            project().and_then(|project| chaos::run_isolated(&project, seed, heddle))
        }
        #[cfg(target_os = "linux")]
        ["chaos", ref rest @ ..] => match chaos::Options::parse(rest) {
            Ok(options) => project().and_then(|project| chaos::run(&project, &options)),
            Err(problem) => return misuse(&problem.to_string(), chaos::USAGE),
        },
        #[cfg(target_os = "linux")]
        ["bench", "-h" | "--help"] => return help(bench::USAGE),
        #[cfg(target_os = "linux")]
        ["bench", ref rest @ ..] => match bench::Options::parse(rest) {
            Ok(options) => project().and_then(|project| bench::run(&project, &options)),
            Err(problem) => return misuse(&problem.to_string(), bench::USAGE),
        },
        #[cfg(target_os = "linux")]
        ["cluster", "-h" | "--help"] => return help(local::USAGE),
        #[cfg(target_os = "linux")]
        ["cluster", ref rest @ ..] => match local::Options::parse(rest) {
            Ok(options) => project().and_then(|project| local::run(&project, &options)),
            Err(problem) => return misuse(&problem.to_string(), local::USAGE),
        },
        #[cfg(target_os = "linux")]
        ["deploy-check", isolation::ISOLATED] => {
            project().and_then(|project| deploy::run_isolated(&project))
        }
        #[cfg(target_os = "linux")]
        [task @ ("dist" | "deploy-check" | "fixtures"), ref rest @ ..] => {
            let run = match task {
                "dist" => dist::run,
                "fixtures" => fixtures::run,
                _ => deploy::run,
            };
            match flags::words(rest).collect::<Vec<_>>()[..] {
                [] => project().and_then(|project| run(&project, None)),
                ["--heddle", file] => project().and_then(|project| run(&project, Some(file))),
                _ => return misuse(&format!("{task} takes only `--heddle FILE`"), USAGE),
            }
        }
        [] | ["help" | "-h" | "--help"] => return help(USAGE),
        _ => return misuse(&format!("there is no task {:?}", arguments.join(" ")), USAGE),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn setup(project: &Project) -> anyhow::Result<()> {
    println!("Plugins will be built for {}.", project.guest_compiler()?.target());
    Ok(())
}

fn help(usage: &str) -> ExitCode {
    println!("{usage}");
    ExitCode::SUCCESS
}

fn misuse(problem: &str, usage: &str) -> ExitCode {
    eprintln!("error: {problem}\n\n{usage}");
    ExitCode::from(2)
}

/// Announces a step. Standard output is kept for results.
fn step(what: impl std::fmt::Display) {
    eprintln!("==> {what}");
}
