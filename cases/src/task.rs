//! Takes one vertex through a case, calling it in the order that `wit/` promises.

use crate::Subject;
use crate::ports::{Chunk, Ports};
use crate::script::Script;
use heddle_data::lines::render;
use heddle_proto::batch::{Column, ColumnBuf, Groups, Side};
use heddle_proto::plan::Route;
use heddle_proto::{Code, Failure, VertexId};
use heddle_sandbox::{Context, LogSink, Processor, StreamContext};
use heddle_state::{Clock, KeyGroups, Store};
use std::collections::BTreeMap;
use std::mem;

/// After this many, a task is restarted only between steps, so that a large case stays quick.
const RESTARTS: u32 = 200;
/// How often in a row a guest may ask to be called again. No clock would end it otherwise.
const REPEATS: u32 = 100_000;
const STATE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Checkpoints {
    None,
    /// One follows every record and watermark, and a fresh instance goes on from each.
    Restored,
}

#[derive(Default)]
pub(crate) struct Yield {
    /// By moment, and then by output.
    pub emitted: Vec<Vec<Vec<Chunk>>>,
    pub counters: BTreeMap<String, i64>,
}

struct Input<'a> {
    number: u32,
    /// For each moment.
    chunks: Vec<&'a [Chunk]>,
    delivery: Delivery,
    is_own: bool,
}

/// In the order in which a task gets them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Delivery {
    Broadcast,
    Whole,
    Pipelined,
    Sorted,
    Streamed,
}

pub(crate) struct Task<'a> {
    subject: &'a Subject,
    vertex: VertexId,
    script: &'a Script,
    inputs: Vec<Input<'a>>,
    log: LogSink,
    is_checkpointed: bool,
}

struct Running<'a> {
    task: &'a Task<'a>,
    guest: Processor<Ports>,
    store: Store,
    is_source: bool,
    restarts: Option<u32>,
    result: Yield,
}

impl<'a> Task<'a> {
    /// `earlier` has what each vertex before this one gave.
    pub(crate) fn new(
        subject: &'a Subject,
        vertex: VertexId,
        script: &'a Script,
        earlier: &'a [Yield],
        log: LogSink,
    ) -> Self {
        let plan = &subject.plan;
        let is_checkpointed = plan.gangs().of(vertex).checkpointed;
        let mut inputs = Vec::new();
        if plan.vertex(vertex).input.is_some() {
            let given = script.moments.iter().map(|moment| moment.inputs.get(&vertex));
            let chunks = given.map(|chunks| chunks.map_or(&[][..], Vec::as_slice)).collect();
            let delivery = if is_checkpointed { Delivery::Streamed } else { Delivery::Whole };
            inputs.push(Input { number: 0, chunks, delivery, is_own: true });
        }
        for (id, edge) in plan.edges_into(vertex) {
            let output = plan.edges_from(edge.from).take_while(|(other, _)| *other != id).count();
            let moments = earlier[edge.from as usize].emitted.iter();
            let chunks = moments.map(|outputs| &outputs[output][..]).collect();
            let delivery = match edge.route {
                _ if edge.sorted => Delivery::Sorted,
                _ if edge.pipelined && is_checkpointed => Delivery::Streamed,
                _ if edge.pipelined => Delivery::Pipelined,
                Route::Broadcast => Delivery::Broadcast,
                _ => Delivery::Whole,
            };
            inputs.push(Input { number: inputs.len() as u32, chunks, delivery, is_own: false });
        }
        inputs.sort_by_key(|input| input.delivery);
        Self { subject, vertex, script, inputs, log, is_checkpointed }
    }

    pub(crate) async fn run(&self, checkpoints: Checkpoints) -> Result<Yield, Failure> {
        let scratch = tempfile::tempdir().map_err(|error| {
            Failure::new(Code::WORKER_DISK, format!("cannot make a scratch folder: {error}"))
        })?;
        let store = Store::new(scratch.path().into(), STATE_BYTES);
        let processor = &self.subject.plan.vertex(self.vertex).processor;
        let context = Context { limits: processor.limits, ..Context::default() };
        let plugin = &self.subject.plugins[&processor.component];
        let traits = plugin.traits(&processor.offer, &context).await?;
        let mut running = Running {
            task: self,
            guest: self.open(self.empty_ports(&store), 0).await?,
            store,
            is_source: traits.iter().any(|it| it == "source"),
            restarts: (self.is_checkpointed && checkpoints == Checkpoints::Restored).then_some(0),
            result: Yield::default(),
        };
        running.read_blocking_inputs().await?;
        if self.is_checkpointed {
            running.stream().await?;
        }
        running.close().await
    }

