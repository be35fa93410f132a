use super::cluster::*;

/// The one producer ran on worker 0, and consumer N runs on worker N.
fn reading(consumers: u32) -> Cluster {
    let mut cluster = Cluster::running(&vec![1; consumers as usize], Plan::shuffle(1, consumers));
    cluster.succeed_vertex(0);
    cluster
}

fn complain(cluster: &mut Cluster, task: u32) {
    let consumer = cluster.attempts().into_iter().find(|id| id.task.index == task);
    cluster.end(consumer.unwrap(), lost(attempt(0, 0, 0), false));
}

fn producer_failed(cluster: &Cluster) -> bool {
    cluster.status().vertices[0].failed_attempts == 1
}

#[test]
fn a_certain_or_local_loss_fails_the_producer_at_once() {
    for (consumer, certain) in [(1, true), (0, false)] {
        let mut cluster = reading(2);
        cluster.end(attempt(1, consumer, 0), lost(attempt(0, 0, 0), certain));
        let status = cluster.status();
        let (producer, consumer) = (&status.vertices[0], &status.vertices[1]);
        assert_eq!(
            (producer.state, producer.succeeded_tasks, producer.metrics.records_in),
            (State::Running, 0, 0)
        );
        assert_eq!((producer.failed_attempts, consumer.failed_attempts), (1, 0));
        cluster.finish();
        assert_eq!(cluster.state(), State::Succeeded);
    }
}

#[test]
fn an_unreachable_producer_fails_when_enough_consumers_complain_or_one_does_for_long_or_often() {
    let cases = [
        (vec![1, 1, 2, 3], 2_000),
        (vec![1; 2], limits::COMPLAINT_PATIENCE_MS),
        (vec![1; limits::COMPLAINTS as usize], 1_000),
    ];
    for (tasks, apart_ms) in cases {
        let mut cluster = reading(4);
        for task in tasks {
            assert!(!producer_failed(&cluster));
            complain(&mut cluster, task);
            cluster.now_ms += apart_ms;
        }
        assert!(producer_failed(&cluster));
    }
}

#[test]
fn complaints_cost_nothing_while_the_holder_may_turn_out_to_be_lost() {
    let mut cluster = reading(4);
    for task in (1..4).cycle().take(20) {
        complain(&mut cluster, task);
        cluster.now_ms += 200;
    }
    cluster.lose(WorkerId(0));
    cluster.finish();
    assert_eq!((cluster.state(), cluster.status().causes), (State::Succeeded, vec![]));
}

#[test]
fn a_producer_whose_output_keeps_vanishing_runs_out_of_budget() {
    let mut cluster = reading(1);
    for number in 0..4 {
        cluster.succeed_vertex(0);
        cluster.end(cluster.attempts()[0], lost(attempt(0, 0, number), true));
    }
    cluster.finish();
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::SHUFFLE));
    assert_eq!(cluster.failure().context, ["vertex `v0`, task 0, after 4 attempts"]);
}

#[test]
fn a_complaint_about_a_superseded_attempt_leaves_the_current_output_alone() {
    let mut cluster = reading(2);
    cluster.end(attempt(1, 0, 0), lost(attempt(0, 0, 0), true));
    cluster.join(1);
    cluster.succeed(attempt(0, 0, 1));
    cluster.end(attempt(1, 1, 0), lost(attempt(0, 0, 0), true));
    cluster.end(cluster.attempts()[0], lost(attempt(0, 0, 0), true));
    assert_eq!(cluster.history("attempt v0/0.1"), ["queued", "running", "succeeded"]);
    assert_eq!(cluster.status().vertices[0].state, State::Succeeded);
}

#[test]
fn only_the_lost_workers_producers_rerun_and_at_no_cost() {
    let mut cluster = Cluster::running(
        &[1, 1],
        Plan::new().vertex(2).max_attempts(1).vertex(1).reads(0, Route::Hash),
    );
    cluster.succeed_vertex(0);
    cluster.lose(WorkerId(1));
    assert_eq!(cluster.attempts(), [attempt(1, 0, 0)]);
    cluster.join(2);
    assert_eq!(cluster.attempts(), [attempt(0, 1, 1), attempt(1, 0, 0)]);
    cluster.finish();
    assert_eq!(
        (cluster.state(), cluster.status().vertices[0].failed_attempts),
        (State::Succeeded, 0)
    );
}

