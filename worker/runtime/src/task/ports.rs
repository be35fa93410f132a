//! An attempt's inputs and outputs as its guest sees them.

use super::Mailbox;
use super::delivery::Triage;
use super::outputs::{FinishedEdges, Outputs};
use super::pool::Pool;
use super::reporter::Reporter;
use crate::copies::Claim;
use crate::files::InputFiles;
use crate::job::Job;
use crate::meter::Meter;
use heddle_data::shuffle::{Cogroup, Parcel};
use heddle_kafka::Registry;
use heddle_proto::batch::Column;
use heddle_proto::control::Launch;
use heddle_proto::plan::InputPlan;
use heddle_proto::status::Metrics;
use heddle_proto::tenancy::Holding;
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Emitted, Port, Processor, StreamContext, TaskHost, Tries};
use heddle_state::{KeyGroups, Store};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) struct Ports {
    inputs: Vec<Port>,
    pub outputs: Outputs,
    /// Present while sorted inputs are being delivered.
    pub cogroup: Option<Cogroup>,
    /// The producer whose data could not be read during the guest's last call.
    pub lost: Option<AttemptId>,
    /// What concerns input, and all that a restored task had counted before.
    pub read: Metrics,
    pub reporter: Reporter,
    pub triage: Triage,
    pub stopwatch: super::stopwatch::Stopwatch,
    /// Set while the edge being fetched waits for a producer to finish.
    pub unlocated: Arc<AtomicBool>,
    /// Present for an async processor.
    pub pool: Option<Pool>,
    /// The number of the split being read, in a checkpointed task.
    pub origin: Option<usize>,
    /// How many records to move at a time, if an async processor is to get them.
    pub pace: Option<usize>,
    /// Present if the vertex has an input.
    files: Option<InputFiles>,
    /// Present if the vertex reads Kafka.
    pub registry: Option<Arc<Registry>>,
    /// Whether it has a pipelined edge, or deals with a service.
    is_dependent: bool,
    /// A task that is not checkpointed has none until its guest asks.
    stream: Option<Box<StreamContext>>,
    /// Present for a checkpointed task, whose state goes back to the worker when it ends.
    pub claim: Option<Claim>,
    store: Store,
    meter: Arc<Meter>,
    held_state: Arc<Holding>,
}

impl Drop for Ports {
    fn drop(&mut self) {
        if let Some((claim, stream)) = self.claim.as_mut().zip(self.stream.take()) {
            claim.give_back(stream.state);
        }
    }
}

impl Ports {
    pub(super) fn new(job: &Arc<Job>, launch: &Launch) -> Result<Self, Failure> {
        let (plan, vertex) = (&job.plan, launch.attempt.task.vertex);
        let port = |name: &str, route: &str, sorted| Port {
            name: name.into(),
            route: route.into(),
            sorted,
            partitions: 1,
        };
        let source =
            plan.vertex(vertex).input.iter().map(|_| port(InputPlan::PORT, "source", false));
        let edges = (plan.edges_into(vertex))
            .map(|(_, edge)| port(plan.input_name(edge), edge.route.name(), edge.sorted));
        let planned = plan.vertex(vertex);
        let (reads_kafka, is_async) =
            (planned.kafka_input().is_some(), planned.asynchrony.is_some());
        let uses_service = reads_kafka || is_async || !planned.topics.is_empty();
        Ok(Self {
            pool: planned.asynchrony.map(|policy| {
                let mut pool = Pool::new(policy, launch.restore.is_none());
                pool.may_reject = planned.policy.max_dead_letters.is_some();
                pool
            }),
            triage: Triage::new(job, launch)?,
            origin: None,
            files: planned.input.as_ref().map(|it| {
                InputFiles::new(
                    job.reach_of(launch.attempt),
                    it,
                    planned.policy.max_dead_letters.is_some(),
                )
            }),
            pace: plan.pace(vertex),
            registry: reads_kafka.then(|| job.registry(vertex)).transpose()?,
            inputs: source.chain(edges).collect(),
            outputs: Outputs::new(job, launch)?,
            cogroup: None,
            lost: None,
            read: Metrics::default(),
            reporter: Reporter::new(job.clone(), launch.attempt),
            unlocated: Arc::default(),
            is_dependent: launch.deployment.is_some() || uses_service,
            stream: None,
            claim: None,
            store: job.node().state.clone(),
            stopwatch: Default::default(),
            meter: job.meter.clone(),
            held_state: job.meter.state.holding().into(),
        })
    }

    pub(super) fn files(&mut self) -> Result<&mut InputFiles, Failure> {
        self.files.as_mut().ok_or_else(|| Failure::new(Code::PROTOCOL, "the vertex has no input"))
    }

    pub(super) fn set_stream(&mut self, mut stream: StreamContext) {
        stream.state.meter(&self.held_state);
        self.stream = Some(Box::new(stream));
    }

    pub(super) fn forget_saved_states(&mut self) {
        self.stream.iter_mut().for_each(|stream| stream.saved_states = None);
    }

    /// Whether it may be waiting for other tasks, through no fault of its own.
    pub(super) fn could_wait(&self) -> bool {
        self.is_dependent || self.unlocated.load(Relaxed)
    }

