//! Runs a job's test cases in the real sandbox, and says how the results differ.
//! `docs/testing.md` describes the cases.
//!
//! Each vertex is one task, and runs after those that feed it, on records held in memory. No AM and
//! no clock decides when a watermark or a checkpoint comes, so a case gives the same result each time.

mod check;
mod file;
mod input;
mod ports;
mod script;
mod task;

pub use check::Problem;
pub use file::{Case, CaseFile};

use heddle_proto::plan::JobPlan;
use heddle_proto::status::Level;
use heddle_proto::{BlobHash, Failure};
use heddle_sandbox::{LogSink, Plugin, SideFiles};
use script::Script;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use task::{Checkpoints, Task, Yield};

/// How many of the last lines of the log a report keeps.
const LOG_LINES: usize = 20;

/// The job under test.
pub struct Subject {
    pub plan: JobPlan,
    pub plugins: BTreeMap<BlobHash, Plugin>,
    pub side_files: SideFiles,
}

#[derive(Default)]
pub struct Report {
    /// Empty if the case passed.
    pub problems: Vec<Problem>,
    /// The problems arise only if tasks are restarted from their checkpoints.
    pub after_restarts: bool,
    /// The vertex, level and text of the last lines that plugins logged.
    pub log: Vec<(String, Level, String)>,
}

type Log = Arc<Mutex<VecDeque<(String, Level, String)>>>;

impl Subject {
    /// An error says that the case does not fit the job.
    pub async fn run(&self, case: &Case) -> Result<Report, Failure> {
        let script = Script::new(case, &self.plan)?;
        let report = self.run_once(case, &script, Checkpoints::None).await;
        if self.plan.stream.is_none() || !report.problems.is_empty() {
            return Ok(report);
        }
        let report = self.run_once(case, &script, Checkpoints::Restored).await;
        Ok(Report { after_restarts: !report.problems.is_empty(), ..report })
    }

    async fn run_once(&self, case: &Case, script: &Script, checkpoints: Checkpoints) -> Report {
        let log = Log::default();
        let problems = match self.run_vertices(script, checkpoints, &log).await {
            Ok(yields) if case.error.is_none() => check::results(script, &yields, case.ordered),
            outcome => Vec::from_iter(check::failure(case.error.as_deref(), outcome.err())),
        };
        let log = log.lock().map(|mut lines| lines.drain(..).collect()).unwrap_or_default();
        Report { problems, after_restarts: false, log }
    }

    async fn run_vertices(
        &self,
        script: &Script,
        checkpoints: Checkpoints,
        log: &Log,
    ) -> Result<Vec<Yield>, Failure> {
        let mut yields = Vec::new();
        for (id, vertex) in (0..).zip(&self.plan.vertices) {
            let result = match script.stand_in(id, &self.plan) {
                Some(given) => given,
                None => {
                    let task = Task::new(self, id, script, &yields, sink(log, &vertex.name));
                    let within = |it: Failure| it.within(format!("vertex `{}`", vertex.name));
                    task.run(checkpoints).await.map_err(within)?
                }
            };
            yields.push(result);
        }
        Ok(yields)
    }
}

fn sink(log: &Log, vertex: &str) -> LogSink {
    let (log, vertex) = (log.clone(), vertex.to_owned());
    Arc::new(move |level, line| {
        let Ok(mut lines) = log.lock() else { return };
        if lines.len() == LOG_LINES {
            lines.pop_front();
        }
        lines.push_back((vertex.clone(), level, line.into()));
    })
}
