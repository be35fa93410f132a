//! Makes a new project from a template.

use crate::{Kit, Language};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Marks a template's file that tools must not take for the real thing. `NAME` in it is filled in.
const TEMPLATE_SUFFIX: &str = ".in";
const NAME_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScaffoldError {
    #[error(
        "`{0}` cannot be a project's name\n  \
         fix: use up to {NAME_BYTES} of a-z, A-Z, 0-9, `_` and `-`, from a letter to a letter or digit"
    )]
    BadName(String),
    #[error("`{0}` is the name of a library that the project uses\n  fix: choose another name")]
    TakenName(String),
    #[error("`{0}` already exists, and is not an empty folder\n  fix: choose another name")]
    Exists(PathBuf),
    #[error("cannot write `{path}`: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

/// The project is named for its folder, which must be new, or hold only hidden files.
pub fn new_project(folder: &Path, language: Language, kit: Kit) -> Result<(), ScaffoldError> {
    let failed = |path: &Path| {
        let path = path.to_owned();
        move |cause| ScaffoldError::Io { path, cause }
    };
    let real = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    check_name(&name)?;
    let is_hidden = |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".");
    if folder.exists() && !folder.read_dir().is_ok_and(|found| found.flatten().all(is_hidden)) {
        return Err(ScaffoldError::Exists(folder.into()));
    }

    let own = format!("templates/{}", language.name());
    let mut files = Vec::new();
    for (path, text) in kit.below("templates/common").chain(kit.below(&own)) {
        let template = format!("{path}{TEMPLATE_SUFFIX}");
        files.push(match path.strip_suffix(TEMPLATE_SUFFIX) {
            Some("gitignore") => (".gitignore", text.to_owned()),
            Some(path) => (path, text.replace("NAME", &name)),
            // It only makes the template a member of the repository's workspace.
            None if kit.below(&own).any(|(other, _)| other == template) => continue,
            None => (path, text.to_owned()),
        });
    }
    if language == Language::Rust && matches!(&*name, "heddle" | "heddle-sdk") {
        return Err(ScaffoldError::TakenName(name.into()));
    }
    for (path, text) in files {
        let path = folder.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed(&path))?;
        if !path.exists() {
            fs::write(&path, text).map_err(failed(&path))?;
        }
    }
    kit.unpack(language, folder).map_err(failed(folder))
}

/// What both cargo and pip accept.
fn check_name(name: &str) -> Result<(), ScaffoldError> {
    let is_valid = name.len() <= NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.ends_with(|last: char| last.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '-'));
    if is_valid { Ok(()) } else { Err(ScaffoldError::BadName(name.into())) }
}
