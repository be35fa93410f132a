//! Joins a job file with what its plugins offer.

use crate::Options;
use crate::error::{NOWHERE, Problem, quoted};
use crate::spec::JobSpec;
use crate::suggest::suggest;
use crate::vertex::{EdgeSpec, InputSpec, ListerSpec, OutputSpec, UseSpec, VertexSpec};
use heddle_proto::plan::{
    AsyncPolicy, EdgePlan, InputPlan, JobPlan, Lister, OutputPlan, PluginUse, Route, SinkPlan,
    VertexPlan,
};
use heddle_proto::{BlobHash, VertexId};
use std::collections::{BTreeMap, BTreeSet};

/// What the caller found out about the things that a job file names.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// One for each of [`JobFile::plugins`](crate::JobFile::plugins).
    pub plugins: BTreeMap<String, Plugin>,
    /// One for each of [`JobFile::side_files`](crate::JobFile::side_files).
    pub side_files: BTreeMap<String, BlobHash>,
    /// The absolute folder that stands in for an output of `-`. Without it, `-` is refused.
    pub stdout_folder: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Plugin {
    pub component: BlobHash,
    pub offers: Vec<Offer>,
}

/// One entry of a plugin's catalog.
#[derive(Clone, Debug)]
pub struct Offer {
    pub name: String,
    pub kind: String,
    pub traits: Vec<String>,
}

impl Offer {
    fn has_trait(&self, name: &str) -> bool {
        self.traits.iter().any(|it| it == name)
    }
}

pub(crate) fn build(
    spec: &JobSpec,
    options: &Options,
    resolved: &Resolved,
) -> Result<JobPlan, Problem> {
    let ids: BTreeMap<_, VertexId> =
        spec.vertices.iter().map(|vertex| vertex.name.value.as_str()).zip(0..).collect();
    let mut vertices = Vec::new();
    let mut edges = Vec::new();
    for vertex in &spec.vertices {
        let (processor, offer) = resolved.find(&vertex.processor, "processor")?;
        let grouped = offer.has_trait("grouped");
        edges.extend(edges_into(vertex, grouped, spec.stream.is_some(), &ids)?);
        let input = vertex.input.as_ref().map(|input| resolved.input(input, options.limit, &ids));
        let manager = vertex.manager.as_ref().map(|manager| resolved.find(manager, "manager"));
        vertices.push(VertexPlan {
            name: vertex.name.value.clone(),
            processor,
            parallelism: vertex.parallelism.as_ref().map(|tasks| tasks.value),
            input: input.transpose()?,
            sinks: (vertex.sinks.iter())
                .map(|(name, output)| SinkPlan { name: name.value.clone(), output: *output })
                .collect(),
            topics: vertex.topics.iter().map(|topic| topic.value.clone()).collect(),
            asynchrony: asynchrony(vertex, offer)?,
            max_attempts: vertex.max_attempts,
            policy: vertex.policy,
            manager: manager.transpose()?.map(|(manager, _)| manager),
        });
    }
    let plan = JobPlan {
        stream: spec.stream,
        name: spec.name.clone(),
        vertices,
        edges,
        outputs: spec.outputs.iter().map(|it| resolved.output(it)).collect::<Result<_, _>>()?,
        side_files: resolved.side_files.clone(),
        s3: spec.s3.clone(),
        owner: None,
        commit: spec.commit,
        sync: !options.no_sync,
        policy: spec.policy,
        http: spec.http.clone(),
        secrets: spec.secrets.clone(),
    };
    plan.check().map_err(|failure| {
        // The plan's own checks name the vertex, if they concern one.
        let named =
            |it: &&VertexSpec| failure.message.contains(&format!("vertex `{}`", it.name.value));
        let span = spec.vertices.iter().find(named).map(|vertex| vertex.name.span.clone());
        Problem::from_failure(failure, span)
    })?;
    let gangs = plan.gangs();
    for (_, vertex) in (0..).zip(&spec.vertices).filter(|&(id, _)| gangs.of(id).checkpointed) {
        let problem = "cannot be checkpointed, so a failure would lose what it holds";
        let advice = "make it a `StreamProcessor`; or, if it holds no data, set `const STREAMS` in Rust, \
             or `streams` in Python and C";
        resolved.check_streams(&vertex.processor, "processor", (problem, advice))?;
    }
    for output in spec.outputs.iter().filter(|_| spec.stream.is_some()) {
        let advice = "use the stock committer, or see `Committer::STREAMS` in the SDK";
        resolved.check_streams(
            &output.committer,
            "committer",
            ("cannot commit at each checkpoint", advice),
        )?;
    }
    Ok(plan)
}

