//! Initializers, vertex managers and committers.

use super::attempt::event_of;
use super::{WorkerEvent, host};
use crate::shape::{one_in, pick};
use crate::trace::note;
use crate::violation::{Verdict, ensure};
use crate::world::{Event, World};
use crate::{Seen, Violation, data, job, stream};
use heddle_proto::control::{
    Call, CallOutput, FromWorker, InputEvent, ManagerOrders, ManagerView, TaskInput,
};
use heddle_proto::stream::StreamCall;
use heddle_proto::{CallId, Code, Failure, JobId, VertexId};
use std::sync::Arc;

impl World {
    pub(super) fn start_call(&mut self, worker: usize, id: CallId, call: Arc<Call>) {
        let ticket = self.workers[worker].ticket();
        self.workers[worker].calls.insert(id, (call, ticket));
        let most_ms = pick(&mut self.rng, &[5, 5, 5, 50, 50, 400, 400, 4_000]);
        let event = Event::Worker(worker, WorkerEvent::Call(id, ticket));
        self.soon(most_ms, event);
    }

    pub(super) fn cancel_call(&mut self, worker: usize, id: CallId) {
        // A call that is past its last pause finishes all the same.
        if self.rng.bool() && self.workers[worker].calls.remove(&id).is_some() {
            let result = Err(Failure::new(Code::CANCELLED, "the call was cancelled"));
            self.send_to_am(worker, FromWorker::CallEnded { id, result });
        }
    }

    pub(super) fn finish_call(&mut self, worker: usize, id: CallId, ticket: u64) -> Verdict {
        let due = self.workers[worker].calls.extract_if(id..=id, |_, it| it.1 == ticket).next();
        let Some((_, (call, _))) = due.filter(|_| self.may_change_outputs(worker)) else {
            return Ok(());
        };
        note!(self, "host{worker} runs call {} of job {}", id.number, id.job);
        let result = if self.befalls(self.weather.call_failures) {
            let excuses = &mut self.job(id.job).excuses;
            match *call {
                Call::Commit { .. } | Call::Stream(StreamCall::Commit { .. }) => {
                    excuses.failed_commits += 1
                }
                Call::Abort(_) => {}
                _ => excuses.fatal_error = true,
            }
            Err(Failure::new(Code::PLUGIN_FAILED, "the call failed"))
        } else {
            Ok(self.carry_out(id.job, &call)?)
        };
        self.send_to_am(worker, FromWorker::CallEnded { id, result });
        Ok(())
    }

    fn carry_out(&mut self, id: JobId, call: &Call) -> Result<CallOutput, Violation> {
        let job = &mut self.jobs[id.0 as usize];
        match call {
            Call::Initialize { vertex, events, .. } => return self.initialize(id, *vertex, events),
            Call::Manage { vertex, view } => return self.manage(id, *vertex, view),
            Call::Stream(StreamCall::Commit { output, last, files, .. }) => {
                self.tally.add(Seen::RepeatedCommit, job.stream.publish(*output, files));
                job.output(*output).published |= last;
            }
            Call::Setup(output) | Call::Stream(StreamCall::Setup { output, .. }) => {
                job.output(*output).set_up = true
            }
            Call::Recover { output, files } => {
                let staged = &job.output(*output).staged;
                let missing = (0..).zip(files).filter(|(_, file)| !staged.contains_key(&file.path));
                return Ok(CallOutput::Missing(missing.map(|(position, _)| position).collect()));
            }
            Call::Prepare { files, .. } | Call::Stream(StreamCall::Prepare { files, .. }) => {
                return Ok(CallOutput::Prepared(job::prepared(files)));
            }
            Call::Commit { output, .. } => {
                let output = job.output(*output);
                self.tally
                    .add(Seen::RepeatedCommit, std::mem::replace(&mut output.published, true));
                output.staged.clear();
            }
            Call::Abort(number) => {
                let mut decided = job.stream.decided.keys().filter(|(of, _)| of == number);
                let is_safe = decided.all(|file| job.stream.published.contains(file));
                ensure!(is_safe, CommitOnce, "job {id} aborts what a checkpoint has decided");
                let output = job.output(*number);
                ensure!(
                    output.decided.is_none(),
                    CommitOnce,
                    "output {number} of job {id} was aborted after its decision"
                );
                output.staged.clear();
            }
        }
        Ok(CallOutput::Done)
    }

