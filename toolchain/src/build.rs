//! Builds a plugin's folder, unless the last result still stands.

mod c;
mod cache;
mod python;
mod rust;
mod sources;
mod workspace;

use crate::{Kit, Language, MissingCompiler, kit};
use bytes::Bytes;
use cache::Cache;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};

/// Deep enough for any source tree, and an end to a loop of links.
const FOLDER_DEPTH: usize = 16;

#[derive(Default)]
pub struct BuildOptions<'a> {
    /// cargo's target directory for a Rust plugin, used as given.
    ///
    /// By default, the members of a `plugins/` workspace that sits in a host workspace share
    /// `guests` in the host's target directory. Any other plugin is built in `target/guests` of its
    /// own workspace, or in a folder of its own under `CARGO_TARGET_DIR`.
    pub target_dir: Option<PathBuf>,
    /// Called once before anything slow starts, and not at all if the plugin is up to date.
    pub on_build: Option<&'a dyn Fn()>,
    /// Replaces the project's copy of its SDK. Without it, that copy is used as it is.
    pub kit: Option<Kit>,
}

pub struct Built {
    pub component: Bytes,
    /// The files that the component was made from, as a build script's `rerun-if-changed` needs.
    pub sources: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    #[error(
        "{folder} is not a plugin's source folder: it has no Cargo.toml, src/plugin.py or \
         src/plugin.c\n\
         fix: name the folder that holds one of them, or start one with `heddle new`"
    )]
    NoManifest { folder: PathBuf },
    #[error(transparent)]
    MissingCompiler(#[from] MissingCompiler),
    #[error("the plugin in {folder} does not compile:\n{output}")]
    Compile { folder: PathBuf, output: String },
    #[error("the dependencies of the plugin in {folder} cannot be installed:\n{output}")]
    Dependencies { folder: PathBuf, output: String },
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

/// Builds the plugin in `folder` into a component, optimised and with SIMD.
///
/// Blocks while another process builds into the same target directory.
pub fn build_plugin(folder: &Path, options: &BuildOptions) -> Result<Built, BuildError> {
    let folder = &folder.canonicalize().map_err(cannot("open the plugin folder", folder))?;
    match Language::of(folder) {
        Some(Language::Rust) => rust::build(folder, options),
        Some(Language::Python) => python::build(folder, options),
        Some(Language::C) => c::build(folder, options),
        None => Err(BuildError::NoManifest { folder: folder.clone() }),
    }
}

/// The files that a person edits to change the plugin in `folder`, even while it does not build.
pub fn edited_files(folder: &Path) -> Vec<PathBuf> {
    let target_dir = match Language::of(folder) {
        Some(Language::Rust) => rust::default_target_dir(folder),
        _ => build_folder(folder),
    };
    let mut files = Cache::new(&target_dir, folder, "").sources().unwrap_or_default();
    files.extend(files_below(&folder.join("src")));
    files.extend(["Cargo.toml", python::MANIFEST, c::FLAGS].map(|name| folder.join(name)));
    let copy = folder.join(kit::FOLDER);
    files
        .retain(|file| file.is_file() && !file.ends_with("Cargo.lock") && !file.starts_with(&copy));
    files
}

impl BuildOptions<'_> {
    fn unpack(&self, language: Language, project: &Path) -> Result<(), BuildError> {
        let unpacked = self.kit.map_or(Ok(()), |kit| kit.unpack(language, project));
        unpacked.map_err(cannot("write the SDK to", &project.join(kit::FOLDER)))
    }
}

/// Where a plugin is built that cargo has no part in.
fn build_folder(folder: &Path) -> PathBuf {
    folder.join(kit::FOLDER).join("build")
}

/// In name order, without hidden files and what editors and Python leave behind.
pub(crate) fn files_below(folder: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![(folder.to_owned(), 0)]);
    while let Some((folder, depth)) = pending.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name());
            if let [b'.' | b'#', ..] | [.., b'~'] | b"__pycache__" = name.as_encoded_bytes() {
                continue;
            }
            if path.is_file() {
                files.push(path);
            } else if depth < FOLDER_DEPTH {
                pending.push((path, depth + 1));
            }
        }
    }
    files.sort();
    files
}

/// Runs a compiler in `folder`. If it fails, the error has its own words.
fn run(compiler: &mut Command, folder: &Path) -> Result<Output, BuildError> {
    let output = compiler.current_dir(folder).stdin(Stdio::null()).output();
    let program = Path::new(compiler.get_program());
    let output = output.map_err(cannot("start", program))?;
    if output.status.success() {
        return Ok(output);
    }
    let mut said = String::from_utf8_lossy(&output.stderr).trim_end().to_owned();
    if said.is_empty() {
        said = format!("{} ended with {}", program.display(), output.status);
    }
    Err(BuildError::Compile { folder: folder.into(), output: said })
}

/// Wraps a core module, as clang and `wasm32-unknown-unknown` yield. A component passes as it is.
fn into_component(wasm: Vec<u8>, folder: &Path) -> Result<Vec<u8>, BuildError> {
    if !wasmparser::Parser::is_core_wasm(&wasm) {
        return Ok(wasm);
    }
    // The adapter is left out unless the module calls WASI 0.1.
    let (name, adapter) =
        (WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER);
    (wit_component::ComponentEncoder::default().validate(true).module(&wasm))
        .and_then(|encoder| encoder.adapter(name, adapter)?.encode())
        .map_err(|cause| not_component(folder, cause))
}

fn not_component(folder: &Path, cause: impl std::fmt::Display) -> BuildError {
    BuildError::NotComponent { folder: folder.into(), cause: format!("{cause:#}") }
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> BuildError + use<> {
    let path = path.to_owned();
    move |cause| BuildError::Io { action, path, cause }
}

/// A file name that stands for `value`. It may differ between Rust releases, at the cost of a build.
fn name_for(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
}
