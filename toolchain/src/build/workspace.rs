//! Where a package's workspace and target directory are, found without starting cargo.

use super::name_for;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use toml::{Table, Value};

/// The folder of the workspace that the package in `folder` belongs to.
pub(super) fn root(folder: &Path) -> PathBuf {
    let named = manifest(folder).and_then(|manifest| {
        folder.join(manifest.get("package")?.get("workspace")?.as_str()?).canonicalize().ok()
    });
    named.unwrap_or_else(|| {
        folder.ancestors().find(|root| claims(root, folder)).unwrap_or(folder).to_owned()
    })
}

/// `configured` is the value of `CARGO_TARGET_DIR`.
pub(super) fn target_dir(folder: &Path, configured: Option<OsString>) -> PathBuf {
    let root = root(folder);
    let host =
        root.parent().filter(|host| root.ends_with("plugins") && host.join("Cargo.toml").is_file());
    match (host, configured.filter(|dir| !dir.is_empty())) {
        // Build scripts and tests run in other folders, so a relative path counts from the host.
        (Some(host), Some(dir)) => host.join(dir).join("guests"),
        (Some(host), None) => host.join("target/guests"),
        // In one directory, cargo takes two workspaces' packages of the same name for each other.
        (None, Some(dir)) => Path::new(&dir).join("guests").join(name_for(&root)),
        (None, None) => root.join("target/guests"),
    }
}

fn claims(root: &Path, package: &Path) -> bool {
    let Some(workspace) = manifest(root).and_then(|mut manifest| manifest.remove("workspace"))
    else {
        return false;
    };
    let lists = |key| {
        let paths = workspace.get(key).and_then(Value::as_array).into_iter().flatten();
        paths.filter_map(Value::as_str).any(|path| package.starts_with(root.join(path)))
    };
    lists("members") || !lists("exclude")
}

/// A manifest that cannot be read is left for cargo to explain.
fn manifest(folder: &Path) -> Option<Table> {
    fs::read_to_string(folder.join("Cargo.toml")).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_of_the_host_share_a_target_directory_and_strangers_do_not() {
        let scratch = tempfile::tempdir().unwrap();
        let host = scratch.path().canonicalize().unwrap();
        for (folder, manifest) in [
            ("", "[workspace]\nexclude = ['examples', 'plugins', 'mine']"),
            ("plugins", "\u{feff}[workspace]\r\nmembers = ['stock', '../examples/*']\r\n"),
            ("plugins/stock", "[package]"),
            ("examples/sort", "package.workspace = '../../plugins'"),
            ("mine/a", "[package]"),
            ("mine/b", "[package]"),
        ] {
            fs::create_dir_all(host.join(folder)).unwrap();
            fs::write(host.join(folder).join("Cargo.toml"), manifest).unwrap();
        }
        let place = |folder, configured: Option<&str>| {
            target_dir(&host.join(folder), configured.map(Into::into))
        };

        for guest in ["plugins/stock", "examples/sort"] {
            assert_eq!(place(guest, None), host.join("target/guests"));
            assert_eq!(place(guest, Some("/builds")), Path::new("/builds/guests"));
            assert_eq!(place(guest, Some("builds")), host.join("builds/guests"));
        }
        assert_eq!(place("mine/a", None), host.join("mine/a/target/guests"));
        assert!(place("mine/a", Some("/builds")).starts_with("/builds"));
        assert_ne!(place("mine/a", Some("/builds")), place("mine/b", Some("/builds")));
    }
}
