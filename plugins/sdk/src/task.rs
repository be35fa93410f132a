//! What a processor is told when it opens.

mod keeping;

use crate::combiner::State;
use crate::output::Buffer;
use crate::services::number_fact;
use crate::{Combiner, Encode, Error, Merge, Output, Result, host};
use keeping::Keeping;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// Something that holds records back.
pub(crate) trait Flush {
    /// Sends all that is held.
    fn flush(&self);
}

/// One attempt at one task of a vertex.
pub struct Task {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// Every output and combiner handed out, so that a processor cannot forget to flush one.
    buffers: RefCell<Vec<Rc<dyn Flush>>>,
    /// The output that only [`output_named`](Self::output_named) gives.
    reserved: Cell<Option<u32>>,
    keeping: Keeping,
}

/// Identifies one of a task's inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Input(pub(crate) u32);

impl Input {
    /// Its place in [`Task::inputs`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Describes an input or output of the vertex.
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) index: u32,
    port: host::Port,
}

impl Port {
    /// The vertex at the edge's other end, unless the job file names the edge.
    /// A vertex's own input is `input`, and its own output `output`.
    pub fn name(&self) -> &str {
        &self.port.name
    }

    /// The edge's route as the job file spells it, or `source` or `sink`.
    pub fn route(&self) -> &str {
        &self.port.route
    }

    /// Whether the records are sorted by key on their way.
    pub fn is_sorted(&self) -> bool {
        self.port.sorted
    }

    /// For an output routed by the plugin, how many tasks it can choose from.
    pub fn partitions(&self) -> u32 {
        self.port.partitions
    }

    pub(crate) fn is_routed_by_plugin(&self) -> bool {
        self.port.route == "plugin"
    }
}

impl Task {
    pub(crate) fn new() -> Result<Self> {
        let number = |ports| (0..).zip(ports).map(|(index, port)| Port { index, port }).collect();
        let (inputs, outputs) = (number(host::task::inputs()), number(host::task::outputs()));
        let (buffers, reserved, keeping) = Default::default();
        let task = Self { inputs, outputs, buffers, reserved, keeping };
        Ok(Self { keeping: Keeping::restore(task.index(), task.parallelism())?, ..task })
    }

    /// The vertex's name.
    pub fn vertex(&self) -> String {
        host::fact("vertex").unwrap_or_default()
    }

    /// This task's number, from 0.
    pub fn index(&self) -> u32 {
        number_fact("task").unwrap_or(0)
    }

    /// How many tasks the vertex has.
    pub fn parallelism(&self) -> u32 {
        number_fact("parallelism").unwrap_or(1)
    }

    /// This attempt's number, from 0.
    pub fn attempt(&self) -> u32 {
        number_fact("attempt").unwrap_or(0)
    }

    /// The vertex's inputs.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The vertex's outputs.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Finds an input by its [name](Port::name).
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn input(&self, name: &str) -> Result<Input> {
        find(&self.inputs, "input", name).map(|port| Input(port.index))
    }

    /// Sends each record to every output of the vertex.
    pub fn output(&self) -> Output {
        Output(self.register(self.buffer_for_all()))
    }

    /// Sends records to the output with this [name](Port::name) only.
    ///
    /// # Errors
    ///
    /// If there is none.
    pub fn output_named(&self, name: &str) -> Result<Output> {
        Ok(Output(self.register(self.buffer_named(name)?)))
    }

    /// Like [`output`](Self::output), merging the values of equal keys first.
    pub fn combiner<V, M>(&self) -> Combiner<V, M>
    where
        V: Encode + Copy + 'static,
        M: Merge<V> + 'static,
    {
        self.combine(self.buffer_for_all())
    }

    /// Like [`output_named`](Self::output_named), merging the values of equal keys first.
    ///
    /// # Errors
    ///
    /// If there is no such output.
    pub fn combiner_named<V, M>(&self, name: &str) -> Result<Combiner<V, M>>
    where
        V: Encode + Copy + 'static,
        M: Merge<V> + 'static,
    {
        Ok(self.combine(self.buffer_named(name)?))
    }

    fn combine<V, M>(&self, out: Buffer) -> Combiner<V, M>
    where
        V: Encode + Copy + 'static,
        M: Merge<V> + 'static,
    {
        let state = self.register(State::new(out));
        crate::culprit::watch_combiner(state.clone());
        Combiner(state)
    }

    pub(crate) fn reserve_output(&self, name: &str) -> Option<Output> {
        self.reserved.set(Some(self.outputs.iter().find(|port| port.name() == name)?.index));
        self.output_named(name).ok()
    }

    fn buffer_for_all(&self) -> Buffer {
        let ports = self.outputs.iter().filter(|port| Some(port.index) != self.reserved.get());
        Buffer::new(ports.cloned().collect())
    }

    fn buffer_named(&self, name: &str) -> Result<Buffer> {
        Ok(Buffer::new(vec![find(&self.outputs, "output", name)?.clone()]))
    }

    fn register<T: 'static>(&self, buffer: T) -> Rc<RefCell<T>>
    where
        RefCell<T>: Flush,
    {
        let buffer = Rc::new(RefCell::new(buffer));
        self.buffers.borrow_mut().push(buffer.clone());
        buffer
    }

    pub(crate) fn flush(&self) {
        self.buffers.borrow().iter().for_each(|buffer| buffer.flush());
    }
}

fn find<'a>(ports: &'a [Port], kind: &str, name: &str) -> Result<&'a Port> {
    ports.iter().find(|port| port.name() == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name())).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        Error::misuse(format_args!(
            "the processor needs an {kind} named `{name}`, but the vertex has {names}; \
             add it in the job file, or give an edge that `name`"
        ))
    })
}
