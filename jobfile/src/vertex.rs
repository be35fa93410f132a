//! One `[vertex.NAME]` table, with its input, edges and outputs.

use crate::error::{At, Problem, Span, quoted};
use crate::node::{Node, Table, check_name};
use crate::paths::Bases;
use crate::{STOCK, asynchrony, dead_letter, format, kafka, policy, stream};
use heddle_proto::limits::{PORTS, TASKS_PER_VERTEX, VERTICES};
use heddle_proto::plan::{
    AsyncPolicy, GuestLimits, InputFormat, InputPath, KafkaInput, KafkaSink, OutputFormat,
    OutputId, Rolling, Route, SourcePolicy, VertexPlan, VertexPolicy,
};
use heddle_proto::units::{parse_duration, parse_size};

const VERTEX_KEYS: &[&str] = &[
    "processor",
    "input",
    "from",
    "output",
    "outputs",
    "parallelism",
    "config",
    "memory",
    "call_timeout",
    "max_attempts",
    "speculation",
    "slow_start",
    "task_bytes",
    "stall_timeout",
    "standbys",
    "manager",
    "async",
    "dead_letter",
    "record",
];
const INPUT_KEYS: &[&str] = &[
    "path",
    "format",
    "columns",
    "schema",
    "delimiter",
    "encoding",
    "separator",
    "quotes",
    "header",
    "skip_lines",
    "fill_missing",
    "keep_empty_rows",
    "initializer",
    "after",
    "config",
    "memory",
    "call_timeout",
    "follow",
    "discover_every",
    "skip_missing",
    "max_delay",
    "idle_after",
    "kafka",
];
const MANAGER_KEYS: &[&str] = &["name", "config", "memory", "call_timeout"];
const EDGE_KEYS: &[&str] = &["route", "sorted", "pipelined", "name"];
const OUTPUT_KEYS: &[&str] = &[
    "path",
    "format",
    "compression",
    "columns",
    "schema",
    "partition_by",
    "separator",
    "header",
    "spreadsheet",
    "committer",
    "config",
    "overwrite",
    "memory",
    "call_timeout",
    "roll_size",
    "roll_after",
    "kafka",
];

/// The stock plugin's initializer and committer.
const STOCK_FILES: &str = "files";
const NO_CONFIG: &str = "{}";

#[derive(Debug)]
pub(crate) struct VertexSpec {
    pub(crate) name: At<String>,
    pub(crate) processor: UseSpec,
    pub(crate) parallelism: Option<At<u32>>,
    pub(crate) max_attempts: u32,
    pub(crate) policy: VertexPolicy,
    pub(crate) manager: Option<UseSpec>,
    pub(crate) input: Option<InputSpec>,
    pub(crate) edges: Vec<EdgeSpec>,
    pub(crate) sinks: Vec<(At<String>, OutputId)>,
    pub(crate) topics: Vec<At<KafkaSink>>,
    pub(crate) asynchrony: Option<At<AsyncPolicy>>,
}

/// A processor, initializer, committer or manager, with what it is given.
#[derive(Debug)]
pub(crate) struct UseSpec {
    pub(crate) plugin: String,
    pub(crate) offer: String,
    pub(crate) config: String,
    pub(crate) limits: GuestLimits,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) enum ListerSpec {
    Initializer(UseSpec),
    Kafka(KafkaInput),
}

