//! Streaming jobs for tests, and ways to wait on them.

use super::{Cluster, Project, wait_for};
use serde_json::Value;
use std::ops::Range;

/// Follows `data`, whose lines are `TIME KEY NUMBER`, and writes each key's running count to `out`.
pub(crate) const TALLY: &str = r#"
name = "tally"
params = { tasks = 2, output = "out", groups = 128, interval = "50ms" }
stream = { interval = "${interval}", key_groups = "${groups}" }

[vertex.read]
processor = "testing.stamp"
parallelism = "${tasks}"
input = { path = "data", follow = true, discover_every = "20ms" }

[vertex.tally]
processor = "testing.tally"
parallelism = "${tasks}"
from.read = { route = "hash" }
output = { path = "${output}" }
"#;

const KEYS: u64 = 7;

/// Input for [`TALLY`].
pub(crate) fn events(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number} k{} {number}\n", number % KEYS)).collect()
}

/// What [`TALLY`] writes for these, once it has read all before them.
pub(crate) fn tallies(numbers: Range<u64>) -> Vec<String> {
    let mut lines: Vec<_> =
        numbers.map(|it| format!("k{}\t{}", it % KEYS, it / KEYS + 1)).collect();
    lines.sort();
    lines
}

impl Project {
    /// [`TALLY`], with these in `data/a`.
    pub(crate) fn tally(numbers: Range<u64>) -> Self {
        let project = Self::with_job(TALLY);
        project.file("data/a", events(numbers));
        project
    }

    /// Waits until as many lines are committed as are expected, and then compares them.
    #[track_caller]
    pub(crate) fn comes_to_hold(&self, folder: &str, expected: &[impl AsRef<str>]) {
        let enough = || Some(self.committed(folder)).filter(|it| it.len() >= expected.len());
        let expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        assert_eq!(wait_for("the output", enough), expected);
    }
}

impl Cluster<'_> {
    #[track_caller]
    pub(crate) fn status(&self, id: &str) -> Value {
        self.heddle(&["status", id, "--json"]).succeeds().json()
    }

    /// Returns once a checkpoint that began after this call has been committed.
    #[track_caller]
    pub(crate) fn pass_a_checkpoint(&self, id: &str) {
        let completed = || self.status(id)["stream"]["completed_checkpoints"].as_u64().unwrap();
        let before = completed();
        wait_for("a checkpoint", || (completed() >= before + 3).then_some(()));
    }
}
