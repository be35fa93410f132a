use super::cluster::*;

#[test]
fn a_region_starts_whole_or_not_at_all_and_its_vertices_share_slots() {
    let mut cluster = Cluster::running(&[2], Plan::pipeline(3, 2));
    assert_eq!((cluster.attempts(), cluster.busy_slots()), (vec![], 0));
    cluster.join(1);
    assert_eq!((cluster.attempts().len(), cluster.busy_slots()), (5, 3));
    assert_eq!(cluster.worker_of(attempt(0, 1, 0)), cluster.worker_of(attempt(1, 1, 0)));
    cluster.finish();
    assert_eq!((cluster.state(), cluster.busy_slots()), (State::Succeeded, 0));
}

#[test]
fn regions_that_wait_for_each_other_are_one() {
    let plan = Plan::new().vertex(1).vertex(1).reads(0, Route::Hash);
    let plan = plan.vertex(1).pipes(0, Route::Hash).reads(1, Route::Hash);
    let cluster = Cluster::running(&[1], plan);
    assert_eq!(cluster.attempts(), [0, 1, 2].map(|vertex| attempt(vertex, 0, 0)));
}

#[test]
fn an_edge_that_must_be_whole_before_it_is_read_is_refused_inside_a_region() {
    for route in [Route::Broadcast, Route::Range] {
        let plan = Plan::new().vertex(1).vertex(1).reads(0, route);
        let plan = plan.vertex(1).pipes(0, Route::Hash).pipes(1, Route::Hash);
        let refusal = Cluster::new(&[1]).submit(plan).unwrap_err();
        assert!(refusal.message.contains("which pipelined edges make run beside it"), "{refusal}");
    }
}

#[test]
fn a_failure_restarts_its_own_region_alone() {
    let plan = Plan::new().vertex(2).vertex(None).pipes(0, Route::Forward).writes("/out");
    let mut cluster = Cluster::running(&[2], plan);
    cluster.fail(attempt(1, 1, 0));
    assert_eq!(cluster.killed(), [attempt(0, 1, 0)]);
    cluster.obey_kills();
    let expected = [attempt(0, 0, 0), attempt(0, 1, 1), attempt(1, 0, 0), attempt(1, 1, 1)];
    assert_eq!(cluster.attempts(), expected);
}

#[test]
fn a_failure_reruns_the_finished_tasks_of_its_region_and_not_those_before_it() {
    let plan = Plan::new().vertex(1).vertex(1).reads(0, Route::Hash);
    let mut cluster = Cluster::running(&[1], plan.vertex(1).pipes(1, Route::Hash).writes("/out"));
    cluster.succeed(attempt(0, 0, 0));
    cluster.succeed(attempt(1, 0, 0));
    cluster.fail(attempt(2, 0, 0));
    assert_eq!(cluster.attempts(), [attempt(1, 0, 1), attempt(2, 0, 1)]);
}

#[test]
fn a_failure_restarts_the_started_tasks_after_its_region() {
    let plan = Plan::new().vertex(1).vertex(2).pipes(0, Route::Hash);
    let plan = plan.vertex(1).reads(1, Route::Hash).slow_start(0.0, 0.5).writes("/out");
    let mut cluster = Cluster::running(&[3], plan);
    cluster.succeed(attempt(0, 0, 0));
    cluster.succeed(attempt(1, 0, 0));
    assert!(cluster.attempts().contains(&attempt(2, 0, 0)));
    cluster.fail(attempt(1, 1, 0));
    assert_eq!(cluster.killed(), [attempt(2, 0, 0)]);
}

#[test]
fn a_failed_restore_restarts_every_region() {
    let plan = Plan::new().vertex(2).vertex(None).pipes(0, Route::Forward).writes("/out");
    let mut cluster = Cluster::running(&[2], plan.streaming());
    cluster.end(attempt(1, 1, 0), Outcome::Failed(Failure::new(Code::CHECKPOINT, "unreadable")));
    assert_eq!((cluster.state(), cluster.killed().len()), (State::Restarting, 3));
}

#[test]
fn a_region_that_gets_no_slots_in_time_fails_and_says_what_it_needs() {
    let plan = Plan::pipeline(3, 2).with_job(|policy| policy.slot_timeout_ms = Some(5_000));
    let mut cluster = Cluster::running(&[2], plan);
    cluster.pass(5_000);
    cluster.finish();
    assert_eq!(cluster.failure().code, Code::NO_SLOTS);
    assert!(cluster.failure().message.contains("3 slots"), "{}", cluster.failure());
}

#[test]
fn slots_granted_to_a_region_that_was_recalled_meanwhile_are_returned() {
    let mut cluster = Cluster::running(&[1], Plan::pipeline(2, 2));
    let worker = WorkerId(1);
    cluster.core.push(Input::WorkerJoined { worker, info: worker_info(worker, 1) });
    cluster.core.push(Input::Suspend { request: RequestId(99), job: JOB });
    cluster.settle();
    cluster.obey_kills();
    assert_eq!(
        (cluster.state(), cluster.attempts(), cluster.busy_slots()),
        (State::Suspended, vec![], 0)
    );
}

#[test]
fn a_vertex_commits_only_once_the_regions_before_it_cannot_start_again() {
    let plan = Plan::new().vertex(1).vertex(1).pipes(0, Route::Hash).commit_by_vertex();
    let mut cluster = Cluster::running(&[2], plan.vertex(1).reads(0, Route::Hash).writes("/out"));
    cluster.succeed(attempt(0, 0, 0));
    cluster.succeed(attempt(2, 0, 0));
    assert_eq!(cluster.pending_calls(), [""; 0]);
    cluster.succeed(attempt(1, 0, 0));
    assert_eq!(cluster.pending_calls(), ["prepare 0"]);
}
