use super::cluster::*;

#[test]
fn a_job_says_what_it_waits_for() {
    let mut cluster = Cluster::running(&[], Plan::new().vertex(2));
    assert_eq!(cluster.status().waiting_for.unwrap(), "a worker to join");
    cluster.join(1);
    assert_eq!(cluster.status().waiting_for, None);
    let second = cluster.submit(Plan::new().vertex(1)).unwrap();
    assert_eq!(cluster.core.status(second).unwrap().waiting_for.unwrap(), "a free slot");
}

#[test]
fn work_spreads_over_workers_and_fills_their_slots() {
    let mut cluster = Cluster::running(&[4, 4], Plan::new().vertex(4));
    let busy = |cluster: &Cluster| -> Vec<_> {
        cluster.core.workers().iter().map(|it| it.busy_slots).collect()
    };
    assert_eq!(busy(&cluster), [2, 2]);
    cluster.submit(Plan::new().vertex(100)).unwrap();
    cluster.join(3);
    assert_eq!(busy(&cluster), [4, 4, 3]);
}

#[test]
fn tasks_run_near_their_splits_even_out_of_order() {
    let mut cluster = Cluster::running(&[1, 1], Plan::new().source());
    cluster.answer("initialize 0", Ok(tasks_on(&["host1", "host1", "elsewhere", "host0"])));
    assert_eq!(cluster.worker_of(attempt(0, 0, 0)), WorkerId(1));
    assert_eq!(cluster.worker_of(attempt(0, 3, 0)), WorkerId(0));
    cluster.succeed(attempt(0, 3, 0));
    assert_eq!(cluster.worker_of(attempt(0, 1, 0)), WorkerId(0), "but no slot stays idle");
}

#[test]
fn a_forward_consumer_runs_where_its_producer_did() {
    let mut cluster =
        Cluster::running(&[1, 1, 1], Plan::new().source().vertex(None).reads(0, Route::Forward));
    cluster.answer("initialize 0", Ok(tasks_on(&["host2", "host0", "host1"])));
    cluster.succeed_vertex(0);
    assert_eq!([0, 1, 2].map(|task| cluster.worker_of(attempt(1, task, 0)).0), [2, 0, 1]);
}

#[test]
fn jobs_share_slots_evenly() {
    let mut cluster = Cluster::running(&[4], Plan::new().vertex(100));
    cluster.submit(Plan::new().vertex(100)).unwrap();
    (0..4).for_each(|task| cluster.succeed(attempt(0, task, 0)));
    assert_eq!(cluster.attempts().iter().map(|id| id.task.job.0).collect::<Vec<_>>(), [1, 1, 2, 2]);
}

#[test]
fn jobs_take_turns_at_a_single_slot() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(3));
    cluster.submit(Plan::new().vertex(3)).unwrap();
    cluster.finish();
    let order = cluster.messages(|it| {
        if let ToWorker::Launch(it) = it { Some(it.attempt.task.job.0) } else { None }
    });
    assert_eq!(order, [1, 2, 1, 2, 1, 2]);
}

#[test]
fn a_retry_goes_before_tasks_that_have_not_run() {
    let mut cluster = Cluster::running(&[1], Plan::new().source());
    cluster.answer("initialize 0", Ok(tasks_on(&["elsewhere", "host0", "host0"])));
    cluster.end(attempt(0, 1, 0), Outcome::Failed(boom()));
    assert_eq!(cluster.attempts(), [attempt(0, 1, 1)]);
}

#[test]
fn a_wide_shuffle_costs_messages_in_proportion_to_its_tasks() {
    let (tasks, workers) = (5_000, 4);
    let mut cluster = Cluster::running(&vec![8; workers], Plan::shuffle(tasks, tasks));
    (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
    cluster.finish();
    let updates = cluster.messages(|it| {
        if let ToWorker::Locations { updates, .. } = it { Some(updates.len()) } else { None }
    });
    assert_eq!(
        (cluster.state(), updates.iter().sum()),
        (State::Succeeded, tasks as usize * workers)
    );
    assert!(cluster.sent.len() < 2 * tasks as usize + 40 * workers);
}

#[test]
fn a_retry_waits_a_while_for_a_worker_on_which_its_task_has_not_failed() {
    for frees_in_time in [true, false] {
        let mut cluster = Cluster::running(&[1; 3], Plan::single(3));
        cluster.succeed(attempt(0, 1, 0));
        (0..2).for_each(|number| cluster.fail(attempt(0, 0, number)));
        assert_eq!(cluster.attempts(), [attempt(0, 2, 0)]);
        match frees_in_time {
            true => cluster.succeed(attempt(0, 2, 0)),
            false => cluster.pass(limits::RETRY_PATIENCE_MS),
        }
        assert_eq!(cluster.worker_of(attempt(0, 0, 2)) == WorkerId(2), frees_in_time);
    }
}

#[test]
fn a_free_slot_goes_to_the_highest_priority() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(2));
    for priority in [-1, 5] {
        cluster.submit(Plan::new().vertex(2).with_job(|job| job.priority = priority)).unwrap();
    }
    cluster.finish();
    assert_eq!(
        Vec::from_iter(cluster.launched().iter().map(|id| id.task.job.0)),
        [1, 3, 3, 1, 2, 2]
    );
}

