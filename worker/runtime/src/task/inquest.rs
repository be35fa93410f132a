//! Makes the most of a plugin's failure: its source lines, its bundle, and leads for the next attempt.

use super::Stop;
use super::ports::Ports;
use crate::blobs;
use crate::job::Job;
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{Launch, Outcome};
use heddle_proto::evidence::Leads;
use heddle_proto::plan::Recording;
use heddle_proto::status::Level;
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Bundle, Context, Setting, Tape, TaskHost};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A stream that has completed so many checkpoints has left its last failure behind.
const WATCHFUL_CHECKPOINTS: u32 = 10;
/// It looks out for its suspects this long at least, since checkpoints go on while a source connects.
const WATCHFUL_TIME: Duration = Duration::from_secs(60);
const UPLOAD_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Inquest {
    job: Arc<Job>,
    attempt: AttemptId,
    context: Context,
    setting: Setting,
    is_retry: bool,
    checkpoints: u32,
    began: Instant,
}

impl Inquest {
    /// Readies `context` to record the attempt, if it is to be.
    pub(super) fn new(
        job: &Arc<Job>,
        launch: &Launch,
        context: &mut Context,
        ports: &Ports,
    ) -> Self {
        let (vertex, is_retry) =
            (job.plan.vertex(launch.attempt.task.vertex), launch.leads.is_some());
        if matches!(
            (vertex.policy.record, is_retry),
            (Recording::Always, _) | (Recording::Retries, true)
        ) {
            context.tape = Arc::new(Tape::recording());
        }
        context.has_dead_letters = vertex.policy.max_dead_letters.is_some();
        let setting = Setting {
            offer: vertex.processor.offer.clone(),
            inputs: ports.inputs().into(),
            outputs: ports.outputs().into(),
            is_async: vertex.asynchrony.is_some(),
        };
        let (job, attempt, context) = (job.clone(), launch.attempt, context.clone());
        Self { job, attempt, context, setting, is_retry, checkpoints: 0, began: Instant::now() }
    }

    pub(super) fn count_checkpoint(&mut self, ports: &mut Ports) {
        self.checkpoints = self.checkpoints.saturating_add(1);
        if self.checkpoints >= WATCHFUL_CHECKPOINTS && self.began.elapsed() >= WATCHFUL_TIME {
            ports.triage.stand_down();
        }
        let record = self.job.plan.vertex(self.attempt.task.vertex).policy.record;
        if self.checkpoints == WATCHFUL_CHECKPOINTS && record != Recording::Always {
            self.context.tape.stop();
        }
    }

    /// `ports` are gone if the guest did not open. While they last, peers take it for running.
    pub(super) async fn hold(&self, stop: Stop, ports: Result<&mut Ports, Leads>) -> Stop {
        let mut failure = match *stop.0 {
            Outcome::Failed(failure) if failure.code.is_of_plugin() => failure,
            _ => return stop,
        };
        self.context.secrets.blank_failure(&mut failure);
        let (leads, is_excused) = match ports {
            Ok(ports) => {
                ports.accuse_pending(&mut failure);
                ports.triage.conclude(&mut failure)
            }
            Err(unchanged) => (unchanged, false),
        };
        if is_excused {
            let text = format!("starting again, to set a record aside: {}", failure.message);
            (self.context.log)(Level::Warning, &text);
        } else {
            Box::pin(self.document(&mut failure)).await;
        }
        Stop(Box::new(Outcome::PluginFailed { failure, leads: Arc::new(leads), is_excused }))
    }

    async fn document(&self, failure: &mut Failure) {
        self.job.add_source_lines(failure).await;
        let (task, log) = (self.attempt.task, &self.context.log);
        let vertex = self.job.plan.vertex(task.vertex);
        let is_wanted = match vertex.policy.record {
            Recording::Always => true,
            Recording::Retries => self.is_retry || failure.fatal || vertex.max_attempts == 1,
            Recording::Never => false,
        };
        if is_wanted && failure.evidence.is_some() {
            let name = format!("{}/{}", vertex.name, task.index);
            match tokio::time::timeout(UPLOAD_PATIENCE, self.upload(&name, failure)).await {
                Ok(Ok(true)) => failure.evidence.get_or_insert_default().bundle = Some(name),
                Ok(Ok(false)) => {}
                Ok(Err(cause)) => {
                    log(Level::Warning, &format!("no bundle is kept: {}", cause.message))
                }
                Err(_) => log(Level::Warning, "no bundle is kept: the AM took too long over it"),
            }
        }
    }

    /// Returns whether there was anything to upload.
    async fn upload(&self, name: &str, failure: &Failure) -> Result<bool, Failure> {
        let Self { job, attempt, context, setting, .. } = self;
        let Some(bundle) = Bundle::take(context, setting.clone(), failure) else {
            return Ok(false);
        };
        let (am, vertex) = (&job.session.am, job.plan.vertex(attempt.task.vertex));
        let file = bundle.encode(blobs::fetch(am, vertex.processor.component).await?)?;
        let (mut sender, mut receiver) = am.open().await?;
        let (job, task, size) = (job.id, name.into(), file.len() as u64);
        sender.send(&Request::PutBundle { job, task, size }).await?;
        // A stream that the AM stopped reading holds its reason.
        let _ = sender.send_raw(file.into()).await;
        match receiver.recv().await? {
            Some(Response::Done) => Ok(true),
            Some(Response::Refused(failure)) => Err(failure),
            _ => Err(Failure::new(Code::PROTOCOL, "the AM did not take it")),
        }
    }
}
