//! What is really true of a job, whatever an AM believes: its storage, and what befell it.

use crate::data::{self, Work};
use crate::shape::Shape;
use crate::stream::Stream;
use crate::violation::{Verdict, breach, ensure};
use heddle_am_core::Decision;
use heddle_proto::plan::{CommitMode, JobPlan, OutputId, Restart, Route};
use heddle_proto::status::{JobStatus, State};
use heddle_proto::{AttemptId, Code, Failure, Fence, JobId, TaskId, VertexId};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub(crate) struct Job {
    pub id: JobId,
    pub client: usize,
    pub shape: Rc<Shape>,
    /// These four follow the journal.
    pub submitted: bool,
    pub stopping: bool,
    pub ended: Option<JobStatus>,
    pub forgotten: bool,

    pub outputs: Vec<Output>,
    pub launched: BTreeSet<(Fence, AttemptId)>,
    /// Each parallelism that each vertex has been launched with.
    pub sizes: BTreeSet<(VertexId, u32)>,
    /// The first AM to store a success of each task.
    pub won_under: BTreeMap<(VertexId, u32), usize>,
    /// The input digest and draw of each task's latest finished attempt.
    pub versions: BTreeMap<(VertexId, u32), (u64, u64)>,
    /// The vertices whose initializer has found no splits.
    pub listed_nothing: BTreeSet<VertexId>,
    /// The most tasks that each vertex's manager has released.
    pub released: BTreeMap<VertexId, u32>,
    /// The attempts whose edge data was corrupted.
    pub destroyed: BTreeSet<AttemptId>,
    pub cancel_granted: bool,
    pub was_suspended: bool,
    pub stream: Stream,
    pub excuses: Excuses,
}

#[derive(Default)]
pub(crate) struct Output {
    pub set_up: bool,
    /// By path.
    pub staged: BTreeMap<String, Rc<Work>>,
    pub abort_sent: bool,
    /// The durable decision, and the work behind each of its files.
    pub decided: Option<(Decision, Vec<Rc<Work>>)>,
    pub published: bool,
}

/// What has happened that could rightly keep the job from succeeding.
#[derive(Default)]
pub(crate) struct Excuses {
    pub cancel_asked: bool,
    /// A plugin failed in a way that no budget covers.
    pub fatal_error: bool,
    pub failed_commits: usize,
    pub declined_checkpoint: bool,
    /// The most failures that each task can have been charged with.
    charges: BTreeMap<(VertexId, u32), u32>,
}

impl Job {
    pub(crate) fn new(id: JobId, client: usize, shape: Rc<Shape>) -> Self {
        Self {
            id,
            client,
            submitted: false,
            stopping: false,
            ended: None,
            forgotten: false,
            outputs: shape.plan.outputs.iter().map(|_| Output::default()).collect(),
            shape,
            launched: BTreeSet::new(),
            sizes: BTreeSet::new(),
            won_under: BTreeMap::new(),
            versions: BTreeMap::new(),
            listed_nothing: BTreeSet::new(),
            released: BTreeMap::new(),
            destroyed: BTreeSet::new(),
            cancel_granted: false,
            was_suspended: false,
            stream: Stream::default(),
            excuses: Excuses::default(),
        }
    }

    pub(crate) fn plan(&self) -> &JobPlan {
        &self.shape.plan
    }

    pub(crate) fn is_live(&self) -> bool {
        self.submitted && self.ended.is_none()
    }

    pub(crate) fn output(&mut self, id: OutputId) -> &mut Output {
        &mut self.outputs[id as usize]
    }

    pub(crate) fn charge(&mut self, attempt: AttemptId) {
        *self.excuses.charges.entry((attempt.task.vertex, attempt.task.index)).or_default() += 1;
    }

    pub(crate) fn forget(&mut self) -> Verdict {
        ensure!(!self.is_live(), Replay, "job {} was forgotten before it ended", self.id);
        self.forgotten = true;
        Ok(())
    }

    /// Whether an earlier AM recorded the task's success, and nothing has happened to spoil that.
    pub(crate) fn must_keep(&self, task: TaskId, am: usize, upsets: Upsets) -> bool {
        !upsets.endangered_data
            && !self.shape.has_regions()
            && self.excuses.charges.is_empty()
            && self.won_under.get(&(task.vertex, task.index)).is_some_and(|&first| first < am)
    }

