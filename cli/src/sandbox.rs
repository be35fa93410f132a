//! Sets up the sandbox: where it caches, and how it starts the compiler.

use crate::error::{Error, Exit, Result};
use heddle_sandbox::{Compiler, Sandbox};
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) fn open() -> Result<Sandbox> {
    open_with(cache_folder()?, Compiler::default())
}

/// Its compiler gives way to the tasks that run beside it.
pub(crate) fn open_for_worker(
    cache: Option<PathBuf>,
    cpu_time: Option<Duration>,
) -> Result<Sandbox> {
    let cache = cache.map_or_else(cache_folder, Ok)?;
    open_with(cache, Compiler { cpu_time, is_low_priority: true, ..Compiler::default() })
}

fn open_with(cache: PathBuf, compiler: Compiler) -> Result<Sandbox> {
    let command = vec![own_program()?.into(), "compile-plugin".into()];
    Ok(Sandbox::new(cache, Compiler { command, ..compiler })?)
}

/// What a worker runs as native code, and so must keep its jobs from changing.
pub(crate) fn code_paths() -> Vec<PathBuf> {
    cache_folder().ok().into_iter().chain(env::current_exe().ok()).collect()
}

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users_caches = || {
        (folder("XDG_CACHE_HOME").filter(|path| path.is_absolute()))
            .or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    folder("HEDDLE_CACHE").or_else(|| Some(users_caches()?.join("heddle"))).ok_or_else(|| {
        Error::usage("there is no home folder to cache plugins in\n  fix: set HEDDLE_CACHE")
    })
}

fn own_program() -> Result<PathBuf> {
    // This stays the running program even after an upgrade has replaced its file.
    let running = Path::new("/proc/self/exe");
    if running.exists() {
        return Ok(running.into());
    }
    env::current_exe()
        .map_err(|error| Error::new(Exit::Failed, format!("cannot find this program: {error}")))
}
