//! The rules that make a plan safe to run. The AM trusts no client to have applied them.

use super::{GuestLimits, JobPlan, PluginUse, Route, VertexPlan, check_topic};
use crate::{Code, Failure, VertexId, limits};
use std::collections::BTreeSet;

macro_rules! require {
    ($holds:expr, $($problem:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($problem)+));
        }
    };
}
pub(super) use require;

impl JobPlan {
    pub fn check(&self) -> Result<(), Failure> {
        self.check_all().map_err(|problem| Failure::new(Code::BAD_JOB, problem).fatal())
    }

    fn check_all(&self) -> Result<(), String> {
        check_name(&self.name)?;
        self.policy.check()?;
        let count = self.vertices.len();
        require!(
            (1..=limits::VERTICES).contains(&count),
            "a job has 1 to {} vertices, not {count}",
            limits::VERTICES
        );
        let most_ports = count * limits::PORTS;
        require!(
            self.edges.len() <= most_ports && self.outputs.len() <= limits::VERTICES,
            "the job has too many edges or outputs"
        );
        check_distinct("vertex", self.vertices.iter().map(|vertex| vertex.name.as_str()))?;
        self.side_files.keys().try_for_each(|name| check_name(name))?;
        self.plugin_uses().try_for_each(check_plugin)?;
        for edge in &self.edges {
            require!(
                edge.from < edge.to && (edge.to as usize) < count,
                "an edge must lead from a vertex to a later one"
            );
            require!(edge.sorted || edge.route != Route::Range, "a range edge must be sorted");
        }
        for (id, vertex) in (0..).zip(&self.vertices) {
            self.check_vertex(id, vertex)
                .map_err(|problem| format!("vertex `{}`: {problem}", vertex.name))?;
        }
        self.check_outputs()?;
        self.check_access()?;
        self.check_streaming()
    }

    fn check_vertex(&self, id: VertexId, vertex: &VertexPlan) -> Result<(), String> {
        require!(
            vertex.parallelism.is_none_or(|tasks| (1..=limits::TASKS_PER_VERTEX).contains(&tasks)),
            "parallelism must be 1 to {}",
            limits::TASKS_PER_VERTEX
        );
        require!(
            VertexPlan::MAX_ATTEMPTS.contains(&vertex.max_attempts),
            "max_attempts must be in {:?}",
            VertexPlan::MAX_ATTEMPTS
        );
        let source = vertex.input.iter().map(|_| super::InputPlan::PORT);
        let inputs: Vec<_> =
            source.chain(self.edges_into(id).map(|(_, edge)| self.input_name(edge))).collect();
        let outputs: Vec<_> = (self.edges_from(id).map(|(_, edge)| self.output_name(edge)))
            .chain(vertex.sinks.iter().map(|sink| sink.name.as_str()))
            .chain(vertex.topics.iter().map(|sink| sink.name.as_str()))
            .collect();
        for (kind, names) in [("input", inputs), ("output", outputs)] {
            require!(names.len() <= limits::PORTS, "it has more than {} {kind}s", limits::PORTS);
            check_distinct(kind, names.into_iter())?;
        }

        let has = |route| self.edges_into(id).any(|(_, edge)| edge.route == route);
        require!(
            !has(Route::Forward) || (vertex.input.is_none() && vertex.parallelism.is_none()),
            "a forward edge sets its parallelism, so it can have neither `input` nor `parallelism`"
        );
        let sorted_hash =
            self.edges_into(id).any(|(_, edge)| edge.sorted && edge.route == Route::Hash);
        require!(
            !(sorted_hash && has(Route::Range)),
            "hash and range edges send equal keys to different tasks; use one route for both"
        );
        vertex.policy.check()?;
        require!(
            vertex.policy.max_dead_letters.is_none()
                || vertex.sinks.iter().any(|sink| sink.name == super::DEAD_LETTER)
                || vertex.topics.iter().any(|sink| sink.name == super::DEAD_LETTER),
            "it has a budget of dead letters, but no output for them"
        );
        if let Some(asynchrony) = &vertex.asynchrony {
            asynchrony.check()?;
            require!(
                self.edges_into(id).all(|(_, edge)| !edge.sorted),
                "an async processor takes no sorted edge; put a `stock.pass` vertex before it"
            );
        }
        vertex.topics.iter().try_for_each(|sink| check_topic(&sink.topic))?;
        if let Some((input, kafka)) = vertex.input.as_ref().zip(vertex.kafka_input()) {
            kafka.check()?;
            require!(
                input.source.follow == kafka.end.is_none() && input.path.is_none(),
                "a Kafka input has no `path`, and is followed unless it has an `end`"
            );
        }
        require!(
            vertex.policy.task_bytes.is_none()
                || (vertex.input.is_none() && vertex.manager.is_none() && !has(Route::Forward)),
            "`task_bytes` cannot go with an `input`, a `manager` or a forward edge"
        );
        vertex.input.iter().try_for_each(|input| input.format.check())?;
        let after = vertex.input.as_ref().map_or(&[][..], |input| &input.after);
        require!(
            after.len() <= limits::PORTS
                && after.is_sorted_by(|a, b| a < b)
                && after.iter().all(|&earlier| earlier < id),
            "its input can wait for up to {} earlier vertices, listed once each and in order",
            limits::PORTS
        );
        if let Some(path) = vertex.input.as_ref().and_then(|input| input.path.as_ref()) {
            check_path_length(&path.base).and(check_path_length(&path.written))?;
            require!(path.base.starts_with('/'), "its input's base folder must be absolute");
        }
        Ok(())
    }

