//! Streaming jobs for tests, and ways to wait on them.

use super::{Cluster, Project, wait_for};
use serde_json::Value;
use std::ops::Range;

/// Follows `data`, whose lines are `TIME KEY NUMBER`, and writes each key's running count to `out`.
pub(crate) const TALLY: &str = r#"
name = "tally"
params = { tasks = 2, output = "out", groups = 128, standbys = 0, interval = "50ms" }
stream = { interval = "${interval}", key_groups = "${groups}" }

[vertex.read]
processor = "testing.stamp"
parallelism = "${tasks}"
input = { path = "data", follow = true, discover_every = "20ms" }

[vertex.tally]
processor = "testing.tally"
parallelism = "${tasks}"
standbys = "${standbys}"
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

    /// The worker of each of a vertex's tasks, once so many run.
    #[track_caller]
    pub(crate) fn homes(&self, id: &str, vertex: &str, tasks: usize) -> Vec<u64> {
        wait_for("the tasks to run", || {
            let mut all = self.attempts(id);
            all.retain(|it| it["vertex"] == vertex && it["state"] == "running");
            (all.len() == tasks)
                .then(|| all.iter().map(|it| it["worker"].as_u64().unwrap()).collect())
        })
    }

    /// The worker of each standby, once there are so many and they have all that has been processed.
    #[track_caller]
    pub(crate) fn standbys(&self, id: &str, count: usize) -> Vec<u64> {
        self.pass_a_checkpoint(id);
        let latest =
            self.status(id)["stream"]["retained"].as_array().unwrap().last().unwrap().as_u64();
        wait_for("the standbys", || {
            let all = self.status(id)["stream"]["standbys"].as_array()?.clone();
            let is_warm =
                |it: &Value| it["checkpoint"].as_u64() >= latest && it["warming_up"] == false;
            let workers = all.iter().map(|it| it["worker"].as_u64());
            workers
                .collect::<Option<Vec<_>>>()
                .filter(|_| all.len() == count && all.iter().all(is_warm))
        })
    }

    /// Returns once a checkpoint that began after this call has been committed.
    #[track_caller]
    pub(crate) fn pass_a_checkpoint(&self, id: &str) {
        let completed = || self.status(id)["stream"]["completed_checkpoints"].as_u64().unwrap();
        let before = completed();
        wait_for("a checkpoint", || (completed() >= before + 3).then_some(()));
    }
}
