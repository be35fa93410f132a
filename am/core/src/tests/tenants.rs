//! Fair shares, preemption, quotas and dedicated workers.

use super::cluster::*;
use crate::limits::{PREEMPT_AFTER_MS, REBALANCE_MS};
use heddle_proto::plan::{GuestLimits, Owner};
use heddle_proto::tenancy::Quotas;

const PATIENCE_MS: u64 = PREEMPT_AFTER_MS + 2 * REBALANCE_MS;

impl Plan {
    pub(super) fn of(mut self, tenant: &str, quotas: Quotas) -> Self {
        let (name, grants) = (tenant.into(), Default::default());
        self.0.owner = Some(Owner { name, is_dedicated: false, grants, quotas });
        self
    }

    fn dedicated(mut self) -> Self {
        self.0.owner.as_mut().unwrap().is_dedicated = true;
        self
    }
}

fn weight(weight: u32) -> Quotas {
    Quotas { weight, ..Quotas::default() }
}

fn busy(tenant: &str, quotas: Quotas) -> Plan {
    Plan::new().vertex(10_000).of(tenant, quotas)
}

impl Cluster {
    fn slots_of(&self, job: JobId) -> usize {
        self.running.keys().filter(|attempt| attempt.task.job == job).count()
    }

    fn outwait_lenders(&mut self) {
        self.pass(PATIENCE_MS);
        self.obey_kills();
    }
}

#[test]
fn idle_slots_are_lent_and_taken_back_without_spending_an_attempt() {
    let mut cluster = Cluster::new(&[4, 4]);
    let early = cluster.submit(busy("early", weight(1)).max_attempts(1)).unwrap();
    let late = cluster.submit(busy("late", weight(3))).unwrap();
    cluster.pass(PREEMPT_AFTER_MS - 1);
    assert_eq!((cluster.slots_of(early), cluster.killed().len()), (8, 0));
    cluster.outwait_lenders();
    assert_eq!([early, late].map(|job| cluster.slots_of(job)), [2, 6]);
    cluster.outwait_lenders();
    assert_eq!((cluster.killed().len(), cluster.state()), (6, State::Running));
}

#[test]
fn neither_more_jobs_nor_a_higher_priority_get_a_tenant_more() {
    let mut cluster = Cluster::new(&[]);
    for _ in 0..5 {
        cluster.submit(busy("greedy", weight(1)).with_job(|job| job.priority = 9)).unwrap();
    }
    let modest = cluster.submit(busy("modest", weight(1))).unwrap();
    cluster.join(6);
    assert_eq!(cluster.slots_of(modest), 3);
}

#[test]
fn with_more_tenants_than_slots_each_gets_its_weight_over_time() {
    let (mut cluster, weights) = (Cluster::new(&[]), [1, 1, 2, 4, 8]);
    for (number, share) in weights.into_iter().enumerate() {
        cluster.submit(busy(&format!("t{number}"), weight(share))).unwrap();
    }
    cluster.join(2);
    let mut turns = [0u32; 5];
    for _ in 0..1_600 {
        cluster.pass(20);
        for attempt in cluster.attempts() {
            turns[attempt.task.job.0 as usize - 1] += 1;
            cluster.succeed(attempt);
        }
    }
    for (turns, weight) in turns.into_iter().zip(weights) {
        assert!(turns.abs_diff(200 * weight) <= 10 * weight, "{turns} turns at weight {weight}");
    }
}

#[test]
fn a_stream_gives_lent_slots_back_and_the_admins_work_does_not() {
    for (tenant, left) in [(Some("streamer"), 0), (None, 4)] {
        let (mut cluster, mut plan) = (Cluster::new(&[4]), Plan::pipeline(4, 4).streaming());
        plan = tenant.into_iter().fold(plan, |plan, tenant| plan.of(tenant, weight(1)));
        cluster.submit(plan).unwrap();
        cluster.answer_all("setup");
        let other = cluster.submit(busy("other", weight(1))).unwrap();
        cluster.outwait_lenders();
        cluster.obey_kills();
        assert_eq!([JOB, other].map(|job| cluster.slots_of(job)), [2 * left, 4 - left]);
        assert!(!cluster.state().has_ended());
    }
}

#[test]
fn quotas_of_slots_and_memory_hold_on_an_idle_cluster_and_can_be_changed() {
    let by_memory = Quotas { memory: Some(2 * GuestLimits::DEFAULT.memory_bytes), ..weight(1) };
    for (quotas, name) in [(Quotas { slots: Some(2), ..weight(1) }, "slots"), (by_memory, "memory")]
    {
        let mut cluster = Cluster::running(&[8], busy("acme", quotas));
        assert_eq!(cluster.slots_of(JOB), 2);
        assert!(cluster.status().waiting_for.unwrap().contains(&format!("`{name}` quota")));
        for slots in [5, 1] {
            let quotas = Quotas { slots: Some(slots), ..weight(1) };
            cluster.push(Input::Quotas { tenant: "acme".into(), quotas });
            cluster.obey_kills();
            assert_eq!(cluster.slots_of(JOB), slots as usize);
        }
    }
}