    fn check_outputs(&self) -> Result<(), String> {
        let sinks = self.vertices.iter().flat_map(|vertex| &vertex.sinks);
        let written: BTreeSet<_> = sinks.map(|sink| sink.output).collect();
        require!(
            written.into_iter().eq(0..self.outputs.len() as u32),
            "every output must be written by a vertex, and every sink must name an output"
        );
        for (index, output) in self.outputs.iter().enumerate() {
            let path = &output.path;
            output.format.check()?;
            check_path_length(path)?;
            require!(
                super::is_plain_absolute(path),
                "the output path `{path}` must be a plain absolute path below `/`"
            );
            if let Some(other) = self.outputs[..index].iter().find(|other| other.overlaps(output)) {
                return Err(format!("the outputs `{}` and `{path}` overlap", other.path));
            }
        }
        Ok(())
    }
}

fn check_plugin(plugin: &PluginUse) -> Result<(), String> {
    check_name(&plugin.plugin)?;
    check_name(&plugin.offer)?;
    require!(plugin.config.len() <= limits::CONFIG_BYTES, "a config table is over 1 MiB");
    require!(
        GuestLimits::MEMORY_BYTES.contains(&plugin.limits.memory_bytes),
        "a plugin's memory must be 2 MiB to 4 GiB"
    );
    require!(
        GuestLimits::CALL_TIMEOUT_MS.contains(&plugin.limits.call_timeout_ms),
        "a plugin's call_timeout must be 10 ms to 24 hours"
    );
    Ok(())
}

fn check_path_length(path: &str) -> Result<(), String> {
    require!(path.len() <= limits::PATH_BYTES, "a path has at most {} bytes", limits::PATH_BYTES);
    Ok(())
}

fn check_name(name: &str) -> Result<(), String> {
    require!(
        (1..=limits::NAME_BYTES).contains(&name.len()),
        "a name has 1 to {} bytes",
        limits::NAME_BYTES
    );
    require!(!name.contains(char::is_control), "the name {name:?} has a control character");
    Ok(())
}

fn check_distinct<'a>(kind: &str, names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for name in names {
        check_name(name)?;
        require!(seen.insert(name), "more than one {kind} is named `{name}`");
    }
    Ok(())
}
