//! The places that no job may reach, whatever it is granted.

use crate::folder::real_path;
use heddle_proto::plan::{is_below, is_url};
use std::path::{Path, PathBuf};

/// A process's memory and environment can be read there.
const SYSTEM: [&str; 2] = ["/proc", "/sys"];

#[derive(Clone, Debug)]
pub struct Reserved {
    /// Without links.
    paths: Vec<PathBuf>,
    key_folders: Vec<PathBuf>,
    urls: Vec<String>,
}

impl Default for Reserved {
    fn default() -> Self {
        Self { paths: SYSTEM.map(Into::into).into(), key_folders: Vec::new(), urls: Vec::new() }
    }
}

impl Reserved {
    /// A file, or a folder or `s3://` prefix with all that is below it.
    pub fn add(&mut self, place: impl AsRef<Path>) {
        match place.as_ref().to_str().filter(|text| is_url(text)) {
            Some(url) => self.urls.push(url.into()),
            None => self.paths.extend(std::path::absolute(place).map(|path| real_path(&path))),
        }
    }

    /// An identity file, and every `*.pem` and `*.key` beside it.
    pub fn add_keys(&mut self, identity: impl AsRef<Path>) {
        let Ok(named) = std::path::absolute(identity) else { return };
        for path in [real_path(&named), named] {
            self.key_folders.extend(path.parent().map(real_path));
            self.add(path);
        }
    }

    /// `path` has no links.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        let is_key = path.extension().is_some_and(|it| it == "pem" || it == "key");
        self.paths.iter().any(|reserved| path.starts_with(reserved))
            || (is_key && self.key_folders.iter().any(|it| Some(&**it) == path.parent()))
    }

    /// Whether moving or removing `path` would take something reserved with it.
    pub(crate) fn is_at_or_below(&self, path: &Path) -> bool {
        self.paths.iter().any(|reserved| reserved.starts_with(path))
    }

    pub(crate) fn holds_url(&self, url: &str) -> bool {
        self.urls.iter().any(|reserved| is_below(url, reserved))
    }

    pub(crate) fn is_at_or_below_url(&self, url: &str) -> bool {
        self.urls.iter().any(|reserved| is_below(reserved, url))
    }
}

pub(crate) fn refusal(whole: &str) -> heddle_proto::Failure {
    let message = format!("{whole} belongs to the cluster or the system, so no job may use it");
    heddle_proto::Failure::new(heddle_proto::Code::NOT_GRANTED, message)
        .fix("keep data apart from the cluster's keys, store, plugin cache and work folders")
        .fatal()
}