    /// A vertex without tasks would drop what an edge divides among them.
    pub(crate) fn may_have_no_tasks(&self, vertex: VertexId) -> bool {
        let mut empty = self.listed_nothing.contains(&vertex);
        for (_, edge) in self.plan().edges_into(vertex) {
            match edge.route {
                Route::Forward => empty = self.may_have_no_tasks(edge.from),
                Route::Broadcast => {}
                Route::Hash | Route::Range | Route::RoundRobin | Route::Plugin => return false,
            }
        }
        empty
    }

    /// The decisions have become durable, so they must be right.
    pub(crate) fn decide(&mut self, decisions: &[Decision]) -> Verdict {
        let id = self.id;
        ensure!(
            !self.cancel_granted || self.plan().commit == CommitMode::Vertex,
            CommitOnce,
            "job {id} decided to commit after a cancel was granted"
        );
        for decision in decisions {
            let number = decision.output;
            let output = self.output(number);
            ensure!(
                output.decided.is_none(),
                CommitOnce,
                "output {number} of job {id} was decided twice"
            );
            ensure!(
                decision.prepared == prepared(&decision.files),
                CommitOnce,
                "output {number} of job {id} was decided with other files than were prepared"
            );
            let mut works = Vec::new();
            for file in &decision.files {
                let Some(work) = output.staged.get(&file.path) else {
                    breach!(ExactResult, "job {id} decided on {}, which is not there", file.path);
                };
                works.push(work.clone());
            }
            self.check_winners(number, &works)?;
            data::check_exact(works.iter().map(Rc::as_ref), self)?;
            self.output(number).decided = Some((decision.clone(), works));
        }
        let whole = self.outputs.iter().all(|output| output.decided.is_some());
        ensure!(
            whole || self.plan().commit == CommitMode::Vertex,
            CommitOnce,
            "job {id} decided only some of its outputs"
        );
        Ok(())
    }

    /// Every task that writes the output has a file for each of its sinks, all from one attempt.
    fn check_winners(&self, output: OutputId, files: &[Rc<Work>]) -> Verdict {
        let id = self.id;
        ensure!(
            files.is_sorted_by_key(|work| work.task()),
            Protocol,
            "the files of job {id} are out of order"
        );
        for (vertex, plan) in (0..).zip(&self.plan().vertices) {
            let sinks = plan.sinks.iter().filter(|sink| sink.output == output).count();
            let own: Vec<_> = files.iter().filter(|work| work.task().0 == vertex).collect();
            let exact = match own.is_empty() {
                true => sinks == 0 || self.may_have_no_tasks(vertex),
                false => own.chunk_by(|a, b| a.task() == b.task()).all(|task| {
                    task.len() == sinks && task.iter().all(|work| Rc::ptr_eq(work, task[0]))
                }),
            };
            ensure!(
                exact,
                ExactResult,
                "output {output} of job {id} lacks one winner for each task of v{vertex}"
            );
        }
        Ok(())
    }

    /// The job's end has become durable.
    pub(crate) fn end(&mut self, status: &JobStatus, upsets: Upsets) -> Verdict {
        let id = self.id;
        ensure!(self.ended.is_none(), Replay, "job {id} ended twice");
        self.ended = Some(status.clone());
        let gave_up_commit =
            self.excuses.failed_commits > heddle_am_core::limits::COMMIT_DELAYS_MS.len();
        let is_batch = self.plan().stream.is_none();
        if !is_batch {
            self.check_stream_end(status, gave_up_commit)?;
        }
        let outputs = (0..).zip(&self.outputs).zip(&status.outputs);
        for ((number, output), shown) in outputs.filter(|_| is_batch) {
            ensure!(
                shown.committed == output.published || (gave_up_commit && !shown.committed),
                Status,
                "output {number} of job {id} shows committed = {}",
                shown.committed
            );
            ensure!(
                output.published || output.decided.is_none() || gave_up_commit,
                CommitOnce,
                "output {number} of job {id} was decided but not committed"
            );
            ensure!(
                output.decided.is_some() || output.abort_sent || !output.set_up,
                Cleanup,
                "output {number} of job {id} was neither committed nor aborted"
            );
        }
        for vertex in &status.vertices {
            ensure!(
                vertex.state.has_ended() && vertex.running_tasks == 0,
                Status,
                "job {id} has ended with {vertex:?}"
            );
        }
        match (status.state, &status.failure) {
            (State::Succeeded, None) if is_batch => self.check_success(status),
            (State::Succeeded, None) => Ok(()),
            (State::Killed, Some(_)) if self.excuses.cancel_asked => Ok(()),
            (State::Failed, Some(failure))
                if gave_up_commit || self.excuses(failure, status, upsets) =>
            {
                Ok(())
            }
            (State::Error, failure) => breach!(NoPanic, "job {id} ended in error: {failure:?}"),
            (state, failure) => {
                breach!(Outcome, "job {id} ended as {} with no excuse: {failure:?}", state.name())
            }
        }
    }

