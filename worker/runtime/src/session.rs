//! One registration with an AM: carries out what it sends, for as long as the lease holds.

use crate::job::Job;
use crate::lease::Lease;
use crate::outbox::Outbox;
use crate::{Node, blobs, calls, task};
use futures::FutureExt;
use futures::future::{OptionFuture, try_join_all};
use heddle_net::{Connection, Receiver, Sender};
use heddle_proto::control::{FromWorker, ToWorker};
use heddle_proto::status::Duty;
use heddle_proto::stream::{FromStream, ToStream};
use heddle_proto::{JobId, WorkerId};
use heddle_storage::Reserved;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Registration {
    pub id: WorkerId,
    pub epoch: u64,
    pub lease: Lease,
    pub am: Connection,
    pub sender: Sender,
    pub receiver: Receiver,
    pub reserved: Arc<Reserved>,
}

pub(crate) struct Session {
    pub node: Arc<Node>,
    pub id: WorkerId,
    pub am: Connection,
    pub outbox: Outbox,
    /// The parent of every job's token.
    pub ended: CancellationToken,
    lease: Lease,
    pub reserved: Arc<Reserved>,
}

type Jobs = HashMap<JobId, Arc<Job>>;

/// Returns why the session ended. By then its attempts and calls have been told to stop.
pub(crate) async fn serve(node: &Arc<Node>, registration: Registration) -> String {
    let Registration { id, lease, am, sender, receiver, reserved, .. } = registration;
    let (outbox, sending) = Outbox::new(sender);
    let ended = node.stopping.child_token();
    let session = Arc::new(Session { node: node.clone(), id, am, outbox, ended, lease, reserved });
    let cause = tokio::select! {
        Err(error) = sending => error.to_string(),
        cause = session.receive(receiver) => cause,
    };
    session.ended.cancel();
    session.am.close();
    node.open_jobs.send_replace(0);
    cause
}

impl Session {
    /// Whether the worker may still report, or change an output. Once false, it stays false.
    pub(crate) fn is_current(&self) -> bool {
        if !self.lease.holds() {
            self.ended.cancel();
        }
        !self.ended.is_cancelled()
    }

    pub(crate) fn heartbeat_timeout(&self) -> Duration {
        self.lease.timeout()
    }

    async fn receive(self: &Arc<Self>, mut receiver: Receiver) -> String {
        let [mut progress, mut heartbeats] = [PROGRESS_INTERVAL, self.lease.heartbeat_interval()]
            .map(|period| {
                let mut ticks = tokio::time::interval(period);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                ticks
            });
        let (mut jobs, mut told) = (Jobs::new(), None);
        self.node.meters.forget_reports();
        while self.is_current() {
            tokio::select! {
                message = receiver.recv() => match message {
                    Ok(Some(ToWorker::OpenJob { job, fence, .. }))
                        if !self.node.held.open(job, fence.epoch) =>
                    {
                        return "a later AM has taken over from it".into();
                    }
                    Ok(Some(message)) => {
                        self.obey(message, &mut jobs);
                        self.node.open_jobs.send_replace(jobs.len());
                    }
                    Ok(None) => return "it hung up".into(),
                    Err(error) => return error.to_string(),
                },
                _ = progress.tick() => {
                    jobs.values().for_each(|job| job.ask_progress());
                    self.report_duty(&mut told, &jobs);
                    self.report_usage();
                }
                _ = heartbeats.tick() => {
                    self.node.copies.drop_unused();
                    self.outbox.post(FromWorker::Heartbeat { sent_ms: self.lease.now_ms() });
                }
            }
        }
        "no heartbeat was answered in time".into()
    }

    fn report_usage(&self) {
        let news = self.node.meters.report();
        if !news.is_empty() {
            self.outbox.post(FromWorker::Usage(news));
        }
    }

