//! A manager that gives whatever orders its config asks for.

use heddle::{Edge, Result, Vertex};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    wait: bool,
    parallelism: Option<u32>,
    wave: Option<u32>,
    release: Option<Vec<[u32; 2]>>,
    late_parallelism: Option<u32>,
    padding: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    calls: u32,
    padding: String,
}

pub(crate) fn scripted(vertex: &mut Vertex, state: &mut State) -> Result {
    let config: Config = heddle::config()?;
    *state = State { calls: state.calls + 1, padding: " ".repeat(config.padding) };
    heddle::info!("call {} to {}", state.calls, describe(vertex));
    if config.wait && !vertex.edges().iter().all(Edge::is_complete) {
        return Ok(());
    }
    let released = vertex.released();
    if let Some(tasks) = config.parallelism.filter(|_| released == 0) {
        vertex.set_parallelism(tasks);
    }
    match (config.release, config.wave) {
        (Some(ranges), _) => ranges.into_iter().for_each(|[start, end]| vertex.release(start..end)),
        (None, Some(_)) if vertex.succeeded() < released => {}
        (None, Some(wave)) => vertex.release(released..vertex.parallelism().min(released + wave)),
        (None, None) => vertex.release_all(),
    }
    if let Some(tasks) = config.late_parallelism {
        vertex.set_parallelism(tasks);
    }
    Ok(())
}

fn describe(vertex: &Vertex) -> String {
    let edge = |edge: &Edge| {
        let (done, tasks, bytes) = (edge.succeeded(), edge.tasks(), edge.bytes());
        format!("; {} {} {done}/{tasks} {bytes} bytes", edge.name(), edge.route())
    };
    format!(
        "{} on {} slots: {} tasks, {}, {} released, {} done{}",
        vertex.name(),
        vertex.slots(),
        vertex.parallelism(),
        if vertex.is_resizable() { "resizable" } else { "fixed" },
        vertex.released(),
        vertex.succeeded(),
        vertex.edges().iter().map(edge).collect::<String>(),
    )
}
