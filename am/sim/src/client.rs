//! Users: each submits one job until an AM has taken it, and may then interfere with it.

use crate::Seen;
use crate::job::Job;
use crate::shape::{Shape, one_in};
use crate::trace::note;
use crate::violation::{Verdict, breach, ensure};
use crate::world::{Event, World};
use fastrand::Rng;
use heddle_am_core::{Input, RequestId};
use heddle_proto::status::State;
use heddle_proto::{Code, Failure, JobId};
use std::rc::Rc;

const RETRY_MS: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClientEvent {
    Submit,
    Cancel,
    Restart,
    Delete,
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
    pub(crate) fn new(number: usize, rng: &mut Rng) -> Self {
        // Some want the first one's outputs, and must wait for them.
        let folder = format!("/out{}", if one_in(rng, 8) { 0 } else { number });
        Self { shape: Shape::random(rng, &folder).into(), job: None }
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
            for (kind, chances) in [(Cancel, 10), (Restart, 8), (Restart, 16), (Delete, 6)] {
                if one_in(&mut self.rng, chances) {
                    let at_ms = self.rng.u64(..self.weather.calm_from_ms);
                    self.agenda.after(at_ms, Event::Client(client, kind));
                }
            }
        }
    }

    pub(crate) fn client_event(&mut self, client: usize, kind: ClientEvent) {
        let known = self.clients[client].job;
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
            (ClientEvent::Submit, Some(_)) | (_, None) => return,
        };
        note!(self, "am{am} <- client {client}: {kind:?} {job}");
        self.ams[am].requests.insert(request, Request { client, kind, job });
        self.push(am, input);
        if kind != ClientEvent::Submit {
            self.invite_fault();
        }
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
            (ClientEvent::Submit, Err(Code::OUTPUT_BUSY))
            | (ClientEvent::Cancel | ClientEvent::Restart, Err(Code::TOO_LATE))
            | (ClientEvent::Delete, Err(Code::STILL_RUNNING)) => {}
            (_, Err(Code::UNKNOWN_JOB)) if self.job(job).ended.is_some() => {}
            (_, Err(code)) => breach!(Protocol, "{kind:?} of job {job} was refused with {code}"),
        }
        Ok(())
    }
}
