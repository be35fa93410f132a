//! Where an attempt's records go: edges, topics, and files staged for a committer.

use super::outlet::Outlet;
use super::rolling::RollingSink;
use super::staging;
use crate::job::Job;
use crate::meter::Meter;
use heddle_data::shuffle::{EdgeOutput, EdgeSettings, EdgeWriter, Spool};
use heddle_data::write::Writer;
use heddle_kafka::{Receipt, TopicWriter};
use heddle_proto::batch::{BatchBuf, Encoding};
use heddle_proto::control::{EdgeSummary, Launch, StagedFile};
use heddle_proto::plan::{DEAD_LETTER, EdgeId, EdgePlan, OutputId, Route, SinkPlan};
use heddle_proto::shuffle::Signal;
use heddle_proto::status::Metrics;
use heddle_proto::{AttemptId, Code, Failure};
use heddle_sandbox::{Emitted, Port};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How many sampled keys a range edge aims to have for each consumer.
const SAMPLES_PER_CONSUMER: u32 = 64;

pub(super) struct Outputs {
    ports: Vec<Port>,
    /// One for each port.
    targets: Vec<Target>,
    /// It has no port.
    dead_letters: Option<Target>,
    stored: Vec<(EdgeId, EdgeWriter)>,
    outlets: Vec<(EdgeId, Outlet)>,
    sinks: Vec<Sink>,
    pub rolling: Vec<RollingSink>,
    topics: Vec<TopicWriter>,
    spool: Spool,
    meter: Arc<Meter>,
    records: u64,
    bytes: u64,
    blocked: Duration,
    blocked_since: Option<Instant>,
}

/// A position in one of the lists of [`Outputs`].
#[derive(Clone, Copy)]
enum Target {
    Stored(usize),
    Outlet(usize),
    Sink(usize),
    Rolling(usize),
    Topic(usize),
}

/// Its files are deleted on drop, unless they have been published.
struct Sink {
    output: OutputId,
    writer: Writer,
}

pub(super) type FinishedEdges = Vec<(EdgeSummary, EdgeOutput)>;

fn append<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}

fn sink_port(name: &str) -> Port {
    Port { name: name.into(), route: "sink".into(), sorted: false, partitions: 1 }
}

pub(crate) fn no_such_output(port: usize, count: usize) -> Failure {
    let message = format!("the plugin emitted to output {port}; the vertex has {count}");
    Failure::new(Code::BROKEN_CONTRACT, message).fatal()
}

impl Outputs {
    pub(super) fn new(job: &Arc<Job>, launch: &Launch) -> Result<Self, Failure> {
        let (plan, vertex) = (&job.plan, launch.attempt.task.vertex);
        let (mut ports, mut targets) = (Vec::new(), Vec::new());
        let (mut stored, mut outlets, mut sinks, mut rolling) = Default::default();
        for ((id, edge), &consumers) in plan.edges_from(vertex).zip(&launch.consumers) {
            let (name, route) = (plan.output_name(edge).into(), edge.route.name().into());
            let partitions = if edge.route == Route::Broadcast { 1 } else { consumers };
            ports.push(Port { name, route, sorted: edge.sorted, partitions });
            targets.push(if edge.pipelined {
                Target::Outlet(append(&mut outlets, (id, Outlet::new(job, launch, id, consumers)?)))
            } else {
                Target::Stored(append(&mut stored, (id, edge_writer(job, launch, edge, consumers))))
            });
        }
        for sink in &plan.vertex(vertex).sinks {
            let port = ports.len();
            ports.push(sink_port(&sink.name));
            targets.push(match launch.restore {
                Some(_) => Target::Rolling(append(
                    &mut rolling,
                    RollingSink::new(job, launch, sink, port)?,
                )),
                None => Target::Sink(append(&mut sinks, Sink::new(job, launch, sink, port)?)),
            });
        }
        let mut topics = Vec::new();
        for sink in &plan.vertex(vertex).topics {
            let writer = TopicWriter::start(&job.kafka_settings(vertex, &sink.cluster)?, sink)?;
            ports.push(sink_port(&sink.name));
            targets.push(Target::Topic(append(&mut topics, writer)));
        }
        let has_budget = plan.vertex(vertex).policy.max_dead_letters.is_some();
        let hidden = ports.iter().position(|port| has_budget && port.name == DEAD_LETTER);
        Ok(Self {
            dead_letters: hidden.inspect(|&at| _ = ports.remove(at)).map(|at| targets.remove(at)),
            topics,
            ports,
            targets,
            stored,
            outlets,
            sinks,
            rolling,
            spool: Spool::new(job.node().buffers.clone(), job.meter.spill.clone()),
            meter: job.meter.clone(),
            records: 0,
            bytes: 0,
            blocked: Duration::ZERO,
            blocked_since: None,
        })
    }

    pub(super) fn ports(&self) -> &[Port] {
        &self.ports
    }

    pub(super) fn metrics(&self) -> Metrics {
        let blocked =
            self.blocked + self.blocked_since.map_or(Duration::ZERO, |since| since.elapsed());
        Metrics {
            records_out: self.records,
            bytes_out: self.bytes,
            spilled_bytes: self.spool.spilled_bytes(),
            blocked_ms: blocked.as_millis() as u64,
            ..Metrics::default()
        }
    }

    pub(super) fn write(&mut self, port: usize, emitted: Emitted<'_>) -> Result<(), Failure> {
        let target =
            self.targets.get(port).ok_or_else(|| no_such_output(port, self.ports.len()))?;
        self.records += emitted.records.len() as u64;
        self.bytes += emitted.records.bytes() as u64;
        let written = self.write_to(*target, emitted);
        written.map_err(|failure| failure.within(format!("output `{}`", self.ports[port].name)))
    }