#[test]
fn workers_hear_that_an_output_is_gone_and_new_ones_never_hear_of_it() {
    let mut cluster = Cluster::running(&[1, 1], Plan::shuffle(1, 2));
    cluster.succeed_vertex(0);
    cluster.lose(WorkerId(0));
    let newcomer = cluster.join(1);
    cluster.finish();
    let told = |worker| -> Vec<_> {
        let updates = cluster.sent.iter().flat_map(|message| match message {
            (to, ToWorker::Locations { updates, .. }) if *to == worker => &updates[..],
            _ => &[],
        });
        updates.map(|update| update.location.as_ref().map(|it| it.attempt)).collect()
    };
    assert_eq!(told(WorkerId(1)), [Some(0), None, Some(1)]);
    assert_eq!(told(newcomer), [Some(1)]);
}

#[test]
fn a_rerun_with_the_same_checksum_keeps_finished_and_running_consumers() {
    let mut cluster = reading(3);
    cluster.succeed(attempt(1, 1, 0));
    cluster.lose(WorkerId(0));
    cluster.finish();
    let winners = [attempt(1, 0, 1), attempt(1, 1, 0), attempt(1, 2, 0)];
    assert_eq!((cluster.decided(), cluster.killed()), (winners.map(staged_by).into(), vec![]));
}

#[test]
fn a_rerun_that_differs_restarts_consumers_transitively_and_revokes_what_they_staged() {
    let plan = Plan::new().vertex(1).vertex(2).reads(0, Route::Hash);
    let plan = plan.vertex(None).reads(1, Route::Forward).writes("/out");
    let mut cluster = Cluster::running(&[3], plan);
    [attempt(0, 0, 0), attempt(1, 0, 0), attempt(2, 0, 0)]
        .into_iter()
        .for_each(|id| cluster.succeed(id));
    cluster.end(attempt(1, 1, 0), lost(attempt(0, 0, 0), true));
    assert_eq!(cluster.status().vertices[2].succeeded_tasks, 1);
    cluster.succeed_with(attempt(0, 0, 1), |produced| produced.edges[0].checksum = 7);
    assert!(cluster.status().vertices[1..].iter().all(|it| it.metrics.records_in == 0));

    let mut recovered = cluster.restart(&[]);
    recovered.rejoin(&cluster.infos[0]);
    for mut cluster in [cluster, recovered] {
        cluster.finish();
        assert_eq!(cluster.decided(), [attempt(2, 0, 1), attempt(2, 1, 0)].map(staged_by));
    }
}

#[test]
fn a_difference_on_a_forward_edge_restarts_only_the_task_that_read_it() {
    let plan = Plan::new().vertex(2).vertex(None).reads(0, Route::Forward);
    let mut cluster = Cluster::running(&[3], plan.vertex(1).reads(0, Route::Broadcast));
    (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
    cluster.end(attempt(2, 0, 0), lost(attempt(0, 1, 0), true));
    cluster.succeed_with(attempt(0, 1, 1), |produced| produced.edges[0].checksum = 7);
    assert_eq!(cluster.attempts(), [attempt(1, 1, 1), attempt(2, 0, 1)]);
}

#[test]
fn a_rerun_is_called_off_when_its_consumers_finish_without_it() {
    let mut cluster = Cluster::running(&[1, 1, 1], Plan::shuffle(1, 2));
    cluster.succeed_vertex(0);
    cluster.succeed(attempt(1, 0, 0));
    cluster.lose(WorkerId(0));
    cluster.succeed(attempt(1, 1, 0));
    assert_eq!((cluster.killed(), cluster.pending_calls()), (vec![attempt(0, 0, 1)], vec![]));
    cluster.finish();
    assert_eq!((cluster.state(), cluster.launched().len()), (State::Succeeded, 4));
}

#[test]
fn a_worker_that_comes_back_in_time_saves_the_rerun() {
    for noticed in [true, false] {
        let mut cluster = Cluster::running(&[1], Plan::shuffle(1, 1));
        cluster.succeed_vertex(0);
        cluster.running.clear();
        if noticed {
            cluster.lose(WorkerId(0));
        }
        cluster.rejoin(&cluster.infos[0].clone());
        assert_eq!((cluster.attempts(), cluster.core.workers().len()), (vec![attempt(1, 0, 1)], 1));
    }
}

#[test]
fn an_attempt_that_does_no_work_fails_unless_it_waits() {
    let plan = Plan::single(4).with(|policy| policy.stall_timeout_ms = 2_000);
    let mut cluster = Cluster::running(&[4], plan);
    for steps in 0..30 {
        assert_eq!(cluster.killed().is_empty(), steps < 24, "after {steps}00 ms");
        cluster.report(attempt(0, 0, 0), Progress { steps, ..Progress::default() });
        cluster.report(attempt(0, 1, 0), Progress { waiting: true, ..Progress::default() });
        cluster.report(attempt(0, 2, 0), Progress::default());
        cluster.pass(100);
    }
    assert_eq!(cluster.killed(), [attempt(0, 2, 0), attempt(0, 3, 0)]);
    cluster.finish();
    let cause = &cluster.status().causes[0];
    assert_eq!(
        (cluster.state(), cause.failure.code, cause.attempts),
        (State::Succeeded, Code::STALLED, 2)
    );
}

#[test]
fn a_pause_of_the_am_is_not_taken_for_a_stall() {
    let plan = Plan::single(1).with(|policy| policy.stall_timeout_ms = 1_000);
    let mut cluster = Cluster::running(&[1], plan);
    cluster.now_ms += 60_000;
    cluster.fire_timers();
    assert_eq!(cluster.killed(), []);
}

#[test]
fn a_kill_that_is_never_answered_does_not_hold_the_job_for_ever() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1));
    cluster.cancel(JOB).unwrap();
    cluster.pass(limits::CLEANUP_PATIENCE_MS);
    assert_eq!((cluster.state(), cluster.busy_slots()), (State::Killed, 0));
}