#[test]
fn a_job_that_can_never_fit_a_quota_fails_and_names_it() {
    for (plan, quotas, name) in [
        (Plan::pipeline(3, 3), Quotas { slots: Some(2), ..weight(1) }, "`slots` quota"),
        (Plan::shuffle(3, 3), Quotas { tasks: 5, ..weight(1) }, "`tasks` quota"),
    ] {
        let mut cluster = Cluster::running(&[8], plan.of("acme", quotas));
        cluster.finish();
        assert!(cluster.failure().message.contains(name), "{}", cluster.failure());
    }
}

#[test]
fn a_tenants_splits_are_bounded_in_bytes() {
    let quotas = Quotas { tasks: 10, ..weight(1) };
    let mut cluster = Cluster::running(&[1], Plan::new().source().of("acme", quotas));
    let splits = [Split::Opaque { label: "large".into(), bytes: vec![0; 1 << 20] }].into();
    let call = cluster.pending_calls().remove(0);
    cluster.answer(&call, Ok(CallOutput::Tasks(vec![TaskInput { splits, hosts: Vec::new() }])));
    assert_eq!(cluster.failure().code, Code::QUOTA);
}

#[test]
fn the_quota_of_jobs_counts_those_that_have_not_ended_and_outlasts_a_restart() {
    let quotas = Quotas { jobs: 1, ..weight(1) };
    let before = Cluster::running(&[1], busy("acme", quotas));
    let mut cluster = before.restart(&[]);
    cluster.cancel(JobId(99)).unwrap_err();
    assert_eq!(cluster.submit(busy("acme", quotas)).unwrap_err().code, Code::QUOTA);
    cluster.submit(busy("other", quotas)).unwrap();
    cluster.cancel(JOB).unwrap();
    cluster.submit(busy("acme", quotas)).unwrap();
}

#[test]
fn a_tenant_that_runs_many_jobs_pushes_only_its_own_out_of_the_history() {
    let mut cluster =
        Cluster::start(Config { ended_jobs: 4, ..Config::default() }, Vec::new(), &[1]);
    for tenant in ["quiet"].into_iter().chain(["noisy"; 9]) {
        cluster.submit(Plan::new().vertex(1).of(tenant, weight(1))).unwrap();
        cluster.finish();
    }
    assert_eq!(Vec::from_iter(cluster.core.jobs().iter().map(|job| job.id.0)), [1, 8, 9, 10]);
}

#[test]
fn a_busy_output_does_not_give_away_anothers_job() {
    let mut cluster =
        Cluster::running(&[1], Plan::new().vertex(1).writes("/out/secret").of("a", weight(1)));
    let refusal = cluster.submit(Plan::single(1).of("b", weight(1))).unwrap_err();
    assert_eq!(refusal.code, Code::OUTPUT_BUSY);
    assert!(
        !refusal.to_string().contains("secret") && !refusal.to_string().contains(&JOB.to_string())
    );
}

#[test]
fn an_expelled_job_fails_unless_it_has_decided_its_commit() {
    for (has_decided, want) in [(false, State::Failed), (true, State::Succeeded)] {
        let mut cluster = Cluster::running(&[1], Plan::single(1).of("acme", weight(1)));
        if has_decided {
            cluster.succeed_vertex(0);
            cluster.answer_all("prepare");
        }
        cluster.push(Input::Expel { job: JOB, failure: boom() });
        cluster.finish();
        assert_eq!(cluster.state(), want);
    }
}

#[test]
fn no_task_or_call_crosses_between_dedicated_and_shared_workers() {
    let mut cluster = Cluster::new(&[4]);
    let own = cluster.submit(Plan::single(8).of("acme", weight(1)).dedicated()).unwrap();
    assert!(cluster.status().waiting_for.unwrap().contains("a worker of tenant `acme`"));
    let mut dedicated = |tenant: &str| {
        cluster.join_as(WorkerInfo { tenant: Some(tenant.into()), ..worker_info(WorkerId(9), 2) })
    };
    let (acmes, _idle) = (dedicated("acme"), dedicated("other"));
    cluster.submit(Plan::new().vertex(8).writes("/admins")).unwrap();
    cluster.submit(Plan::new().vertex(8).writes("/others").of("other", weight(1))).unwrap();
    cluster.finish();
    assert!(cluster.core.jobs().iter().all(|job| job.state == State::Succeeded));
    for (worker, message) in &cluster.sent {
        if let ToWorker::OpenJob { job, .. } = message {
            assert_eq!(*worker, if *job == own { acmes } else { WorkerId(0) });
        }
    }
}

#[test]
fn a_dedicated_worker_gets_no_foreign_job_by_claiming_its_data_or_anothers_instance() {
    let mut cluster = Cluster::running(&[1], Plan::shuffle(2, 1));
    let stranger =
        cluster.rejoin(&WorkerInfo { tenant: Some("acme".into()), ..cluster.infos[0].clone() });
    let told = Vec::from_iter(cluster.sent.iter().filter(|(worker, _)| *worker == stranger));
    assert_eq!(told, [&(stranger, ToWorker::CloseJob(JOB))]);
    assert_eq!(cluster.core.workers().len(), 2);
}
