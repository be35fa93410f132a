//! Finds, or installs, a Rust compiler that can build for WebAssembly.

use crate::tools::{MissingCompiler, install_folder, path_from, quoted};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

/// Names a folder whose `bin/cargo` and `bin/rustc` build plugins in place of those on the path.
pub(crate) const OVERRIDE_VARIABLE: &str = "HEDDLE_WASM_TOOLCHAIN";

const COMPONENT_TARGET: &str = "wasm32-wasip2";
/// conda-forge has no standard library for [`COMPONENT_TARGET`].
const MODULE_TARGET: &str = "wasm32-unknown-unknown";
const CONDA_RUST: &str = "1.96.0";

/// A Rust toolchain that has the standard library for a WebAssembly target.
#[derive(Clone, Debug)]
pub struct Compiler {
    /// Absent for the toolchain on the path.
    prefix: Option<PathBuf>,
    target: &'static str,
}

impl Compiler {
    /// Looks for the toolchain that builds the package in `folder`, and installs nothing.
    ///
    /// `HEDDLE_WASM_TOOLCHAIN` decides if it is set. Otherwise the toolchain on the path is
    /// preferred to one that [`install`](Self::install) took from conda-forge.
    pub fn find(folder: &Path) -> Result<Self, MissingCompiler> {
        let on_path = Self { prefix: None, target: COMPONENT_TARGET };
        let in_prefix = [COMPONENT_TARGET, MODULE_TARGET]
            .map(|target| Self { prefix: Some(conda_prefix()), target });
        (overridden_prefix().is_none().then_some(on_path).into_iter())
            .chain(in_prefix)
            .find(|compiler| compiler.has_target(folder))
            .ok_or_else(MissingCompiler::diagnose)
    }

    /// Like [`find`](Self::find), but installs what is missing: with rustup, or failing that
    /// from conda-forge. The installers report on this process's standard error.
    pub fn install(folder: &Path) -> Result<Self, MissingCompiler> {
        let mut rustup = Command::new("rustup");
        rustup.args(["target", "add", COMPONENT_TARGET]);
        let conda = ["micromamba", "mamba", "conda"].map(|program| {
            let mut command = Command::new(program);
            command.args(["create", "--prefix"]).arg(conda_prefix()).args(conda_arguments());
            command
        });

        let mut found = Self::find(folder);
        for mut installer in
            overridden_prefix().is_none().then_some(rustup).into_iter().chain(conda)
        {
            if found.is_ok() {
                break;
            }
            installer.current_dir(folder).stdin(Stdio::null()).stdout(std::io::stderr());
            if installer.status().is_ok_and(|status| status.success()) {
                found = Self::find(folder);
            }
        }
        found
    }

