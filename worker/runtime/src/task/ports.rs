//! An attempt's inputs and outputs as its guest sees them.

use super::outputs::Outputs;
use super::reporter::Reporter;
use crate::job::Job;
use heddle_data::shuffle::Cogroup;
use heddle_proto::batch::{Batch, Column};
use heddle_proto::control::Launch;
use heddle_proto::plan::InputPlan;
use heddle_proto::status::Metrics;
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Port, TaskHost};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub(super) struct Ports {
    inputs: Vec<Port>,
    pub outputs: Outputs,
    /// Present while sorted inputs are being delivered.
    pub cogroup: Option<Cogroup>,
    /// The producer whose data could not be read during the guest's last call.
    pub lost: Option<AttemptId>,
    /// Only what concerns input.
    pub read: Metrics,
    pub reporter: Reporter,
    /// Set while the edge being fetched waits for a producer to finish.
    pub unlocated: Arc<AtomicBool>,
}

impl Ports {
    pub(super) fn new(job: &Arc<Job>, launch: &Launch) -> Self {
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
        Self {
            inputs: source.chain(edges).collect(),
            outputs: Outputs::new(job, launch),
            cogroup: None,
            lost: None,
            read: Metrics::default(),
            reporter: Reporter::new(job.clone(), launch.attempt),
            unlocated: Arc::default(),
        }
    }

    pub(super) fn count_input(&mut self, records: usize, bytes: usize) {
        self.read.records_in += records as u64;
        self.read.bytes_in += bytes as u64;
    }

    pub(super) fn metrics(&self) -> Metrics {
        let mut metrics = self.outputs.metrics();
        metrics.add(&self.read);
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

    fn emit(&mut self, output: u32, records: Batch<'_>, to: Option<&[u32]>) -> Result<(), Failure> {
        self.reporter.step();
        self.outputs.write(output as usize, records, to)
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
