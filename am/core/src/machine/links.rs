//! What a job has told each of its workers.

mod directory;

use super::Layout;
use crate::api::Purpose;
use crate::event::Outbox;
use crate::scheduler::Contact;
use crate::{Effect, limits};
use directory::Directory;
use heddle_proto::control::{Location, ToWorker};
use heddle_proto::evidence::Leads;
use heddle_proto::plan::{JobPlan, Route};
use heddle_proto::{AttemptId, Fence, JobId, TaskId, VertexId, WorkerId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

struct Link {
    contact: Contact,
    /// Those that run there, and those whose output is there.
    attempts: BTreeSet<AttemptId>,
}

pub(crate) struct Links {
    job: JobId,
    fence: Fence,
    plan: Arc<JobPlan>,
    open: BTreeMap<WorkerId, Link>,
    /// By vertex.
    directories: Vec<Directory>,
    /// Where each task's attempts count from, so that a resumed job uses no number twice.
    pub(super) first_attempt: u32,
    /// Higher than the number of every attempt that has been launched.
    next_attempt: u32,
    /// For each task whose processor has failed, until it succeeds. A later AM finds them afresh.
    pub(super) leads: BTreeMap<TaskId, Arc<Leads>>,
}

impl Links {
    pub(crate) fn new(job: JobId, epoch: u64, layout: &Layout) -> Self {
        let plan = layout.plan.clone();
        let directory = |vertex| {
            let mut edges = layout.edges_from(vertex).iter().map(|&edge| plan.edge(edge));
            Directory::new(edges.all(|edge| edge.pipelined || edge.route == Route::Forward))
        };
        let directories = (0..plan.vertices.len() as u32).map(directory).collect();
        let (fence, open) = (Fence { epoch, version: 0 }, BTreeMap::new());
        Self {
            job,
            fence,
            plan,
            open,
            directories,
            first_attempt: 0,
            next_attempt: 0,
            leads: BTreeMap::new(),
        }
    }

    /// Closes the job on its workers, which are given the new plan when they are next needed.
    pub(crate) fn reopen(&mut self, layout: &Layout, out: &mut Outbox) {
        self.close(out);
        let Self { job, fence, next_attempt, .. } = *self;
        let afresh = Self::new(job, fence.epoch, layout);
        *self = Self { fence, first_attempt: next_attempt, next_attempt, ..afresh };
    }

    pub(crate) fn fence(&self) -> Fence {
        self.fence
    }

    pub(super) fn set_version(&mut self, version: u32) {
        self.fence.version = version;
    }

    pub(crate) fn contact(&self, worker: WorkerId) -> Option<&Contact> {
        Some(&self.open.get(&worker)?.contact)
    }

    pub(crate) fn open(&mut self, contact: &Contact, out: &mut Outbox) {
        self.open.entry(contact.worker).or_insert_with(|| {
            let (job, fence, plan) = (self.job, self.fence, self.plan.clone());
            out.send(contact.worker, ToWorker::OpenJob { job, fence, plan });
            Link { contact: contact.clone(), attempts: BTreeSet::new() }
        });
    }

    /// A worker that is lost, or never had the job, is sent nothing.
    pub(super) fn send(&self, worker: WorkerId, message: ToWorker, out: &mut Outbox) {
        if self.open.contains_key(&worker) {
            out.send(worker, message);
        }
    }

    pub(crate) fn send_to_all(&self, message: &ToWorker, out: &mut Outbox) {
        let to_each = |&worker| Effect::Send { worker, message: message.clone() };
        out.effects.extend(self.open.keys().map(to_each));
    }

    /// The same one for as long as it lasts, if the job is open on any.
    pub(super) fn send_to_one(&self, message: ToWorker, out: &mut Outbox) {
        out.effects.extend(self.open.keys().next().map(|&worker| Effect::Send { worker, message }));
    }

    /// The attempt is to hear if the worker is lost.
    pub(super) fn hold(&mut self, worker: WorkerId, attempt: AttemptId) {
        self.next_attempt = self.next_attempt.max(attempt.number + 1);
        if let Some(link) = self.open.get_mut(&worker) {
            link.attempts.insert(attempt);
        }
    }

    pub(crate) fn let_go(&mut self, worker: WorkerId, attempt: AttemptId) {
        if let Some(link) = self.open.get_mut(&worker) {
            link.attempts.remove(&attempt);
        }
    }

    pub(crate) fn attempts_on(&self, worker: WorkerId) -> Vec<AttemptId> {
        self.open.get(&worker).into_iter().flat_map(|link| link.attempts.iter().copied()).collect()
    }

    /// Workers hear of it at the next announcement.
    pub(super) fn locate(&mut self, vertex: VertexId, task: u32, location: Option<Location>) {
        self.directories[vertex as usize].locate(task, location);
    }

    /// The worker is about to run `task` of a consumer of `vertex`.
    pub(super) fn subscribe(
        &mut self,
        worker: WorkerId,
        vertex: VertexId,
        task: u32,
        out: &mut Outbox,
    ) {
        for updates in self.directories[vertex as usize].subscribe(worker, task) {
            out.send(worker, ToWorker::Locations { job: self.job, vertex, updates });
        }
    }

    /// Where many workers listen, news that can wait is gathered for a moment.
    pub(super) fn announce_soon(&mut self, vertex: VertexId, complete: bool, out: &mut Outbox) {
        let directory = &mut self.directories[vertex as usize];
        if complete || !directory.can_wait() {
            self.announce(vertex, out);
        } else if !std::mem::replace(&mut directory.timer_runs, true) {
            out.start_timer(self.job, limits::ANNOUNCE_MS, Purpose::Announce(vertex));
        }
    }

    pub(super) fn announce_now(&mut self, vertex: VertexId, out: &mut Outbox) {
        self.directories[vertex as usize].timer_runs = false;
        self.announce(vertex, out);
    }

    fn announce(&mut self, vertex: VertexId, out: &mut Outbox) {
        self.directories[vertex as usize].announce(|worker, updates| {
            out.send(worker, ToWorker::Locations { job: self.job, vertex, updates });
        });
    }

    pub(crate) fn remove(&mut self, worker: WorkerId) {
        self.open.remove(&worker);
        self.directories.iter_mut().for_each(|directory| directory.forget(worker));
    }

    pub(crate) fn close(&mut self, out: &mut Outbox) {
        self.send_to_all(&ToWorker::CloseJob(self.job), out);
        self.open.clear();
    }
}
