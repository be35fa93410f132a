//! Finds the vertex that sets a job's pace, and what that vertex waits for.

use super::finding;
use heddle_proto::status::{Finding, JobProfile, JobStatus, Load, VertexProfile};
use heddle_proto::units::format_duration;

/// Shares of a vertex's time.
const HELD_UP: f64 = 0.3;
const MOSTLY: f64 = 0.5;
/// Of the time in which it is busy. It is low, since a task may have to share its core.
const COMPUTING: f64 = 0.1;
/// Less than this says nothing.
const LEAST_MS: u64 = 200;
/// Start-up matters once this many tasks have succeeded, and their median time is under this.
const MANY_TASKS: u32 = 1_000;
const SHORT_TASK_MS: u64 = 100;
/// Tasks count whole milliseconds, so the load of shorter ones is mostly rounding.
const MEASURABLE_MS: u64 = 2;

pub(super) fn find(job: &JobStatus, profile: &JobProfile) -> Option<Finding> {
    let runs = |at: &usize| job.state.has_ended() || job.vertices[*at].running_tasks > 0;
    let load = |at: usize| profile.vertices[at].load;
    let is_held = |at: usize| {
        load(at).running_ms >= LEAST_MS && load(at).share(load(at).blocked_ms) >= HELD_UP
    };
    let is_short =
        |at: usize| start_up_dominates(job.vertices[at].succeeded_tasks, &profile.vertices[at]);
    let pipes = || {
        profile
            .graph
            .edges
            .iter()
            .filter(|it| it.pipelined)
            .map(|it| (it.from as usize, it.to as usize))
    };

    // Back pressure starts at a vertex that holds another up and is not held up by a third.
    let busiest = |at: usize| (load(at).share(load(at).busy_ms()) * 1e3) as u32;
    let is_held_by_vertex = |at: usize| is_held(at) && pipes().any(|(from, _)| from == at);
    let pressing =
        pipes().filter(|&(from, to)| runs(&to) && is_held(from) && !is_held_by_vertex(to));
    let (at, held) = match pressing.max_by_key(|&(_, to)| busiest(to)) {
        Some((from, to)) => (to, Some(from)),
        None => {
            let candidates = (0..job.vertices.len())
                .filter(runs)
                .filter(|&at| is_short(at) || load(at).running_ms >= LEAST_MS);
            let work = |at: usize| {
                if is_short(at) {
                    return profile.vertices[at].duration_ms.total;
                }
                load(at).busy_ms() + if is_held(at) { load(at).blocked_ms } else { 0 }
            };
            (candidates.max_by_key(|&at| work(at))?, None)
        }
    };
    let (vertex, load) = (&profile.graph.vertices[at], load(at));
    let percent = |load: Load, ms| format!("{:.0}%", 100.0 * load.share(ms));
    let is_idle = load.share(load.idle_ms) >= MOSTLY;
    let (kind, cause, fix) = if is_short(at) {
        let median = format_duration(profile.vertices[at].duration_ms.median.max(1));
        let cause = format!("its tasks are too short (typically {median}), so start-up dominates");
        let fix = "give it fewer, larger tasks: lower its `parallelism`, or raise `task_bytes`";
        ("short-tasks", cause, fix)
    } else if is_held(at) {
        let cause = format!(
            "it waits {} of its time for its output to take records",
            percent(load, load.blocked_ms)
        );
        ("back-pressure", cause, "look at what it writes to")
    } else if is_idle && vertex.is_async && (held.is_some() || job.stream.is_none()) {
        (
            "service",
            "it waits for the answers to its requests".into(),
            "raise its `async.max_concurrency`",
        )
    } else if let Some(from) = held.filter(|_| is_idle) {
        let (name, ahead) = (&vertex.name, &job.vertices[from].name);
        let text = format!(
            "`{name}` waits for its slowest input, and holds back tasks of `{ahead}` that are ahead."
        );
        let fix = "even out the sources, or raise `max_drift` if the job sets it";
        return Some(finding("input", Some(name), text, Some(fix)));
    } else if is_idle {
        let idle = percent(load, load.idle_ms);
        let text = format!(
            "It waits for input. Even `{}`, its busiest vertex, does so {idle} of its time.",
            vertex.name
        );
        return Some(finding("input", Some(&vertex.name), text, None));
    } else if load.cpu_ms as f64 >= COMPUTING * load.busy_ms().max(1) as f64 {
        let (busy, cpu) = (percent(load, load.busy_ms()), percent(load, load.cpu_ms));
        let cause = format!("it is busy {busy} of its time, and has a CPU for {cpu}");
        (
            "cpu",
            cause,
            "give it more `parallelism` and cores, or find the cost with `heddle run --profile`",
        )
    } else {
        (
            "slow-calls",
            "its calls take long but use little CPU".into(),
            "look for a sleep or a slow disk, or make it `async`",
        )
    };
    let pressure = held.map(|from| {
        let load = profile.vertices[from].load;
        format!(
            " Its back pressure holds `{}` up {} of the time.",
            job.vertices[from].name,
            percent(load, load.blocked_ms)
        )
    });
    let text =
        format!("The bottleneck is `{}`: {cause}.{}", vertex.name, pressure.unwrap_or_default());
    Some(finding(kind, Some(&vertex.name), text, Some(fix)))
}

/// A task's duration is all the time that it has a slot, but its load leaves its start-up out.
fn start_up_dominates(succeeded_tasks: u32, vertex: &VertexProfile) -> bool {
    let VertexProfile { load, duration_ms, .. } = vertex;
    let mean_running_ms = load.running_ms / u64::from(duration_ms.tasks.max(1));
    succeeded_tasks >= MANY_TASKS
        && duration_ms.median < SHORT_TASK_MS
        && mean_running_ms < MEASURABLE_MS.max(duration_ms.median / 2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::status::Spread;

    #[test]
    fn start_up_dominates_only_many_short_tasks_that_hardly_run() {
        for (name, tasks, median, running_ms, expected) in [
            ("tiny", 100_000, 0, 300, true),
            ("too brief to be timed", 100_000, 0, 0, true),
            ("slow to start", 1_000, 40, 5_000, true),
            ("few", 10, 1, 0, false),
            ("each sleeps", 1_000, 21, 20_000, false),
            ("long, with only their recent load", 1_000, 60_000, 5_000_000, false),
        ] {
            let vertex = VertexProfile {
                load: Load { running_ms, ..Load::default() },
                duration_ms: Spread { tasks, median, ..Spread::default() },
                ..VertexProfile::default()
            };
            assert_eq!(start_up_dominates(tasks, &vertex), expected, "{name}");
        }
    }
}
