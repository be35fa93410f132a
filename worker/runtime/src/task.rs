//! One attempt: a mailbox, a guest, and the inputs and outputs between which it runs.

mod convoy;
mod delivery;
mod edge;
mod feed;
mod finished;
mod flow;
mod gate;
mod inquest;
pub(crate) mod letters;
mod outlet;
mod outputs;
mod pool;
mod ports;
mod pump;
mod reporter;
mod rolling;
mod sieve;
mod sorted;
mod source;
mod staging;
mod stopwatch;
mod ungrouped;

use crate::copies::Key;
use crate::job::Job;
use crate::mailbox::{self, Postbox, Priority};
pub(crate) use convoy::Convoys;
use feed::Feeds;
use finished::{Finished, has_finished};
use flow::{Flow, Keeper};
use gate::Gate;
use heddle_proto::control::{CommitAnswer, FromWorker, Launch, Outcome, Produced, Report, Split};
use heddle_proto::plan::PluginUse;
use heddle_proto::status::Metrics;
use heddle_proto::stream::{FromStream, ToStream};
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Context, Plugin, Processor, TaskHost, processing_time};
use inquest::Inquest;
use outputs::FinishedEdges;
pub(crate) use outputs::no_such_output;
use ports::Ports;
use pump::Pump;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const ASK_AGAIN_DELAY: Duration = Duration::from_millis(20);

type Mailbox = mailbox::Mailbox<Mail, Stop>;

enum Mail {
    ReportProgress,
    /// An async processor has answers waiting, or an alarm has rung.
    Wake,
    CommitAnswer(CommitAnswer),
    Stream(ToStream),
    /// For this key.
    ReadState(String, oneshot::Sender<StateAnswer>),
}

/// As in [`FromStream::State`].
type StateAnswer = Result<Option<String>, Failure>;

/// How an attempt ends if it does not succeed.
struct Stop(Box<Outcome>);

/// How the rest of the worker reaches a running attempt.
#[derive(Clone)]
pub(crate) struct AttemptHandle {
    postbox: Postbox<Mail, Stop>,
    /// Not mail, since it must also stop a guest in the middle of a call.
    pub killed: CancellationToken,
    progress_asked: Arc<AtomicBool>,
    cpu_ns: Arc<AtomicU64>,
}

/// An attempt that has yet to start.
struct Launched {
    launch: Launch,
    mailbox: Mailbox,
    handle: AttemptHandle,
}

struct Attempt {
    job: Arc<Job>,
    id: AttemptId,
    handle: AttemptHandle,
    guest: Processor<Ports>,
    feeds: Feeds,
    /// Present for a checkpointed task. It takes over once the feeds have ended.
    flow: Option<Box<Flow>>,
    /// Present for an async processor.
    pump: Option<Pump>,
    inquest: Inquest,
    stage: Stage,
    answer: Option<CommitAnswer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Feeding,
    Flowing,
    Closed,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self(Box::new(Outcome::Failed(failure)))
    }
}

impl Stop {
    /// The producer's data is gone or damaged.
    fn lost(producer: AttemptId, failure: Failure) -> Self {
        Self(Box::new(Outcome::InputLost { producer, certain: true, failure }))
    }
}

// Mail that is refused was for an attempt that is ending anyway.
impl AttemptHandle {
    pub(crate) fn kill(&self) {
        self.killed.cancel();
    }

    pub(crate) fn answer(&self, answer: CommitAnswer) {
        let _ = self.postbox.post(Priority::Ordinary, Mail::CommitAnswer(answer));
    }

    pub(crate) fn tell(&self, message: ToStream) {
        let _ = self.postbox.post(Priority::Ordinary, Mail::Stream(message));
    }

    pub(crate) fn read_state(&self, key: String) -> impl Future<Output = StateAnswer> + use<> {
        let (reply, answer) = oneshot::channel();
        let _ = self.postbox.post(Priority::Background, Mail::ReadState(key, reply));
        async { answer.await.unwrap_or(Ok(None)) }
    }

    pub(crate) fn ask_progress(&self) {
        if !self.progress_asked.swap(true, Relaxed) {
            let _ = self.postbox.post(Priority::Background, Mail::ReportProgress);
        }
    }
}

