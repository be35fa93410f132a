//! Keeps outputs apart from each other and from what the job is made of.

use crate::PluginSource;
use crate::error::{Problem, quoted};
use crate::paths::real;
use crate::spec::JobSpec;
use heddle_proto::plan::{InputPath, is_url};
use std::path::{Path, PathBuf};

const GLOB_CHARACTERS: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

pub(crate) fn check(spec: &JobSpec, job_file: &Path) -> Result<(), Problem> {
    let inputs: Vec<_> = (spec.vertices.iter())
        .filter_map(|vertex| vertex.input.as_ref())
        .filter_map(|input| Some(Selection::new(input.path.as_ref()?, input.source.follow)))
        .collect();
    let parts = parts_of_job(spec, job_file);
    let mut earlier: Vec<&Path> = Vec::new();
    for output in &spec.outputs {
        let Some(folder) = output.path.value.as_deref().map(Path::new) else { continue };
        let refuse = |relation: &str, other: &Path| {
            let (folder, other) = (quoted(folder.display()), quoted(other.display()));
            Err((output.path)
                .problem(format!("the output {folder} {relation} {other}"))
                .help("give the output a folder of its own"))
        };
        if let Some(other) = earlier.iter().find(|it| holds(it, folder) || holds(folder, it)) {
            return refuse("overlaps the output", other);
        }
        earlier.push(folder);
        if let Some(input) = inputs.iter().find(|input| holds(folder, &input.root)) {
            return refuse("would replace the input", &input.root);
        }
        if let Some(input) = inputs.iter().find(|input| input.followed && input.may_reach(folder)) {
            return refuse("would be read back as part of the followed input", &input.root);
        }
        if !output.overwrite {
            continue;
        }
        if let Some(input) = inputs.iter().find(|input| input.may_reach(folder)) {
            return refuse("would overwrite part of the input", &input.root);
        }
        if let Some((what, path)) = parts.iter().find(|(_, path)| holds(folder, path)) {
            return refuse(&format!("would overwrite {what}"), path);
        }
    }
    Ok(())
}

/// `Path::starts_with` for real paths, by bytes, since every pair of outputs is compared.
fn holds(folder: &Path, path: &Path) -> bool {
    let folder = folder.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(folder);
    matches!(rest, Some([] | [b'/', ..]))
}

fn parts_of_job(spec: &JobSpec, job_file: &Path) -> Vec<(&'static str, PathBuf)> {
    let plugins = spec.plugins.values().filter_map(|source| match &source.value {
        PluginSource::Stock => None,
        PluginSource::Component(path) | PluginSource::Folder(path) => Some(path.clone()),
    });
    ([job_file.to_owned(), real(job_file)].map(|path| ("the job file", path)).into_iter())
        .chain(plugins.map(|path| ("the plugin", path)))
        .chain(spec.side_files.values().map(|path| ("the side file", path.value.clone())))
        .collect()
}

/// An input path, divided where its first glob character is.
struct Selection<'a> {
    root: PathBuf,
    patterns: Vec<&'a str>,
    followed: bool,
}

impl<'a> Selection<'a> {
    fn new(path: &'a InputPath, followed: bool) -> Self {
        let (base, written) = (Path::new(&path.base), path.written.as_str());
        let glob = written.find(GLOB_CHARACTERS).filter(|_| !base.join(written).exists());
        let root_len =
            glob.map_or(written.len(), |glob| written[..glob].rfind('/').map_or(0, |at| at + 1));
        let (root, patterns) = written.split_at(root_len);
        let patterns = patterns.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let root =
            if is_url(root) { root.trim_end_matches('/').into() } else { real(&base.join(root)) };
        Self { root, patterns, followed }
    }

    /// Whether a file in `folder` might be selected. In doubt it is.
    fn may_reach(&self, folder: &Path) -> bool {
        let Ok(below) = folder.strip_prefix(&self.root) else { return false };
        let mut patterns = self.patterns.iter().take_while(|pattern| **pattern != "**").fuse();
        below.iter().map(|name| name.to_string_lossy()).all(|name| match patterns.next() {
            Some(pattern) => may_match(pattern, &name),
            None => !heddle_proto::plan::is_hidden(name.as_bytes()),
        })
    }
}

/// Compares only what comes before and after the glob characters.
fn may_match(pattern: &str, name: &str) -> bool {
    match (pattern.split_once(GLOB_CHARACTERS), pattern.rsplit_once(GLOB_CHARACTERS)) {
        (Some((start, _)), Some((_, end))) => name.starts_with(start) && name.ends_with(end),
        _ => pattern == name,
    }
}
