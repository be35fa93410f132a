//! Users: each submits one job until an AM has taken it, and may then interfere with it.

use crate::Seen;
use crate::job::Job;
use crate::regions::MOST_TASKS;
use crate::shape::{Shape, one_in};
use crate::trace::note;
use crate::violation::{Verdict, breach, ensure};
use crate::world::{Event, World};
use fastrand::Rng;
use heddle_am_core::{Input, RequestId};
use heddle_proto::plan::Owner;
use heddle_proto::status::State;
use heddle_proto::stream::{Checkpoint, Rescale};
use heddle_proto::tenancy::Quotas;
use heddle_proto::{Code, Failure, JobId};
use std::rc::Rc;
use std::sync::Arc;

const RETRY_MS: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientEvent {
    Submit,
    Cancel,
    Restart,
    Delete,
    Suspend,
    Resume,
    Save,
    Upgrade,
}

pub(crate) struct Request {
    client: usize,
    kind: ClientEvent,
    job: JobId,
}

pub(crate) struct Client {
    pub shape: Rc<Shape>,
    job: Option<JobId>,
}

impl Client {
    pub(crate) fn new(number: usize, streams: bool, rng: &mut Rng) -> Self {
        // Some want the first one's outputs, and must wait for them.
        let folder = format!("/out{}", if one_in(rng, 8) { 0 } else { number });
        let make = if streams && !one_in(rng, 6) { Shape::with_regions } else { Shape::random };
        Self { shape: make(rng, &folder).into(), job: None }
    }

    pub(crate) fn of_tenant(number: usize, rng: &mut Rng) -> Self {
        let make = if one_in(rng, 2) { Shape::with_regions } else { Shape::random };
        let mut shape = make(rng, &format!("/out{number}"));
        let quotas = Quotas { weight: rng.u32(1..=4), ..Quotas::default() };
        let (name, grants) = (format!("t{number}").into(), Default::default());
        Arc::make_mut(&mut shape.plan).owner =
            Some(Owner { name, is_dedicated: false, grants, quotas });
        // Long enough to be in another's way.
        shape.task_ms.iter_mut().for_each(|ms| *ms *= rng.u64(1..=5));
        Self { shape: shape.into(), job: None }
    }

    pub(crate) fn has_submitted(&self) -> bool {
        self.job.is_some()
    }
}

impl World {
    pub(crate) fn start_clients(&mut self) {
        use ClientEvent::*;
        for client in 0..self.clients.len() {
            self.soon(1_000, Event::Client(client, Submit));
            let usual = [(Cancel, 10), (Restart, 8), (Restart, 16), (Delete, 6)];
            let more =
                [(Suspend, 2), (Suspend, 3), (Save, 3), (Upgrade, 1), (Upgrade, 2)].into_iter();
            for (kind, chances) in usual.into_iter().chain(more.take(5 * self.streams as usize)) {
                if one_in(&mut self.rng, chances) {
                    let at_ms = self.rng.u64(..self.weather.calm_from_ms);
                    self.agenda.after(at_ms, Event::Client(client, kind));
                }
            }
        }
    }

    pub(crate) fn client_event(&mut self, client: usize, kind: ClientEvent) {
        let known = self.clients[client].job;
        // A user who has asked for a suspension keeps seeing to it that the job goes on.
        if matches!(kind, ClientEvent::Suspend | ClientEvent::Resume)
            && known.is_some_and(|job| self.job(job).is_live())
        {
            self.agenda.after(self.rng.u64(50..3_000), Event::Client(client, ClientEvent::Resume));
        }
        let Some(am) = self.reachable_am() else {
            if kind == ClientEvent::Submit && known.is_none() {
                self.agenda.after(RETRY_MS, Event::Client(client, kind));
            }
            return;
        };
        self.ams[am].requests_made += 1;
        let request = RequestId(self.ams[am].requests_made);
        let (job, input) = match (kind, known) {
            (ClientEvent::Submit, None) => {
                let (job, shape) =
                    (JobId(self.jobs.len() as u64), self.clients[client].shape.clone());
                let input =
                    Input::Submit { request, job, token: client as u128, plan: shape.plan.clone() };
                self.jobs.push(Job::new(job, client, shape));
                // It sends the same again unless it has its answer by then.
                self.agenda.after(self.rng.u64(1..4 * RETRY_MS), Event::Client(client, kind));
                (job, input)
            }
            (ClientEvent::Cancel, Some(job)) => {
                self.job(job).excuses.cancel_asked = true;
                (job, Input::Cancel { request, job })
            }
            (ClientEvent::Restart, Some(job)) => {
                self.upsets.endangered_data = true;
                (job, Input::Restart { request, job })
            }
            (ClientEvent::Delete, Some(job)) => (job, Input::Delete { request, job }),
            (ClientEvent::Suspend, Some(job)) => (job, Input::Suspend { request, job }),
            (ClientEvent::Save, Some(job)) => (job, Input::Save { request, job }),
            (ClientEvent::Resume, Some(job)) => {
                let rescales = self.job(job).plan().stream.is_some() && self.rng.bool();
                let rescale = Rescale { vertex: None, tasks: self.rng.u32(1..=MOST_TASKS) };
                let rescale = Vec::from_iter(rescales.then_some(rescale));
                (job, Input::Resume { request, job, plan: None, rescale, drop_state: false })
            }
            (ClientEvent::Upgrade, Some(job)) => {
                let mut plan = self.job(job).plan().clone();
                for (id, vertex) in (0..).zip(&mut plan.vertices) {
                    if self.jobs[job.0 as usize].shape.is_checkpointed(id) {
                        vertex.policy.standbys = self.rng.u32(..3);
                        let is_rescaled = vertex.parallelism.is_some() && one_in(&mut self.rng, 3);
                        vertex.parallelism = is_rescaled
                            .then(|| self.rng.u32(1..=MOST_TASKS))
                            .or(vertex.parallelism);
                    }
                }
                let (token, plan) = (self.rng.u128(..3), plan.into());
                (job, Input::Upgrade { request, job, token, plan, drop_state: false })
            }
            (ClientEvent::Submit, Some(_)) | (_, None) => return,
        };
        note!(self, "am{am} <- client {client}: {kind:?} {job}");
        self.ams[am].requests.insert(request, Request { client, kind, job });
        self.push(am, input);
        if !matches!(kind, ClientEvent::Submit | ClientEvent::Resume) {
            self.invite_fault();
        }
    }

