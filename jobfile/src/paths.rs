//! Paths in a job file, and what they are relative to.

use crate::error::{Problem, quoted};
use crate::node::Node;
use crate::suggest::closest;
use heddle_proto::plan::{InputPath, is_url, split_url};
use std::io;
use std::path::{Component, Path, PathBuf};

const MOST_PATH_BYTES: usize = 4096;
/// How much of a folder is searched for a name that was probably meant.
const MOST_NEIGHBOURS: usize = 1000;

/// The folders that a relative path can start from.
pub(crate) struct Bases<'a> {
    pub(crate) job_file: &'a Path,
    pub(crate) caller: &'a Path,
}

impl Bases<'_> {
    pub(crate) fn input(&self, node: &Node) -> Result<InputPath, Problem> {
        let written = written(node)?;
        if written == "-" {
            return Err(node
                .problem("a job cannot read standard input")
                .help("save the data to a file, and give its path"));
        }
        Ok(InputPath { base: as_text(self.base_of(node), node)?, written })
    }

    /// An absolute folder, or `None` for standard output.
    pub(crate) fn output(&self, node: &Node) -> Result<Option<String>, Problem> {
        // `out/${day}` would become the folder that holds every day.
        if let Some(name) = node.empty_name()? {
            let message = format!(
                "the parameter {} is empty, which makes this another folder",
                quoted(&name)
            );
            return Err(node
                .problem(message)
                .help(format!("give it a value: `--set {name}=VALUE`")));
        }
        let written = written(node)?;
        if written == "-" {
            return Ok(None);
        } else if is_url(&written) {
            return Ok(Some(written.trim_end_matches('/').into()));
        }
        let path = real(&self.base_of(node).join(written));
        if path.parent().is_none() {
            return Err(node.problem("the output cannot be `/`").help("name a folder of its own"));
        }
        as_text(&path, node).map(Some)
    }

    /// The absolute path of something that has to be on this machine now. `what` names it.
    pub(crate) fn existing(&self, node: &Node, what: &str) -> Result<PathBuf, Problem> {
        let written = written(node)?;
        if is_url(&written) {
            return Err(node
                .problem(format!("{what} cannot be in a bucket"))
                .help("copy it to this machine"));
        }
        let path = real(&self.base_of(node).join(written));
        match path.metadata() {
            Ok(found) if found.is_file() || found.is_dir() => Ok(path),
            Ok(_) => Err(node.problem(format!("{} is not a plain file", quoted(path.display())))),
            Err(error) => {
                let (name, shown) = (quoted(node.key), quoted(path.display()));
                Err(node
                    .problem(format!("cannot find {what} {name} at {shown}: {}", cause(&error)))
                    .help(advice_for_missing(&path)))
            }
        }
    }

    fn base_of(&self, node: &Node) -> &Path {
        if node.is_from_caller() { self.caller } else { self.job_file }
    }
}

fn written(node: &Node) -> Result<String, Problem> {
    let text = node.text()?;
    let is_scheme = |start: &str| start.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let (problem, help) = if text.is_empty() {
        ("the path is empty", "write `.` for the folder that paths are relative to")
    } else if text.len() > MOST_PATH_BYTES {
        ("the path is over 4096 bytes long", "name the folder, or use a glob")
    } else if text.contains('\0') {
        ("the path has a NUL character", "remove it")
    } else if text == "~" || text.starts_with("~/") {
        ("`~` does not stand for the home folder here", "write the full path")
    } else if is_url(&text) {
        let refuse = |problem: String| node.problem(problem).help("write `s3://BUCKET/FOLDER`");
        return split_url(&text).map_err(refuse).map(|_| text.clone());
    } else if text.split_once("://").is_some_and(|(start, _)| is_scheme(start)) {
        ("the path is a URL, and not of `s3://`", "give a path that the workers can reach")
    } else {
        return Ok(text);
    };
    Err(node.problem(problem).help(help))
}

fn as_text(path: &Path, node: &Node) -> Result<String, Problem> {
    path.to_str().map(str::to_owned).ok_or_else(|| {
        node.problem(format!("the path {} is not valid UTF-8", quoted(path.display())))
            .help("rename the folder")
    })
}

/// An absolute path without `.`, `..` or links, so that two spellings of one place compare equal.
/// The end of it need not exist.
pub(crate) fn real(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            name => {
                real.push(name);
                if real.is_symlink() {
                    real = real.canonicalize().unwrap_or(real);
                }
            }
        }
    }
    real
}

pub(crate) fn cause(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "there is no such file or folder".into(),
        _ => error.to_string(),
    }
}

pub(crate) fn advice_for_missing(path: &Path) -> String {
    let neighbours: Vec<String> = (path.parent().and_then(|folder| folder.read_dir().ok()))
        .into_iter()
        .flatten()
        .take(MOST_NEIGHBOURS)
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match closest(&name, neighbours.iter().map(String::as_str)) {
        Some(meant) if meant != name => format!("did you mean {}?", quoted(meant)),
        _ => "check the path, and that you may read it".into(),
    }
}
