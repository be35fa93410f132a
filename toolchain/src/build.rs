//! Runs cargo on a plugin's folder, unless the last result still stands.

mod cache;
mod sources;
mod workspace;

use crate::{Compiler, MissingCompiler};
use cache::Cache;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[derive(Default)]
pub struct BuildOptions<'a> {
    /// cargo's target directory for the plugin, used as given.
    ///
    /// By default, the members of a `plugins/` workspace that sits in a host workspace share
    /// `guests` in the host's target directory. Any other plugin is built in `target/guests` of its
    /// own workspace, or in a folder of its own under `CARGO_TARGET_DIR`.
    pub target_dir: Option<PathBuf>,
    /// Called once before anything slow starts, and not at all if the plugin is up to date.
    pub on_build: Option<&'a dyn Fn()>,
}

pub struct Built {
    pub component: Vec<u8>,
    /// The files that the component was made from, as a build script's `rerun-if-changed` needs.
    pub sources: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    #[error(
        "{folder} is not a plugin's source folder: it has no Cargo.toml\n\
         fix: name the folder that holds the plugin's Cargo.toml, or a built .wasm file"
    )]
    NoManifest { folder: PathBuf },
    #[error(transparent)]
    MissingCompiler(#[from] MissingCompiler),
    #[error("the plugin in {folder} does not compile:\n{output}")]
    Compile { folder: PathBuf, output: String },
    #[error(
        "the package in {folder} builds no .wasm file\n\
         fix: add `crate-type = [\"cdylib\"]` under [lib] in its Cargo.toml"
    )]
    NoWasm { folder: PathBuf },
    #[error("the module built from {folder} cannot be made into a component: {cause}")]
    NotComponent { folder: PathBuf, cause: String },
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

/// Builds the Rust package in `folder` into a component, in release and with SIMD.
///
/// Blocks while another process builds into the same target directory.
pub fn build_plugin(folder: &Path, options: &BuildOptions) -> Result<Built, BuildError> {
    let folder = &folder.canonicalize().map_err(cannot("open the plugin folder", folder))?;
    if !folder.join("Cargo.toml").is_file() {
        return Err(BuildError::NoManifest { folder: folder.clone() });
    }
    let target_dir = options
        .target_dir
        .clone()
        .unwrap_or_else(|| workspace::target_dir(folder, env::var_os("CARGO_TARGET_DIR")));
    let target_dir = std::path::absolute(&target_dir).map_err(cannot("find", &target_dir))?;
    let cache = Cache::new(&target_dir, folder);
    if let Some(built) = cache.load() {
        return Ok(built);
    }

    let compiler = Compiler::find(folder)?;
    if let Some(on_build) = options.on_build {
        on_build();
    }
    let lock = cache.lock().map_err(cannot("write to the target directory", &target_dir))?;
    // Whoever held the lock may have built this very plugin.
    if let Some(built) = cache.load() {
        return Ok(built);
    }

    let Artifacts { wasm, packages } = compile(&compiler, folder, &target_dir)?;
    let component = into_component(fs::read(&wasm).map_err(cannot("read", &wasm))?, folder)?;
    let dep_info = wasm.with_extension("d");
    let dep_info = fs::read_to_string(&dep_info).map_err(cannot("read", &dep_info))?;
    let watched = sources::watched(&dep_info, &packages, &target_dir);
    cache.store(&lock, watched, component).map_err(cannot("write to", &target_dir))
}

struct Artifacts {
    wasm: PathBuf,
    /// The folders of the plugin and of its path dependencies.
    packages: Vec<PathBuf>,
}

fn compile(compiler: &Compiler, folder: &Path, target_dir: &Path) -> Result<Artifacts, BuildError> {
    let output = (compiler.cargo("build", folder, target_dir))
        .args(["--lib", "--quiet", "--color=never", "--message-format=json-render-diagnostics"])
        .output()
        .map_err(cannot("start cargo in", folder))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr).trim_end().to_owned();
        let output =
            if said.is_empty() { format!("cargo ended with {}", output.status) } else { said };
        return Err(BuildError::Compile { folder: folder.into(), output });
    }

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

/// Wraps a core module, which is what `wasm32-unknown-unknown` yields. A component passes as it is.
fn into_component(wasm: Vec<u8>, folder: &Path) -> Result<Vec<u8>, BuildError> {
    const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";
    if !wasm.starts_with(CORE_MODULE_HEADER) {
        return Ok(wasm);
    }
    (wit_component::ComponentEncoder::default().validate(true).module(&wasm))
        .and_then(|mut encoder| encoder.encode())
        .map_err(|cause| BuildError::NotComponent {
            folder: folder.into(),
            cause: format!("{cause:#}"),
        })
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> BuildError {
    move |cause| BuildError::Io { action, path: path.into(), cause }
}

/// A file name that stands for `path`. It may differ between Rust releases, at the cost of a build.
fn name_for(path: &Path) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(path))
}
