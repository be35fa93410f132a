//! Runs cargo on a plugin's folder.

use super::cache::Cache;
use super::{BuildError, BuildOptions, Built, cannot, into_component, run, sources, workspace};
use crate::compiler::overridden_prefix;
use crate::{Compiler, Language, kit};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub(super) fn build(folder: &Path, options: &BuildOptions) -> Result<Built, BuildError> {
    let names_copy = |folder: &Path| {
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap_or_default();
        manifest.contains(&format!("{}/sdk/rust", kit::FOLDER))
    };
    for project in [folder, &workspace::root(folder)].into_iter().filter(|it| names_copy(it)) {
        options.unpack(Language::Rust, project)?;
    }
    let target_dir = options.target_dir.clone().unwrap_or_else(|| default_target_dir(folder));
    let target_dir = std::path::absolute(&target_dir).map_err(cannot("find", &target_dir))?;
    let cache = Cache::new(&target_dir, folder, format_args!("{:?}", overridden_prefix()));
    cache.get_or_build(
        options,
        || Compiler::find(folder),
        |compiler| {
            let Artifacts { wasm, packages } = compile(&compiler, folder, &target_dir)?;
            let component =
                into_component(fs::read(&wasm).map_err(cannot("read", &wasm))?, folder)?;
            let dep_info = wasm.with_extension("d");
            let dep_info = fs::read_to_string(&dep_info).map_err(cannot("read", &dep_info))?;
            Ok((component, sources::watched(&dep_info, &packages, &target_dir)))
        },
    )
}

pub(super) fn default_target_dir(folder: &Path) -> PathBuf {
    workspace::target_dir(folder, env::var_os("CARGO_TARGET_DIR"))
}

struct Artifacts {
    wasm: PathBuf,
    /// The folders of the plugin and of its path dependencies.
    packages: Vec<PathBuf>,
}

fn compile(compiler: &Compiler, folder: &Path, target_dir: &Path) -> Result<Artifacts, BuildError> {
    let mut cargo = compiler.cargo("build", folder, target_dir);
    cargo.args(["--lib", "--quiet", "--color=never", "--message-format=json-render-diagnostics"]);
    // For the source lines of backtraces.
    cargo.env("CARGO_PROFILE_RELEASE_DEBUG", "line-tables-only");
    let output = run(&mut cargo, folder)?;

    let (mut wasm, mut packages) = (None, Vec::new());
    for line in output.stdout.split(|&byte| byte == b'\n') {
        let Ok(message) = serde_json::from_slice::<Value>(line) else { continue };
        let is_local = message["package_id"].as_str().is_some_and(|id| id.starts_with("path+"));
        let package = message["manifest_path"].as_str().and_then(|path| Path::new(path).parent());
        let (true, Some(package)) = (is_local, package) else { continue };
        packages.push(package.to_owned());
        if package == folder {
            let files = message["filenames"].as_array().into_iter().flatten();
            wasm = files
                .filter_map(Value::as_str)
                .find(|file| file.ends_with(".wasm"))
                .map(PathBuf::from)
                .or(wasm);
        }
    }
    let wasm = wasm.ok_or_else(|| BuildError::NoWasm { folder: folder.into() })?;
    Ok(Artifacts { wasm, packages })
}