#[test]
fn a_job_fails_once_it_has_held_no_slot_for_its_timeout() {
    let plan = || Plan::new().vertex(2).with_job(|job| job.slot_timeout_ms = Some(1_000));
    let mut cluster = Cluster::running(&[], plan());
    cluster.pass(999);
    cluster.join(1);
    cluster.pass(5_000);
    cluster.lose(WorkerId(0));
    cluster.pass(999);
    assert_eq!(cluster.state(), State::Running);
    cluster.pass(1);
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::NO_SLOTS));
}

fn blacklisting(failures: u32, tasks: u32) -> Plan {
    let plan = Plan::single(tasks).max_attempts(100);
    plan.with_job(|job| (job.blacklist.failures, job.blacklist.ignore_percent) = (failures, 67))
}

#[test]
fn a_worker_is_blacklisted_at_its_limit_of_distinct_failures_and_its_work_moves() {
    let mut cluster = Cluster::running(&[3], blacklisting(2, 3));
    cluster.join(1);
    cluster.fail(attempt(0, 0, 0));
    cluster.report_end(WorkerId(0), attempt(0, 0, 0), Outcome::Failed(boom()));
    assert_eq!(cluster.status().blacklisted, []);
    cluster.fail(attempt(0, 1, 0));
    assert_eq!(cluster.status().blacklisted, [WorkerId(0)]);
    assert_eq!(cluster.killed(), [attempt(0, 2, 0)]);
    cluster.obey_kills();
    let other = cluster.submit(Plan::new().vertex(3)).unwrap();
    let on_first = cluster.running.iter().filter(|(_, (worker, _))| *worker == WorkerId(0));
    assert_eq!(Vec::from_iter(on_first.map(|(id, _)| id.task.job)), [other; 3]);
}

#[test]
fn the_blacklist_is_ignored_while_it_holds_too_many_of_the_workers() {
    let mut cluster = Cluster::running(&[1], blacklisting(1, 3));
    cluster.fail(attempt(0, 0, 0));
    assert_eq!((cluster.worker_of(attempt(0, 0, 1)), cluster.killed()), (WorkerId(0), vec![]));
    cluster.join(1);
    cluster.succeed(attempt(0, 0, 1));
    assert_eq!(cluster.attempts(), [attempt(0, 1, 0)]);
    cluster.lose(WorkerId(1));
    assert_eq!(cluster.worker_of(attempt(0, 1, 1)), WorkerId(0));
}

#[test]
fn slow_start_releases_tasks_by_the_least_advanced_shuffle() {
    for ((min, max), expected) in [
        ((0.25, 0.75), [0, 0, 0, 3, 5, 8, 10, 10]),
        ((0.5, 0.5), [0, 0, 0, 0, 10, 10, 10, 10]),
        ((0.0, 0.0), [10; 8]),
    ] {
        let plan = Plan::new().vertex(8).vertex(1).vertex(10).reads(0, Route::Hash);
        let mut cluster = Cluster::running(&[99], plan.reads(1, Route::Hash).slow_start(min, max));
        cluster.succeed_vertex(1);
        let released = std::array::from_fn(|task| {
            let running = cluster.status().vertices[2].running_tasks;
            cluster.succeed(attempt(0, task as u32, 0));
            running
        });
        assert_eq!(released, expected, "from {min} to {max}");
    }
}

#[test]
fn no_consumer_starts_while_any_source_lacks_its_parallelism() {
    let plan = Plan::new().vertex(1).source().vertex(1).reads(0, Route::Hash);
    let mut cluster = Cluster::running(&[9], plan.reads(1, Route::Broadcast).slow_start(0.0, 0.0));
    cluster.succeed_vertex(0);
    assert_eq!(cluster.attempts(), []);
    cluster.answer("initialize 1", Ok(tasks(2)));
    assert_eq!(cluster.launch_of(attempt(2, 0, 0)).producers, [1, 2]);
}

#[test]
fn waiting_consumers_give_up_as_many_slots_as_their_producers_need() {
    let mut cluster = Cluster::running(&[1], Plan::shuffle(1, 9).slow_start(0.0, 0.0));
    cluster.join(3);
    cluster.lose(WorkerId(0));
    let consumers = cluster.attempts();
    assert!(consumers.iter().all(|id| id.task.vertex == 1));
    cluster.pass(1_000);
    assert_eq!(cluster.killed(), [], "they may have all that they need");

    consumers
        .iter()
        .for_each(|&id| cluster.report(id, Progress { waiting: true, ..Progress::default() }));
    cluster.pass(limits::INSPECTION_MS);
    assert_eq!(cluster.killed(), consumers[2..]);
    cluster.finish();
    assert_eq!(
        (cluster.state(), cluster.status().vertices[1].failed_attempts),
        (State::Succeeded, 0)
    );
}

#[test]
fn many_workers_hear_of_finished_producers_in_shared_batches() {
    let mut cluster = Cluster::running(&[1; 30], Plan::shuffle(10, 20).slow_start(0.0, 0.0));
    let told = |it: &Cluster| {
        it.messages(|it| matches!(it, ToWorker::Locations { .. }).then_some(())).len()
    };
    (0..5).for_each(|task| cluster.succeed(attempt(0, task, 0)));
    assert_eq!(told(&cluster), 0);
    cluster.pass(limits::ANNOUNCE_MS);
    assert_eq!(told(&cluster), 20);
    cluster.succeed_vertex(0);
    assert_eq!(told(&cluster), 40, "and of the last at once");
}
