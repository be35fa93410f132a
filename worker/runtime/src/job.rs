//! What a worker holds for one job, from `OpenJob` until `CloseJob` or the end of the session.

use crate::copies::Standbys;
use crate::meter::Meter;
use crate::restraint::{Line, Restraint};
use crate::session::Session;
use crate::shuffle::Locations;
use crate::task::{AttemptHandle, Convoys};
use crate::web::JobWeb;
use crate::{Node, blobs, files, outbox, secrets, topics};
use heddle_proto::control::{FromWorker, Outcome};
use heddle_proto::plan::{Gangs, JobPlan, PluginUse};
use heddle_proto::status::{Level, LogLine};
use heddle_proto::stream::{FromStream, merge_shown_state};
use heddle_proto::{AttemptId, CallId, Failure, Fence, JobId, VertexId};
use heddle_sandbox::{Context, Plugin, Secrets};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub(crate) struct Job {
    pub session: Arc<Session>,
    pub id: JobId,
    pub fence: Fence,
    pub plan: Arc<JobPlan>,
    /// The parent of every attempt's and call's token.
    pub closed: CancellationToken,
    pub attempts: Mutex<HashMap<AttemptId, AttemptHandle>>,
    pub convoys: Convoys,
    pub calls: Mutex<HashMap<CallId, CancellationToken>>,
    pub locations: Locations,
    pub kafka: topics::Clients,
    pub standbys: Standbys,
    pub meter: Arc<Meter>,
    /// Present for a tenant's job.
    pub restraint: Option<Restraint>,
    pub reach: heddle_storage::Reach,
    gangs: OnceLock<Gangs>,
    side_files: OnceCell<blobs::Downloaded>,
    secrets: OnceLock<Arc<Secrets>>,
    web: Arc<JobWeb>,
}

impl Job {
    pub(crate) fn new(session: Arc<Session>, id: JobId, fence: Fence, plan: Arc<JobPlan>) -> Self {
        let restraint = plan.owner.as_ref().map(|owner| session.node.tenants.restrain(owner));
        let turns = restraint.as_ref().map(Restraint::request_turns);
        Self {
            closed: session.ended.child_token(),
            web: Arc::new(JobWeb::new(plan.clone(), session.node.network.clone(), turns)),
            reach: files::reach(
                &plan,
                session.reserved.clone(),
                session.node.config.secrets.clone(),
            ),
            kafka: topics::Clients::default(),
            standbys: Standbys::default(),
            meter: session.node.meters.of(id),
            restraint,
            gangs: OnceLock::new(),
            secrets: OnceLock::new(),
            session,
            id,
            fence,
            plan,
            attempts: Mutex::default(),
            convoys: Convoys::default(),
            calls: Mutex::default(),
            locations: Locations::default(),
            side_files: OnceCell::new(),
        }
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.session.node
    }

    pub(crate) fn tell_am(&self, mut message: FromWorker) {
        if self.session.is_current() && !self.closed.is_cancelled() {
            self.secrets.get().inspect(|secrets| blank(&mut message, secrets));
            outbox::fit(&mut message, self.restraint.is_some());
            self.session.outbox.post(message);
        }
    }

    pub(crate) fn log(&self, level: Level, source: &str, message: &str) {
        let (level, message) = match self.restraint.as_ref().map(|it| it.admit_line(message)) {
            None | Some(Line::Passes) => (level, message),
            Some(Line::IsFirstDropped) => {
                (Level::Warning, "lines past the `log-rate` quota are dropped")
            }
            Some(Line::IsDropped) => return,
        };
        let at_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
        let line = LogLine { at_ms, level, source: source.into(), message: message.into() };
        self.tell_am(FromWorker::Logs { job: self.id, lines: vec![line] });
    }

    /// They are read once, when all can be.
    pub(crate) fn secrets(&self) -> Result<Arc<Secrets>, Failure> {
        if let Some(secrets) = self.secrets.get() {
            return Ok(secrets.clone());
        }
        let secrets = secrets::resolve(&self.plan, self.node().config.secrets.as_deref())?;
        Ok(self.secrets.get_or_init(|| Arc::new(secrets)).clone())
    }

