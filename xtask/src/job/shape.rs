//! What a job does and how slowly, and the job file that says so.

use serde_json::json;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Workload {
    WordCount,
    Sort,
    Join,
    /// Each attempt partitions in its own way, so a mix of two attempts' outputs is wrong.
    RandomPartitions,
}

pub(crate) const WORKLOADS: [Workload; 4] =
    [Workload::WordCount, Workload::Sort, Workload::Join, Workload::RandomPartitions];

/// What draws out each task of a vertex.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pace {
    Unhindered,
    /// Costs no CPU, so many such jobs can share a machine.
    Sleep {
        when: &'static str,
        millis: u64,
    },
    /// A fixed amount of work for each record, which takes longer on a slow worker.
    Burn {
        rounds: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Commit {
    Plain,
    /// Over an earlier output. The stock committer deletes those files last, so many draw it out.
    Overwrite {
        files: u32,
    },
    /// By a committer that sleeps once its first file is published.
    Paused {
        millis: u64,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) workload: Workload,
    pub(crate) input_bytes: usize,
    pub(crate) readers: u32,
    pub(crate) reading: Pace,
    /// The tasks of each vertex after a shuffle.
    pub(crate) writers: u32,
    pub(crate) writing: Pace,
    pub(crate) speculation: bool,
    pub(crate) commit: Commit,
}

/// A line of a job file.
pub(crate) fn declare_plugin(name: &str, folder: &Path) -> String {
    // A JSON string is also a TOML string.
    format!("plugins.{name} = {}\n", json!(folder.to_string_lossy().replace("${", "$${")))
}

impl Shape {
    pub(crate) fn plain(workload: Workload, input_bytes: usize, tasks: u32) -> Self {
        Self {
            workload,
            input_bytes,
            readers: tasks,
            reading: Pace::Unhindered,
            writers: tasks,
            writing: Pace::Unhindered,
            speculation: false,
            commit: Commit::Plain,
        }
    }

    /// The example's own vertices, between a paced `read` and a paced vertex near the end.
    pub(super) fn job_file(&self, root: &Path) -> String {
        let Self { readers, writers, speculation, .. } = self;
        let vertex = |name: &str, processor: &str, keys: &str| {
            format!("\n[vertex.{name}]\nprocessor = \"{processor}\"\n{keys}\n")
        };
        let paced = |name: &str, pace: Pace, keys: &str| {
            let (processor, config) = pace.processor();
            vertex(name, processor, &format!("config = {{ {config} }}\n{keys}"))
        };
        let input = |path: &str| format!("input.path = \"{path}\"\nparallelism = {readers}");
        let after = |source: &str| format!("from.{source}.route = \"forward\"");
        let shuffled = |source: &str, route: &str| {
            format!("from.{source}.route = \"{route}\"\nparallelism = {writers}")
        };
        let (example, middle) = match self.workload {
            Workload::WordCount => (
                Some("wordcount"),
                vertex("split", "example.split", &after("read"))
                    + &vertex("count", "example.count", &shuffled("split", "hash"))
                    + &paced("write", self.writing, &after("count")),
            ),
            Workload::Sort => (
                Some("sort"),
                vertex("key", "example.key", &after("read"))
                    + &paced("merge", self.writing, &shuffled("key", "range"))
                    + &vertex("write", "example.write", &after("merge")),
            ),
            Workload::Join => (
                Some("join"),
                vertex("orders", "example.orders", &after("read"))
                    + &vertex("customers", "example.customers", &input("customers"))
                    + &vertex("join", "example.join", &shuffled("orders", "hash"))
                    + "from.customers.route = \"hash\"\n"
                    + &vertex("total", "example.total", &shuffled("join", "hash"))
                    + &paced("write", self.writing, &after("total")),
            ),
            Workload::RandomPartitions => (
                None,
                vertex("deal", "testing.spray", &after("read"))
                    + &paced("write", self.writing, &shuffled("deal", "plugin")),
            ),
        };

        let plugin = |name: &str, folder: &str| declare_plugin(name, &root.join(folder));
        let mut text = format!("speculation = {speculation}\n");
        text += &plugin("testing", "plugins/testing");
        text.extend(example.map(|name| plugin("example", &format!("examples/{name}"))));
        text += &paced("read", self.reading, &input("input"));
        text += &middle;
        text += "output.path = \"output\"\n";
        match self.commit {
            Commit::Plain => text,
            Commit::Overwrite { .. } => text + "output.overwrite = true\n",
            Commit::Paused { millis } => {
                let config = format!(r#"step = "commit", how = "sleep", millis = {millis}"#);
                text + &format!(
                    "output.committer = \"testing.misbehave\"\noutput.config = {{ {config} }}\n"
                )
            }
        }
    }
}

impl Pace {
    /// A processor that passes records on, and its config.
    fn processor(self) -> (&'static str, String) {
        match self {
            Self::Unhindered => ("stock.pass", String::new()),
            Self::Sleep { when, millis } => (
                "testing.misbehave",
                format!(r#"how = "sleep", when = "{when}", millis = {millis}"#),
            ),
            Self::Burn { rounds } => ("testing.burn", format!("rounds = {rounds}")),
        }
    }
}
