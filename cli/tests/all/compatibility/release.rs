//! A copy of one release's fixtures, in a temporary folder.

use crate::support::{Cluster, Project, repository};
use serde_json::Value;
use std::fs;
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64;

/// How the store's files start that end in a checksum of all the rest.
const SEALED: &[u8] = b"HEDL";

pub(super) struct Release {
    pub(super) project: Project,
}

impl Release {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let entries = repository("cli/tests/fixtures").read_dir().unwrap();
        let mut folders = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        folders.retain(|folder| !folder.ends_with("next"));
        assert!(!folders.is_empty(), "no release is kept; run `cargo xtask fixtures`");
        folders.into_iter().map(|folder| Self::restore(&folder))
    }

    /// The folder in which the store was made becomes the project's. Their paths are equally long,
    /// so no other byte moves, and nothing here reads a format through the code under test.
    fn restore(folder: &Path) -> Self {
        eprintln!("with the fixtures in {}", folder.display());
        let origin = fs::read_to_string(folder.join("origin.txt")).unwrap();
        let origin = origin.trim_end().as_bytes();
        let project = Project::of_length(origin.len());
        let here = project.path("");
        let here = &here.as_os_str().as_encoded_bytes()[..origin.len()];
        for name in project.files(folder.to_str().unwrap()) {
            let mut bytes = fs::read(folder.join(&name)).unwrap();
            while let Some(at) = bytes.windows(origin.len()).position(|it| it == origin) {
                bytes[at..][..here.len()].copy_from_slice(here);
                if bytes.starts_with(SEALED) {
                    let (covered, checksum) = bytes.split_last_chunk_mut().unwrap();
                    *checksum = xxh3_64(covered).to_le_bytes();
                }
            }
            if let Some(key) = name.strip_prefix("identities/") {
                project.file(&format!("_cluster/{key}"), &bytes);
            }
            let home = if name.starts_with("store/") { "_cluster/" } else { "" };
            project.file(&format!("{home}{name}"), bytes);
        }
        Self { project }
    }

    pub(super) fn text(&self, file: &str) -> String {
        fs::read_to_string(self.project.path(file)).unwrap()
    }

    /// The id of the stored job whose file has this name.
    pub(super) fn job(&self, name: &str) -> String {
        let ids: Value = serde_json::from_str(&self.text("jobs.json")).unwrap();
        ids[name].as_str().unwrap().to_owned()
    }

    /// On the release's store, with its identities.
    pub(super) fn cluster(&self) -> Cluster<'_> {
        let mut cluster = Cluster::open(&self.project, 0, &["--http", "0"]);
        cluster.add_worker(&["--slots", "8", "--host", "fixture"]);
        cluster.wait_for_workers(1);
        cluster
    }
}
