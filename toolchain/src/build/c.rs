//! Compiles every C file under `src` with the SDK's own, and wraps the module as a component.

use super::cache::Cache;
use super::{BuildError, BuildOptions, Built, sources};
use super::{build_folder, cannot, files_below, into_component, not_component, run};
use crate::{Clang, Language, kit};
use std::collections::BTreeSet;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use wit_component::{StringEncoding, embed_component_metadata};

/// One flag on each line, as clangd reads them too.
pub(super) const FLAGS: &str = "compile_flags.txt";
const COMPILING: [&str; 4] = ["-O2", "-g", "-msimd128", "-Werror=implicit-function-declaration"];
/// With the stack first, overflowing it traps and overwrites nothing.
const LINKING: [&str; 3] =
    ["-mexec-model=reactor", "-Wl,--stack-first", "-Wl,-z,stack-size=1048576"];

pub(super) fn build(folder: &Path, options: &BuildOptions) -> Result<Built, BuildError> {
    options.unpack(Language::C, folder)?;
    let (sdk, scratch) = (Path::new(kit::FOLDER).join("sdk/c"), build_folder(folder));
    // Relative, so that messages and backtraces are short.
    let files: Vec<PathBuf> = ([Path::new("src"), &sdk].into_iter())
        .flat_map(|part| files_below(&folder.join(part)))
        .filter(|file| file.extension().is_some_and(|extension| extension == "c"))
        .filter_map(|file| Some(file.strip_prefix(folder).ok()?.to_owned()))
        .collect();
    let cache = Cache::new(&scratch, folder, format_args!("{files:?}"));
    cache.get_or_build(options, Clang::find, |clang| {
        let flags = fs::read_to_string(folder.join(FLAGS)).unwrap_or_default();
        let flags = flags.trim_start_matches('\u{feff}').lines().map(str::trim);
        let flags: Vec<_> = flags.filter(|flag| !flag.is_empty()).collect();
        let clang = || {
            let mut command = clang.command();
            command.args(COMPILING).arg("-I").arg(&sdk).args(&flags).args(&files);
            command
        };
        let wasm = scratch.join("module.wasm");
        run(clang().args(LINKING).arg("-o").arg(&wasm), folder)?;
        let mut module = fs::read(&wasm).map_err(cannot("read", &wasm))?;
        let contract = [Path::new(kit::FOLDER).join("wit"), sdk.join("world.wit")];
        let contract = contract.map(|path| folder.join(path));
        describe_types(&mut module, &contract).map_err(|cause| not_component(folder, cause))?;

        let rules = run(clang().arg("-MM"), folder)?.stdout;
        let rules = String::from_utf8_lossy(&rules).replace("\\\n", " ");
        let included = rules.lines().flat_map(sources::prerequisites);
        let mut watched: BTreeSet<_> = included.map(|file| folder.join(file)).collect();
        watched.extend(contract.into_iter().chain([folder.join(FLAGS)]));
        Ok((into_component(module, folder)?, watched))
    })
}

/// Adds the section that tells the types of the module's imports and exports.
fn describe_types(module: &mut Vec<u8>, [wit, world]: &[PathBuf; 2]) -> Result<(), Box<dyn Error>> {
    let mut resolve = wit_parser::Resolve::default();
    resolve.push_path(wit)?;
    let (package, _) = resolve.push_path(world)?;
    let world = resolve.select_world(&[package], None)?;
    Ok(embed_component_metadata(module, &resolve, world, StringEncoding::UTF8)?)
}
