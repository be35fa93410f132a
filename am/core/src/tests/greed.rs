//! What a tenant's plans and plugins can make the AM keep, and how often they can make it work.

use super::cluster::*;
use heddle_proto::evidence::Evidence;
use heddle_proto::status::Accumulator;
use heddle_proto::stream::{FromStream, Rescale, TaskSnapshot, Wish};
use heddle_proto::tenancy::Quotas;

const MIB: usize = 1 << 20;

impl Plan {
    /// Its quota of tasks allows it the least that any tenant has.
    fn of_small_tenant(self) -> Self {
        self.of("acme", Quotas { tasks: 1_000, ..Quotas::default() })
    }

    fn checkpointed_daily(self) -> Self {
        let mut plan = self.streaming();
        plan.0.stream.as_mut().unwrap().interval_ms = 86_400_000;
        plan
    }
}

impl Cluster {
    #[track_caller]
    fn assert_failed_for(&self, what: &str) {
        let failure = self.status().failure.map(|failure| failure.message).unwrap_or_default();
        assert!(failure.contains(what), "{:?}: {failure}", self.state());
    }

    fn wish_to_commit(&mut self) {
        let attempt = self.attempts()[0];
        let wish = FromWorker::Stream(FromStream::Wish(attempt, Wish::Commit));
        self.say(self.worker_of(attempt), wish);
    }
}

/// About 1 MiB.
fn wide_histogram() -> Metrics {
    let histogram = Vec::from_iter((0..MIB as i64 / 16).map(|_| (0, 1)));
    let accumulator = Accumulator { count: 1, histogram, ..Accumulator::default() };
    Metrics { accumulators: [("sizes".into(), accumulator)].into(), ..Metrics::default() }
}

#[test]
fn what_all_of_a_tenants_tasks_report_is_bounded_together() {
    let reports: [fn(&mut Produced); 2] =
        [|it| it.events = vec![vec![0; MIB - 16]], |it| it.metrics = wide_histogram()];
    for report in reports {
        let plan = Plan::new().vertex(20).vertex(20).of_small_tenant();
        let mut cluster = Cluster::running(&[1], plan);
        while let Some(&attempt) = cluster.attempts().first() {
            cluster.succeed_with(attempt, report);
        }
        cluster.assert_failed_for("`tasks` quota");
    }
}

#[test]
fn a_task_that_runs_again_is_not_charged_twice() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(2).of_small_tenant());
    for _ in 0..40 {
        cluster.succeed_with(cluster.attempts()[0], |it| it.events = vec![vec![0; MIB - 16]]);
        cluster.restart_job().unwrap();
        cluster.obey_kills();
    }
    cluster.finish();
    assert_eq!(cluster.state(), State::Succeeded);
}

#[test]
fn a_tenants_failed_attempts_are_bounded_in_bytes_until_a_checkpoint() {
    let lines = vec!["x".repeat(16 << 10); 32];
    let in_context = Failure { context: lines.clone(), ..boom() };
    let evidence = Some(Evidence { log: lines, ..Evidence::default() }.into());
    let in_evidence = Failure { evidence, ..boom() };
    for (failure, takes_checkpoints) in
        [(&in_context, false), (&in_context, true), (&in_evidence, false)]
    {
        let plan = Plan::new().vertex(1).max_attempts(100).streaming().of_small_tenant();
        let mut cluster = Cluster::running(&[1], plan);
        for _ in 0..80 {
            let Some(&attempt) = cluster.attempts().first() else { break };
            if takes_checkpoints {
                cluster.ready_all();
                cluster.take_checkpoint();
            }
            cluster.end(attempt, Outcome::Failed(failure.clone()));
        }
        match takes_checkpoints {
            true => assert_eq!(cluster.state(), State::Running),
            false => cluster.assert_failed_for("failed attempts"),
        }
    }
}

#[test]
fn a_tenants_checkpoint_is_bounded_over_all_its_tasks() {
    let mut cluster = Cluster::running(&[4], Plan::pipeline(4, 4).streaming().of_small_tenant());
    cluster.ready_all();
    for size in [MIB, MIB, 2 * MIB] {
        assert_eq!(cluster.state(), State::Running);
        let id = cluster.trigger();
        for attempt in cluster.attempts() {
            let snapshot = TaskSnapshot { manifest: vec![0; size], ..TaskSnapshot::default() };
            cluster.reply_to(attempt, id, Ok(snapshot.into()));
        }
    }
    cluster.assert_failed_for("`tasks` quota");
    assert_eq!(cluster.completed(), [1, 2]);
}