#[test]
fn data_is_deleted_only_once_the_journal_knows_and_never_after_it_is_made_again() {
    for reruns in [false, true] {
        let plan = Plan::new().vertex(1).vertex(1).reads(0, Route::Hash);
        let mut cluster = Cluster::running(&[1], plan.vertex(1).reads(1, Route::Hash));
        cluster.hold = |fact| matches!(fact, Fact::Vertex { step: Step::Released(_), .. });
        (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
        if reruns {
            cluster.end(attempt(2, 0, 0), lost(attempt(1, 0, 0), true));
        }
        let releases =
            |it: &Cluster| it.messages(|it| matches!(it, ToWorker::Release { .. }).then_some(()));
        assert_eq!(releases(&cluster).len(), 0);
        cluster.record(true);
        assert_eq!(releases(&cluster).len(), usize::from(!reruns));
    }
}

#[test]
fn output_that_nobody_needs_is_not_made_again() {
    let plan =
        Plan::new().vertex(2).vertex(1).reads(0, Route::Hash).vertex(1).reads(1, Route::Hash);
    let mut cluster = Cluster::running(&[1, 1], plan);
    (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
    cluster.lose(WorkerId(1));
    assert_eq!((cluster.attempts(), cluster.killed()), (vec![attempt(2, 0, 0)], vec![]));
}

#[test]
fn a_rerun_whose_input_was_released_makes_that_input_again() {
    let plan =
        Plan::new().vertex(2).vertex(2).reads(0, Route::Hash).vertex(1).reads(1, Route::Hash);
    let mut cluster = Cluster::running(&[2], plan);
    (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
    cluster.end(attempt(2, 0, 0), lost(attempt(1, 1, 0), true));
    assert_eq!(cluster.attempts(), [attempt(0, 0, 1), attempt(0, 1, 1)]);
    cluster.finish();
    let released = cluster
        .messages(|it| if let ToWorker::Release { edge, .. } = it { Some(*edge) } else { None });
    assert_eq!((cluster.state(), released), (State::Succeeded, vec![0, 0]));
}

#[test]
fn a_call_moves_to_another_worker_under_a_new_id() {
    let mut cluster = Cluster::running(&[1, 1], Plan::new().source());
    let (&first, &(worker, _)) = cluster.calls.iter().next().unwrap();
    cluster.lose(worker);
    cluster.say(worker, FromWorker::CallEnded { id: first, result: Err(boom()) });
    assert_eq!(cluster.pending_calls(), ["initialize 0"]);
    assert!(!cluster.calls.contains_key(&first));
    cluster.answer("initialize 0", Ok(tasks(0)));
    assert_eq!(cluster.state(), State::Succeeded);
}

#[test]
fn a_call_whose_workers_keep_dying_fails_in_the_end() {
    let mut cluster = Cluster::running(&[], Plan::new().source());
    for _ in 0..limits::WORKER_LOSSES {
        assert_eq!(cluster.state(), State::Running);
        let worker = cluster.join(1);
        cluster.lose(worker);
    }
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::WORKER_LOST));
}

#[test]
fn a_call_that_fails_through_its_workers_fault_moves_to_the_others_and_then_gives_up() {
    let mut cluster = Cluster::running(&[1; 3], Plan::new().source());
    let mut tried = Vec::new();
    while let Some(&(worker, _)) = cluster.calls.values().next() {
        tried.push(worker.0);
        // Other jobs' calls would bring the turn back to the same worker.
        for _ in 0..2 {
            cluster.submit(Plan::new().source()).unwrap();
        }
        cluster.calls.retain(|id, _| id.job == JOB);
        cluster.answer("initialize 0", Err(Failure::new(Code::WORKER_DISK, "full")));
    }
    assert_eq!((&tried[..3], tried.len()), (&[0, 1, 2][..], limits::WORKER_LOSSES as usize));
    assert_eq!(cluster.failure().code, Code::WORKER_DISK);
}
