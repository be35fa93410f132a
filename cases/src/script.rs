//! A case, fitted to its job: what is fed and what is expected at each moment.
//!
//! The moments are the case's own input, then each of its steps, and then the end of all inputs.

use crate::file::{ByVertex, Case, Expected, Input, Lines, Record, faulty};
use crate::input;
use crate::ports::{Chunk, outputs_of};
use crate::task::Yield;
use heddle_proto::batch::{BatchBuf, Encoding};
use heddle_proto::plan::JobPlan;
use heddle_proto::{Failure, VertexId};
use heddle_sandbox::Secrets;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use toml::Value;

#[derive(Default)]
pub(crate) struct Moment {
    pub inputs: BTreeMap<VertexId, Vec<Chunk>>,
    /// What vertices are taken to emit, in place of running.
    records: BTreeMap<VertexId, Vec<Chunk>>,
    pub watermark: Option<i64>,
    pub expectations: Vec<Expectation>,
}

pub(crate) struct Expectation {
    pub vertex: VertexId,
    pub output: usize,
    /// As the case names the output.
    pub label: String,
    pub lines: Vec<String>,
}

pub(crate) struct ExpectedCount {
    pub vertex: VertexId,
    pub label: String,
    pub counter: String,
    pub count: i64,
}

pub(crate) struct Script {
    pub moments: Vec<Moment>,
    pub counts: Vec<ExpectedCount>,
    pub secrets: Arc<Secrets>,
    /// Those that what is checked depends on.
    running: BTreeSet<VertexId>,
}

impl Script {
    pub(crate) fn new(case: &Case, plan: &JobPlan) -> Result<Self, Failure> {
        if plan.stream.is_none() && !case.steps.is_empty() {
            return Err(faulty("it has steps, but the job does not stream")
                .fix("give the case itself the `input` and `expect`"));
        }
        let mut moments = vec![Moment::feeding(&case.input, &case.records, plan, &case.folder)?];
        for step in &case.steps {
            let watermark = step.watermark.map(|time| time.0);
            if watermark.is_some() && moments.iter().any(|earlier| earlier.watermark > watermark) {
                return Err(faulty(format!("the watermark falls in step {}", moments.len())));
            }
            let expectations = expectations(&step.expect, plan)?;
            let feeding = Moment::feeding(&step.input, &step.records, plan, &case.folder)?;
            moments.push(Moment { watermark, expectations, ..feeding });
        }
        let expectations = expectations(&case.expect, plan)?;
        moments.push(Moment { expectations, ..Moment::default() });

        let mut counts = Vec::new();
        for (label, counters) in &case.counters {
            let vertex = find_vertex(plan, label)?;
            counts.extend(counters.iter().map(|(counter, &count)| ExpectedCount {
                vertex,
                label: label.clone(),
                counter: counter.clone(),
                count,
            }));
        }
        let mut secrets = Secrets::default();
        for (name, value) in case.secrets.iter().filter(|(name, _)| plan.secrets.contains(*name)) {
            secrets.add(name, value.clone(), true);
        }
        let mut script =
            Self { moments, counts, secrets: secrets.into(), running: BTreeSet::new() };
        script.choose_vertices(case.error.is_some(), plan)?;
        Ok(script)
    }

    fn choose_vertices(&mut self, expects_error: bool, plan: &JobPlan) -> Result<(), Failure> {
        let expected = self.moments.iter().flat_map(|moment| &moment.expectations);
        let expected = expected.map(|expectation| expectation.vertex);
        let mut wanted: Vec<_> = expected.chain(self.counts.iter().map(|it| it.vertex)).collect();
        if wanted.is_empty() != expects_error {
            return Err(faulty(if expects_error {
                "it expects both an `error` and results"
            } else {
                "it checks nothing"
            })
            .fix("give it either `expect` or `counters`, or an `error`"));
        }
        if let Some(&given) = wanted.iter().find(|&&vertex| self.is_given(vertex)) {
            let name = &plan.vertex(given).name;
            return Err(faulty(format!("it checks `{name}`, which its `records` stand in for")));
        }
        if expects_error {
            let all = 0..plan.vertices.len() as VertexId;
            wanted.extend(all.filter(|&vertex| plan.edges_from(vertex).next().is_none()));
        }
        while let Some(vertex) = wanted.pop() {
            if self.is_given(vertex) || !self.running.insert(vertex) {
                continue;
            }
            if plan.vertex(vertex).asynchrony.is_some() {
                let name = &plan.vertex(vertex).name;
                return Err(faulty(format!("it needs `{name}`, whose processor is async")).fix(
                    format!("stand in for it with `records.{name}`, and test it with `cargo test`"),
                ));
            }
            wanted.extend(plan.edges_into(vertex).map(|(_, edge)| edge.from));
        }
        Ok(())
    }

