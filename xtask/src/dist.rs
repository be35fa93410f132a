//! `cargo xtask dist`: an archive with the binary, and all that an operator needs beside it.

use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, sample, step};
use anyhow::{Result, ensure};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const SHIPPED: [&str; 4] = ["LICENSE", "README.md", "deploy", "docs"];
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "heddle.bash"), ("zsh", "_heddle"), ("fish", "heddle.fish")];
/// What every glibc system has.
const SYSTEM_LIBRARIES: [&str; 9] = [
    "ld-linux",
    "libc.",
    "libdl.",
    "libgcc_s.",
    "libm.",
    "libpthread.",
    "librt.",
    "libutil.",
    "linux-vdso.",
];

/// Packs `binary`, or else a release build.
pub(crate) fn run(project: &Project, binary: Option<&str>) -> Result<()> {
    let built = project.given_or_built(binary, Profile::Release)?;
    let name = format!("heddle-{}-{}-linux", env!("CARGO_PKG_VERSION"), env::consts::ARCH);
    let (dist, archive) = (project.target.join("dist"), format!("{name}.tar.gz"));
    let folder = dist.join(&name);

    step(format_args!("packing {archive}"));
    files::recreate(&folder)?;
    let heddle = folder.join("heddle");
    strip(&built, &heddle)?;
    require_only_system_libraries(&heddle)?;
    for (shell, file) in COMPLETIONS {
        let script = Command::new(&heddle).args(["completions", shell]).read()?;
        files::write(&folder.join("completions").join(file), &(script + "\n"))?;
    }
    // Tracked files only: keys and stores that were made in `deploy` must not be shipped.
    let tracked = project.command("git").args(["ls-files", "-z", "--"]).args(SHIPPED).read()?;
    let tracked = tracked.split('\0').filter(|file| !file.is_empty());
    project.command("cp").arg("--parents").args(tracked).arg(&folder).run()?;
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "-czf", &archive, &name]);
    tar.current_dir(&dist).run()?;
    let sum = Command::new("sha256sum").arg(&archive).current_dir(&dist).read()?;
    files::write(&dist.join(format!("{archive}.sha256")), &(sum + "\n"))?;

    step("running a job with the unpacked binary, outside the checkout");
    let (archive, trial) = (dist.join(archive), Command::new("mktemp").arg("-d").read()?);
    let outcome = try_out(&archive, &name, trial.as_ref());
    files::remove(trial.as_ref())?;
    outcome?;
    println!("{} ({} MiB)", archive.display(), fs::metadata(&archive)?.len() >> 20);
    Ok(())
}

/// Keeps the names of functions, for backtraces and profiles.
pub(crate) fn strip(binary: &Path, copy: &Path) -> Result<()> {
    Command::new("strip").arg("--strip-debug").arg("-o").args([copy, binary]).run()
}

fn require_only_system_libraries(heddle: &Path) -> Result<()> {
    let linked = Command::new("ldd").arg(heddle).read()?;
    for library in linked.lines().filter_map(|line| line.split_whitespace().next()) {
        let name = library.rsplit('/').next().unwrap_or(library);
        let is_everywhere = SYSTEM_LIBRARIES.iter().any(|known| name.starts_with(known));
        ensure!(is_everywhere, "the binary needs {name}, which a host may lack");
    }
    Ok(())
}

fn try_out(archive: &Path, name: &str, folder: &Path) -> Result<()> {
    Command::new("tar").arg("-xzf").arg(archive).current_dir(folder).run()?;
    let mut heddle = Command::new(folder.join(name).join("heddle"));
    heddle.env_clear().env("HOME", folder).env("PATH", folder).current_dir(folder);
    heddle.arg("run").arg(sample::write(folder)?).read()?;
    sample::check(folder)
}