#[test]
fn a_tenants_committers_managers_and_initializers_each_share_one_limit() {
    let plan = Plan::single(1).writes("/second").of_small_tenant();
    let mut cluster = Cluster::running(&[1], plan);
    cluster.succeed_vertex(0);
    cluster.answer("prepare 0", Ok(CallOutput::Prepared(vec![0; 9 * MIB])));
    cluster.assert_failed_for("over 8 MiB");

    let plan = (0..32).fold(Plan::new(), |plan, _| plan.vertex(1).managed());
    let mut cluster = Cluster::running(&[1], plan.of_small_tenant());
    let orders = ManagerOrders { state: vec![0; MIB], ..ManagerOrders::default() };
    cluster.answer("manage 0", Ok(CallOutput::Managed(orders)));
    cluster.assert_failed_for("over 512 KiB");

    let plan = (0..64).fold(Plan::new().vertex(1), |plan, _| plan.source().after(0));
    let mut cluster = Cluster::running(&[1], plan.of_small_tenant());
    cluster.succeed_with(attempt(0, 0, 0), |it| it.events = vec![vec![0; MIB - 16]]);
    cluster.assert_failed_for("over 512 KiB of events");
}

#[test]
fn large_ended_jobs_push_out_only_their_own_tenants_oldest() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1).of("quiet", Quotas::default()));
    cluster.finish();
    for _ in 0..5 {
        let plan = Plan::new().vertex(1).streaming().of("noisy", Quotas::default());
        let job = cluster.submit(plan).unwrap();
        cluster.ready_all();
        let id = cluster.trigger();
        let snapshot = TaskSnapshot { manifest: vec![0; 60 * MIB], ..TaskSnapshot::default() };
        cluster.reply_to(cluster.attempts()[0], id, Ok(snapshot.into()));
        cluster.cancel(job).unwrap();
        cluster.obey_kills();
    }
    for cluster in [cluster.restart(&[]), cluster] {
        let known = Vec::from_iter(cluster.core.jobs().iter().map(|job| job.id.0));
        assert_eq!(known, [1, 4, 6, 8, 10]);
    }
}

#[test]
fn a_tenants_plugin_cannot_ask_for_checkpoints_faster_than_its_plan_could() {
    let plan = Plan::new().vertex(1).checkpointed_daily().of_small_tenant();
    let mut cluster = Cluster::running(&[1], plan);
    cluster.ready_all();
    for _ in 0..50 {
        cluster.wish_to_commit();
        cluster.acknowledge_all(*cluster.triggered().last().unwrap());
        cluster.pass(10);
    }
    assert_eq!(cluster.triggered(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn timers_that_no_longer_count_do_not_pile_up() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1).checkpointed_daily());
    cluster.ready_all();
    for id in 1..100 {
        cluster.wish_to_commit();
        cluster.acknowledge_all(id);
    }
    assert!(cluster.timers.len() < 10, "{}", cluster.timers.len());
}

#[test]
fn a_resumption_with_more_changes_than_vertices_is_refused() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1).streaming());
    cluster.push(Input::Suspend { request: RequestId(99), job: JOB });
    cluster.obey_kills();
    let resumed = cluster.ask(|request| {
        let rescale = vec![Rescale { vertex: None, tasks: 1 }; 10_000];
        Input::Resume { request, job: JOB, plan: None, rescale, drop_state: false }
    });
    assert_eq!((resumed, cluster.state()), (Err(Code::LIMIT), State::Suspended));
}

#[test]
fn a_path_longer_than_any_system_takes_is_refused() {
    let long = format!("/{}", "x".repeat(5_000));
    let mut reader = Plan::new().source();
    reader.0.vertices[0].input.as_mut().unwrap().path =
        Some(heddle_proto::plan::InputPath { base: "/".into(), written: long.clone() });
    for plan in [Plan::new().vertex(1).writes(&long), reader] {
        assert!(Cluster::new(&[]).submit(plan).unwrap_err().message.contains("4096 bytes"));
    }
}

#[test]
fn a_tenant_has_few_edges_with_a_channel_for_each_pair_of_tasks() {
    for (route, is_allowed) in [(Route::Forward, true), (Route::Hash, false)] {
        let plan =
            (0..65).fold(Plan::new().vertex(1), |plan, at| plan.vertex(None).pipes(at, route));
        assert_eq!(plan.0.check_limits_for_tenant().is_ok(), is_allowed);
    }
}