    fn is_given(&self, vertex: VertexId) -> bool {
        self.moments.iter().any(|moment| moment.records.contains_key(&vertex))
    }

    /// What a vertex that is not run is taken to emit, on every output.
    pub(crate) fn stand_in(&self, vertex: VertexId, plan: &JobPlan) -> Option<Yield> {
        let outputs = outputs_of(plan, vertex).len();
        let at = |it: &Moment| vec![it.records.get(&vertex).cloned().unwrap_or_default(); outputs];
        (!self.running.contains(&vertex))
            .then(|| Yield { emitted: self.moments.iter().map(at).collect(), ..Yield::default() })
    }
}

impl Moment {
    fn feeding(
        inputs: &ByVertex<Input>,
        records: &ByVertex<Vec<Record>>,
        plan: &JobPlan,
        folder: &Path,
    ) -> Result<Self, Failure> {
        let mut moment = Self::default();
        for (name, given) in inputs {
            let vertex = find_vertex(plan, name)?;
            let Some(input) = &plan.vertex(vertex).input else {
                return Err(faulty(format!("the vertex `{name}` has no input"))
                    .fix("give `input` to a vertex that has, or `records` to one that feeds it"));
            };
            moment.inputs.insert(vertex, input::read(given, input, folder)?);
        }
        for (name, records) in records {
            moment.records.insert(find_vertex(plan, name)?, records.iter().map(encode).collect());
        }
        Ok(moment)
    }
}

fn expectations(all: &ByVertex<Expected>, plan: &JobPlan) -> Result<Vec<Expectation>, Failure> {
    let mut expectations = Vec::new();
    for (name, Expected(outputs)) in all {
        let vertex = find_vertex(plan, name)?;
        let ports: Vec<_> = outputs_of(plan, vertex).into_iter().map(|port| port.name).collect();
        for (port, Lines(lines)) in outputs {
            let usual = if let [only] = &ports[..] { only } else { "output" };
            let wanted = port.as_deref().unwrap_or(usual);
            let output = ports.iter().position(|port| port == wanted).ok_or_else(|| {
                faulty(format!("the vertex `{name}` has no output `{wanted}`"))
                    .fix(format!("write `expect.{name}.OUTPUT`, with one of: {}", ports.join(", ")))
            })?;
            let label = port.as_ref().map_or(name.clone(), |port| format!("{name}.{port}"));
            expectations.push(Expectation { vertex, output, label, lines: lines.clone() });
        }
    }
    Ok(expectations)
}

fn find_vertex(plan: &JobPlan, name: &str) -> Result<VertexId, Failure> {
    let names = || plan.vertices.iter().map(|vertex| vertex.name.as_str());
    names().position(|known| known == name).map(|at| at as VertexId).ok_or_else(|| {
        faulty(format!("the job has no vertex `{name}`"))
            .fix(format!("choose from: {}", Vec::from_iter(names()).join(", ")))
    })
}

/// As an SDK would.
fn encode(Record { key, value, time }: &Record) -> Chunk {
    let cell = |item: &Option<Value>, is_key: bool| {
        let (encoding, text) = match item.as_ref().map(json) {
            None => (Encoding::Unit, String::new()),
            Some(serde_json::Value::String(text)) => (Encoding::Bytes, text),
            Some(item) if is_key => (Encoding::Ordered, item.to_string()),
            Some(item) if item.is_i64() => (Encoding::I64, item.to_string()),
            Some(item) if item.is_f64() => (Encoding::F64, item.to_string()),
            Some(item) => (Encoding::MsgPack, item.to_string()),
        };
        (encoding, heddle_state::parse_cell(encoding, &text).expect("it has that encoding's type"))
    };
    let ((keys, key), (values, value)) = (cell(key, true), cell(value, false));
    let mut records = BatchBuf::new((keys, values));
    records.push(&key, &value);
    Chunk { records, times: time.iter().map(|time| time.0).collect() }
}

/// Dates are text, as in a `config`.
fn json(item: &Value) -> serde_json::Value {
    match item {
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => items.iter().map(json).collect(),
        Value::Table(fields) => fields.iter().map(|(name, it)| (name.clone(), json(it))).collect(),
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    }
}