fn asynchrony(vertex: &VertexSpec, processor: &Offer) -> Result<Option<AsyncPolicy>, Problem> {
    let is_async = processor.has_trait("async");
    match &vertex.asynchrony {
        Some(table) if is_async => Ok(Some(table.value)),
        Some(table) => Err(table
            .problem(format!("the processor {} is not async", quoted(&processor.name)))
            .help("remove `async`; or, in Rust, make it an `AsyncProcessor`")),
        None => Ok(is_async.then(AsyncPolicy::default)),
    }
}

fn edges_into(
    vertex: &VertexSpec,
    grouped: bool,
    is_streaming: bool,
    ids: &BTreeMap<&str, VertexId>,
) -> Result<Vec<EdgePlan>, Problem> {
    let mut edges: Vec<EdgePlan> = Vec::new();
    for edge in &vertex.edges {
        let sorted = edge.sorted.unwrap_or(match edge.route {
            Route::Range => true,
            Route::Broadcast => false,
            Route::Hash | Route::Forward | Route::RoundRobin | Route::Plugin => grouped,
        });
        let mut merged_with = edges.iter().filter(|other| sorted && other.sorted);
        if let Some(other) = merged_with.find(|other| !can_meet(other.route, edge.route)) {
            let (first, second) = (other.route.name(), edge.route.name());
            return Err((edge.from)
                .problem(format!(
                    "sorted `{first}` and `{second}` edges send equal keys to different tasks"
                ))
                .help("use `hash` for all the edges whose keys must meet, or `range` for all"));
        }
        if grouped && edge.sorted.is_none() {
            check_whole_groups(vertex, edge)?;
        }
        if sorted && edge.pipelined == Some(true) {
            return Err((edge.from)
                .problem(
                    "this edge is sorted, which takes all its records, so it cannot be pipelined",
                )
                .help("remove `pipelined`, or use a processor that needs no sorted groups"));
        }
        edges.push(EdgePlan {
            from: ids[edge.from.value.as_str()],
            to: ids[vertex.name.value.as_str()],
            name: edge.name.as_ref().map(|name| name.value.clone()),
            route: edge.route,
            sorted,
            pipelined: edge.pipelined.unwrap_or(is_streaming && !sorted),
        });
    }
    Ok(edges)
}

/// Whether two routes can take one key to the same task. With `forward` and `plugin`, that is up
/// to the producer, which can match a hash but cannot know the bounds of a range.
fn can_meet(first: Route, second: Route) -> bool {
    match (first, second) {
        (Route::Broadcast, _) | (_, Route::Broadcast) | (Route::Range, Route::Range) => true,
        (Route::RoundRobin | Route::Range, _) | (_, Route::RoundRobin | Route::Range) => false,
        _ => true,
    }
}

/// Groups that hold only part of a key's records look like whole ones, so they must be asked for.
fn check_whole_groups(vertex: &VertexSpec, edge: &EdgeSpec) -> Result<(), Problem> {
    let has_one_task =
        vertex.input.is_none() && vertex.parallelism.as_ref().is_some_and(|tasks| tasks.value == 1);
    if has_one_task || !matches!(edge.route, Route::Forward | Route::RoundRobin) {
        return Ok(());
    }
    let (route, processor) = (edge.route.name(), quoted(&vertex.processor.offer));
    Err((edge.from)
        .problem(format!(
            "{processor} works by key, but a `{route}` edge can spread a key over many tasks"
        ))
        .help("use `route = \"hash\"`; or, for a result from each task, add `sorted = true`"))
}