#[derive(Debug)]
pub(crate) struct InputSpec {
    pub(crate) lister: ListerSpec,
    pub(crate) path: Option<InputPath>,
    pub(crate) format: InputFormat,
    /// The vertices that the initializer waits for.
    pub(crate) after: Vec<At<String>>,
    pub(crate) source: SourcePolicy,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct EdgeSpec {
    pub(crate) from: At<String>,
    pub(crate) name: Option<At<String>>,
    pub(crate) route: Route,
    pub(crate) sorted: Option<bool>,
    pub(crate) pipelined: Option<bool>,
}

#[derive(Debug)]
pub(crate) struct OutputSpec {
    pub(crate) committer: UseSpec,
    /// An absolute folder, or `None` for standard output.
    pub(crate) path: At<Option<String>>,
    pub(crate) format: OutputFormat,
    pub(crate) overwrite: bool,
    pub(crate) rolling: Rolling,
}

/// Reads vertices one by one, and gathers their outputs, which they may share.
pub(crate) struct VertexReader<'a> {
    bases: &'a Bases<'a>,
    job_name: &'a str,
    overwrite_all: bool,
    /// For the vertices that do not say.
    speculation: bool,
    is_streaming: bool,
    outputs: Vec<OutputSpec>,
}

impl<'a> VertexReader<'a> {
    pub(crate) fn new(
        bases: &'a Bases<'a>,
        job_name: &'a str,
        overwrite_all: bool,
        speculation: bool,
        is_streaming: bool,
    ) -> Self {
        Self { bases, job_name, overwrite_all, speculation, is_streaming, outputs: Vec::new() }
    }

    pub(crate) fn into_outputs(self) -> Vec<OutputSpec> {
        self.outputs
    }

    pub(crate) fn read(&mut self, node: &Node) -> Result<VertexSpec, Problem> {
        let name = node.name()?;
        let table = node.table(VERTEX_KEYS, "[vertex.NAME]")?;
        table.required("processor", "stock.pass")?;
        let edges = table.entries_of("from", "from.VERTEX = { route = \"hash\" }")?;
        let named_outputs = table.entries_of("outputs", "outputs.NAME = { path = \"out\" }")?;
        let (mut sinks, mut topics) = (Vec::new(), Vec::new());
        let outputs = table.get("output").into_iter().chain(&named_outputs).map(|node| {
            let example = if node.key == "output" { "output" } else { "outputs.NAME" };
            (node, node.table(OUTPUT_KEYS, &format!("{example} = {{ path = \"out\" }}")))
        });
        let dead_letters = (table.get("dead_letter"))
            .map(|node| (node, node.table(dead_letter::KEYS, dead_letter::EXAMPLE)));
        for (node, table) in outputs.chain(dead_letters) {
            let table = table?;
            match (node.name()?, table.get("kafka")) {
                (At { value, span }, Some(topic)) => {
                    topics.push(At { value: kafka::output(&table, topic, value)?, span });
                }
                (name, None) => sinks.push((name, self.output(&table, node)?)),
            }
        }
        let vertex = VertexSpec {
            processor: read_use(&table, "processor", node)?,
            parallelism: table
                .optional("parallelism", |node| Ok(node.at(node.count(1..=TASKS_PER_VERTEX)?)))?,
            max_attempts: table
                .optional("max_attempts", |node| node.count(VertexPlan::MAX_ATTEMPTS))?
                .unwrap_or(VertexPlan::DEFAULT_MAX_ATTEMPTS),
            policy: policy::of_vertex(&table, self.speculation)?,
            manager: table.optional("manager", read_manager)?,
            input: table.optional("input", |node| self.input(node, &name.value))?,
            edges: edges.iter().map(read_edge).collect::<Result<_, _>>()?,
            asynchrony: table.optional("async", |node| {
                Ok(At { value: asynchrony::read(node)?, span: node.key_span.clone() })
            })?,
            name,
            sinks,
            topics,
        };
        check_who_decides(&table, &vertex)?;
        Ok(vertex)
    }

    fn input(&self, node: &Node, vertex: &str) -> Result<InputSpec, Problem> {
        let table = node.table(INPUT_KEYS, "input = { path = \"data\" }")?;
        let (lister, source) = if let Some(topic) = table.get("kafka") {
            let group = format!("heddle.{}.{vertex}", self.job_name);
            let (input, source) = kafka::input(&table, topic, group, self.is_streaming)?;
            (ListerSpec::Kafka(input), source)
        } else {
            let initializer = read_use(&table, "initializer", node)?;
            if initializer.plugin == STOCK {
                table.required("path", "data")?;
            }
            let source = stream::of_input(&table, self.is_streaming, SourcePolicy::default())?;
            (ListerSpec::Initializer(initializer), source)
        };
        Ok(InputSpec {
            lister,
            path: table.optional("path", |node| self.bases.input(node))?,
            format: format::of_input(&table)?,
            after: table.optional("after", read_after)?.unwrap_or_default(),
            source,
            span: node.key_span.clone(),
        })
    }