    /// The user of a job that never ends cancels it once it has done all that it can.
    pub(crate) fn cancel_if_spent(&mut self, job: JobId) {
        let job = &self.jobs[job.0 as usize];
        if job.shape.never_ends() && job.has_read_everything() {
            self.agenda
                .after(self.rng.u64(..2_000), Event::Client(job.client, ClientEvent::Cancel));
        }
    }

    pub(crate) fn save(&mut self, am: usize, id: RequestId, checkpoint: &Checkpoint) -> Verdict {
        let Some(Request { job, .. }) = self.ams[am].requests.remove(&id) else {
            breach!(Protocol, "{id:?} was answered twice");
        };
        self.tally.saw(Seen::Savepoint);
        let (leads, stream) = (self.owns_store(am), &self.jobs[job.0 as usize].stream);
        let mut decided = stream.decided.iter().filter(|(_, (by, _))| *by <= checkpoint.id);
        let is_whole = decided.all(|(file, _)| stream.published.contains(file))
            && checkpoint.files().all(|file| stream.stored.contains_key(&file.name));
        ensure!(is_whole || !leads, ExactResult, "the savepoint of job {job} is not whole");
        Ok(())
    }

    pub(crate) fn reply(
        &mut self,
        am: usize,
        id: RequestId,
        result: Result<JobId, Failure>,
    ) -> Verdict {
        let Some(Request { client, kind, job }) = self.ams[am].requests.remove(&id) else {
            breach!(Protocol, "{id:?} was answered twice");
        };
        note!(self, "am{am} -> client {client}: {kind:?} {job} gives {result:?}");
        match (kind, result.map_err(|failure| failure.code)) {
            (ClientEvent::Submit, Ok(job)) => {
                let truth = self.job(job);
                ensure!(
                    truth.submitted && truth.client == client,
                    Replay,
                    "job {job} was accepted before it was durable"
                );
                self.clients[client].job = Some(job);
            }
            (ClientEvent::Cancel, Ok(_)) => {
                let truth = self.job(job);
                ensure!(
                    truth.ended.as_ref().is_none_or(|it| it.state != State::Succeeded),
                    Outcome,
                    "a cancel was granted after job {job} had succeeded"
                );
                truth.cancel_granted = true;
            }
            (ClientEvent::Restart, Ok(_)) => self.tally.saw(Seen::JobRestarted),
            (ClientEvent::Delete, Ok(_)) => {
                ensure!(
                    self.job(job).forgotten,
                    Replay,
                    "the deletion of job {job} is not durable"
                );
                self.tally.saw(Seen::JobDeleted);
            }
            (ClientEvent::Suspend, Ok(_)) => {
                ensure!(self.job(job).was_suspended, Replay, "{job}'s suspension is not durable");
                self.tally.saw(Seen::Suspension);
            }
            (ClientEvent::Save, Ok(_)) => breach!(Protocol, "{job} is saved with no checkpoint"),
            (ClientEvent::Upgrade, Ok(_)) => self.tally.saw(Seen::Upgrade),
            (ClientEvent::Upgrade, Err(code)) if code != Code::INTERNAL => {}
            (ClientEvent::Resume, Ok(_)) => self.invite_fault(),
            // A forward edge may leave no choice of parallelism.
            (ClientEvent::Resume, Err(Code::BAD_JOB))
            | (ClientEvent::Save, Err(Code::CHECKPOINT | Code::PLUGIN_FAILED))
            | (ClientEvent::Suspend | ClientEvent::Resume, Err(Code::TOO_LATE)) => {}
            (_, Err(Code::WRONG_STATE)) if self.streams => {}
            (ClientEvent::Submit, Err(Code::OUTPUT_BUSY))
            | (ClientEvent::Cancel | ClientEvent::Restart, Err(Code::TOO_LATE))
            | (ClientEvent::Delete, Err(Code::STILL_RUNNING)) => {}
            (_, Err(Code::UNKNOWN_JOB)) if self.job(job).ended.is_some() => {}
            (_, Err(code)) => breach!(Protocol, "{kind:?} of job {job} was refused with {code}"),
        }
        Ok(())
    }
}
