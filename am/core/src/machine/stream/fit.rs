//! Whether a checkpoint's state suits a plan, and what is left of it where it does not.

use super::super::Layout;
use heddle_proto::plan::{JobPlan, Route, VertexPlan};
use heddle_proto::stream::{Checkpoint, Rescale, SavedSource, TaskSnapshot, VertexState};
use heddle_proto::{Code, Failure, VertexId, limits};
use std::path::Path;
use std::sync::Arc;

pub(super) fn source_of(vertex: &VertexPlan) -> Option<SavedSource> {
    let input = vertex.input.as_ref()?;
    let path = input.path.as_ref().map(|path| Path::new(&path.base).join(&path.written));
    let path = path.map(|path| path.components().collect::<std::path::PathBuf>());
    let path = path.map(|path| path.to_string_lossy().into_owned());
    let path = path.or_else(|| Some(format!("kafka:{}", input.kafka()?.topics.join(","))));
    Some(SavedSource { path, followed: input.source.follow })
}

/// Refuses a plan that would lose some of the checkpoint's state.
pub(crate) fn check_fit(plan: &JobPlan, checkpoint: &Checkpoint) -> Result<(), Failure> {
    let refuse = |problem: String, remedy: &str, loss: &str| {
        let message = format!("checkpoint {} does not fit the job: {problem}", checkpoint.id);
        let fix = format!("{remedy}, or give `--drop-state` to {loss}");
        Err(Failure::new(Code::STATE_MISMATCH, message).fix(fix).fatal())
    };
    let (theirs, mine) = (checkpoint.key_groups, plan.stream.map_or(0, |it| it.key_groups));
    if theirs != mine {
        let problem = format!("it has {theirs} key groups, and the job has {mine}");
        let remedy = format!("set `key_groups = {theirs}` in `[stream]`");
        return refuse(problem, &remedy, "keep only how far the inputs have been read");
    }
    let gangs = plan.gangs();
    for state in &checkpoint.vertices {
        let name = &state.name;
        let vertex = (0..).zip(&plan.vertices).find(|(_, vertex)| vertex.name == *name);
        match vertex.filter(|&(id, _)| gangs.of(id).checkpointed) {
            None if state.source.is_none() && state.tasks.iter().all(|it| it.is_stateless) => {}
            None => {
                let problem =
                    format!("it has state for vertex `{name}`, which the job does not stream");
                return refuse(problem, "put the vertex back under that name", "go on without it");
            }
            Some((_, vertex)) if source_of(vertex) != state.source => {
                let (then, now) = (describe(&state.source), describe(&source_of(vertex)));
                let problem = format!("vertex `{name}` had {then}, and now has {now}");
                return refuse(problem, "put the input back as it was", "start that vertex afresh");
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn describe(source: &Option<SavedSource>) -> String {
    let Some(SavedSource { path, followed }) = source else { return "no input".to_owned() };
    let kind = if *followed { "followed input" } else { "bounded input" };
    path.as_ref()
        .map_or_else(|| format!("a {kind} with no path"), |it| format!("the {kind} `{it}`"))
}

/// What the vertex starts from, with all that does not fit it dropped.
pub(super) fn state_for(
    vertex: VertexId,
    layout: &Layout,
    checkpoint: &Checkpoint,
) -> Option<VertexState> {
    let planned = layout.plan.vertex(vertex);
    let state = checkpoint.vertices.iter().find(|state| state.name == planned.name);
    let mut state = state.filter(|state| state.source == source_of(planned))?.clone();
    if layout.plan.stream?.key_groups != checkpoint.key_groups {
        // What it made of its blocking inputs is dropped, so it would have to read them again.
        let only_streams = layout.plan.edges_into(vertex).all(|(_, edge)| edge.pipelined);
        state.source.as_ref().filter(|_| only_streams)?;
        for task in &mut state.tasks {
            let (files, manifest) = Default::default();
            *task = Arc::new(TaskSnapshot { files, manifest, ..TaskSnapshot::clone(task) });
        }
    }
    Some(state)
}

/// The plan with these numbers of tasks. It is left unchecked.
pub(crate) fn rescaled(plan: &JobPlan, changes: &[Rescale]) -> Result<JobPlan, Failure> {
    if changes.len() > limits::VERTICES {
        let problem = format!("one resumption sets at most {} parallelisms", limits::VERTICES);
        return Err(Failure::new(Code::LIMIT, problem).fatal());
    }
    let (gangs, mut rescaled) = (plan.gangs(), plan.clone());
    let is_free = |&id: &VertexId| {
        let mut edges = plan.edges_into(id).map(|(_, edge)| edge);
        gangs.of(id).checkpointed && !edges.any(|it| it.route == Route::Forward && it.pipelined)
    };
    let free: Vec<_> = (0..plan.vertices.len() as u32).filter(is_free).collect();
    // Those that name a vertex override those that do not.
    let (named, general): (Vec<_>, Vec<_>) = changes.iter().partition(|it| it.vertex.is_some());
    for Rescale { vertex: name, tasks } in general.into_iter().chain(named) {
        let is_meant = |id: &&u32| name.as_ref().is_none_or(|name| plan.vertex(**id).name == *name);
        let meant: Vec<_> = free.iter().filter(is_meant).collect();
        if let (Some(name), true) = (name, meant.is_empty()) {
            let names = free.iter().map(|&id| format!("`{}`", plan.vertex(id).name));
            let message = format!("the job has no vertex `{name}` whose parallelism can be set");
            let fix = format!("name one of {}", Vec::from_iter(names).join(", "));
            return Err(Failure::new(Code::BAD_JOB, message).fix(fix).fatal());
        }
        meant.into_iter().for_each(|&id| rescaled.vertices[id as usize].parallelism = Some(*tasks));
    }
    Ok(rescaled)
}
