//! Runs the real binary as a user would, in a temporary folder.

mod cluster;
pub(crate) mod kafka;
mod process;
mod project;
pub(crate) mod server;
pub(crate) mod service;
pub(crate) mod stream;

pub(crate) use cluster::Cluster;
pub(crate) use process::{Outcome, Process, Signal};
pub(crate) use project::Project;

use heddle_toolchain::{BuildOptions, build_plugin};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// Only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A path in the repository.
pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The component built from `plugins/testing`.
pub(crate) fn testing_plugin() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| build_guest("testing"))
}

/// Without WASI, what a guest prints goes nowhere.
pub(crate) fn guests_can_print() -> bool {
    let (component, import) = (std::fs::read(testing_plugin()).unwrap(), b"wasi:cli/stdout");
    component.windows(import.len()).any(|window| window == import)
}

/// The component built from `plugins/testing-raw`.
pub(crate) fn raw_plugin() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| build_guest("testing-raw"))
}

/// A component with one name replaced everywhere by another of the same length.
pub(crate) fn renamed(component: &Path, old: &str, new: &str) -> Vec<u8> {
    let (mut bytes, mut from) = (std::fs::read(component).unwrap(), 0);
    while let Some(at) = bytes[from..].windows(old.len()).position(|it| it == old.as_bytes()) {
        from += at + old.len();
        bytes[from - old.len()..from].copy_from_slice(new.as_bytes());
    }
    bytes
}

fn build_guest(name: &str) -> PathBuf {
    let built = build_plugin(&repository("plugins").join(name), &BuildOptions::default())
        .unwrap_or_else(|error| panic!("{error}"));
    // Renamed into place, since another run of the tests may be reading it.
    let draft = tempfile::NamedTempFile::new_in(shared_folder()).unwrap();
    std::fs::write(&draft, &built.component).unwrap();
    let hash = heddle_proto::BlobHash::of(&built.component);
    let path = shared_folder().join(format!("{name}-{hash}.wasm"));
    draft.persist(&path).unwrap();
    path
}

/// Outlives the tests, so that each plugin is compiled once.
pub(crate) fn shared_folder() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// Asks `check` again and again until it gives a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    poll(check).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(value) = check() {
            return Some(value);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    None
}

/// A job that passes the lines of `data` through one vertex, `work`, to `out`. Both paths are
/// parameters. `config` is the inside of an inline table.
pub(crate) fn one_vertex_job(processor: &str, config: &str) -> String {
    format!(
        r#"
        name = "sample"
        params = {{ input = "data", output = "out" }}

        [vertex.work]
        processor = "{processor}"
        config = {{ {config} }}
        input = {{ path = "${{input}}" }}
        output = {{ path = "${{output}}" }}
        "#
    )
}
