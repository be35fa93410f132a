//! A plan, as `heddle check` prints it.

use super::{policy, services, stream};
use crate::terminal::escape;
use heddle_proto::VertexId;
use heddle_proto::plan::{
    CommitMode, EdgePlan, Gang, InputPath, InputPlan, JobPlan, Lister, PluginUse, Route, SinkPlan,
    VertexPlan,
};
use heddle_proto::units::format_size;
use serde_json::{Value, json};
use std::path::Path;

pub(crate) fn as_text(plan: &JobPlan) -> String {
    let (mut lines, gangs) = (vec![format!("Job {}", plan.name)], plan.gangs());
    if plan.commit == CommitMode::Vertex {
        lines.push("  each output commits as soon as its vertices succeed".into());
    }
    lines.extend(plan.stream.as_ref().map(stream::policy_line));
    lines.extend(policy::job_lines(&plan.policy));
    lines.extend(plan.side_files.keys().map(|name| format!("  side file {name}")));
    lines.extend(services::job_lines(plan));
    for (id, vertex) in (0..).zip(&plan.vertices) {
        lines.push(String::new());
        lines.push(format!("Vertex {}", vertex.name));
        lines.push(format!("  runs    {}", use_text(&vertex.processor)));
        lines.push(format!("  tasks   {}", tasks_text(plan, id, gangs.of(id))));
        lines.extend(vertex.manager.iter().map(|it| format!("  manager {}", use_text(it))));
        lines.extend(vertex.asynchrony.iter().map(services::async_line));
        lines.extend(policy::vertex_lines(&vertex.policy));
        if let Some(input) = &vertex.input {
            lines.push(input_text(input));
            lines.extend(gangs.of(id).checkpointed.then(|| stream::source_line(&input.source)));
            lines.extend(after(plan, input).map(|name| format!("  after   {name}")));
        }
        lines.extend(plan.edges_into(id).map(|(_, edge)| edge_text(plan, edge)));
        lines.extend(vertex.sinks.iter().map(|sink| sink_text(plan, sink)));
        lines.extend(vertex.topics.iter().map(services::sink_line));
    }
    lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\n")
}

fn use_text(plugin: &PluginUse) -> String {
    match plugin.config.as_str() {
        "{}" => reference(plugin),
        config => format!("{} {config}", reference(plugin)),
    }
}

fn tasks_text(plan: &JobPlan, id: VertexId, gang: &Gang) -> String {
    let vertex = plan.vertex(id);
    // A region has its size before its input is listed.
    let decider = vertex.input.as_ref().filter(|_| !gang.checkpointed && gang.vertices.len() == 1);
    let forward = plan.edges_into(id).find(|(_, edge)| edge.route == Route::Forward);
    let most = match (decider, vertex.parallelism, forward) {
        (Some(input), tasks, _) if input.kafka().is_some() => {
            let most = tasks.map(|tasks| format!(", up to {tasks}")).unwrap_or_default();
            format!("one for each partition{most}")
        }
        (Some(_), Some(tasks), _) => {
            format!("as its initializer decides, which is asked for {tasks}")
        }
        (Some(_), None, _) => "as its initializer decides".into(),
        (None, Some(tasks), _) => tasks.to_string(),
        (None, None, Some((_, edge))) => format!("as many as {}", plan.vertex(edge.from).name),
        (None, None, None) => "one for each slot".into(),
    };
    match vertex.policy.task_bytes {
        Some(bytes) => format!("{most}, or fewer if each would read under {}", format_size(bytes)),
        None => most,
    }
}

fn after<'a>(plan: &'a JobPlan, input: &'a InputPlan) -> impl Iterator<Item = &'a str> {
    input.after.iter().map(|&id| plan.vertex(id).name.as_str())
}

fn input_text(input: &InputPlan) -> String {
    let initializer = match &input.lister {
        Lister::Initializer(initializer) => use_text(initializer),
        Lister::Kafka(kafka) => return services::input_line(kafka),
    };
    match &input.path {
        Some(path) => {
            format!("  reads   {} ({}, {initializer})", joined(path), input.format.name())
        }
        None => format!("  reads   {initializer}"),
    }
}

fn edge_text(plan: &JobPlan, edge: &EdgePlan) -> String {
    let sorted = if edge.sorted {
        ", sorted"
    } else if edge.pipelined {
        ", pipelined"
    } else {
        ""
    };
    let name = edge.name.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
    format!("  from    {} ({}{sorted}){name}", plan.vertex(edge.from).name, edge.route.name())
}