    /// If not, input is suspended until there is.
    pub(super) fn has_room(&mut self, mailbox: &mut Mailbox) -> bool {
        !self.outputs.may_be_full()
            || mailbox.poll_input(|context| self.outputs.poll_room(context)).is_some()
    }

    pub(super) async fn finish(&mut self) -> Result<FinishedEdges, Failure> {
        let edges = self.outputs.finish()?;
        self.reporter.wait_for(poll_fn(|context| self.outputs.poll_joined(context))).await;
        for receipt in self.outputs.receipts() {
            self.reporter.wait_for(receipt).await?;
        }
        Ok(edges)
    }

    /// Whether all that has been read has been processed.
    pub(super) fn is_empty(&self) -> bool {
        self.pool.as_ref().is_none_or(Pool::is_empty)
    }

    /// How many records a checkpointed task should read next. With none, nothing is to be read.
    pub(super) fn appetite(&self) -> usize {
        self.pool.as_ref().map_or(usize::MAX, Pool::room).min(self.pace.unwrap_or(usize::MAX))
    }

    /// The processor has asked that its own input be read no further.
    pub(super) fn is_shut_down(&self) -> bool {
        self.pool.as_ref().is_some_and(|pool| pool.is_shut_down)
    }

    /// Suspends input until a pending record gets on, which comes as mail.
    pub(super) fn await_records(&self, mailbox: &mut Mailbox) {
        if !self.pool.as_ref().is_some_and(Pool::can_go_on) {
            mailbox.suspend_input();
        }
    }

    pub(super) async fn end_input(guest: &mut Processor<Self>, port: u32) -> Result<(), Failure> {
        match &mut guest.host().pool {
            Some(pool) => pool.end_input(port),
            None => guest.end_input(port).await?,
        }
        Ok(())
    }

    pub(super) async fn process_parcel(
        guest: &mut Processor<Self>,
        port: u32,
        parcel: &Parcel,
    ) -> Result<(), Failure> {
        let processed = Self::process(guest, port, parcel.records.view(), &parcel.times).await;
        processed.map_err(|failure| {
            failure.within(format!("input `{}`", guest.host().inputs[port as usize].name))
        })
    }

    pub(super) fn count_shuffle(read: &mut Metrics, local_bytes: u64, remote_bytes: u64) {
        read.local_bytes += local_bytes;
        read.remote_bytes += remote_bytes;
        crate::monitoring::LOCAL_BYTES.inc_by(local_bytes);
        crate::monitoring::REMOTE_BYTES.inc_by(remote_bytes);
    }

    pub(super) fn count_input(&mut self, records: usize, bytes: usize) {
        self.read.records_in += records as u64;
        self.read.bytes_in += bytes as u64;
        self.meter.bytes_in.add(bytes);
    }

    pub(super) fn metrics(&self) -> Metrics {
        let mut metrics = self.outputs.metrics();
        metrics.add(&self.read);
        metrics.add(&self.stopwatch.metrics());
        Metrics { watermark: self.stream.as_ref().and_then(|stream| stream.watermark), ..metrics }
    }

    /// With the guest's own.
    pub(super) fn metrics_of(guest: &mut Processor<Self>) -> Metrics {
        let mut metrics = guest.host().metrics();
        metrics.add(&guest.metrics());
        metrics
    }
}

impl TaskHost for Ports {
    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        self.outputs.ports()
    }

    fn emit(&mut self, output: u32, emitted: Emitted<'_>) -> Result<(), Failure> {
        self.reporter.step();
        let is_held = self.pool.as_mut().map_or(Ok(false), |pool| pool.hold(output, emitted))?;
        if is_held { Ok(()) } else { self.outputs.write(output as usize, emitted) }
    }

    fn tries(&mut self) -> Option<&mut dyn Tries> {
        self.pool.as_mut().map(|pool| pool as &mut dyn Tries)
    }

    fn overdrawn(&mut self) -> Option<Pin<Box<dyn Future<Output = ()> + Send + '_>>> {
        if !self.outputs.is_overdrawn() {
            return None;
        }
        self.outputs.outlets().for_each(|outlet| outlet.flush_watermark());
        Some(Box::pin(self.reporter.wait_for(poll_fn(|context| self.outputs.poll_room(context)))))
    }

    fn stream(&mut self) -> &mut StreamContext {
        let all_keys = || {
            let mut state = self.store.fresh("", KeyGroups::of_task(0, 1, 1));
            state.meter(&self.held_state);
            state
        };
        self.stream.get_or_insert_with(|| Box::new(StreamContext::new(all_keys())))
    }

    fn more_values(&mut self, input: u32) -> Result<Column<'_>, Failure> {
        self.reporter.step();
        match self.cogroup.as_mut().and_then(|cogroup| cogroup.more_values(input).transpose()) {
            Some(Ok(values)) => {
                self.read.records_in += values.len() as u64;
                self.read.bytes_in += values.data().len() as u64;
                self.meter.bytes_in.add(values.data().len());
                Ok(values)
            }
            Some(Err(error)) => {
                self.lost = error.producer;
                Err(error.failure)
            }
            None => {
                let message =
                    format!("the plugin asked for values of input {input} outside a group");
                Err(Failure::new(Code::BROKEN_CONTRACT, message).fatal())
            }
        }
    }
}
