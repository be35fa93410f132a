//! A task's inputs and outputs, in memory.

use heddle_proto::batch::{Batch, BatchBuf, Column, Encodings};
use heddle_proto::plan::{InputPlan, JobPlan};
use heddle_proto::{Code, Failure, VertexId};
use heddle_sandbox::{Emitted, Port, StreamContext, TaskHost, Tries};
use std::pin::Pin;

const EMITTED_BYTES: usize = 256 << 20;

/// Records that were emitted together. `times` is empty, or has each one's.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub records: BatchBuf,
    pub times: Vec<i64>,
}

pub(crate) struct Ports {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub stream: StreamContext,
    /// For each output, since they were last taken.
    pub emitted: Vec<Vec<Chunk>>,
    encodings: Vec<Option<Encodings>>,
    bytes: usize,
}

impl Chunk {
    pub(crate) fn each(&self) -> impl Iterator<Item = Self> {
        let batch = self.records.view();
        batch.records().enumerate().map(move |(at, (key, value))| {
            let mut records = BatchBuf::new(batch.encodings());
            records.push(key, value);
            Self { records, times: self.times.get(at).copied().into_iter().collect() }
        })
    }
}

fn port(name: &str, route: &str, sorted: bool) -> Port {
    Port { name: name.into(), route: route.into(), sorted, partitions: 1 }
}

pub(crate) fn outputs_of(plan: &JobPlan, id: VertexId) -> Vec<Port> {
    let edges = plan.edges_from(id);
    let edges = edges.map(|(_, edge)| port(plan.output_name(edge), edge.route.name(), edge.sorted));
    let sinks = plan.vertex(id).sinks.iter().map(|sink| &sink.name);
    let sinks = sinks.chain(plan.vertex(id).topics.iter().map(|topic| &topic.name));
    edges.chain(sinks.map(|name| port(name, "sink", false))).collect()
}

impl Ports {
    pub(crate) fn new(plan: &JobPlan, id: VertexId, stream: StreamContext) -> Self {
        let source = plan.vertex(id).input.iter().map(|_| port(InputPlan::PORT, "source", false));
        let edges = plan.edges_into(id);
        let edges = edges.map(|(_, it)| port(plan.input_name(it), it.route.name(), it.sorted));
        let outputs = outputs_of(plan, id);
        Self {
            inputs: source.chain(edges).collect(),
            emitted: vec![Vec::new(); outputs.len()],
            encodings: vec![None; outputs.len()],
            outputs,
            stream,
            bytes: 0,
        }
    }

    /// What a worker would refuse.
    fn check(&mut self, output: usize, emitted: &Emitted<'_>) -> Result<(), String> {
        let Some(Port { name, route, .. }) = self.outputs.get(output) else {
            return Err(format!("emitted to the output {output}, which the vertex does not have"));
        };
        if (route == "plugin") != emitted.partitions.is_some() {
            return Err(format!(
                "must choose partitions for `{name}` just if its route is `plugin`"
            ));
        }
        if let Some(task) = emitted.partitions.into_iter().flatten().find(|&&task| task > 0) {
            return Err(format!("chose partition {task}, but under test `{name}` has 1"));
        }
        let encodings = emitted.records.encodings();
        if route != "sink" && *self.encodings[output].get_or_insert(encodings) != encodings {
            return Err(format!("changed the encoding of keys or values on the edge `{name}`"));
        }
        Ok(())
    }
}

impl TaskHost for Ports {
    fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn emit(&mut self, output: u32, emitted: Emitted<'_>) -> Result<(), Failure> {
        let records: Batch<'_> = emitted.records;
        if records.is_empty() {
            return Ok(());
        }
        self.check(output as usize, &emitted)
            .map_err(|fault| Failure::new(Code::BROKEN_CONTRACT, format!("the plugin {fault}")))?;
        self.bytes += records.bytes() + size_of::<Chunk>() + 32 * records.len();
        if self.bytes > EMITTED_BYTES {
            return Err(Failure::new(Code::LIMIT, "under test a vertex may emit only 256 MiB"));
        }
        let times = emitted.times.unwrap_or_default().into();
        self.emitted[output as usize].push(Chunk { records: records.into(), times });
        Ok(())
    }

    fn overdrawn(&mut self) -> Option<Pin<Box<dyn Future<Output = ()> + Send + '_>>> {
        None
    }

    /// Every group is delivered whole.
    fn more_values(&mut self, _: u32) -> Result<Column<'_>, Failure> {
        Ok(Column::unit(0))
    }

    fn stream(&mut self) -> &mut StreamContext {
        &mut self.stream
    }

    fn tries(&mut self) -> Option<&mut dyn Tries> {
        None
    }
}
