//! One attempt: a mailbox, a guest, and the inputs and outputs between which it runs.

mod edge;
mod feed;
mod outputs;
mod ports;
mod reporter;
mod sorted;
mod source;

use crate::job::Job;
use crate::mailbox::{self, Postbox, Priority};
use feed::Feeds;
use heddle_proto::control::{CommitAnswer, FromWorker, Launch, Outcome, Produced, Report};
use heddle_proto::status::Metrics;
use heddle_proto::{AttemptId, Failure};
use heddle_sandbox::Processor;
use ports::Ports;
use reporter::Reporter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const ASK_AGAIN_DELAY: Duration = Duration::from_millis(20);

type Mailbox = mailbox::Mailbox<Mail, Stop>;

enum Mail {
    ReportProgress,
    CommitAnswer(CommitAnswer),
}

/// How an attempt ends if it does not succeed.
struct Stop(Box<Outcome>);

/// How the rest of the worker reaches a running attempt.
#[derive(Clone)]
pub(crate) struct AttemptHandle {
    postbox: Postbox<Mail, Stop>,
    /// Not mail, since it must also stop a guest in the middle of a call.
    killed: CancellationToken,
    progress_asked: Arc<AtomicBool>,
}

struct Attempt {
    job: Arc<Job>,
    id: AttemptId,
    handle: AttemptHandle,
    guest: Processor<Ports>,
    feeds: Feeds,
    asking_to_commit: bool,
    answer: Option<CommitAnswer>,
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
    };
    job.attempts.lock().insert(id, handle.clone());
    job.node().compute.clone().spawn(async move {
        let running = crate::without_panic(Box::pin(run(&job, launch, mailbox, handle.clone())));
        // The guest and its unfinished files are gone before the AM hears of the end.
        let outcome = match handle.killed.run_until_cancelled(running).await {
            Some(Ok(Ok(produced))) => Outcome::Succeeded(Box::new(produced)),
            Some(Ok(Err(Stop(outcome)))) => *outcome,
            Some(Err(panic)) => Outcome::Failed(panic),
            None => Outcome::Killed,
        };
        job.attempts.lock().remove(&id);
        job.tell_am(FromWorker::Report(Report {
            progress: Vec::new(),
            ended: vec![(id, outcome)],
        }));
    });
}

async fn run(
    job: &Arc<Job>,
    launch: Launch,
    mut mailbox: Mailbox,
    handle: AttemptHandle,
) -> Result<Produced, Stop> {
    let id = launch.attempt;
    let vertex = job.plan.vertex(id.task.vertex);
    let facts = vec![
        ("vertex", vertex.name.clone()),
        ("task", id.task.index.to_string()),
        ("parallelism", launch.parallelism.to_string()),
        ("attempt", id.number.to_string()),
    ];
    let source = format!("{}/{}.{}", vertex.name, id.task.index, id.number);
    let loading = job.load(&vertex.processor, source, facts);
    let (plugin, context) = Reporter::new(job.clone(), id).wait_for(loading).await?;
    let ports = Ports::new(job, &launch);
    let guest = Processor::open(&plugin, &vertex.processor.offer, context, ports).await?;
    let feeds = Feeds::new(job, &launch);
    let mut attempt = Attempt {
        job: job.clone(),
        id,
        handle,
        guest,
        feeds,
        asking_to_commit: false,
        answer: None,
    };

    mailbox.run(&mut attempt).await?;
    attempt.guest.close().await?;
    let finished = attempt.guest.host().outputs.finish(job.plan.sync)?;
    if !vertex.sinks.is_empty() {
        attempt.win_commit(&mut mailbox).await?;
    }
    mailbox.drain(&mut attempt).await?;
    let metrics = attempt.metrics(&mailbox);
    let (edges, staged) = attempt.guest.host().outputs.publish(finished, job, id);
    Ok(Produced { metrics, edges, staged, events: attempt.guest.take_events(), last: None })
}

impl Attempt {
    async fn win_commit(&mut self, mailbox: &mut Mailbox) -> Result<(), Stop> {
        self.asking_to_commit = true;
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
        let latency = mailbox.latency();
        Metrics {
            mails: latency.mails,
            mail_wait_us: latency.total.as_micros() as u64,
            max_mail_wait_us: latency.longest.as_micros() as u64,
            counters: self.guest.counters().clone(),
            ..self.guest.host().metrics()
        }
    }
}

impl mailbox::Task for Attempt {
    type Mail = Mail;
    type Error = Stop;

    async fn input(&mut self, mailbox: &mut Mailbox) -> Result<(), Stop> {
        self.guest.host().reporter.step();
        self.feeds.step(&mut self.guest, mailbox).await
    }

    async fn mail(&mut self, mail: Mail, mailbox: &mut Mailbox) -> Result<(), Stop> {
        match mail {
            Mail::CommitAnswer(answer) => self.answer = Some(answer),
            Mail::ReportProgress => {
                self.handle.progress_asked.store(false, Relaxed);
                let metrics = self.metrics(mailbox);
                let ports = self.guest.host();
                let could_wait = self.asking_to_commit || ports.unlocated.load(Relaxed);
                let fraction = self.feeds.fraction(ports);
                ports.reporter.report(fraction, metrics, could_wait);
            }
        }
        Ok(())
    }
}
