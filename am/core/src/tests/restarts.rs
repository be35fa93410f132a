use super::cluster::*;
use heddle_proto::plan::{Failover, Restart};

fn with_strategy(restart: Restart) -> Cluster {
    let plan = Plan::single(1).max_attempts(100).with_job(|job| job.restart = Some(restart));
    Cluster::running(&[1], plan)
}

/// Fails the one attempt, and returns how long the next took to start.
fn delay_after_failure(cluster: &mut Cluster) -> u64 {
    cluster.fail(cluster.attempts()[0]);
    let failed_at_ms = cluster.now_ms;
    while cluster.attempts().is_empty() {
        assert_eq!(cluster.status().waiting_for.unwrap(), "its restart delay to pass");
        cluster.pass(1);
    }
    cluster.now_ms - failed_at_ms
}

/// The producer has won, and both consumers run.
fn global(restart: Option<Restart>) -> Cluster {
    let plan = Plan::shuffle(1, 2);
    let plan = plan.with_job(|job| (job.failover, job.restart) = (Failover::Global, restart));
    let mut cluster = Cluster::running(&[2], plan);
    cluster.succeed_vertex(0);
    cluster
}

#[test]
fn a_limit_of_restarts_ends_the_job_at_the_next_failure_even_across_ams() {
    let mut before = with_strategy(Restart::FixedDelay { restarts: 2, delay_ms: 30 });
    assert_eq!([(); 2].map(|()| delay_after_failure(&mut before)), [30, 30]);
    for mut cluster in [before.restart(&[1]), before] {
        cluster.answer_all("setup");
        cluster.fail(cluster.attempts()[0]);
        cluster.finish();
        assert_eq!((cluster.state(), cluster.status().restarts), (State::Failed, 2));
        assert_eq!(cluster.status().vertices[0].state, State::Failed);
        assert!(cluster.failure().context[0].ends_with("allows no further restart"));
    }
}

#[test]
fn a_failure_rate_counts_only_failures_in_one_interval() {
    let mut cluster =
        with_strategy(Restart::FailureRate { restarts: 2, interval_ms: 1_000, delay_ms: 0 });
    for apart_ms in [0, 600, 600, 600, 300] {
        assert_eq!(cluster.state(), State::Running);
        cluster.pass(apart_ms);
        cluster.fail(cluster.attempts()[0]);
    }
    assert_eq!(cluster.state(), State::Stopping);
}

#[test]
fn an_exponential_delay_grows_to_its_cap_and_starts_afresh_after_a_quiet_period() {
    let strategy = |jitter| Restart::Exponential {
        initial_ms: 10,
        factor: 3.0,
        cap_ms: 100,
        jitter,
        reset_ms: 50,
    };
    let mut cluster = with_strategy(strategy(0.0));
    assert_eq!([(); 5].map(|()| delay_after_failure(&mut cluster)), [10, 30, 90, 100, 100]);
    cluster.pass(50);
    assert_eq!(delay_after_failure(&mut cluster), 10);

    let mut cluster = with_strategy(strategy(0.5));
    let capped = &[(); 30].map(|()| delay_after_failure(&mut cluster))[3..];
    assert!(capped.iter().all(|delay_ms| (50..=100).contains(delay_ms)), "{capped:?}");
    assert!(capped.iter().any(|&delay_ms| delay_ms < 90), "{capped:?}");
}

#[test]
fn a_global_failover_waits_for_every_attempt_and_runs_every_task_under_a_new_version() {
    let mut cluster = global(None);
    cluster.fail(attempt(1, 0, 0));
    assert_eq!((cluster.state(), cluster.attempts()), (State::Restarting, vec![attempt(1, 1, 0)]));
    cluster.obey_kills();
    assert_eq!(cluster.launch_of(attempt(0, 0, 1)).fence.version, 1);
    cluster.finish();
    assert_eq!(cluster.decided(), [attempt(1, 0, 1), attempt(1, 1, 1)].map(staged_by));
}

#[test]
fn a_failure_or_request_during_a_global_failover_starts_no_other() {
    let mut cluster = global(Some(Restart::FixedDelay { restarts: 1, delay_ms: 100 }));
    cluster.fail(attempt(1, 0, 0));
    assert_eq!(cluster.restart_job(), Ok(JOB));
    cluster.fail(attempt(1, 1, 0));
    assert_eq!(cluster.attempts(), []);
    cluster.pass(100);
    let status = cluster.status();
    assert_eq!(
        (status.version, status.restarts, cluster.attempts()),
        (1, 1, vec![attempt(0, 0, 1)])
    );
}

#[test]
fn a_restart_that_began_under_an_older_version_does_nothing() {
    let mut local = with_strategy(Restart::FixedDelay { restarts: 9, delay_ms: 100 });
    local.fail(attempt(0, 0, 0));
    local.restart_job().unwrap();
    local.pass(1_000);
    assert_eq!(local.launch_of(attempt(0, 0, 1)).fence.version, 1);
    assert_eq!(local.launched().len(), 2);

    let mut cancelled = global(Some(Restart::FixedDelay { restarts: 9, delay_ms: 100 }));
    cancelled.fail(attempt(1, 0, 0));
    cancelled.cancel(JOB).unwrap();
    cancelled.pass(1_000);
    cancelled.finish();
    let status = cancelled.status();
    assert_eq!((status.state, status.version, cancelled.launched().len()), (State::Killed, 2, 3));
}

#[test]
fn once_an_output_has_begun_to_commit_only_local_failover_is_left() {
    let plan = Plan::new().vertex(1).writes("/a").vertex(1).commit_by_vertex();
    let mut cluster = Cluster::running(&[2], plan.with_job(|job| job.failover = Failover::Global));
    cluster.succeed_vertex(0);
    assert_eq!(cluster.restart_job(), Err(Code::TOO_LATE));
    cluster.fail(attempt(1, 0, 0));
    cluster.finish();
    assert_eq!((cluster.state(), cluster.status().version), (State::Succeeded, 0));
}

#[test]
fn each_distinct_cause_is_shown_once_with_its_count() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    for (number, message) in (0..).zip(["warp", "weft", "warp", "warp"]) {
        cluster.end(attempt(0, 0, number), Outcome::Failed(Failure::new(Code::INPUT, message)));
    }
    let causes = cluster.status().causes.into_iter().map(|it| (it.failure.message, it.attempts));
    assert_eq!(Vec::from_iter(causes), [("warp".into(), 3), ("weft".into(), 1)]);
}

#[test]
fn the_history_of_attempts_has_their_times_and_drops_winners_first() {
    let config = Config { attempts: 3, ..Config::default() };
    let mut cluster = Cluster::start(config, Vec::new(), &[1]);
    cluster.submit(Plan::new().vertex(9)).unwrap();
    (0..8).for_each(|task| cluster.succeed(attempt(0, task, 0)));
    cluster.pass(70);
    cluster.fail(attempt(0, 8, 0));
    let attempts = cluster.core.attempts(JOB).unwrap();
    let states: Vec<_> = attempts.iter().map(|it| it.state.as_str()).collect();
    assert_eq!(states, ["succeeded", "succeeded", "failed", "running"]);
    let times = [("failed", 1_070), ("queued", 1_000), ("running", 1_000)];
    assert_eq!(attempts[2].entered_at_ms, times.map(|(state, at)| (state.into(), at)).into());
    assert_eq!(attempts[2].reason.as_deref(), Some("H0202: boom"));
}