    /// The target triple that plugins are built for.
    pub fn target(&self) -> &'static str {
        self.target
    }

    /// `cargo SUBCOMMAND`, set to the profile, target and flags that plugins are built with.
    pub fn cargo(&self, subcommand: &str, folder: &Path, target_dir: &Path) -> Command {
        let mut command = self.tool("cargo", folder);
        // Unlike RUSTFLAGS, this adds to the flags in the plugin's own cargo configuration.
        let simd = format!(r#"target.{}.rustflags=["-Ctarget-feature=+simd128"]"#, self.target);
        command.args([subcommand, "--release", "--target", self.target, "--config", &simd]);
        // A total that wrapped would be a wrong record. Libraries are left as they were tuned.
        for (packages, on) in
            [("", true), (r#"package."*"."#, false), ("package.heddle-sdk.", false)]
        {
            command.args(["--config", &format!("profile.release.{packages}overflow-checks={on}")]);
        }
        command.arg("--target-dir").arg(target_dir);
        command
    }

    fn has_target(&self, folder: &Path) -> bool {
        let mut rustc = self.tool("rustc", folder);
        rustc.args(["--print", "target-libdir", "--target", self.target]);
        let Ok(output) = rustc.output() else { return false };
        // rustc prints the folder whether or not the target is installed.
        Path::new(String::from_utf8_lossy(&output.stdout).trim_end())
            .read_dir()
            .is_ok_and(|mut libraries| libraries.next().is_some())
    }

    fn tool(&self, name: &str, folder: &Path) -> Command {
        let bin = self.prefix.as_ref().map(|prefix| prefix.join("bin"));
        let mut command = Command::new(bin.as_ref().map_or(name.into(), |bin| bin.join(name)));
        command.current_dir(folder).stdin(Stdio::null());
        for (variable, _) in env::vars_os().filter(|(name, _)| describes_host_build(name)) {
            command.env_remove(variable);
        }
        if let Some(bin) = bin {
            let inherited = env::var_os("PATH").unwrap_or_default();
            if let Ok(path) =
                env::join_paths(iter::once(bin.clone()).chain(env::split_paths(&inherited)))
            {
                command.env("PATH", path);
            }
            command.env("RUSTC", bin.join("rustc"));
        }
        command
    }
}

/// Whether a variable is one that cargo gives build scripts and tests, or one that tunes the
/// host's build. Either would leak the host's target, flags or lint driver into the plugin's.
fn describes_host_build(variable: &OsStr) -> bool {
    const KEPT: [&str; 6] = ["HOME", "BUILD_JOBS", "HTTP_", "NET_", "REGISTR", "MAKEFLAGS"];
    const DROPPED: [&str; 9] = [
        "CARGO",
        "CLIPPY_ARGS",
        "OUT_DIR",
        "RUSTC",
        "RUSTC_LINKER",
        "RUSTC_WORKSPACE_WRAPPER",
        "RUSTC_WRAPPER",
        "RUSTDOC",
        "RUSTFLAGS",
    ];
    let variable = variable.to_string_lossy();
    match variable.strip_prefix("CARGO_") {
        Some(setting) => !KEPT.iter().any(|kept| setting.starts_with(kept)),
        None => DROPPED.contains(&&*variable),
    }
}

pub(crate) fn overridden_prefix() -> Option<PathBuf> {
    path_from(OVERRIDE_VARIABLE)
}

fn conda_prefix() -> PathBuf {
    overridden_prefix().unwrap_or_else(|| install_folder(&format!("rust-{CONDA_RUST}")))
}

fn conda_arguments() -> [String; 6] {
    [
        "--yes".into(),
        "--quiet".into(),
        "--override-channels".into(),
        "--channel=conda-forge".into(),
        format!("rust={CONDA_RUST}"),
        format!("rust-std-{MODULE_TARGET}={CONDA_RUST}"),
    ]
}

impl MissingCompiler {
    fn diagnose() -> Self {
        let (prefix, arguments) = (quoted(&conda_prefix()), conda_arguments().join(" "));
        let conda = format!("micromamba create --prefix {prefix} {arguments}");
        if let Some(prefix) = overridden_prefix() {
            return Self {
                cause: format!(
                    "{OVERRIDE_VARIABLE} names {}, which has no Rust toolchain for WebAssembly",
                    prefix.display()
                ),
                fix: format!("unset it, or run `{conda}`"),
            };
        }
        let (cause, first) = match Command::new("rustc").arg("--version").output() {
            Ok(_) => (format!("Rust's {COMPONENT_TARGET} target is not installed"), ""),
            Err(_) => ("Rust is not installed".into(), "install it from https://rustup.rs, then "),
        };
        let fix = format!(
            "{first}run `rustup target add {COMPONENT_TARGET}`, or where that fails `{conda}`"
        );
        Self { cause, fix }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_flags_stay_out_and_the_way_to_the_registry_stays_in() {
        let dropped = |name: &str| describes_host_build(name.as_ref());
        for name in ["CARGO_ENCODED_RUSTFLAGS", "CARGO_BUILD_TARGET", "RUSTC_WORKSPACE_WRAPPER"] {
            assert!(dropped(name), "{name}");
        }
        for name in ["CARGO_HOME", "CARGO_NET_OFFLINE", "CARGO_HTTP_PROXY", "RUSTUP_TOOLCHAIN"] {
            assert!(!dropped(name), "{name}");
        }
    }

    #[test]
    fn the_advised_command_installs_where_the_next_search_looks() {
        let advice = MissingCompiler::diagnose().to_string();
        let command = format!("micromamba create --prefix {}", quoted(&conda_prefix()));
        assert!(advice.contains(&command), "{advice}");
    }
}