    /// Absent unless the vertex is checkpointed.
    pub(crate) fn key_groups_of(&self, vertex: VertexId) -> Option<u32> {
        let stream = self.plan.stream?;
        self.gangs
            .get_or_init(|| self.plan.gangs())
            .of(vertex)
            .checkpointed
            .then_some(stream.key_groups)
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<AttemptHandle> {
        self.attempts.lock().get(&id).cloned()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.attempts.lock().is_empty() && self.calls.lock().is_empty()
    }

    pub(crate) fn ask_progress(&self) {
        self.convoys.relieve(self);
        self.attempts.lock().values().for_each(AttemptHandle::ask_progress);
    }

    /// Asks the vertex's attempts on this worker.
    pub(crate) fn read_state(
        &self,
        vertex: VertexId,
        key: &str,
    ) -> impl Future<Output = Result<Option<String>, Failure>> + use<> {
        let attempts = self.attempts.lock();
        let asked = attempts.iter().filter(|(id, _)| id.task.vertex == vertex);
        let answers =
            futures::future::try_join_all(asked.map(|(_, it)| it.read_state(key.to_owned())));
        async { Ok(answers.await?.into_iter().flatten().reduce(merge_shown_state)) }
    }

    /// The folder, below each output's, where attempts write.
    pub(crate) fn staging(&self) -> String {
        format!("_staging-{}", self.id)
    }

    pub(crate) async fn add_source_lines(&self, failure: &mut Failure) {
        let Session { node, am, .. } = &*self.session;
        node.config.sandbox.add_source_lines(failure, |hash| blobs::fetch(am, hash)).await;
    }

    /// Gets a plugin ready to run. `source` marks its lines in the job's log.
    pub(crate) async fn load(
        self: &Arc<Self>,
        plugin: &PluginUse,
        source: String,
        mut facts: Vec<(&'static str, String)>,
    ) -> Result<(Plugin, Context), Failure> {
        let Session { node, am, .. } = &*self.session;
        let loading =
            node.config.sandbox.load(plugin.component, blobs::fetch(am, plugin.component));
        let loaded = loading.await;
        let loaded =
            loaded.map_err(|failure| failure.within(format!("plugin `{}`", plugin.plugin)))?;
        let download = || blobs::download(am, &self.plan.side_files, node.scratch.path());
        let side_files = self.side_files.get_or_try_init(download).await?.paths.clone();
        facts.extend([("job-id", self.id.to_string()), ("job-name", self.plan.name.clone())]);
        facts.push(("memory", plugin.limits.memory_bytes.to_string()));
        let job = self.clone();
        let context = Context {
            limits: plugin.limits,
            config: plugin.config.clone(),
            facts,
            side_files,
            log: Arc::new(move |level, message| job.log(level, &source, message)),
            secrets: self.secrets()?,
            web: Some(self.web.clone()),
            meter: self.meter.memory.clone(),
            ..Context::default()
        };
        Ok((loaded, context))
    }
}

/// Takes secrets out of all the text that a plugin or a service may have had a hand in.
fn blank(message: &mut FromWorker, secrets: &Secrets) {
    match message {
        FromWorker::Logs { lines, .. } => {
            lines.iter_mut().for_each(|it| it.message = secrets.blank(&it.message).into_owned());
        }
        FromWorker::Report(report) => {
            for (_, outcome) in &mut report.ended {
                if let Outcome::Failed(failure) | Outcome::PluginFailed { failure, .. } = outcome {
                    secrets.blank_failure(failure);
                }
            }
        }
        FromWorker::CallEnded { result: Err(failure), .. }
        | FromWorker::Stream(FromStream::Answer { result: Err(failure), .. }) => {
            secrets.blank_failure(failure);
        }
        _ => {}
    }
}