impl Resolved {
    fn check_streams(
        &self,
        wanted: &UseSpec,
        kind: &str,
        (problem, advice): (&str, &str),
    ) -> Result<(), Problem> {
        let (_, offer) = self.find(wanted, kind)?;
        if offer.has_trait("streaming") {
            return Ok(());
        }
        let message = format!("the job streams, and the {kind} {} {problem}", quoted(&offer.name));
        Err(Problem::new(wanted.span.clone(), message).help(advice))
    }

    fn input(
        &self,
        input: &InputSpec,
        limit: Option<u64>,
        ids: &BTreeMap<&str, VertexId>,
    ) -> Result<InputPlan, Problem> {
        let lister = match &input.lister {
            ListerSpec::Initializer(wanted) => {
                Lister::Initializer(self.find(wanted, "initializer")?.0)
            }
            ListerSpec::Kafka(kafka) => Lister::Kafka(kafka.clone()),
        };
        let after: BTreeSet<_> = input.after.iter().map(|name| ids[name.value.as_str()]).collect();
        let after = after.into_iter().collect();
        Ok(InputPlan {
            lister,
            path: input.path.clone(),
            format: input.format.clone(),
            limit,
            after,
            source: input.source,
        })
    }

    fn output(&self, output: &OutputSpec) -> Result<OutputPlan, Problem> {
        let (committer, offer) = self.find(&output.committer, "committer")?;
        let path = output.path.value.as_ref().or(self.stdout_folder.as_ref()).ok_or_else(|| {
            (output.path)
                .problem("an output of `-` works only with `heddle run`")
                .help("name a folder that the workers can reach")
        })?;
        let plan = OutputPlan {
            committer,
            path: path.clone(),
            format: output.format.clone(),
            overwrite: output.overwrite,
            rolling: output.rolling,
            binds_names: offer.has_trait("bound-names"),
        };
        if plan.rolling.age_ms.is_some() && !plan.can_stay_open() {
            return Err((output.path)
                .problem(
                    "this output's files are closed at every checkpoint, so it has no `roll_after`",
                )
                .help("remove it, and raise `stream.interval` for larger files"));
        }
        Ok(plan)
    }

    fn find(&self, wanted: &UseSpec, kind: &str) -> Result<(PluginUse, &Offer), Problem> {
        let plugin = self.plugins.get(&wanted.plugin).ok_or_else(|| {
            Problem::new(NOWHERE, format!("the plugin {} was not loaded", quoted(&wanted.plugin)))
        })?;
        let of_kind = || plugin.offers.iter().filter(|offer| offer.kind == kind);
        let Some(offer) = of_kind().find(|offer| offer.name == wanted.offer) else {
            let (plugin_name, name) = (quoted(&wanted.plugin), quoted(&wanted.offer));
            let mut message = format!("the plugin {plugin_name} has no {kind} named {name}");
            if let Some(other) = plugin.offers.iter().find(|offer| offer.name == wanted.offer) {
                message += &format!("; that is of the kind {}", quoted(&other.kind));
            }
            let names = of_kind().map(|offer| offer.name.as_str());
            let advice = suggest(&wanted.offer, &format!("{kind}s in {plugin_name}"), names);
            return Err(Problem::new(wanted.span.clone(), message).help(advice));
        };
        let found = PluginUse {
            plugin: wanted.plugin.clone(),
            component: plugin.component,
            offer: wanted.offer.clone(),
            config: wanted.config.clone(),
            limits: wanted.limits,
        };
        Ok((found, offer))
    }
}