fn sink_text(plan: &JobPlan, sink: &SinkPlan) -> String {
    let output = plan.output(sink.output);
    let (format, committer) = (output.format.format.name(), use_text(&output.committer));
    let overwrite = if output.overwrite { ", overwrite" } else { "" };
    let name = if sink.name == "output" { String::new() } else { format!(" as {}", sink.name) };
    let rolling = stream::rolling_text(output.rolling);
    format!("  writes  {} ({format}, {committer}{overwrite}{rolling}){name}", output.path)
}

/// Uses the job file's own keys. The plan's serde form is for the wire, and free to change.
pub(crate) fn as_json(plan: &JobPlan) -> Value {
    let vertices = (0..).zip(&plan.vertices).map(|(id, vertex)| vertex_json(plan, id, vertex));
    json!({
        "name": plan.name,
        "commit": match plan.commit { CommitMode::Job => "job", CommitMode::Vertex => "vertex" },
        "stream": plan.stream.map(|stream| json!({
            "interval_ms": stream.interval_ms,
            "timeout_ms": stream.timeout_ms,
            "tolerated_failures": stream.tolerated_failures,
            "retain": stream.retained,
            "key_groups": stream.key_groups,
            "max_drift_ms": stream.max_drift_ms,
        })),
        "priority": plan.policy.priority,
        "failover": policy::failover_name(plan.policy.failover),
        "restart": plan.policy.restart.map(policy::restart_json),
        "slot_timeout_ms": plan.policy.slot_timeout_ms,
        "blacklist": {
            "failures": plan.policy.blacklist.failures,
            "ignore_percent": plan.policy.blacklist.ignore_percent,
        },
        "files": Vec::from_iter(plan.side_files.keys()),
        "http": services::http_json(&plan.http),
        "secrets": plan.secrets,
        "vertices": Vec::from_iter(vertices),
    })
}

fn vertex_json(plan: &JobPlan, id: VertexId, vertex: &VertexPlan) -> Value {
    let input = vertex.input.as_ref().map(|input| {
        json!({
            "path": input.path.as_ref().map(joined),
            "format": input.format.name(),
            "initializer": input.initializer().map(reference),
            "config": input.initializer().map(config_json),
            "kafka": input.kafka().map(services::input_json),
            "after": Vec::from_iter(after(plan, input)),
            "follow": input.source.follow,
            "discover_every_ms": input.source.discover_ms,
            "skip_missing": input.source.skip_missing,
            "max_delay_ms": input.source.max_delay_ms,
            "idle_after_ms": input.source.idle_ms,
        })
    });
    let edges = plan.edges_into(id).map(|(_, edge)| {
        json!({
            "vertex": plan.vertex(edge.from).name,
            "name": plan.input_name(edge),
            "route": edge.route.name(),
            "sorted": edge.sorted,
            "pipelined": edge.pipelined,
        })
    });
    let outputs = vertex.sinks.iter().map(|sink| {
        let output = plan.output(sink.output);
        json!({
            "name": sink.name,
            "path": output.path,
            "format": output.format.format.name(),
            "committer": reference(&output.committer),
            "config": config_json(&output.committer),
            "overwrite": output.overwrite,
            "roll_size_bytes": output.rolling.bytes,
            "roll_after_ms": output.rolling.age_ms,
        })
    });
    let manager = (vertex.manager.as_ref())
        .map(|manager| json!({ "name": reference(manager), "config": config_json(manager) }));
    json!({
        "name": vertex.name,
        "processor": reference(&vertex.processor),
        "config": config_json(&vertex.processor),
        "parallelism": vertex.parallelism,
        "memory_bytes": vertex.processor.limits.memory_bytes,
        "call_timeout_ms": vertex.processor.limits.call_timeout_ms,
        "max_attempts": vertex.max_attempts,
        "speculation": vertex.policy.speculation,
        "slow_start": policy::slow_start_json(vertex.policy.slow_start),
        "task_bytes": vertex.policy.task_bytes,
        "stall_timeout_ms": vertex.policy.stall_timeout_ms,
        "standbys": vertex.policy.standbys,
        "manager": manager,
        "async": vertex.asynchrony.map(services::async_json),
        "input": input,
        "from": Vec::from_iter(edges),
        "outputs": Vec::from_iter(outputs.chain(vertex.topics.iter().map(services::sink_json))),
    })
}

fn config_json(plugin: &PluginUse) -> Value {
    serde_json::from_str(&plugin.config).unwrap_or_default()
}

fn reference(plugin: &PluginUse) -> String {
    format!("{}.{}", plugin.plugin, plugin.offer)
}

fn joined(path: &InputPath) -> String {
    let base = if heddle_proto::plan::is_url(&path.written) { "" } else { &path.base };
    Path::new(base).join(&path.written).display().to_string()
}
