//! The SDKs, the contract and the templates, which the `heddle` binary carries so that a project
//! needs no checkout and no registry.

use crate::Language;
use crate::build::files_below;
use std::path::{Path, PathBuf};
use std::{fs, io, process};
use toml::{Table, Value};

/// Where a project gets its copy, which is never checked in.
pub(crate) const FOLDER: &str = ".heddle";

/// Where each part is in the repository, and in the kit. The Rust SDK finds `wit` two folders up.
const PARTS: [(&str, &str); 5] = [
    ("wit", "wit"),
    ("plugins/sdk/src", "sdk/rust/src"),
    ("plugins/python", "sdk/python"),
    ("plugins/c", "sdk/c"),
    ("plugins/templates", "templates"),
];
const WORKSPACE_MANIFEST: &str = "plugins/Cargo.toml";
const SDK_MANIFEST: &str = "plugins/sdk/Cargo.toml";
const LOCK_FILE: &str = "plugins/Cargo.lock";

/// Paths, each with its text.
#[derive(Clone, Copy, Default)]
pub struct Kit(pub &'static [(&'static str, &'static str)]);

impl Kit {
    /// For a build script: a kit as a Rust expression, and the paths that it was made from.
    pub fn source_code(repository: &Path) -> io::Result<(String, Vec<PathBuf>)> {
        let read = |path| fs::read_to_string(repository.join(path));
        let parse = |path| read(path)?.parse::<Table>().map_err(io::Error::other);
        let manifest = standalone(parse(SDK_MANIFEST)?, &parse(WORKSPACE_MANIFEST)?);
        let mut files = vec![
            ("sdk/rust/Cargo.toml".into(), manifest.to_string()),
            // A new project starts with the versions that the SDK is tested with.
            ("templates/rust/Cargo.lock".into(), read(LOCK_FILE)?),
        ];
        for (from, to) in PARTS {
            let folder = repository.join(from);
            for file in files_below(&folder) {
                let name = file.strip_prefix(&folder).map_err(io::Error::other)?;
                files.push((Path::new(to).join(name), fs::read_to_string(&file)?));
            }
        }
        let sources = PARTS.map(|(from, _)| from).into_iter();
        let sources = sources.chain([WORKSPACE_MANIFEST, SDK_MANIFEST, LOCK_FILE]);
        Ok((format!("Kit(&{files:?})"), sources.map(|path| repository.join(path)).collect()))
    }

    /// The files below a folder of the kit, relative to it.
    pub(crate) fn below(self, folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        let relative = move |path: &'static str| path.strip_prefix(folder)?.strip_prefix('/');
        self.0.iter().filter_map(move |&(path, text)| Some((relative(path)?, text)))
    }

    /// Brings a project's copy of its SDK up to date. A file that is so already keeps its time.
    pub(crate) fn unpack(self, language: Language, project: &Path) -> io::Result<()> {
        let copy = project.join(FOLDER);
        write_if_changed(&copy.join(".gitignore"), "*\n")?;
        for part in ["wit", &format!("sdk/{}", language.name())] {
            let folder = copy.join(part);
            let mut stale = files_below(&folder);
            for (name, text) in self.below(part) {
                let path = folder.join(name);
                write_if_changed(&path, text)?;
                stale.retain(|other| *other != path);
            }
            for path in stale {
                // Another process may be unpacking too.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn write_if_changed(path: &Path, text: &str) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let writer = format!(".{}-{:?}", process::id(), std::thread::current().id());
    let draft = path.with_file_name(writer);
    fs::write(&draft, text)?;
    fs::rename(draft, path)
}

/// A member's manifest with all that it inherits filled in, and without what only its tests need.
fn standalone(mut manifest: Table, root: &Table) -> Table {
    manifest.retain(|section, _| !matches!(section, "dev-dependencies" | "lints"));
    for section in ["package", "dependencies"] {
        let entries = manifest.get_mut(section).and_then(Value::as_table_mut);
        for (name, entry) in entries.into_iter().flatten() {
            let Some(own) = entry.as_table_mut() else { continue };
            if own.remove("workspace").is_none() {
                continue;
            }
            match root["workspace"][section][name].clone() {
                Value::Table(shared) => {
                    for (key, value) in shared {
                        match (own.get_mut(&key), value) {
                            (Some(Value::Array(features)), Value::Array(more)) => {
                                features.extend(more)
                            }
                            (_, value) => drop(own.insert(key, value)),
                        }
                    }
                }
                version if section == "dependencies" => drop(own.insert("version".into(), version)),
                shared => *entry = shared,
            }
        }
    }
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projects_copy_follows_the_binary_and_is_otherwise_left_alone() {
        let project = tempfile::tempdir().unwrap();
        let copy = |name| project.path().join(FOLDER).join(name);
        let modified = |name| fs::metadata(copy(name)).unwrap().modified().unwrap();
        let old = Kit(&[("wit/a.wit", "a"), ("wit/b.wit", "b"), ("sdk/c/x.h", "old")]);
        old.unpack(Language::C, project.path()).unwrap();
        let before = modified("wit/a.wit");

        let new = Kit(&[("wit/a.wit", "a"), ("sdk/c/x.h", "new"), ("sdk/python/y.py", "")]);
        new.unpack(Language::C, project.path()).unwrap();
        assert_eq!(files_below(&copy("")), [copy("sdk/c/x.h"), copy("wit/a.wit")]);
        assert_eq!(fs::read_to_string(copy("sdk/c/x.h")).unwrap(), "new");
        assert_eq!(modified("wit/a.wit"), before);
    }
}