pub(crate) fn start(job: Arc<Job>, launch: Launch) {
    let (id, mailbox) = (launch.attempt, Mailbox::default());
    let handle = AttemptHandle {
        postbox: mailbox.postbox().clone(),
        killed: job.closed.child_token(),
        progress_asked: Arc::default(),
        cpu_ns: Arc::default(),
    };
    job.attempts.lock().insert(id, handle.clone());
    let (convoy, attempt) = (launch.convoy, Launched { launch, mailbox, handle });
    match convoy {
        Some(number) => convoy::join(job, number, attempt),
        None => {
            let compute = job.node().compute.clone();
            compute.spawn(async move { report_end(&job, attempt.attend(&job).await) });
        }
    }
}

impl Launched {
    async fn attend(self, job: &Arc<Job>) -> (AttemptId, Outcome) {
        let Self { launch, mailbox, handle } = self;
        let (id, copy) = (launch.attempt, copy_of(job, &launch));
        let slot = job.restraint.as_ref().and_then(|it| it.slot_of(&launch));
        let running = crate::without_panic(Box::pin(run(job, launch, mailbox, handle.clone())));
        let running = crate::restraint::in_turns(slot, job.meter.time(&handle.cpu_ns, running));
        // The guest and its unfinished files are gone before the AM hears of the end.
        let outcome = match handle.killed.run_until_cancelled(running).await {
            Some(Ok(Ok(produced))) => Outcome::Succeeded(Box::new(produced)),
            Some(Ok(Err(Stop(outcome)))) => *outcome,
            Some(Err(panic)) => Outcome::Failed(panic),
            None => Outcome::Killed,
        };
        if let Outcome::Failed(Failure { code: Code::WORKER_DISK | Code::INTERNAL, .. }) = outcome {
            job.node().copies.discard(&copy);
        }
        (id, outcome)
    }
}

fn report_end(job: &Job, ended: (AttemptId, Outcome)) {
    job.attempts.lock().remove(&ended.0);
    job.tell_am(FromWorker::Report(Report { progress: Vec::new(), ended: vec![ended] }));
}

fn copy_of(job: &Job, Launch { attempt: AttemptId { task, .. }, parallelism, .. }: &Launch) -> Key {
    let vertex = job.plan.vertices.get(task.vertex as usize).map(|vertex| vertex.name.clone());
    Key { job: job.id, vertex: vertex.unwrap_or_default(), task: task.index, tasks: *parallelism }
}

async fn run(
    job: &Arc<Job>,
    launch: Launch,
    mut mailbox: Mailbox,
    handle: AttemptHandle,
) -> Result<Produced, Stop> {
    let id = launch.attempt;
    let vertex = job.plan.vertex(id.task.vertex);
    let mut ports = Ports::new(job, &launch)?;
    ports.stopwatch.cpu_ns = handle.cpu_ns.clone();
    let gate = Gate::new(job, &launch, &mailbox)?;
    let facts = vec![
        ("vertex", vertex.name.clone()),
        ("task", id.task.index.to_string()),
        ("parallelism", launch.parallelism.to_string()),
        ("attempt", id.number.to_string()),
        ("streaming", launch.restore.is_some().to_string()),
    ];
    let source = format!("{}/{}.{}", vertex.name, id.task.index, id.number);
    let (plugin, mut context) =
        ports.reporter.wait_for(job.load(&vertex.processor, source, facts)).await?;
    let is_source = check_traits(&plugin, &context, &vertex.processor, &launch).await?;

    let (feeds, mut flow) = match &launch.restore {
        None => (Feeds::for_batch(job, &launch, gate, is_source), None),
        Some(restore) => {
            let keeper =
                Keeper::restore(job, &launch, restore, gate.inlets(), &mut ports, &mut mailbox)
                    .await?;
            let input = vertex.input.as_ref().map(|input| (input, is_source));
            let max_drift_ms = job.plan.stream.and_then(|stream| stream.max_drift_ms);
            let flow = Flow::new(input, restore, gate, keeper, max_drift_ms, &mut ports)?;
            (Feeds::for_stream(job, &launch, restore), Some(Box::new(flow)))
        }
    };
    if let Some(flow) = flow.as_mut().filter(|_| launch.restore.as_ref().is_some_and(has_finished))
    {
        let progress_asked = &handle.progress_asked;
        mailbox.run(&mut Finished { flow, ports: &mut ports, progress_asked }).await?;
        let edges = ports.finish().await?;
        return conclude(job, id, edges, ports.metrics(), Some(flow), &mut ports).await;
    }
    let pump = vertex.asynchrony.map(|policy| {
        let bell = context.bell.insert(pump::bell(mailbox.postbox().clone()));
        Pump::new(job.clone(), id, policy, bell.clone())
    });
    context.profile = job.node().config.sandbox.profile(&vertex.name);
    let inquest = Inquest::new(job, &launch, &mut context, &ports);
    let mut guest = match Processor::open(&plugin, &vertex.processor.offer, context, ports).await {
        Ok(guest) => guest,
        Err(failure) => {
            let leads = launch.leads.as_deref().cloned().unwrap_or_default();
            return Err(inquest.hold(failure.into(), Err(leads)).await);
        }
    };
    guest.host().forget_saved_states();
    let (job, stage) = (job.clone(), Stage::Feeding);
    let mut attempt =
        Attempt { job, id, handle, guest, feeds, flow, pump, inquest, stage, answer: None };
    match attempt.run(mailbox).await {
        Err(stop) => {
            delivery::hear(&mut attempt.guest);
            Err(attempt.inquest.hold(stop, Ok(attempt.guest.host())).await)
        }
        produced => produced,
    }
}

