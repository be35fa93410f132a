//! Lists the paths whose change, or appearance, calls for a new build.

use super::workspace;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const PACKAGE_FILES: [&str; 2] = ["Cargo.toml", "build.rs"];
const WORKSPACE_FILES: [&str; 2] = ["Cargo.toml", "Cargo.lock"];
/// cargo and rustup look for these in every folder above the package.
const INHERITED_FILES: [&str; 2] = [".cargo/config.toml", "rust-toolchain.toml"];

pub(super) fn watched(
    dep_info: &str,
    packages: &[PathBuf],
    target_dir: &Path,
) -> BTreeSet<PathBuf> {
    let mut watched = BTreeSet::new();
    for source in prerequisites(dep_info.lines().next().unwrap_or_default()) {
        // Bindings are made from a whole folder, so a new file there matters too.
        if source.extension().is_some_and(|extension| extension == "wit") {
            watched.extend(source.parent().map(Path::to_owned));
        }
        add_tree(source, target_dir, &mut watched);
    }
    for package in packages {
        let root = workspace::root(package);
        watched.extend(PACKAGE_FILES.map(|name| package.join(name)));
        watched.extend(WORKSPACE_FILES.map(|name| root.join(name)));
        watched
            .extend(package.ancestors().flat_map(|dir| INHERITED_FILES.map(|name| dir.join(name))));
    }
    watched
}

/// A build script may watch a whole folder. What the build itself generates is no source.
fn add_tree(path: PathBuf, target_dir: &Path, watched: &mut BTreeSet<PathBuf>) {
    if path.starts_with(target_dir) {
        return;
    }
    if !path.is_symlink() {
        for entry in path.read_dir().into_iter().flatten().flatten() {
            add_tree(entry.path(), target_dir, watched);
        }
    }
    watched.insert(path);
}

/// Reads a Makefile rule, `OUTPUT: SOURCE...`, in which only spaces are escaped.
pub(super) fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let rule = rule.replace("\\ ", "\0");
    rule.split(' ')
        .skip(1)
        .filter(|path| !path.is_empty())
        .map(|path| path.replace('\0', " ").into())
        .collect()
}