    fn check_success(&self, status: &JobStatus) -> Verdict {
        let id = self.id;
        ensure!(!self.cancel_granted, Outcome, "job {id} succeeded after a cancel was granted");
        ensure!(
            self.outputs.iter().all(|it| it.published),
            CommitOnce,
            "job {id} succeeded without committing"
        );
        let decided = self.outputs.iter().filter_map(|output| output.decided.as_ref());
        let sizes = data::check_exact(decided.flat_map(|(_, works)| works).map(Rc::as_ref), self)?;
        for (vertex, shown) in (0..).zip(&status.vertices) {
            // Each attempt reports one record.
            let tasks = sizes.get(&vertex).copied().or(shown.parallelism);
            let right = shown.state == State::Succeeded
                && shown.parallelism == tasks
                && Some(shown.succeeded_tasks) == tasks
                && shown.metrics.records_out == u64::from(shown.succeeded_tasks);
            ensure!(right, Status, "job {id} succeeded with {tasks:?} tasks in {shown:?}");
        }
        Ok(())
    }

    /// Whether every task that writes the output has had a winner.
    fn was_written(&self, output: OutputId) -> bool {
        (0..).zip(&self.plan().vertices).all(|(vertex, plan)| {
            let winners = self.won_under.range((vertex, 0)..(vertex + 1, 0)).count() as u32;
            !plan.sinks.iter().any(|sink| sink.output == output)
                || self.may_have_no_tasks(vertex)
                || self.sizes.contains(&(vertex, winners))
        })
    }

    fn may_fail_checkpoints(&self, upsets: Upsets) -> bool {
        let is_hasty = self.plan().stream.is_some_and(|stream| stream.timeout_ms < 10_000);
        self.excuses.declined_checkpoint || (is_hasty && upsets.endangered_data)
    }

    fn excuses(&self, failure: &Failure, status: &JobStatus, upsets: Upsets) -> bool {
        let (plan, charges) = (self.plan(), &self.excuses.charges);
        match failure.code {
            Code::NO_SLOTS => plan.policy.slot_timeout_ms.is_some_and(|timeout_ms| {
                status.ended_at_ms >= Some(status.submitted_at_ms + timeout_ms)
            }),
            Code::CHECKPOINT => self.may_fail_checkpoints(upsets),
            Code::BAD_JOB => plan.edges.iter().any(|edge| {
                edge.route == Route::Forward && !edge.pipelined && self.shape.is_ganged(edge.to)
            }),
            Code::WORKER_LOST => upsets.lost_workers >= heddle_am_core::limits::WORKER_LOSSES,
            // What has begun to commit cannot be made again.
            Code::OUTPUT => {
                plan.commit == CommitMode::Vertex
                    && (upsets.endangered_data || !charges.is_empty())
                    && (0..plan.outputs.len() as u32).any(|output| self.was_written(output))
            }
            _ => {
                let restarts = match plan.policy.restart {
                    Some(
                        Restart::FixedDelay { restarts, .. }
                        | Restart::FailureRate { restarts, .. },
                    ) => restarts,
                    Some(Restart::Exponential { .. }) | None => u32::MAX,
                };
                // Failed checkpoints spend restarts too.
                let spent_more = restarts < u32::MAX && self.may_fail_checkpoints(upsets);
                self.excuses.fatal_error
                    || (spent_more && !charges.is_empty())
                    || charges.values().sum::<u32>() > restarts
                    || charges
                        .iter()
                        .any(|(task, &count)| count >= plan.vertex(task.0).max_attempts)
            }
        }
    }
}

/// What has befallen the cluster as a whole.
#[derive(Clone, Copy, Default)]
pub(crate) struct Upsets {
    /// Something other than a change of AM may have cost finished work.
    pub endangered_data: bool,
    pub lost_workers: u32,
}

/// What the committer's `prepare` returns for these files.
pub(crate) fn prepared(files: &[heddle_proto::control::StagedFile]) -> Vec<u8> {
    let paths: Vec<_> = files.iter().map(|file| &file.path).collect();
    data::digest(paths).to_le_bytes()[..4].to_vec()
}