    /// The AM hears of a drain a tick before it can be over, since work may be on its way.
    fn report_duty(&self, told: &mut Option<Duty>, jobs: &Jobs) {
        let intent = *self.node.intent.borrow();
        let is_drained = intent != Duty::Serving
            && told.is_some_and(|told| told != Duty::Serving)
            && self.node.held.is_empty()
            && jobs.values().all(|job| job.is_idle());
        let duty = if is_drained { Duty::Drained } else { intent };
        if told.replace(duty) != Some(duty) {
            self.outbox.post(FromWorker::Duty(duty));
        }
        self.node.is_drained.send_replace(is_drained);
    }

    /// Gives `None` for a message about something that has already ended.
    fn obey(self: &Arc<Self>, message: ToWorker, jobs: &mut Jobs) -> Option<()> {
        match message {
            ToWorker::OpenJob { job, fence, plan } => {
                jobs.entry(job)
                    .or_insert_with(|| Arc::new(Job::new(self.clone(), job, fence, plan)));
            }
            ToWorker::CloseJob(job) => {
                jobs.remove(&job).inspect(|job| job.closed.cancel());
                self.node.held.close(job);
                self.report_usage();
            }
            ToWorker::Launch(launch) => {
                task::start(jobs.get(&launch.attempt.task.job)?.clone(), *launch);
            }
            ToWorker::Kill(attempt) => jobs.get(&attempt.task.job)?.attempt(attempt)?.kill(),
            ToWorker::CommitAnswer { attempt, answer } => {
                jobs.get(&attempt.task.job)?.attempt(attempt)?.answer(answer);
            }
            ToWorker::Locations { job, vertex, updates } => {
                jobs.get(&job)?.locations.update(vertex, &updates);
            }
            ToWorker::Release { job, edge } => self.node.held.release(job, edge),
            ToWorker::Call { id, call } => calls::start(jobs.get(&id.job)?.clone(), id, call),
            ToWorker::CancelCall(id) => jobs.get(&id.job)?.calls.lock().get(&id)?.cancel(),
            ToWorker::HeartbeatAnswer { sent_ms } => self.lease.renew(sent_ms),
            ToWorker::Peers(credentials) => self.node.peers.trust(credentials),
            ToWorker::DropCopies(job) => self.node.copies.drop_job(job),
            ToWorker::Drain(drains) => self.node.intent.send_modify(|intent| {
                if *intent != Duty::Leaving {
                    *intent = if drains { Duty::Draining } else { Duty::Serving };
                }
            }),
            ToWorker::Compile { query, plugins } => {
                let session = self.clone();
                self.node.compute.spawn(self.ended.clone().run_until_cancelled_owned(async move {
                    let Self { node, am, outbox, .. } = &*session;
                    let load = |hash| node.config.sandbox.load(hash, blobs::fetch(am, hash));
                    let result = try_join_all(plugins.into_iter().map(load)).await.map(drop);
                    outbox.post(FromWorker::Compiled { query, result });
                }));
            }
            ToWorker::Stream { job, message: ToStream::Stand(standbys) } => {
                jobs.get(&job)?.stand_by(standbys);
            }
            ToWorker::Stream {
                job,
                message: ToStream::ReadState { query, vertex, key, of_standby },
            } => {
                let reading = jobs.get(&job).map(|job| match of_standby {
                    None => job.read_state(vertex, &key).boxed(),
                    Some(task) => job.read_standby((vertex, task), key).boxed(),
                });
                let outbox = self.outbox.clone();
                tokio::spawn(async move {
                    let result = OptionFuture::from(reading).await.unwrap_or(Ok(None));
                    outbox.post(FromWorker::Stream(FromStream::State { query, result }));
                });
            }
            ToWorker::Stream { job, message: message @ ToStream::Splits { attempt, .. } } => {
                jobs.get(&job)?.attempt(attempt)?.tell(message);
            }
            ToWorker::Stream { job, message: ToStream::Acknowledge { vertex, splits } } => {
                jobs.get(&job)?.acknowledge(vertex, splits);
            }
            ToWorker::Stream { job, message } => {
                jobs.get(&job)?.attempts.lock().values().for_each(|it| it.tell(message.clone()));
            }
        }
        Some(())
    }
}
