//! One try at a task, from its request for a slot to its end.

use super::task::Success;
use super::{Context, Detail, Illegal, TaskEvent, Vertex, VertexEvent};
use crate::event::Event;
use crate::progress::ProgressEvent;
use crate::scheduler::{Contact, SchedulerEvent};
use crate::{limits, vet};
use heddle_proto::control::{CommitAnswer, Location, Outcome, Produced, ToWorker};
use heddle_proto::{AttemptId, Failure, TaskId, WorkerId};

#[derive(Clone, Copy, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum AttemptState {
    #[default]
    New,
    Queued,
    Running(WorkerId),
    Stopping(WorkerId),
    Succeeded,
    Failed,
    Killed,
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum AttemptEvent {
    /// A retry goes first and takes any slot.
    Schedule {
        retry: bool,
    },
    Granted(Contact),
    Kill,
    Progress {
        worker: WorkerId,
        records_in: u64,
    },
    MayCommit(WorkerId),
    CommitAnswered(CommitAnswer),
    Exited(WorkerId, Box<Outcome>),
    WorkerLost,
    /// A consumer could not read this attempt's output.
    Blamed(Box<Complaint>),
}

pub(crate) struct Complaint {
    by: TaskId,
    certain: bool,
    failure: Failure,
}

struct Complaints {
    tasks: Vec<TaskId>,
    count: u32,
    first_at_ms: u64,
}

#[derive(Default)]
pub(crate) struct Attempt {
    state: AttemptState,
    records_in: u64,
    complaints: Option<Box<Complaints>>,
}

impl AttemptState {
    pub(crate) fn slot(self) -> Option<WorkerId> {
        match self {
            Self::Running(worker) | Self::Stopping(worker) => Some(worker),
            Self::New | Self::Queued | Self::Succeeded | Self::Failed | Self::Killed => None,
        }
    }
}

impl Attempt {
    pub(crate) fn state(&self) -> AttemptState {
        self.state
    }

    pub(crate) fn has_slot(&self) -> bool {
        self.state.slot().is_some()
    }

    pub(crate) fn handle(
        &mut self,
        id: AttemptId,
        event: AttemptEvent,
        vertices: &[Vertex],
        cx: &mut Context,
    ) -> Result<(), Illegal> {
        use {AttemptEvent::*, AttemptState::*};
        let (vertex, number) = (&vertices[id.task.vertex as usize], id.number);
        match (self.state, event) {
            (New, Schedule { retry }) => {
                let places = match retry {
                    true => Box::default(),
                    false => vertex.places(id.task.index, vertices, cx.layout),
                };
                cx.tell_scheduler(SchedulerEvent::Request { attempt: id, retry, places });
                self.state = Queued;
            }
            (Queued, Granted(contact)) => self.launch(id, contact, vertices, cx),
            // A grant can cross a kill.
            (Killed, Granted(slot)) => {
                cx.tell_scheduler(SchedulerEvent::Release(cx.job, slot.worker))
            }

            (Queued, Kill) => {
                cx.tell_scheduler(SchedulerEvent::Withdraw(id));
                self.end(id, Killed, TaskEvent::AttemptKilled(number), cx);
            }
            (Running(worker), Kill) => {
                cx.send(worker, ToWorker::Kill(id));
                self.state = Stopping(worker);
            }
            (Stopping(_) | Succeeded | Failed | Killed, Kill) => {}

            // Only the attempt's own worker speaks for it.
            (
                Running(own) | Stopping(own),
                Progress { worker, .. } | MayCommit(worker) | Exited(worker, _),
            ) if worker != own => {}
            (Running(_) | Stopping(_), Progress { records_in, .. }) => self.records_in = records_in,
            (Running(worker), Exited(_, outcome)) => {
                self.exited(id, worker, *outcome, vertices, cx)
            }
            // The kill came first, so not even a success counts.
            (Stopping(_), Exited(..) | WorkerLost) => {
                self.end(id, Killed, TaskEvent::AttemptKilled(number), cx);
            }
            (Queued | Succeeded | Failed | Killed, Progress { .. } | Exited(..)) => {}

            (Queued, MayCommit(worker)) => {
                let answer = CommitAnswer::AskAgain;
                cx.send(worker, ToWorker::CommitAnswer { attempt: id, answer });
            }
            (Running(_), MayCommit(_)) => tell_task(id, TaskEvent::MayCommit(number), cx),
            (Succeeded | Failed | Killed, MayCommit(worker)) => cx.send(worker, ToWorker::Kill(id)),
            (Running(worker), CommitAnswered(answer)) => {
                cx.send(worker, ToWorker::CommitAnswer { attempt: id, answer });
            }
            (Stopping(_), MayCommit(_)) => {}
            (Stopping(_) | Succeeded | Failed | Killed, CommitAnswered(_)) => {}

            (Running(_), WorkerLost) => self.end(id, Killed, TaskEvent::AttemptLost(number), cx),
            (Succeeded, WorkerLost) => {
                let event = VertexEvent::OutputGone { task: id.task.index, attempt: number };
                cx.tell_vertex(id.task.vertex, event);
            }
            (Succeeded, Blamed(complaint)) => self.blamed(id, *complaint, cx),
            (Failed | Killed, WorkerLost | Blamed(_)) => {}

            (New, Kill | Progress { .. } | MayCommit(_) | Exited(..))
            | (New | Queued, CommitAnswered(_) | WorkerLost)
            | (New | Queued | Running(_) | Stopping(_), Blamed(_))
            | (New | Running(_) | Stopping(_) | Succeeded | Failed, Granted(_))
            | (Queued | Running(_) | Stopping(_), Schedule { .. })
            | (Succeeded | Failed | Killed, Schedule { .. }) => {
                return Err(Illegal);
            }
        }
        Ok(())
    }

