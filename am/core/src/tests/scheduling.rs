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
    assert_eq!((cluster.state(), updates), (State::Succeeded, vec![tasks as usize; workers]));
    assert!(cluster.sent.len() < 2 * tasks as usize + 10 * workers);
}
