//! `cargo xtask lint`: format and lints of all code, with warnings denied, and what it depends on.

use crate::process::CommandExt;
use crate::project::Project;
use crate::step;
use anyhow::{Result, ensure};

const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

/// Runs every check, so that one pass shows all there is to fix.
pub(crate) fn run(project: &Project) -> Result<()> {
    let mut checks = Vec::new();
    for (name, folder, target) in [
        ("host", project.root.clone(), project.target.clone()),
        ("guests", project.guests(), project.guest_target()),
        ("bench", project.root.join("bench/native"), project.target.join("bench-lint")),
    ] {
        let (mut format, mut clippy) = (project.cargo(), project.cargo());
        format.current_dir(&folder).args(["fmt", "--all", "--check"]);
        clippy.current_dir(&folder).args(["clippy", "--workspace", "--all-targets", "--locked"]);
        clippy.arg("--keep-going").arg("--target-dir").arg(target).args(DENY_WARNINGS);
        checks
            .extend([(format!("rustfmt ({name})"), format), (format!("clippy ({name})"), clippy)]);
    }

    // The fuzz targets take the host's versions, and so have no lock file to keep in step.
    let fuzz = project.root.join("fuzz");
    std::fs::copy(project.root.join("Cargo.lock"), fuzz.join("Cargo.lock"))?;
    let (mut format, mut clippy) = (project.cargo(), project.cargo());
    format.current_dir(&fuzz).args(["fmt", "--check"]);
    clippy.current_dir(&fuzz).args(["clippy", "--no-default-features", "--keep-going"]);
    clippy.arg("--target-dir").arg(&project.target).args(DENY_WARNINGS);
    checks.extend([("rustfmt (fuzz)".into(), format), ("clippy (fuzz)".into(), clippy)]);

    for (name, folder) in [("host", project.root.clone()), ("guests", project.guests())] {
        let mut deny = project.cargo();
        deny.current_dir(folder).args(["deny", "--locked", "check", "--config"]);
        deny.arg(project.root.join("deny.toml")).args(["licenses", "bans", "sources"]);
        checks.push((format!("cargo deny ({name})"), deny));
    }

    // Some guest code exists only when compiled for WebAssembly.
    let compiler = project.guest_compiler()?;
    let mut clippy = compiler.cargo("clippy", &project.guests(), &project.guest_target());
    clippy.args(["--workspace", "--locked", "--keep-going"]).args(DENY_WARNINGS);
    checks.push((format!("clippy (guests, {})", compiler.target()), clippy));

    let python =
        project.python(&project.target.join("lint-venv"), "xtask/lint-requirements.txt")?;
    // Every Python plugin is a module named `plugin`, and mypy takes one of a name at a time.
    for tool in [
        &["ruff", "format", "--check", "."][..],
        &["ruff", "check", "--extend-select=ANN,B,I,UP", "."],
        &["mypy", "--strict", "--exclude-gitignore", "--exclude=plugins/testing-python/", "."],
        &["mypy", "--strict", "plugins/python", "plugins/testing-python/src"],
    ] {
        let mut command = project.command(&python);
        command.arg("-m").args(tool);
        checks.push((tool.join(" "), command));
    }

    let mut failed = Vec::new();
    for (name, mut command) in checks {
        step(&name);
        if let Err(error) = command.run() {
            eprintln!("{error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}
