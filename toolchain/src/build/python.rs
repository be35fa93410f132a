//! Packs `src/plugin.py`, the SDK and the plugin's dependencies with an interpreter.

use super::cache::Cache;
use super::{BuildError, BuildOptions, Built, build_folder, cannot, files_below, name_for, run};
use crate::{Componentize, Language, kit};
use std::fs;
use std::path::Path;
use toml::Table;

pub(super) const MANIFEST: &str = "pyproject.toml";

pub(super) fn build(folder: &Path, options: &BuildOptions) -> Result<Built, BuildError> {
    options.unpack(Language::Python, folder)?;
    let requirements = requirements(folder)
        .map_err(|output| BuildError::Dependencies { folder: folder.into(), output })?;
    let copy = folder.join(kit::FOLDER);
    let (source, sdk, wit) = (folder.join("src"), copy.join("sdk/python"), copy.join("wit"));
    // By content and not by time, since no two builds are alike and each must be compiled anew.
    let recipe = || {
        let files = [&source, &sdk, &wit].into_iter().flat_map(|part| files_below(part));
        let digests: Vec<_> = files.map(|file| (name_for(fs::read(&file).ok()), file)).collect();
        name_for((digests, &requirements))
    };
    let before = recipe();
    let cache = Cache::new(&build_folder(folder), folder, &before);
    cache.get_or_build(options, Componentize::find, |tool| {
        let (packages, scratch) = (copy.join("packages"), build_folder(folder).join("scratch"));
        install(&tool, &requirements, &packages, folder)?;
        // An empty environment, so that what this machine happens to have installed stays out.
        let environment = scratch.join("environment");
        renew(&scratch)?;
        renew(&environment.join("lib/site-packages"))?;

        let (mut command, wasm) = (tool.command(), scratch.join("plugin.wasm"));
        command.env("VIRTUAL_ENV", environment).args(["--quiet", "--world", "heddle:python/sdk"]);
        command.arg("--wit-path").arg(&wit).arg("--wit-path").arg(sdk.join("world.wit"));
        command.args(["componentize", "heddle_main", "--output"]).arg(&wasm);
        // The SDK knows these by their order.
        for path in [&source, &sdk, &packages, &scratch] {
            command.arg("--python-path").arg(path);
        }
        run(&mut command, folder).map_err(|error| {
            match fs::read_to_string(scratch.join("error.txt")) {
                Ok(output) => BuildError::Compile { folder: folder.into(), output },
                Err(_) => error,
            }
        })?;
        let component = fs::read(&wasm).map_err(cannot("read", &wasm))?;
        renew(&scratch)?;
        // The cache keeps nothing whose watched files changed meanwhile.
        let edited = if recipe() == before { Vec::new() } else { files_below(&source) };
        Ok((component, edited.into_iter().collect()))
    })
}

fn requirements(folder: &Path) -> Result<Vec<String>, String> {
    let text = match fs::read_to_string(folder.join(MANIFEST)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        text => text.map_err(|error| format!("cannot read {MANIFEST}: {error}"))?,
    };
    let manifest: Table = text.parse().map_err(|error| format!("{MANIFEST}: {error}"))?;
    let listed = manifest.get("project").and_then(|project| project.get("dependencies"));
    listed.map_or(Ok(Vec::new()), |listed| listed.clone().try_into()).map_err(|_| {
        format!("`dependencies` in {MANIFEST} must be a list of texts, such as [\"idna==3.10\"]")
    })
}

/// Makes `packages` hold just these, unless it does.
fn install(
    tool: &Componentize,
    requirements: &[String],
    packages: &Path,
    folder: &Path,
) -> Result<(), BuildError> {
    let (receipt, listed) = (packages.join(".requirements"), requirements.join("\n"));
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == listed) {
        return Ok(());
    }
    renew(packages)?;
    if !requirements.is_empty() {
        let mut pip = tool.pip();
        pip.args(["install", "--quiet", "--no-compile", "--no-user", "--target"]).arg(packages);
        pip.args(["--only-binary=:all:", "--platform=any", "--implementation=py", "--abi=none"]);
        pip.args(["--python-version", Componentize::PYTHON_VERSION, "--"]).args(requirements);
        run(&mut pip, folder).map_err(|error| match error {
            BuildError::Compile { folder, output } => {
                let fix = "list only packages that have a pure-Python wheel (`py3-none-any`)";
                BuildError::Dependencies { folder, output: format!("{output}\nfix: {fix}") }
            }
            other => other,
        })?;
    }
    fs::write(&receipt, listed).map_err(cannot("write", &receipt))
}

fn renew(folder: &Path) -> Result<(), BuildError> {
    if folder.exists() {
        fs::remove_dir_all(folder).map_err(cannot("empty", folder))?;
    }
    fs::create_dir_all(folder).map_err(cannot("make", folder))
}
