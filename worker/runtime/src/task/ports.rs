//! An attempt's inputs and outputs as its guest sees them.

use super::Mailbox;
use super::outputs::{FinishedEdges, Outputs};
use super::reporter::Reporter;
use crate::job::Job;
use heddle_data::shuffle::{Cogroup, Parcel};
use heddle_proto::batch::Column;
use heddle_proto::control::Launch;
use heddle_proto::plan::InputPlan;
use heddle_proto::status::Metrics;
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Emitted, Port, Processor, StreamContext, TaskHost};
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
    /// Set while the edge being fetched waits for a producer to finish.
    pub unlocated: Arc<AtomicBool>,
    /// Whether it has a pipelined edge.
    is_piped: bool,
    /// A task that is not checkpointed has none until its guest asks.
    stream: Option<Box<StreamContext>>,
    store: Store,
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
        Ok(Self {
            inputs: source.chain(edges).collect(),
            outputs: Outputs::new(job, launch)?,
            cogroup: None,
            lost: None,
            read: Metrics::default(),
            reporter: Reporter::new(job.clone(), launch.attempt),
            unlocated: Arc::default(),
            is_piped: launch.deployment.is_some(),
            stream: None,
            store: job.node().state.clone(),
        })
    }

    pub(super) fn set_stream(&mut self, stream: StreamContext) {
        self.stream = Some(Box::new(stream));
    }

    pub(super) fn forget_saved_states(&mut self) {
        self.stream.iter_mut().for_each(|stream| stream.saved_states = None);
    }

    /// Whether it may be waiting for other tasks, through no fault of its own.
    pub(super) fn could_wait(&self) -> bool {
        self.is_piped || self.unlocated.load(Relaxed)
    }

    /// If not, input is suspended until there is.
    pub(super) fn has_room(&mut self, mailbox: &mut Mailbox) -> bool {
        !self.outputs.outlets().any(|outlet| outlet.may_be_full())
            || mailbox.poll_input(|context| self.outputs.poll_room(context)).is_some()
    }

    pub(super) async fn finish(&mut self, sync: bool) -> Result<FinishedEdges, Failure> {
        let edges = self.outputs.finish(sync)?;
        self.reporter.wait_for(poll_fn(|context| self.outputs.poll_joined(context))).await;
        Ok(edges)
    }

    pub(super) async fn process_parcel(
        guest: &mut Processor<Self>,
        port: u32,
        parcel: &Parcel,
    ) -> Result<(), Failure> {
        let records = parcel.records.view();
        guest.host().count_input(records.len(), records.bytes());
        let processed = match parcel.times.is_empty() {
            true => guest.process(port, records).await,
            false => guest.process_at(port, records, &parcel.times).await,
        };
        processed.map_err(|failure| {
            failure.within(format!("input `{}`", guest.host().inputs[port as usize].name))
        })
    }

    pub(super) fn count_input(&mut self, records: usize, bytes: usize) {
        self.read.records_in += records as u64;
        self.read.bytes_in += bytes as u64;
    }

    pub(super) fn metrics(&self) -> Metrics {
        let mut metrics = self.outputs.metrics();
        metrics.add(&self.read);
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
        self.outputs.write(output as usize, emitted)
    }

    fn overdrawn(&mut self) -> Option<Pin<Box<dyn Future<Output = ()> + Send + '_>>> {
        if !self.outputs.outlets().any(|outlet| outlet.is_overdrawn()) {
            return None;
        }
        Some(Box::pin(self.reporter.wait_for(poll_fn(|context| self.outputs.poll_room(context)))))
    }

    fn stream(&mut self) -> &mut StreamContext {
        let all_keys = || self.store.fresh("", KeyGroups::of_task(0, 1, 1));
        self.stream.get_or_insert_with(|| Box::new(StreamContext::new(all_keys())))
    }

    fn more_values(&mut self, input: u32) -> Result<Column<'_>, Failure> {
        self.reporter.step();
        match self.cogroup.as_mut().and_then(|cogroup| cogroup.more_values(input).transpose()) {
            Some(Ok(values)) => {
                self.read.records_in += values.len() as u64;
                self.read.bytes_in += values.data().len() as u64;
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