/// Returns whether the processor reads its own splits.
async fn check_traits(
    plugin: &Plugin,
    context: &Context,
    processor: &PluginUse,
    launch: &Launch,
) -> Result<bool, Failure> {
    let is_opaque = |split: &Split| matches!(split, Split::Opaque { .. });
    if launch.restore.is_none() && !launch.splits.iter().any(is_opaque) {
        return Ok(false);
    }
    let traits = plugin.traits(&processor.offer, context).await?;
    if launch.restore.is_some() && !traits.iter().any(|it| it == "streaming") {
        let PluginUse { plugin, offer, .. } = processor;
        let message = format!("the processor `{plugin}.{offer}` cannot be checkpointed");
        return Err(Failure::new(Code::BAD_JOB, message)
            .fix("offer it with the trait `streaming`")
            .fatal());
    }
    Ok(traits.iter().any(|it| it == "source"))
}

async fn conclude(
    job: &Job,
    id: AttemptId,
    edges: FinishedEdges,
    metrics: Metrics,
    flow: Option<&mut Flow>,
    ports: &mut Ports,
) -> Result<Produced, Stop> {
    // A finished task holds nothing back.
    let metrics = Metrics { watermark: None, ..metrics };
    let last = match flow {
        Some(flow) => Some(flow.last_snapshot(metrics.clone(), ports).await?),
        None => None,
    };
    let (edges, staged) = ports.outputs.publish(edges, job, id);
    Ok(Produced { metrics, edges, staged, events: Vec::new(), last })
}

impl Attempt {
    async fn run(&mut self, mut mailbox: Mailbox) -> Result<Produced, Stop> {
        mailbox.run(self).await?;
        self.stage = Stage::Closed;
        self.guest.close().await?;
        let edges = self.guest.host().finish().await?;
        if self.flow.is_none() && !self.job.plan.vertex(self.id.task.vertex).sinks.is_empty() {
            self.win_commit(&mut mailbox).await?;
        }
        mailbox.drain(self).await?;
        let (metrics, events) = (self.metrics(&mailbox), self.guest.take_events());
        let concluding = conclude(
            &self.job,
            self.id,
            edges,
            metrics,
            self.flow.as_deref_mut(),
            self.guest.host(),
        );
        Ok(Produced { events, ..concluding.await? })
    }

    async fn read_state(&mut self, key: &str) -> Result<StateAnswer, Failure> {
        if self.stage != Stage::Flowing {
            return Ok(Ok(None));
        }
        self.guest.flush(true).await?;
        Ok(self.guest.host().stream().state.show(key, processing_time()))
    }

    async fn win_commit(&mut self, mailbox: &mut Mailbox) -> Result<(), Stop> {
        loop {
            self.job.tell_am(FromWorker::MayCommit(self.id));
            while self.answer.is_none() {
                mailbox.yield_to_mail(self).await?;
            }
            if self.answer.take() == Some(CommitAnswer::Yes) {
                return Ok(());
            }
            tokio::time::sleep(ASK_AGAIN_DELAY).await;
        }
    }