    fn initialize(
        &mut self,
        id: JobId,
        vertex: VertexId,
        events: &[InputEvent],
    ) -> Result<CallOutput, Violation> {
        let job = &mut self.jobs[id.0 as usize];
        let after = job.plan().vertex(vertex).input.iter().flat_map(|input| &input.after);
        let mut rest = events;
        for &sender in after {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|it| it.vertex == sender).count());
            let is_whole = match own.last() {
                None => job.may_have_no_tasks(sender),
                Some(_) => job.sizes.contains(&(sender, own.len() as u32)),
            };
            let in_order = (0..)
                .zip(own)
                .all(|(task, it)| it.task == task && it.payload == event_of(sender, task));
            ensure!(
                is_whole && in_order,
                ExactResult,
                "v{vertex} of job {id} was given {own:?} from v{sender}"
            );
        }
        ensure!(rest.is_empty(), ExactResult, "v{vertex} of job {id} was also given {rest:?}");
        self.tally.add(Seen::InitializerEvents, !events.is_empty());

        if job.shape.is_checkpointed(vertex) {
            let grows = job.plan().vertex(vertex).input.as_ref().is_some_and(|it| it.source.follow);
            let found = if grows { self.agenda.now_ms() / 700 } else { u64::MAX };
            let splits = (0..found.min(stream::SPLITS.into()) as u8).map(stream::split).collect();
            return Ok(CallOutput::Tasks(vec![TaskInput { splits, hosts: Vec::new() }]));
        }
        let (listing, count) = (self.rng.u16(..), pick(&mut self.rng, &[0, 1, 2, 2, 3, 3, 5]));
        if count == 0 {
            job.listed_nothing.insert(vertex);
        }
        let tasks = (0..count).map(|index| TaskInput {
            splits: [data::split(listing, index, count)].into(),
            hosts: self.rng.bool().then(|| host(self.rng.usize(..5))).into_iter().collect(),
        });
        Ok(CallOutput::Tasks(tasks.collect()))
    }

    /// A fickle manager, which holds tasks back only while it is sure of another call.
    fn manage(
        &mut self,
        id: JobId,
        vertex: VertexId,
        view: &ManagerView,
    ) -> Result<CallOutput, Violation> {
        let is_sane = view.succeeded <= view.released
            && view.released <= view.parallelism
            && !(view.resizable && view.released > 0)
            && view.sources.iter().all(|source| source.succeeded <= source.tasks);
        ensure!(is_sane, Status, "the manager of v{vertex} of job {id} was shown {view:?}");
        self.tally.saw(Seen::ManagerCall);
        let resizes = view.resizable && view.parallelism > 0 && one_in(&mut self.rng, 3);
        let parallelism = resizes.then(|| self.rng.u32(1..=view.parallelism));
        let tasks = parallelism.unwrap_or(view.parallelism);
        let expects_news = view.succeeded < view.released
            || view.sources.iter().any(|source| source.succeeded < source.tasks);
        let fewest = view.released + u32::from(!expects_news);
        let upto = pick(&mut self.rng, &[fewest, fewest, fewest + 1, tasks]).min(tasks);
        let released = self.job(id).released.entry(vertex).or_default();
        *released = upto.max(*released);
        let release = (upto > 0).then_some(0..upto).into_iter().collect();
        Ok(CallOutput::Managed(ManagerOrders { parallelism, release, state: vec![upto as u8] }))
    }
}