    fn empty_ports(&self, store: &Store) -> Ports {
        let state = store.fresh("", KeyGroups::of_task(0, 1, 1));
        Ports::new(&self.subject.plan, self.vertex, StreamContext::new(state))
    }

    async fn open(&self, ports: Ports, attempt: u32) -> Result<Processor<Ports>, Failure> {
        let Subject { plan, plugins, side_files } = self.subject;
        let vertex = plan.vertex(self.vertex);
        let processor = &vertex.processor;
        let facts = vec![
            ("job-id", "test".into()),
            ("job-name", plan.name.clone()),
            ("memory", processor.limits.memory_bytes.to_string()),
            ("vertex", vertex.name.clone()),
            ("task", "0".into()),
            ("parallelism", "1".into()),
            ("attempt", attempt.to_string()),
            ("streaming", self.is_checkpointed.to_string()),
        ];
        let context = Context {
            limits: processor.limits,
            config: processor.config.clone(),
            facts,
            side_files: side_files.clone(),
            log: self.log.clone(),
            secrets: self.script.secrets.clone(),
            ..Context::default()
        };
        let plugin = &plugins[&processor.component];
        let mut guest = Processor::open(plugin, &processor.offer, context, ports).await?;
        guest.host().stream.saved_states = None;
        Ok(guest)
    }

    fn delivered(&self, how: impl Fn(Delivery) -> bool) -> impl Iterator<Item = &Input<'a>> {
        self.inputs.iter().filter(move |input| how(input.delivery))
    }
}