    fn output(&mut self, table: &Table, node: &Node) -> Result<OutputId, Problem> {
        let path = table.required("path", "out")?;
        let overwrite = table.optional("overwrite", Node::flag)?;
        let place = self.bases.output(path)?;
        let output = OutputSpec {
            committer: read_use(table, "committer", node)?,
            // Dead letters are lines of JSON already, whatever their folder is named.
            format: format::of_output(
                table,
                place.as_deref().filter(|_| node.key != "dead_letter"),
            )?,
            path: path.at(place),
            overwrite: self.overwrite_all || overwrite == Some(true),
            rolling: stream::of_output(table, self.is_streaming)?,
        };
        match self.outputs.iter().position(|known| known.path.value == output.path.value) {
            Some(index) if self.outputs[index].is_written_like(&output) => Ok(index as OutputId),
            Some(_) => Err(path
                .problem("an earlier output has the same path but other settings")
                .help("give both the same settings to share the folder, or use another path")),
            None if self.outputs.len() == VERTICES => {
                Err(node.key_problem(format!("a job has at most {VERTICES} outputs")))
            }
            None => {
                self.outputs.push(output);
                Ok(self.outputs.len() as OutputId - 1)
            }
        }
    }
}

impl VertexSpec {
    /// The names of its outputs that are not edges.
    pub(crate) fn writes(&self) -> impl Iterator<Item = (&str, &Span)> {
        let files = self.sinks.iter().map(|(name, _)| (&*name.value, &name.span));
        files.chain(self.topics.iter().map(|topic| (&*topic.value.name, &topic.span)))
    }

    pub(crate) fn initializer(&self) -> Option<&UseSpec> {
        match &self.input.as_ref()?.lister {
            ListerSpec::Initializer(initializer) => Some(initializer),
            ListerSpec::Kafka(_) => None,
        }
    }

    /// The vertices that must come first: those of its edges, in order, then those of `after`.
    pub(crate) fn upstream(&self) -> impl Iterator<Item = &At<String>> {
        let after = self.input.iter().flat_map(|input| &input.after);
        self.edges.iter().map(|edge| &edge.from).chain(after)
    }
}

impl OutputSpec {
    fn is_written_like(&self, other: &Self) -> bool {
        let (mine, theirs) = (&self.committer, &other.committer);
        (&self.format, self.overwrite, self.rolling)
            == (&other.format, other.overwrite, other.rolling)
            && (&mine.plugin, &mine.offer) == (&theirs.plugin, &theirs.offer)
            && (&mine.config, mine.limits) == (&theirs.config, theirs.limits)
    }
}

/// Refuses a key that another setting would leave without effect.
fn check_who_decides(table: &Table, vertex: &VertexSpec) -> Result<(), Problem> {
    let (managed, reads) = (vertex.manager.is_some(), vertex.input.is_some());
    let forward = vertex.edges.iter().any(|edge| edge.route == Route::Forward);
    let conflicts = [
        ("slow_start", managed, "its `manager` decides when tasks start"),
        ("task_bytes", managed, "its `manager` decides its tasks"),
        ("task_bytes", reads, "the initializer of its `input` decides its tasks"),
        ("task_bytes", forward, "its forward edge decides its tasks"),
        ("task_bytes", vertex.edges.is_empty(), "it has no edge to measure"),
    ];
    for (key, holds, reason) in conflicts {
        if holds && let Some(node) = table.get(key) {
            let message = format!("this vertex cannot have `{key}`, since {reason}");
            return Err(node.key_problem(message).help(format!("remove `{key}`")));
        }
    }
    Ok(())
}

