//! Runs other programs, with errors that say which one failed.

use anyhow::{Context, Result, ensure};
use std::process::{Child, Command, Stdio};

pub(crate) trait CommandExt {
    /// The command line, for messages.
    fn line(&self) -> String;
    fn start(&mut self) -> Result<Child>;
    /// Runs to a successful end.
    fn run(&mut self) -> Result<()>;
    /// Runs to a successful end and returns its standard output. Standard error is shown only
    /// on failure.
    fn read(&mut self) -> Result<String>;
}

impl CommandExt for Command {
    fn line(&self) -> String {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
    }

    fn start(&mut self) -> Result<Child> {
        let program = self.get_program().display().to_string();
        self.spawn().with_context(|| format!("cannot start `{program}`; is it installed?"))
    }

    fn run(&mut self) -> Result<()> {
        let status = self.start()?.wait()?;
        ensure!(status.success(), "`{}` ended with {status}", self.line());
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).start()?;
        let output = child.wait_with_output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` ended with {}:\n{said}", self.line(), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }
}
