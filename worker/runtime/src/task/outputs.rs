//! Where an attempt's records go: edges, and files staged for a committer.

use crate::job::Job;
use heddle_data::lines::LineWriter;
use heddle_data::shuffle::{EdgeOutput, EdgeSettings, EdgeWriter, Spool};
use heddle_proto::batch::Batch;
use heddle_proto::control::{EdgeSummary, Launch, StagedFile};
use heddle_proto::plan::{EdgeId, Format, OutputId};
use heddle_proto::status::Metrics;
use heddle_proto::{AttemptId, Code, Failure, Fence};
use heddle_sandbox::Port;
use std::path::{Path, PathBuf};

/// How many sampled keys a range edge aims to have for each consumer.
const SAMPLES_PER_CONSUMER: u32 = 64;

pub(super) struct Outputs {
    /// Those of `edges`, then those of `sinks`.
    ports: Vec<Port>,
    edges: Vec<(EdgeId, EdgeWriter)>,
    sinks: Vec<Sink>,
    spool: Spool,
    records: u64,
    bytes: u64,
}

/// Its file is deleted on drop, unless it has been published.
struct Sink {
    output: OutputId,
    writer: LineWriter,
    staged: StagedFile,
    unpublished: Option<PathBuf>,
}

pub(super) type FinishedEdges = Vec<(EdgeSummary, EdgeOutput)>;

impl Outputs {
    pub(super) fn new(job: &Job, launch: &Launch) -> Self {
        let (plan, buffers) = (&job.plan, &job.node().buffers);
        let AttemptId { task, number } = launch.attempt;
        let (mut ports, mut edges, mut sinks) = (Vec::new(), Vec::new(), Vec::new());
        for ((id, edge), &partitions) in plan.edges_from(task.vertex).zip(&launch.consumers) {
            let (route, sorted) = (edge.route, edge.sorted);
            let name = plan.output_name(edge).into();
            ports.push(Port { name, route: route.name().into(), sorted, partitions });
            let consumers = plan.vertex(edge.to).parallelism.unwrap_or(launch.parallelism.max(32));
            let samples = SAMPLES_PER_CONSUMER * consumers / launch.parallelism.max(1);
            let settings = EdgeSettings {
                route,
                sorted,
                partitions: partitions.max(1),
                task: task.index,
                memory_bytes: buffers.working_bytes() / launch.consumers.len(),
                samples: samples.clamp(16, 4_096) as usize,
            };
            edges.push((id, EdgeWriter::new(settings)));
        }
        for sink in &plan.vertex(task.vertex).sinks {
            let Fence { epoch, version } = launch.fence;
            let (staging, vertex, task, port) =
                (job.staging(), task.vertex, task.index, ports.len());
            let path = format!("{staging}/e{epoch}.{version}-v{vertex}-t{task}-a{number}-p{port}");
            let output = plan.output(sink.output);
            let absolute = Path::new(&output.path).join(&path);
            let writer = match output.format {
                Format::Lines => LineWriter::new(absolute.clone()),
            };
            let staged = StagedFile { path, vertex, task, size: 0, records: 0 };
            sinks.push(Sink { output: sink.output, writer, staged, unpublished: Some(absolute) });
            let name = sink.name.clone();
            ports.push(Port { name, route: "sink".into(), sorted: false, partitions: 1 });
        }
        Self { ports, edges, sinks, spool: Spool::new(buffers.clone()), records: 0, bytes: 0 }
    }

    pub(super) fn ports(&self) -> &[Port] {
        &self.ports
    }

    pub(super) fn metrics(&self) -> Metrics {
        Metrics {
            records_out: self.records,
            bytes_out: self.bytes,
            spilled_bytes: self.spool.spilled_bytes(),
            ..Metrics::default()
        }
    }

    pub(super) fn write(
        &mut self,
        port: usize,
        records: Batch<'_>,
        chosen: Option<&[u32]>,
    ) -> Result<(), Failure> {
        let invalid = |message: String| Err(Failure::new(Code::BROKEN_CONTRACT, message).fatal());
        let Some(Port { name, .. }) = self.ports.get(port) else {
            let count = self.ports.len();
            return invalid(format!("the plugin emitted to output {port}; the vertex has {count}"));
        };
        let written = match (self.edges.get_mut(port), chosen) {
            (Some((_, edge)), _) => edge.write(records, chosen, &mut self.spool),
            (None, None) => self.sinks[port - self.edges.len()].writer.write(records),
            (None, Some(_)) => invalid("the plugin chose partitions for files".into()),
        };
        self.records += records.len() as u64;
        self.bytes += records.bytes() as u64;
        written.map_err(|failure| failure.within(format!("output `{name}`")))
    }

    /// Writes out all that is buffered. Nothing may be written after it.
    pub(super) fn finish(&mut self, sync: bool) -> Result<FinishedEdges, Failure> {
        for Sink { writer, staged, .. } in &mut self.sinks {
            (staged.size, staged.records) = (writer.finish(sync)?, writer.records());
        }
        let finished = self.edges.drain(..).map(|(edge, writer)| {
            let (bytes, checksum) = (writer.bytes(), writer.checksum());
            let (output, samples) = writer.finish(&mut self.spool)?;
            Ok((EdgeSummary { edge, bytes, checksum, samples }, output))
        });
        finished.collect()
    }

    /// Lets the data outlive the attempt, and describes it for the AM.
    pub(super) fn publish(
        &mut self,
        edges: FinishedEdges,
        job: &Job,
        attempt: AttemptId,
    ) -> (Vec<EdgeSummary>, Vec<(OutputId, StagedFile)>) {
        let summaries = edges.into_iter().map(|(summary, output)| {
            job.node().held.keep(summary.edge, attempt, output, &job.closed);
            summary
        });
        let staged = self.sinks.iter_mut().filter_map(|sink| {
            sink.unpublished = None;
            (sink.staged.records > 0).then(|| (sink.output, sink.staged.clone()))
        });
        (summaries.collect(), staged.collect())
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let Some(path) = &self.unpublished {
            // It may never have been made, and otherwise goes with the staging folder.
            let _ = std::fs::remove_file(path);
        }
    }
}
