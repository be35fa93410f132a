//! Plans as a tenant might send them, and the checks that the AM makes of those.

use crate::Dice;
use heddle_proto::BlobHash;
use heddle_proto::plan::*;
use heddle_proto::tenancy::{Grants, Quotas};
use std::sync::Arc;

/// Absent if the AM would refuse it.
pub(crate) fn admitted(mut plan: JobPlan, dice: &mut Dice) -> Option<Arc<JobPlan>> {
    if dice.one_in(4) {
        plan = dice.damaged(&plan)?;
    }
    let (name, quotas) = (dice.pick(&["a", "b"]), quotas(dice));
    let all = || vec!["*".to_owned()];
    let grants = Grants {
        write: vec!["/".into()],
        brokers: vec!["broker:1".into()],
        read_topics: all(),
        groups: all(),
        ..Grants::default()
    };
    plan.check_limits_for_tenant().ok()?;
    plan.check().ok()?;
    plan.check_quotas(name, &quotas).ok()?;
    plan.check_grants(name, &grants).ok()?;
    plan.owner = Some(Owner { name: name.into(), is_dedicated: false, grants, quotas });
    Some(plan.into())
}

/// With few tasks, which keeps a run short.
pub(crate) fn quotas(dice: &mut Dice) -> Quotas {
    let (weight, slots) = (dice.pick(&[1, 3]), dice.pick(&[None, None, Some(1), Some(3)]));
    Quotas { weight, slots, tasks: 100, ..Quotas::default() }
}

pub(crate) fn plan(dice: &mut Dice) -> JobPlan {
    let stream = dice.one_in(2).then(|| StreamPolicy {
        interval_ms: dice.pick(&[100, 10_000]),
        retained: dice.pick(&[1, 3]),
        key_groups: dice.pick(&[8, 2]),
        ..StreamPolicy::default()
    });
    let restarts = [
        None,
        Some(Restart::FixedDelay { restarts: 2, delay_ms: 50 }),
        Some(Restart::FailureRate { restarts: 1, interval_ms: 100, delay_ms: 0 }),
    ];
    let mut plan = JobPlan {
        name: "j".into(),
        vertices: Vec::new(),
        edges: Vec::new(),
        outputs: Vec::new(),
        side_files: Default::default(),
        commit: if dice.one_in(8) { CommitMode::Vertex } else { CommitMode::Job },
        sync: false,
        policy: JobPolicy {
            failover: dice.pick(&[Failover::Local, Failover::Global]),
            restart: dice.pick(&restarts),
            slot_timeout_ms: dice.one_in(8).then_some(1_000),
            ..JobPolicy::default()
        },
        stream,
        http: Default::default(),
        secrets: Default::default(),
        s3: Default::default(),
        owner: None,
    };
    (0..=dice.below(5)).for_each(|_| add_vertex(&mut plan, dice));
    plan
}

fn add_vertex(plan: &mut JobPlan, dice: &mut Dice) {
    let (id, streams) = (plan.vertices.len() as u32, plan.stream.is_some());
    for from in 0..id {
        if dice.one_in(2) {
            let (route, pipelined) = (dice.pick(&Route::ALL), streams != dice.one_in(3));
            let sorted = route == Route::Range;
            plan.edges.push(EdgePlan { from, to: id, name: None, route, sorted, pipelined });
        }
    }
    let is_free = plan.edges_into(id).all(|(_, edge)| edge.route != Route::Forward);
    let mut sinks = Vec::new();
    if dice.one_in(2) {
        sinks.push(SinkPlan { name: "o".into(), output: plan.outputs.len() as u32 });
        plan.outputs.push(OutputPlan {
            committer: plugin(),
            path: format!("/{id}/{}", dice.below(3)),
            format: OutputFormat::default(),
            overwrite: false,
            binds_names: false,
            rolling: Rolling::default(),
        });
    }
    plan.vertices.push(VertexPlan {
        name: format!("v{id}"),
        processor: plugin(),
        parallelism: dice.pick(&[Some(1), Some(2), Some(3), None]).filter(|_| is_free),
        input: (is_free && dice.one_in(2)).then(|| input(id, streams, dice)),
        sinks,
        topics: Vec::new(),
        asynchrony: None,
        max_attempts: dice.pick(&[4, 1]),
        policy: VertexPolicy {
            speculation: dice.one_in(2),
            task_bytes: dice.one_in(16).then_some(100),
            standbys: (streams && dice.one_in(3)).into(),
            ..VertexPolicy::default()
        },
        manager: dice.one_in(8).then(plugin),
    });
}

fn input(vertex: u32, streams: bool, dice: &mut Dice) -> InputPlan {
    let follow = streams && dice.one_in(2);
    let kafka = KafkaInput {
        cluster: KafkaCluster { brokers: "broker:1".into(), options: Default::default() },
        topics: vec!["t".into()],
        group: "g".into(),
        start: Mark::Earliest,
        end: (!follow).then_some(Mark::Latest),
        records: Shape::Values,
        timestamps: false,
    };
    let reads_kafka = dice.one_in(4);
    InputPlan {
        lister: if reads_kafka { Lister::Kafka(kafka) } else { Lister::Initializer(plugin()) },
        path: (!reads_kafka).then(|| InputPath { base: "/".into(), written: "i".into() }),
        format: InputFormat::default(),
        limit: None,
        after: (0..vertex).filter(|_| dice.one_in(6)).collect(),
        source: SourcePolicy { follow, ..SourcePolicy::default() },
    }
}

fn plugin() -> PluginUse {
    PluginUse {
        plugin: "p".into(),
        component: BlobHash([0; 32]),
        offer: "o".into(),
        config: String::new(),
        limits: GuestLimits::DEFAULT,
    }
}