    pub(super) fn write_dead_letter(&mut self, line: &str) -> Result<(), Failure> {
        let target = self.dead_letters.expect("a plan with a budget has the output");
        let mut letter = BatchBuf::new((Encoding::Unit, Encoding::Bytes));
        letter.push(&[], line.as_bytes());
        let emitted = Emitted { records: letter.view(), partitions: None, times: None };
        self.write_to(target, emitted).map_err(|failure| failure.within("the dead-letter output"))
    }

    fn write_to(&mut self, target: Target, emitted: Emitted<'_>) -> Result<(), Failure> {
        let invalid = |message: String| Err(Failure::new(Code::BROKEN_CONTRACT, message).fatal());
        let Emitted { records, partitions, .. } = emitted;
        self.meter.bytes_out.add(records.bytes());
        if !matches!(target, Target::Stored(_) | Target::Outlet(_)) {
            // Even an empty record takes a byte to end it.
            self.meter.output_bytes.add(records.bytes() + records.len());
        }
        match target {
            Target::Stored(at) => self.stored[at].1.write(records, partitions, &mut self.spool),
            Target::Outlet(at) => self.outlets[at].1.write(emitted),
            _ if partitions.is_some() => {
                invalid("the plugin chose partitions for an output".into())
            }
            Target::Sink(at) => self.sinks[at].writer.write(records),
            Target::Rolling(at) => self.rolling[at].write(records),
            Target::Topic(at) => self.topics[at].write(records, emitted.times),
        }
    }

    pub(super) fn outlets(&mut self) -> impl Iterator<Item = &mut Outlet> {
        self.outlets.iter_mut().map(|(_, outlet)| outlet)
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        self.outlets().for_each(|outlet| outlet.signal(signal));
    }

    pub(super) fn may_be_full(&mut self) -> bool {
        self.outlets().any(|outlet| outlet.may_be_full())
            || self.topics.iter().any(TopicWriter::may_be_full)
            || self.blocked_since.is_some()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocked_since.is_some()
    }

    pub(super) fn is_overdrawn(&mut self) -> bool {
        self.outlets().any(|outlet| outlet.is_overdrawn())
            || self.topics.iter().any(TopicWriter::is_overdrawn)
    }

    /// For all that has been written to topics so far.
    pub(super) fn receipts(&mut self) -> Vec<Receipt> {
        self.topics.iter_mut().map(TopicWriter::receipt).collect()
    }

    /// Ready when every pipelined edge and topic has room. The time until then counts as blocked.
    pub(super) fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !self.outlets().all(|outlet| outlet.poll_room(context).is_ready())
            || self.topics.iter().any(|topic| topic.poll_room(context).is_pending())
        {
            self.blocked_since.get_or_insert_with(Instant::now);
            return Poll::Pending;
        }
        self.blocked += self.blocked_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        Poll::Ready(())
    }

    /// Ready when nothing that was sent is lost by dropping this.
    pub(super) fn poll_joined(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let is_ready = self.outlets().all(|outlet| outlet.poll_joined(context).is_ready());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Writes out all that is buffered. Nothing may be written after it.
    pub(super) fn finish(&mut self) -> Result<FinishedEdges, Failure> {
        self.signal(Signal::End);
        self.sinks.iter_mut().try_for_each(|sink| sink.writer.close_all())?;
        let finished = self.stored.drain(..).map(|(edge, writer)| {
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
        let stored = edges.into_iter().map(|(summary, output)| {
            job.node().held.keep(summary.edge, attempt, output, &job.closed);
            summary
        });
        let piped = self.outlets.iter().map(|(edge, outlet)| EdgeSummary {
            edge: *edge,
            bytes: outlet.bytes,
            ..EdgeSummary::default()
        });
        let mut summaries: Vec<_> = stored.chain(piped).collect();
        summaries.sort_by_key(|summary| summary.edge);
        let staged = self.sinks.iter_mut().flat_map(|Sink { output, writer }| {
            writer
                .take_closed()
                .into_iter()
                .map(|part| (*output, staging::staged(attempt.task, part)))
        });
        (summaries, staged.collect())
    }
}

fn edge_writer(job: &Job, launch: &Launch, edge: &EdgePlan, partitions: u32) -> EdgeWriter {
    let consumers = job.plan.vertex(edge.to).parallelism.unwrap_or(launch.parallelism.max(32));
    let samples = SAMPLES_PER_CONSUMER * consumers / launch.parallelism.max(1);
    EdgeWriter::new(EdgeSettings {
        route: edge.route,
        sorted: edge.sorted,
        partitions: partitions.max(1),
        key_groups: job.key_groups_of(edge.to),
        task: launch.attempt.task.index,
        memory_bytes: job.node().buffers.working_bytes() / launch.consumers.len(),
        samples: samples.clamp(16, 4_096) as usize,
    })
}

impl Sink {
    fn new(job: &Job, launch: &Launch, sink: &SinkPlan, port: usize) -> Result<Self, Failure> {
        Ok(Self { output: sink.output, writer: staging::writer(job, launch, sink, port, None)? })
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let unpublished = self.writer.abandon();
        // What is left goes with the staging folder. A bucket may be slow to answer.
        if !self.writer.root().is_bucket() {
            let _ = self.writer.root().remove_all(&unpublished);
        }
    }
}