impl Running<'_> {
    async fn read_blocking_inputs(&mut self) -> Result<(), Failure> {
        let task = self.task;
        for input in task.delivered(|how| how < Delivery::Sorted) {
            for chunk in input.chunks.iter().copied().flatten() {
                self.feed(input, chunk).await?;
            }
            self.guest.end_input(input.number).await?;
        }
        let sorted: Vec<_> = task.delivered(|how| how == Delivery::Sorted).collect();
        let groups = group(&sorted)?;
        if !groups.keys.is_empty() {
            let outcome = self.guest.process_groups(&groups).await;
            outcome.map_err(|failure| self.locate(failure, "key", groups.keys.view()))?;
        }
        for input in sorted {
            self.guest.end_input(input.number).await?;
        }
        Ok(())
    }

    async fn stream(&mut self) -> Result<(), Failure> {
        let task = self.task;
        let inputs: Vec<_> = task.delivered(|how| how == Delivery::Streamed).collect();
        self.restart().await?;
        for (at, moment) in task.script.moments.iter().enumerate() {
            if at > 0 {
                self.guest.flush(false).await?;
                self.end_moment();
            }
            for input in &inputs {
                // Both runs go record by record, so that restarting is all that sets them apart.
                for record in input.chunks[at].iter().flat_map(Chunk::each) {
                    self.feed(input, &record).await?;
                    self.fire_overdue_timers().await?;
                    if self.restarts < Some(RESTARTS) {
                        self.restart().await?;
                    }
                }
            }
            if let Some(time) = moment.watermark {
                self.advance(Clock::Event, time).await?;
                self.fire_overdue_timers().await?;
            }
            self.restart().await?;
        }
        for input in inputs {
            self.guest.end_input(input.number).await?;
        }
        self.advance(Clock::Event, i64::MAX).await?;
        self.advance(Clock::Processing, i64::MAX).await
    }

    async fn feed(&mut self, input: &Input<'_>, chunk: &Chunk) -> Result<(), Failure> {
        let records = chunk.records.view();
        let outcome = if self.is_source && input.is_own {
            for (_, payload) in records.records() {
                self.read_split(payload).await?;
            }
            Ok(())
        } else if input.delivery == Delivery::Streamed && !chunk.times.is_empty() {
            self.guest.process_at(input.number, records, &chunk.times).await
        } else if records.is_empty() {
            Ok(())
        } else {
            self.guest.process(input.number, records).await
        };
        outcome.map_err(|failure| self.locate(failure, "record", records.values()))
    }

    /// Names the cell that the guest blames, if it blames one.
    fn locate(&mut self, failure: Failure, kind: &str, cells: Column<'_>) -> Failure {
        let mut text = Vec::new();
        let blamed = self.guest.blamed().filter(|&index| index < cells.len());
        match blamed.map(|index| render(cells.encoding(), cells.cell(index), &mut text)) {
            Some(Ok(())) => {
                failure.within(format!("the {kind} {:?}", String::from_utf8_lossy(&text)))
            }
            _ => failure,
        }
    }

    /// Until it ends, or has nothing for now.
    async fn read_split(&mut self, payload: &[u8]) -> Result<(), Failure> {
        let (label, mut position) = (String::from_utf8_lossy(payload), None);
        for _ in 0..REPEATS {
            let reading = self.guest.read_split(&label, payload, position.as_deref()).await?;
            if reading.done || reading.wait_ms > 0 {
                return Ok(());
            }
            position = Some(reading.position);
            if self.restarts < Some(RESTARTS) {
                self.restart().await?;
            }
        }
        Err(endless("its split"))
    }

    async fn fire_overdue_timers(&mut self) -> Result<(), Failure> {
        let stream = &self.guest.host().stream;
        match (stream.state.earliest_timer(Clock::Event), stream.watermark) {
            (Some(due), Some(time)) if due <= time => self.advance(Clock::Event, time).await,
            _ => Ok(()),
        }
    }

    async fn advance(&mut self, clock: Clock, time: i64) -> Result<(), Failure> {
        if clock == Clock::Event {
            self.guest.host().stream.watermark = Some(time);
        }
        for _ in 0..REPEATS {
            if !self.guest.advance(clock, time).await? {
                return Ok(());
            }
        }
        Err(endless("its timers"))
    }

    /// In the run that has checkpoints, takes one and goes on with only what that holds.
    async fn restart(&mut self) -> Result<(), Failure> {
        let Some(restarts) = &mut self.restarts else { return Ok(()) };
        *restarts += 1;
        let (attempt, saved) = (*restarts, self.guest.snapshot().await?);
        self.add_counters();
        let mut ports = mem::replace(self.guest.host(), self.task.empty_ports(&self.store));
        ports.stream.restored_tasks = Some(1);
        ports.stream.saved_states = Some(Box::new(move |at| Ok((at == 0).then(|| saved.clone()))));
        self.guest = self.task.open(ports, attempt).await?;
        match self.guest.host().stream.watermark {
            Some(time) => self.advance(Clock::Event, time).await,
            None => Ok(()),
        }
    }

    fn add_counters(&mut self) {
        for (name, amount) in self.guest.metrics().counters {
            let total = self.result.counters.entry(name).or_default();
            *total = total.saturating_add(amount);
        }
    }

    fn end_moment(&mut self) {
        self.result.emitted.push(self.guest.host().emitted.iter_mut().map(mem::take).collect());
    }

    async fn close(mut self) -> Result<Yield, Failure> {
        // A task that is not checkpointed has all its input, and gives all its output, at first.
        self.guest.close().await?;
        while self.result.emitted.len() < self.task.script.moments.len() {
            self.end_moment();
        }
        self.add_counters();
        Ok(self.result)
    }
}

fn endless(what: &str) -> Failure {
    Failure::new(Code::LIMIT, format!("the plugin is not done with {what} after 100,000 calls"))
}

fn group(inputs: &[&Input<'_>]) -> Result<Groups, Failure> {
    let (mut by_key, mut groups) = (BTreeMap::<_, Vec<Vec<_>>>::new(), Groups::default());
    let mut keys = None;
    for (at, input) in inputs.iter().enumerate() {
        let mut values = None;
        for chunk in input.chunks.iter().copied().flatten() {
            let (key_encoding, value_encoding) = chunk.records.view().encodings();
            if *keys.get_or_insert(key_encoding) != key_encoding
                || *values.get_or_insert(value_encoding) != value_encoding
            {
                let message = "the sorted inputs' keys, or one input's values, differ in type";
                return Err(Failure::new(Code::BROKEN_CONTRACT, message));
            }
            for (key, value) in chunk.records.view().records() {
                by_key.entry(key).or_insert_with(|| vec![Vec::new(); inputs.len()])[at].push(value);
            }
        }
        let values = ColumnBuf::new(values.unwrap_or_default());
        groups.sides.push(Side { input: input.number, values, ..Side::default() });
    }
    groups.keys = ColumnBuf::new(keys.unwrap_or_default());
    for (key, sides) in by_key {
        groups.keys.push(key);
        for (side, values) in groups.sides.iter_mut().zip(sides) {
            values.into_iter().for_each(|value| side.values.push(value));
            side.ends.push(side.values.len() as u32);
        }
    }
    Ok(groups)
}
