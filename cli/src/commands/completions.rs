//! `heddle completions`: a script with which a shell completes commands and flags.

use crate::args::Command;
use crate::error::Result;
use crate::terminal;
use clap::Subcommand;
use clap_complete::Shell;

pub(crate) fn completions(shell: Shell) -> Result {
    // The whole command line would bring its hidden commands along.
    let program = clap::Command::new("heddle").version(env!("CARGO_PKG_VERSION"));
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut Command::augment_subcommands(program),
        "heddle",
        &mut script,
    );
    terminal::result(String::from_utf8_lossy(&script).trim())
}