    fn metrics(&mut self, mailbox: &Mailbox) -> Metrics {
        self.flow.iter_mut().for_each(|flow| flow.gate().count(&mut self.guest.host().read));
        let (latency, mut metrics) = (mailbox.latency(), Ports::metrics_of(&mut self.guest));
        metrics.add(&Metrics {
            mails: latency.mails,
            mail_wait_us: latency.total.as_micros() as u64,
            max_mail_wait_us: latency.longest.as_micros() as u64,
            ..Metrics::default()
        });
        metrics
    }
}

impl mailbox::Task for Attempt {
    type Mail = Mail;
    type Error = Stop;

    async fn input(&mut self, mailbox: &mut Mailbox) -> Result<(), Stop> {
        if self.flow.as_deref().is_some_and(Flow::is_halted) {
            mailbox.suspend_input();
            return Ok(());
        }
        self.guest.host().reporter.step();
        self.guest.host().stopwatch.work();
        let flow = self.flow.as_deref().filter(|_| self.stage == Stage::Flowing);
        let (is_commit_due, mut is_pumping) = (flow.is_some_and(Flow::is_commit_due), false);
        if let Some(pump) = &mut self.pump {
            is_pumping = pump.step(is_commit_due, &mut self.guest, mailbox).await?;
            pump.has_asked_commit &= !(is_commit_due && self.guest.host().is_empty());
        }
        match &mut self.flow {
            _ if is_pumping => self.flow.iter_mut().for_each(|flow| flow.note_output()),
            Some(flow) if self.stage == Stage::Flowing => {
                flow.step(&mut self.guest, mailbox).await?
            }
            _ if self.feeds.step(&mut self.guest, mailbox).await?.is_continue() => {}
            Some(_) => {
                self.stage = Stage::Flowing;
                self.job.tell_am(FromWorker::Stream(FromStream::Ready(self.id)));
            }
            None => mailbox.postbox().finish(),
        }
        if mailbox.is_input_suspended() {
            let ports = self.guest.host();
            if self.pump.is_some() {
                ports.outputs.outlets().for_each(|outlet| outlet.flush());
            }
            if !ports.outputs.is_blocked() {
                ports.stopwatch.rest();
            }
        }
        // A consumer that this has woken waits for this very thread, with the records in its cache.
        if self
            .guest
            .host()
            .outputs
            .outlets()
            .fold(false, |sent, outlet| sent | outlet.take_has_sent())
        {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn mail(&mut self, mail: Mail, mailbox: &mut Mailbox) -> Result<(), Stop> {
        match mail {
            Mail::CommitAnswer(answer) => self.answer = Some(answer),
            Mail::Wake => {
                if let Some(pump) = self.pump.as_mut().filter(|_| self.stage != Stage::Closed) {
                    pump.wake(&mut self.guest).await?;
                    mailbox.resume_input();
                }
            }
            Mail::ReportProgress => {
                self.handle.progress_asked.store(false, Relaxed);
                let metrics = self.metrics(mailbox);
                let ports = self.guest.host();
                let could_wait = self.stage != Stage::Feeding || ports.could_wait();
                let fraction =
                    self.flow.as_deref().map_or_else(|| self.feeds.fraction(ports), Flow::fraction);
                let flow = self.flow.as_deref();
                ports.reporter.set_input(flow.and_then(Flow::holder), flow.and_then(Flow::lag));
                ports.reporter.report(fraction, metrics, could_wait);
            }
            Mail::Stream(message) => {
                if let (ToStream::Aborted(_), Some(pump)) = (&message, &mut self.pump) {
                    pump.has_asked_commit = false;
                }
                if let ToStream::Completed(_) = message {
                    self.inquest.count_checkpoint(self.guest.host());
                }
                if let Some(flow) = &mut self.flow {
                    flow.hear(message, self.guest.host())?;
                    mailbox.resume_input();
                }
            }
            Mail::ReadState(key, reply) => {
                // Whoever asked may have given up.
                let _ = reply.send(self.read_state(&key).await?);
            }
        }
        Ok(())
    }
}
