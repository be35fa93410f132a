//! A temporary tree: the job is in `job/`, with a plugin `my.wasm`, and the caller in `caller/`.

use heddle_jobfile::{Error, JobFile, Offer, Options, Plugin, Resolved};
use heddle_proto::BlobHash;
use heddle_proto::plan::JobPlan;
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;

/// One vertex, which copies the parameter `input` to the parameter `output`.
pub(crate) const COPY: &str = r#"
params = { input = "data", output = "out" }
[vertex.copy]
processor = "stock.pass"
input = { path = "${input}" }
output = { path = "${output}" }
"#;

pub(crate) struct Tree {
    root: TempDir,
    pub(crate) options: Options,
}

impl Tree {
    pub(crate) fn new() -> Self {
        let mut tree = Self { root: TempDir::new().unwrap(), options: Options::default() };
        tree.options.caller = tree.path("caller").into();
        tree.write("caller/note", "");
        tree.write("job/my.wasm", "");
        tree
    }

    pub(crate) fn set(mut self, name: &str, value: &str) -> Self {
        self.options.params.push((name.into(), value.into()));
        self
    }

    pub(crate) fn overwriting(mut self) -> Self {
        self.options.overwrite = true;
        self
    }

    pub(crate) fn path(&self, path: &str) -> String {
        self.root.path().canonicalize().unwrap().join(path).to_str().unwrap().into()
    }

    pub(crate) fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = PathBuf::from(self.path(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub(crate) fn load(&self, text: impl AsRef<[u8]>) -> Result<JobFile, Error> {
        self.write("job/job.toml", text);
        JobFile::load("../job/job.toml".as_ref(), self.options.clone())
    }

    pub(crate) fn try_plan(&self, text: impl AsRef<[u8]>) -> Result<JobPlan, Error> {
        let file = self.load(text)?;
        let hash = |name: &str| BlobHash::of(name.as_bytes());
        let plugin = |name| Plugin { component: hash(name), offers: offers() };
        file.plan(&Resolved {
            plugins: file.plugins().map(|(name, _)| (name.into(), plugin(name))).collect(),
            side_files: file.side_files().map(|(name, _)| (name.into(), hash(name))).collect(),
            stdout_folder: None,
        })
    }

    #[track_caller]
    pub(crate) fn plan(&self, text: impl AsRef<[u8]>) -> JobPlan {
        self.try_plan(text).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Asserts that the job is refused with a message that has each of `parts` in it.
    #[track_caller]
    pub(crate) fn refuses(&self, text: impl AsRef<[u8]>, parts: &[&str]) -> Error {
        let error = self.try_plan(text).expect_err(parts[0]);
        let message = error.to_string();
        for part in parts {
            assert!(message.contains(part), "no `{part}` in:\n{message}");
        }
        error
    }
}

/// What every plugin offers.
fn offers() -> Vec<Offer> {
    let offer = |name: &str, kind: &str, traits: &[&str]| Offer {
        name: name.into(),
        kind: kind.into(),
        traits: traits.iter().map(|&it| it.into()).collect(),
    };
    vec![
        offer("pass", "processor", &["streaming"]),
        offer("call", "processor", &["async", "streaming"]),
        offer("count", "processor", &["grouped"]),
        offer("files", "initializer", &[]),
        offer("files", "committer", &["streaming"]),
        offer("waves", "manager", &[]),
    ]
}
