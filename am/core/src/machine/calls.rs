//! A job's calls to initializers, managers and committers. One whose worker fails is made again.

use super::{Context, OutputEvent, VertexEvent};
use crate::api::Purpose;
use crate::scheduler::{Contact, SchedulerEvent};
use crate::{limits, vet};
use heddle_proto::control::{Call, CallOutput, ToWorker};
use heddle_proto::plan::OutputId;
use heddle_proto::{CallId, Code, Failure, VertexId, WorkerId};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) type CallResult = Box<Result<CallOutput, Failure>>;

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum CallEvent {
    /// Its owner is answered exactly once, and has one call at a time.
    Start(Arc<Call>),
    Placed(u32, Contact),
    Ended {
        number: u32,
        worker: WorkerId,
        result: CallResult,
    },
    Cancel(Owner),
    WorkerLost(WorkerId),
    /// Fails the call if it still has no worker.
    GiveUp(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Vertex(VertexId),
    Output(OutputId),
}

struct Pending {
    call: Arc<Call>,
    /// Absent while it waits for one.
    worker: Option<WorkerId>,
    /// The workers that were lost under it, or could not run it.
    tried: Vec<WorkerId>,
    cancelled: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    pending: BTreeMap<u32, Pending>,
    next_number: u32,
}

impl Pending {
    fn owner(&self) -> Owner {
        match *self.call {
            Call::Initialize { vertex, .. } | Call::Manage { vertex, .. } => Owner::Vertex(vertex),
            Call::Setup(output)
            | Call::Recover { output, .. }
            | Call::Prepare { output, .. }
            | Call::Commit { output, .. }
            | Call::Abort(output) => Owner::Output(output),
            Call::Stream(ref call) => Owner::Output(call.output()),
        }
    }

    fn answer(&self, result: Result<CallOutput, Failure>, cx: &mut Context) {
        let result = Box::new(result);
        match self.owner() {
            Owner::Vertex(id) => cx.tell_vertex(id, VertexEvent::CallEnded(result)),
            Owner::Output(id) => cx.tell_output(id, OutputEvent::CallEnded(result)),
        }
    }
}

impl Calls {
    /// For a job that is closed on its workers, which answer none of them.
    pub(crate) fn forget_all(&mut self) {
        self.pending.clear();
    }

    pub(crate) fn handle(&mut self, event: CallEvent, cx: &mut Context) {
        match event {
            CallEvent::Start(call) => {
                self.place(Pending { call, worker: None, tried: Vec::new(), cancelled: false }, cx);
            }
            CallEvent::Placed(number, contact) => {
                let Some(pending) = self.pending.get_mut(&number) else { return };
                let (worker, id) = (contact.worker, CallId { job: cx.job, number });
                pending.worker = Some(worker);
                cx.links.open(&contact, cx.out);
                cx.send(worker, ToWorker::Call { id, call: pending.call.clone() });
            }
            CallEvent::Ended { number, worker, result } => {
                let Some(pending) = self.take(number, Some(worker)) else { return };
                match result.map_err(vet::failure) {
                    Ok(output) => {
                        let output = vet::call_output(&pending.call, output);
                        pending.answer(output.and_then(|it| vet::size(it, cx.layout)), cx);
                    }
                    Err(failure) if is_workers_fault(&failure) => {
                        self.repeat(pending, worker, failure, cx);
                    }
                    Err(failure) => pending.answer(Err(failure), cx),
                }
            }
            CallEvent::Cancel(owner) => self.cancel(owner, cx),
            CallEvent::WorkerLost(worker) => self.repeat_calls_of(worker, cx),
            CallEvent::GiveUp(number) => {
                if let Some(pending) = self.take(number, None) {
                    let failure = Failure::new(Code::WORKER_LOST, "the cluster has no worker");
                    pending.answer(Err(failure), cx);
                }
            }
        }
    }

    fn take(&mut self, number: u32, worker: Option<WorkerId>) -> Option<Pending> {
        self.pending.extract_if(number..=number, |_, it| it.worker == worker).next().map(|it| it.1)
    }

    fn place(&mut self, pending: Pending, cx: &mut Context) {
        let number = self.next_number;
        self.next_number = number.wrapping_add(1);
        // Left-over staging harms no reader, so it is not worth a job that cannot be cancelled.
        if matches!(*pending.call, Call::Abort(_)) {
            cx.start_timer(limits::CLEANUP_PATIENCE_MS, Purpose::GiveUpCall(number));
        }
        let (id, avoid) = (CallId { job: cx.job, number }, pending.tried.as_slice().into());
        self.pending.insert(number, pending);
        cx.tell_scheduler(SchedulerEvent::PlaceCall(id, avoid));
    }

    fn cancel(&mut self, owner: Owner, cx: &mut Context) {
        let found = self.pending.iter_mut().find(|(_, pending)| pending.owner() == owner);
        let Some((&number, pending)) = found else { return };
        if let Some(worker) = pending.worker {
            pending.cancelled = true;
            return cx.send(worker, ToWorker::CancelCall(CallId { job: cx.job, number }));
        }
        match owner {
            Owner::Output(id) if pending.tried.is_empty() => {
                cx.tell_output(id, OutputEvent::CallWithdrawn)
            }
            Owner::Output(_) | Owner::Vertex(_) => pending.answer(Err(cancelled()), cx),
        }
        self.pending.remove(&number);
    }

    fn repeat_calls_of(&mut self, worker: WorkerId, cx: &mut Context) {
        let lost: Vec<_> = self.pending.extract_if(.., |_, it| it.worker == Some(worker)).collect();
        for (_, pending) in lost {
            let message = format!("{} workers failed to run this plugin", limits::WORKER_LOSSES);
            let fix = "see the workers' logs; the plugin may be exhausting their memory";
            self.repeat(pending, worker, Failure::new(Code::WORKER_LOST, message).fix(fix), cx);
        }
    }

    /// `failure` is the answer if this was the last try.
    fn repeat(
        &mut self,
        mut pending: Pending,
        after: WorkerId,
        failure: Failure,
        cx: &mut Context,
    ) {
        pending.tried.push(after);
        if pending.cancelled {
            pending.answer(Err(cancelled()), cx);
        } else if pending.tried.len() < limits::WORKER_LOSSES as usize {
            self.place(Pending { worker: None, ..pending }, cx);
        } else {
            pending.answer(Err(failure), cx);
        }
    }
}

/// Whether the plugin may well run on another worker.
fn is_workers_fault(failure: &Failure) -> bool {
    !failure.fatal
        && [Code::WORKER_DISK, Code::WORKER_LOST, Code::UNREACHABLE].contains(&failure.code)
}

fn cancelled() -> Failure {
    Failure::new(Code::CANCELLED, "the call was cancelled")
}
