//! Random jobs: their plans, and how their plugins behave.

use fastrand::Rng;
use heddle_proto::plan::{
    Blacklist, CommitMode, EdgePlan, Failover, Gangs, GuestLimits, InputPlan, JobPlan, JobPolicy,
    OutputPlan, PluginUse, Restart, Route, SinkPlan, SlowStart, VertexPlan, VertexPolicy,
};
use heddle_proto::{BlobHash, VertexId};
use std::sync::Arc;

/// Longer than any silence that a connection survives, so that only a true stall reaches it.
pub(crate) const STALL_TIMEOUT_MS: u64 = 12_000;

pub(crate) struct Shape {
    pub plan: Arc<JobPlan>,
    pub gangs: Gangs,
    /// For each edge, whether every attempt writes something different to it.
    pub random_edges: Vec<bool>,
    /// For each vertex, about how long a task computes.
    pub task_ms: Vec<u64>,
}

pub(crate) fn one_in(rng: &mut Rng, chances: u32) -> bool {
    rng.u32(..chances) == 0
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Shape {
    /// Its outputs are inside `folder`.
    pub(crate) fn random(rng: &mut Rng, folder: &str) -> Self {
        let mut plan = empty_plan();
        plan.commit = if one_in(rng, 4) { CommitMode::Vertex } else { CommitMode::Job };
        plan.policy = job_policy(rng);
        let (vertices, most_tasks) = (rng.u32(1..=6), pick(rng, &[2, 3, 4, 8]));
        let max_attempts = pick(rng, &[1, 2, 4, 100, 100]);
        for id in 0..vertices {
            add_vertex(&mut plan, most_tasks, rng);
            plan.vertices[id as usize].max_attempts = max_attempts;
        }
        for id in 0..vertices {
            let is_leaf = plan.edges_from(id).next().is_none();
            let sinks: &[u32] = if is_leaf { &[0, 1, 1, 1, 1, 1, 1, 2] } else { &[0, 0, 0, 1] };
            for _ in 0..pick(rng, sinks) {
                add_sink(&mut plan, id, format!("{folder}/{}", rng.u8(..3)));
            }
        }
        let random_share = pick(rng, &[0, 0, 1, 3]);
        Self {
            random_edges: plan.edges.iter().map(|_| rng.u8(..3) < random_share).collect(),
            task_ms: (0..vertices).map(|_| pick(rng, &[10, 100, 300, 900])).collect(),
            gangs: plan.gangs(),
            plan: plan.into(),
        }
    }
}

pub(crate) fn empty_plan() -> JobPlan {
    JobPlan {
        stream: None,
        http: Default::default(),
        secrets: Default::default(),
        name: "simulated".into(),
        vertices: Vec::new(),
        edges: Vec::new(),
        outputs: Vec::new(),
        side_files: Default::default(),
        s3: Default::default(),
        owner: None,
        commit: CommitMode::Job,
        sync: false,
        policy: JobPolicy::default(),
    }
}

pub(crate) fn plain_vertex(id: VertexId, parallelism: Option<u32>) -> VertexPlan {
    VertexPlan {
        name: format!("v{id}"),
        processor: plugin(),
        parallelism,
        input: None,
        sinks: Vec::new(),
        max_attempts: VertexPlan::DEFAULT_MAX_ATTEMPTS,
        policy: VertexPolicy::default(),
        manager: None,
        topics: Vec::new(),
        asynchrony: None,
    }
}

pub(crate) fn edge(from: VertexId, to: VertexId, route: Route) -> EdgePlan {
    EdgePlan { from, to, name: None, route, sorted: route == Route::Range, pipelined: false }
}

pub(crate) fn add_sink(plan: &mut JobPlan, vertex: VertexId, path: String) {
    let outputs = &mut plan.outputs;
    let output = outputs.iter().position(|output| output.path == path).unwrap_or_else(|| {
        let (committer, format) = (plugin(), Default::default());
        outputs.push(OutputPlan {
            committer,
            path,
            format,
            overwrite: false,
            rolling: Default::default(),
            binds_names: false,
        });
        outputs.len() - 1
    });
    let sinks = &mut plan.vertices[vertex as usize].sinks;
    sinks.push(SinkPlan { name: format!("sink{}", sinks.len()), output: output as u32 });
}

fn plugin() -> PluginUse {
    PluginUse {
        plugin: "simulated".into(),
        component: BlobHash([0; 32]),
        offer: "offer".into(),
        config: "{}".into(),
        limits: GuestLimits::DEFAULT,
    }
}

fn add_vertex(plan: &mut JobPlan, most_tasks: u32, rng: &mut Rng) {
    use Route::{Broadcast, Forward, Hash, Plugin, Range, RoundRobin};
    let id = plan.vertices.len() as u32;
    // Two forward edges could disagree on the parallelism, which rightly fails a job.
    let forward = (id > 0 && one_in(rng, 4)).then(|| rng.u32(..id));
    let main_source = (id > 0 && !one_in(rng, 5)).then(|| rng.u32(..id));
    let edges_before = plan.edges.len();
    for from in 0..id {
        if Some(from) == forward {
            plan.edges.push(edge(from, id, Forward));
        } else if Some(from) == main_source || one_in(rng, 5) {
            let route = pick(rng, &[Hash, Hash, Range, Range, Broadcast, RoundRobin, Plugin]);
            plan.edges.push(edge(from, id, route));
        }
    }

    let mut vertex = plain_vertex(id, None);
    vertex.policy = vertex_policy(rng);
    vertex.manager = one_in(rng, 6).then(plugin);
    if forward.is_none() {
        vertex.parallelism = (!one_in(rng, 5)).then(|| rng.u32(1..=most_tasks));
        let has_sources = plan.edges.len() > edges_before;
        if one_in(rng, if has_sources { 6 } else { 2 }) {
            vertex.input = Some(InputPlan {
                source: Default::default(),
                lister: heddle_proto::plan::Lister::Initializer(plugin()),
                path: None,
                format: Default::default(),
                limit: None,
                after: (0..id).filter(|_| one_in(rng, 3)).collect(),
            });
        } else if vertex.manager.is_none() && one_in(rng, 3) {
            vertex.policy.task_bytes = Some(pick(rng, &[100, 1_000, 3_000, 100_000]));
        }
    }
    plan.vertices.push(vertex);
}

fn vertex_policy(rng: &mut Rng) -> VertexPolicy {
    let usual = VertexPolicy::default();
    let (min, max) = pick(rng, &[(0.25, 0.75), (0.25, 0.75), (0.0, 0.0), (0.0, 1.0), (1.0, 1.0)]);
    VertexPolicy {
        speculation: one_in(rng, 3),
        slow_start: SlowStart { min, max },
        task_bytes: None,
        stall_timeout_ms: pick(rng, &[STALL_TIMEOUT_MS, usual.stall_timeout_ms]),
        ..usual
    }
}

fn job_policy(rng: &mut Rng) -> JobPolicy {
    let (restarts, delay_ms) = (pick(rng, &[0, 2, 1_000]), pick(rng, &[0, 50, 1_500]));
    let restart = match rng.u8(..8) {
        0 => Some(Restart::FixedDelay { restarts, delay_ms }),
        1 => Some(Restart::FailureRate { restarts, interval_ms: 2_000, delay_ms }),
        2 => Some(Restart::Exponential {
            initial_ms: 20,
            factor: 2.0,
            cap_ms: 2_000,
            jitter: 0.2,
            reset_ms: 3_000,
        }),
        _ => None,
    };
    JobPolicy {
        priority: pick(rng, &[-1, 0, 0, 0, 5]),
        failover: if one_in(rng, 4) { Failover::Global } else { Failover::Local },
        restart,
        slot_timeout_ms: one_in(rng, 12).then_some(6_000),
        blacklist: Blacklist {
            failures: pick(rng, &[0, 1, 3]),
            ignore_percent: pick(rng, &[33, 67, 100]),
        },
    }
}