    fn launch(&mut self, id: AttemptId, contact: Contact, vertices: &[Vertex], cx: &mut Context) {
        let worker = contact.worker;
        cx.links.open(contact, cx.out);
        for &edge in cx.layout.edges_into(id.task.vertex) {
            let source = cx.layout.plan.edge(edge).from;
            cx.links.catch_up(worker, source, vertices[source as usize].results(), cx.out);
        }
        let launch = vertices[id.task.vertex as usize].launch(id, cx.links.fence());
        cx.links.launch(worker, launch, cx.out);
        cx.out.tell(Event::Progress(ProgressEvent::Launched(id, worker)));
        cx.detail = Some(Detail::Worker(worker));
        self.state = AttemptState::Running(worker);
    }

    fn exited(
        &mut self,
        id: AttemptId,
        worker: WorkerId,
        outcome: Outcome,
        vertices: &[Vertex],
        cx: &mut Context,
    ) {
        match outcome {
            Outcome::Succeeded(produced) => self.succeed(id, worker, *produced, cx),
            Outcome::Failed(failure) => self.fail(id, vet::failure(failure), cx),
            // Nobody asked for this, and a task that keeps meeting it must end.
            Outcome::Killed | Outcome::PeerLost(_) => {
                self.end(id, AttemptState::Killed, TaskEvent::AttemptLost(id.number), cx)
            }
            Outcome::InputLost { producer, certain, failure } => {
                let failure = Failure { fatal: false, ..vet::failure(failure) };
                // It was given only current outputs, so any other is its own mistake.
                let Some(holder) = holder_of_input(id, producer, vertices, cx) else {
                    return self.fail(id, failure, cx);
                };
                cx.explain(&failure);
                let certain = certain || holder == worker;
                let complaint = Box::new(Complaint { by: id.task, certain, failure });
                cx.tell_attempt(producer, AttemptEvent::Blamed(complaint));
                self.end(id, AttemptState::Killed, TaskEvent::AttemptKilled(id.number), cx);
            }
        }
    }

    fn succeed(
        &mut self,
        id: AttemptId,
        worker: WorkerId,
        mut produced: Produced,
        cx: &mut Context,
    ) {
        if let Err(failure) = vet::produced(&mut produced, id.task, &cx.layout.plan) {
            return self.fail(id, failure, cx);
        }
        let Some(address) = cx.links.address(worker) else {
            return self.end(id, AttemptState::Killed, TaskEvent::AttemptLost(id.number), cx);
        };
        let location = Location { attempt: id.number, worker, address };
        let event = TaskEvent::AttemptSucceeded(Box::new(Success { location, produced }));
        self.end(id, AttemptState::Succeeded, event, cx);
    }

    fn fail(&mut self, id: AttemptId, failure: Failure, cx: &mut Context) {
        let Failure { code, message, .. } = &failure;
        cx.note(match self.records_in {
            0 => format!("{code}: {message}"),
            records => format!("after {records} records, {code}: {message}"),
        });
        self.end(
            id,
            AttemptState::Failed,
            TaskEvent::AttemptFailed(id.number, Box::new(failure)),
            cx,
        );
    }

    fn end(&mut self, id: AttemptId, state: AttemptState, news: TaskEvent, cx: &mut Context) {
        if let Some(worker) = self.state.slot() {
            cx.tell_scheduler(SchedulerEvent::Release(cx.job, worker));
            cx.out.tell(Event::Progress(ProgressEvent::Ended(id)));
        }
        self.state = state;
        tell_task(id, news, cx);
    }

    fn blamed(&mut self, id: AttemptId, complaint: Complaint, cx: &mut Context) {
        let first = || Box::new(Complaints { tasks: Vec::new(), count: 0, first_at_ms: cx.now_ms });
        let heard = self.complaints.get_or_insert_with(first);
        heard.count += 1;
        if !heard.tasks.contains(&complaint.by) {
            heard.tasks.push(complaint.by);
        }
        if complaint.certain
            || heard.tasks.len() >= limits::COMPLAINING_TASKS
            || heard.count >= limits::COMPLAINTS
            || cx.now_ms.saturating_sub(heard.first_at_ms) >= limits::COMPLAINT_PATIENCE_MS
        {
            cx.explain(&complaint.failure);
            let news = TaskEvent::OutputFailed(id.number, Box::new(complaint.failure));
            self.end(id, AttemptState::Failed, news, cx);
        }
    }
}

fn tell_task(id: AttemptId, event: TaskEvent, cx: &mut Context) {
    cx.tell_task(id.task.vertex, id.task.index, event);
}

/// The worker that holds `producer`'s output, if that is a current input of `consumer`'s vertex.
fn holder_of_input(
    consumer: AttemptId,
    producer: AttemptId,
    vertices: &[Vertex],
    cx: &Context,
) -> Option<WorkerId> {
    let mut edges = cx.layout.edges_into(consumer.task.vertex).iter();
    let feeds = edges.any(|&edge| cx.layout.plan.edge(edge).from == producer.task.vertex);
    if !feeds || producer.task.job != cx.job {
        return None;
    }
    let location =
        vertices[producer.task.vertex as usize].results().location(producer.task.index)?;
    (location.attempt == producer.number).then_some(location.worker)
}