fn read_manager(node: &Node) -> Result<UseSpec, Problem> {
    if !node.is_table() {
        let (plugin, offer) = read_reference(node)?;
        let (config, limits) = (NO_CONFIG.into(), GuestLimits::DEFAULT);
        return Ok(UseSpec { plugin, offer, config, limits, span: node.span() });
    }
    let table = node.table(MANAGER_KEYS, "manager = { name = \"PLUGIN.NAME\" }")?;
    table.required("name", "PLUGIN.NAME")?;
    read_use(&table, "name", node)
}

fn read_after(node: &Node) -> Result<Vec<At<String>>, Problem> {
    let items = node.items("after = [\"VERTEX\"]")?;
    if let Some(extra) = items.get(PORTS) {
        return Err(extra.problem(format!("an input waits for at most {PORTS} vertices")));
    }
    items.iter().map(|item| Ok(item.at(item.text()?))).collect()
}

fn read_edge(node: &Node) -> Result<EdgeSpec, Problem> {
    let table = node.table(EDGE_KEYS, "from.VERTEX = { route = \"hash\" }")?;
    let route = table.required("route", "hash")?.choice(&Route::ALL.map(|r| (r.name(), r)))?;
    let sorted = table.optional("sorted", |node| match node.flag()? {
        false if route == Route::Range => {
            Err(node.problem("a range edge is always sorted").help("remove `sorted`"))
        }
        sorted => Ok(sorted),
    })?;
    let name = table.optional("name", |node| {
        node.text().and_then(|name| check_name(&name, &node.span()).map(|()| node.at(name)))
    })?;
    let pipelined = table.optional("pipelined", Node::flag)?;
    Ok(EdgeSpec { from: node.name()?, name, route, sorted, pipelined })
}

/// Reads the reference under the key `kind`, which defaults to `stock.files`, and the keys beside it.
fn read_use(table: &Table, kind: &str, owner: &Node) -> Result<UseSpec, Problem> {
    let (plugin, offer) = table
        .optional(kind, read_reference)?
        .unwrap_or_else(|| (STOCK.to_owned(), STOCK_FILES.to_owned()));
    let memory_bytes = table.optional("memory", |node| {
        node.parse("a size from \"2MiB\" to \"4GiB\"", |text| {
            parse_size(text).ok().filter(|bytes| GuestLimits::MEMORY_BYTES.contains(bytes))
        })
    })?;
    let call_timeout_ms = table.optional("call_timeout", |node| {
        node.parse("a duration from \"10ms\" to \"24h\"", |text| {
            let ms = u64::try_from(parse_duration(text).ok()?.as_millis()).ok();
            ms.filter(|ms| GuestLimits::CALL_TIMEOUT_MS.contains(ms))
        })
    })?;
    Ok(UseSpec {
        plugin,
        offer,
        config: table.optional("config", Node::config)?.unwrap_or_else(|| NO_CONFIG.into()),
        limits: GuestLimits {
            memory_bytes: memory_bytes.unwrap_or(GuestLimits::DEFAULT.memory_bytes),
            call_timeout_ms: call_timeout_ms.unwrap_or(GuestLimits::DEFAULT.call_timeout_ms),
        },
        span: table.get(kind).map_or(owner.key_span.clone(), Node::span),
    })
}

fn read_reference(node: &Node) -> Result<(String, String), Problem> {
    let text = node.text()?;
    match text.split_once('.') {
        Some((plugin, offer)) if !plugin.is_empty() && !offer.is_empty() => {
            Ok((plugin.to_owned(), offer.to_owned()))
        }
        _ => Err(node
            .problem(format!("{} does not name both a plugin and what it offers", quoted(text)))
            .help("write `PLUGIN.NAME`, where PLUGIN is `stock` or a key of `plugins`")),
    }
}
