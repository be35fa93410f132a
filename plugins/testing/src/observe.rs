//! Processors that report what the host did.

use heddle::{Counter, Group, Input, Level, Output, Port, Processor, Raw, Record, Result, Task};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ChatterConfig {
    message: Option<String>,
    repeat: Option<u32>,
    counters: u32,
}

pub(crate) struct Chatter {
    records: Counter,
    bytes: Counter,
    out: Output,
}

impl Processor for Chatter {
    fn open(task: &Task) -> Result<Self> {
        let config: ChatterConfig = heddle::config()?;
        let message = config.message.as_deref().unwrap_or("hello");
        for _ in 0..config.repeat.unwrap_or(1) {
            heddle::log(Level::Debug, format_args!("debug: {message}"));
            heddle::info!("info: {message}");
            heddle::warn!("warning: {message}");
            heddle::log(Level::Error, format_args!("error: {message}"));
            println!("stdout: {message}");
            eprintln!("stderr: {message}");
        }
        (0..config.counters).for_each(|number| heddle::count(&format!("counter-{number}"), 1));
        Ok(Self {
            records: Counter::new("records"),
            bytes: Counter::new("bytes"),
            out: task.output(),
        })
    }

    fn record(&mut self, record: Record) -> Result {
        let (key, value): (Raw, Raw) = (record.key()?, record.value()?);
        self.records.add(1);
        self.bytes.add(value.bytes().len() as i64);
        self.out.emit(key, value);
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PortsConfig {
    prefix: bool,
}

pub(crate) struct Ports {
    inputs: Vec<Port>,
    /// Each line, and how many calls in a row it stands for if it counts any.
    report: Vec<(String, Option<u64>)>,
    prefix: Option<u32>,
    out: Output,
}

impl Ports {
    fn tally(&mut self, call: String) {
        match self.report.last_mut() {
            Some((last, Some(count))) if *last == call => *count += 1,
            _ => self.report.push((call, Some(1))),
        }
    }
}

impl Processor for Ports {
    fn open(task: &Task) -> Result<Self> {
        let config: PortsConfig = heddle::config()?;
        let describe = |port: &Port| {
            let order = if port.is_sorted() { "sorted" } else { "unsorted" };
            format!("{} {} {order}", port.name(), port.route())
        };
        let (vertex, index, tasks) = (task.vertex(), task.index(), task.parallelism());
        let mut lines = vec![format!("task {vertex} {index}/{tasks} attempt {}", task.attempt())];
        lines.extend(task.inputs().iter().map(|port| format!("input {}", describe(port))));
        let outputs = task.outputs().iter();
        lines
            .extend(outputs.map(|port| format!("output {} {}", describe(port), port.partitions())));
        Ok(Self {
            inputs: task.inputs().to_vec(),
            report: lines.into_iter().map(|line| (line, None)).collect(),
            prefix: config.prefix.then_some(index),
            out: task.output(),
        })
    }

    fn record(&mut self, record: Record) -> Result {
        self.tally(format!("records {}", self.inputs[record.input().index()].name()));
        Ok(())
    }

    fn group(&mut self, _: Group) -> Result {
        self.tally("groups".into());
        Ok(())
    }

    fn end_input(&mut self, input: Input) -> Result {
        self.report.push((format!("end {}", self.inputs[input.index()].name()), None));
        Ok(())
    }

    fn close(&mut self) -> Result {
        for (line, count) in self.report.drain(..).chain([("close".into(), None)]) {
            let line = count.map_or(line.clone(), |count| format!("{line} {count}"));
            match self.prefix {
                Some(index) => self.out.emit(index, line),
                None => self.out.emit((), line),
            }
        }
        Ok(())
    }
}

pub(crate) struct Tag {
    index: u32,
    out: Output,
}

impl Processor for Tag {
    fn open(task: &Task) -> Result<Self> {
        Ok(Self { index: task.index(), out: task.output() })
    }

    fn record(&mut self, record: Record) -> Result {
        self.out.emit(self.index, record.value::<Raw>()?);
        Ok(())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupSizesConfig {
    read: Option<u64>,
}

pub(crate) struct GroupSizes {
    inputs: Vec<Input>,
    read: u64,
    out: Output,
}

impl Processor for GroupSizes {
    const GROUPED: bool = true;

    fn open(task: &Task) -> Result<Self> {
        let GroupSizesConfig { read } = heddle::config()?;
        let sorted = task.inputs().iter().filter(|port| port.is_sorted());
        let inputs = sorted.map(|port| task.input(port.name())).collect::<Result<_>>()?;
        Ok(Self { inputs, read: read.unwrap_or(u64::MAX), out: task.output() })
    }

    fn group(&mut self, group: Group) -> Result {
        let mut sizes = Vec::new();
        for &input in &self.inputs {
            let (mut values, mut size) = (group.values_from::<Raw>(input), 0);
            while size < self.read && values.next_borrowed::<Raw>()?.is_some() {
                size += 1;
            }
            sizes.push(size.to_string());
        }
        self.out.emit(group.key::<Raw>()?, sizes.join("\t"));
        Ok(())
    }
}
