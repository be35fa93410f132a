//! Plans for tests. Vertices are named `v0`, `v1` and so on.

use super::streaming::{INTERVAL_MS, TIMEOUT_MS};
use heddle_proto::BlobHash;
use heddle_proto::plan::*;

pub(super) struct Plan(pub(super) JobPlan);

fn plugin() -> PluginUse {
    PluginUse {
        plugin: "test".into(),
        component: BlobHash([0; 32]),
        offer: "offer".into(),
        config: "{}".into(),
        limits: GuestLimits::DEFAULT,
    }
}

impl Plan {
    pub(super) fn new() -> Self {
        Self(JobPlan {
            stream: None,
            http: Default::default(),
            secrets: Default::default(),
            name: "test".into(),
            vertices: Vec::new(),
            edges: Vec::new(),
            outputs: Vec::new(),
            side_files: Default::default(),
            s3: Default::default(),
            owner: None,
            commit: CommitMode::Job,
            sync: false,
            policy: JobPolicy::default(),
        })
    }

    /// One vertex, which writes `/out`.
    pub(super) fn single(tasks: u32) -> Self {
        Self::new().vertex(tasks).writes("/out")
    }

    /// Two vertices and a hash edge. The second writes `/out`.
    pub(super) fn shuffle(producers: u32, consumers: u32) -> Self {
        Self::new().vertex(producers).vertex(consumers).reads(0, Route::Hash).writes("/out")
    }

    /// Like `shuffle`, with the edge pipelined.
    pub(super) fn pipeline(producers: u32, consumers: u32) -> Self {
        Self::new().vertex(producers).vertex(consumers).pipes(0, Route::Hash).writes("/out")
    }

    pub(super) fn streaming(mut self) -> Self {
        let (interval_ms, timeout_ms) = (INTERVAL_MS, TIMEOUT_MS);
        self.0.stream = Some(StreamPolicy { interval_ms, timeout_ms, ..StreamPolicy::default() });
        self
    }

    pub(super) fn pipes(self, from: u32, route: Route) -> Self {
        let mut plan = self.reads(from, route);
        plan.0.edges.last_mut().unwrap().pipelined = true;
        plan
    }

    pub(super) fn vertex(mut self, parallelism: impl Into<Option<u32>>) -> Self {
        self.0.vertices.push(VertexPlan {
            name: format!("v{}", self.0.vertices.len()),
            processor: plugin(),
            parallelism: parallelism.into(),
            input: None,
            sinks: Vec::new(),
            max_attempts: VertexPlan::DEFAULT_MAX_ATTEMPTS,
            policy: VertexPolicy::default(),
            manager: None,
            topics: Vec::new(),
            asynchrony: None,
        });
        self
    }

    /// A vertex with an initializer.
    pub(super) fn source(self) -> Self {
        let mut plan = self.vertex(None);
        plan.last().input = Some(InputPlan {
            source: Default::default(),
            lister: heddle_proto::plan::Lister::Initializer(plugin()),
            path: None,
            format: Default::default(),
            limit: None,
            after: Vec::new(),
        });
        plan
    }

    pub(super) fn reads(mut self, from: u32, route: Route) -> Self {
        let to = self.0.vertices.len() as u32 - 1;
        self.0.edges.push(EdgePlan {
            from,
            to,
            name: None,
            route,
            sorted: route == Route::Range,
            pipelined: false,
        });
        self
    }

    pub(super) fn writes(mut self, path: &str) -> Self {
        let outputs = &mut self.0.outputs;
        let output = outputs.iter().position(|output| output.path == path).unwrap_or_else(|| {
            let (committer, path) = (plugin(), path.into());
            outputs.push(OutputPlan {
                committer,
                path,
                format: Default::default(),
                overwrite: false,
                rolling: Default::default(),
                binds_names: false,
            });
            outputs.len() - 1
        });
        let sinks = &mut self.last().sinks;
        sinks.push(SinkPlan { name: format!("sink{}", sinks.len()), output: output as u32 });
        self
    }

    pub(super) fn max_attempts(mut self, attempts: u32) -> Self {
        self.last().max_attempts = attempts;
        self
    }

    pub(super) fn commit_by_vertex(mut self) -> Self {
        self.0.commit = CommitMode::Vertex;
        self
    }

    pub(super) fn with_job(mut self, change: impl FnOnce(&mut JobPolicy)) -> Self {
        change(&mut self.0.policy);
        self
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut VertexPolicy)) -> Self {
        change(&mut self.last().policy);
        self
    }

    pub(super) fn slow_start(self, min: f32, max: f32) -> Self {
        self.with(|policy| policy.slow_start = SlowStart { min, max })
    }

    pub(super) fn managed(mut self) -> Self {
        self.last().manager = Some(plugin());
        self
    }

    pub(super) fn after(mut self, sender: u32) -> Self {
        self.last().input.as_mut().unwrap().after.push(sender);
        self
    }

    fn last(&mut self) -> &mut VertexPlan {
        self.0.vertices.last_mut().unwrap()
    }
}
