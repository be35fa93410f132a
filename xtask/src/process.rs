//! Runs other programs, with errors that say which one failed.

use anyhow::{Context, Result, ensure};
use std::process::{Child, Command, Stdio};

pub(crate) trait CommandExt {
    /// The command line, for messages.
    fn line(&self) -> String;
    /// The same command, which fails if it takes longer than `limit`, such as `5m`.
    #[cfg(target_os = "linux")]
    fn limited(&self, limit: &str) -> Command;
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

    #[cfg(target_os = "linux")]
    fn limited(&self, limit: &str) -> Command {
        let mut limited = Command::new("timeout");
        // In the foreground, Ctrl-C reaches the command.
        limited.args(["--foreground", "--kill-after=5s", limit]);
        limited.arg(self.get_program()).args(self.get_args());
        for (name, value) in self.get_envs() {
            match value {
                Some(value) => limited.env(name, value),
                None => limited.env_remove(name),
            };
        }
        if let Some(folder) = self.get_current_dir() {
            limited.current_dir(folder);
        }
        limited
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
