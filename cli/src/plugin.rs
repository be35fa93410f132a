//! Gets a plugin's component: from a file, from a source folder, or from this binary.

use crate::job::{Loaded, blocking, open_blob, unreadable};
use crate::terminal;
use bytes::Bytes;
use heddle_jobfile::PluginSource;
use heddle_proto::{Code, Failure};
use heddle_toolchain::{BuildError, BuildOptions, Kit, MissingCompiler, build_plugin};
use std::io::Read;
use std::path::Path;

const STOCK_COMPONENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stock.wasm"));
pub(crate) const KIT: Kit = include!(concat!(env!("OUT_DIR"), "/kit.rs"));

pub(crate) async fn component(name: &str, source: &PluginSource) -> Loaded<Bytes> {
    match source.clone() {
        PluginSource::Stock => Ok(Bytes::from_static(STOCK_COMPONENT)),
        PluginSource::Component(path) => blocking(move || read(&path)).await,
        PluginSource::Folder(folder) => {
            let name = name.to_owned();
            blocking(move || build(&name, &folder)).await
        }
    }
}

/// What a plugin is called that no job file has named.
pub(crate) fn name_at(path: &Path) -> String {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let name = if real.is_dir() { real.file_name() } else { real.file_stem() };
    name.map_or("plugin".into(), |name| name.to_string_lossy().into_owned())
}

pub(crate) fn unusable(name: &str, failure: Failure) -> Failure {
    Failure { message: format!("cannot use the plugin `{name}`: {}", failure.message), ..failure }
}

fn build(name: &str, folder: &Path) -> Loaded<Bytes> {
    let announce = || terminal::note(&format!("Building plugin `{name}` in {}", folder.display()));
    let options = BuildOptions { target_dir: None, on_build: Some(&announce), kit: Some(KIT) };
    match build_plugin(folder, &options) {
        Ok(built) => Ok(built.component),
        Err(BuildError::MissingCompiler(MissingCompiler { cause, fix })) => {
            let message = format!("cannot build the plugin `{name}`: {cause}");
            Err(Failure::new(Code::NO_TOOLCHAIN, message).fix(fix))
        }
        Err(error) => Err(Failure::new(Code::BAD_PLUGIN, error.to_string())),
    }
}

fn read(path: &Path) -> Loaded<Bytes> {
    let mut bytes = Vec::new();
    open_blob(path)?.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    Ok(bytes.into())
}
