//! Where the project's parts are, and how each is built.

use crate::process::CommandExt;
use crate::step;
use anyhow::{Context, Result};
use heddle_toolchain::Compiler;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(crate) struct Project {
    pub(crate) root: PathBuf,
    /// The host's target directory.
    pub(crate) target: PathBuf,
}

#[derive(Clone, Copy)]
pub(crate) enum Profile {
    Dev,
    #[cfg(target_os = "linux")]
    Release,
}

impl Project {
    pub(crate) fn locate() -> Result<Self> {
        let package = env::var_os("CARGO_MANIFEST_DIR").context("run this as `cargo xtask`")?;
        let root = Path::new(&package).parent().context("xtask is in no workspace")?.to_owned();
        let program = env::current_exe()?;
        let target = program.ancestors().nth(2).context("xtask is in no target directory")?;
        Ok(Self { root, target: target.to_owned() })
    }

    /// The guests' workspace.
    pub(crate) fn guests(&self) -> PathBuf {
        self.root.join("plugins")
    }

    /// Where the `heddle` command builds the members of [`guests`](Self::guests).
    pub(crate) fn guest_target(&self) -> PathBuf {
        match env::var_os("CARGO_TARGET_DIR") {
            Some(_) => self.target.join("guests"),
            None => self.root.join("target/guests"),
        }
    }

    /// The job file and parameters with which `heddle run` or `heddle submit` runs an example.
    /// `name` is its folder, or a job file in that. With no `input`, it reads its sample data.
    pub(crate) fn example(&self, name: &str, input: Option<&Path>, output: &Path) -> Vec<OsString> {
        let mut arguments = vec![self.root.join("examples").join(name).into()];
        for (parameter, path) in [("input=", input), ("output=", Some(output))] {
            if let Some(path) = path {
                arguments.extend([
                    "--set".into(),
                    [parameter.as_ref(), path.as_os_str()].into_iter().collect(),
                ]);
            }
        }
        arguments
    }

    /// A command that runs in the project's root, as if it had been typed there.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.root);
        // `cargo run` set these for xtask. Some build scripts watch them, so passing them on
        // would rebuild whatever plain cargo built, and the other way round.
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                command.env_remove(&name);
            }
        }
        // A relative one would mean another folder to each child.
        if env::var_os("CARGO_TARGET_DIR").is_some() {
            command.env("CARGO_TARGET_DIR", &self.target);
        }
        command
    }

    pub(crate) fn cargo(&self) -> Command {
        self.command("cargo")
    }

    /// Installs a compiler for the guests, unless there is one.
    pub(crate) fn guest_compiler(&self) -> Result<Compiler> {
        let compiler = Compiler::find(&self.root).or_else(|_| {
            step("installing Rust's WebAssembly target");
            Compiler::install(&self.root)
        });
        Ok(compiler?)
    }

    pub(crate) fn heddle(&self, profile: Profile) -> PathBuf {
        self.target.join(match profile {
            Profile::Dev => "debug/heddle",
            #[cfg(target_os = "linux")]
            Profile::Release => "release/heddle",
        })
    }

    /// Builds the `heddle` command and returns its path.
    pub(crate) fn build_heddle(&self, profile: Profile) -> Result<PathBuf> {
        self.guest_compiler()?;
        step("building heddle");
        let mut build = self.cargo();
        build.args(["build", "--workspace", "--bin", "heddle"]);
        build.arg(match profile {
            // Asking for examples switches on the features of dev-dependencies, as `cargo test`
            // does, so the two share every dependency.
            Profile::Dev => "--examples",
            #[cfg(target_os = "linux")]
            Profile::Release => "--release",
        });
        build.run()?;
        Ok(self.heddle(profile))
    }

    /// The binary that `--heddle` named, or else a new build.
    #[cfg(target_os = "linux")]
    pub(crate) fn given_or_built(&self, given: Option<&str>, profile: Profile) -> Result<PathBuf> {
        let Some(given) = given else { return self.build_heddle(profile) };
        Path::new(given).canonicalize().with_context(|| format!("cannot find {given}"))
    }

    /// Makes `folder` a virtual environment with the packages of a requirements file, and
    /// returns its interpreter.
    pub(crate) fn python(&self, folder: &Path, requirements: &str) -> Result<PathBuf> {
        let python = folder.join("bin/python");
        if !folder.join("bin/pip").exists() {
            step(format_args!("installing the Python packages of {requirements}"));
            self.command("python3").args(["-m", "venv"]).arg(folder).run()?;
        }
        let mut install = self.command(&python);
        install.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
        install.args(["--requirement", requirements]).stdout(std::io::stderr()).run()?;
        Ok(python)
    }
}
