use super::cluster::*;

#[test]
fn a_job_runs_to_success_and_gives_everything_back() {
    let mut cluster = Cluster::running(&[2, 2], Plan::shuffle(5, 3));
    cluster.finish();
    let status = cluster.status();
    assert_eq!(
        (status.state, status.failure, status.ended_at_ms),
        (State::Succeeded, None, Some(1_000))
    );
    let vertices: Vec<_> =
        status.vertices.iter().map(|it| (it.state, it.metrics.records_in)).collect();
    assert_eq!(vertices, [(State::Succeeded, 5), (State::Succeeded, 3)]);
    assert!(status.outputs[0].committed);
    assert_eq!((cluster.busy_slots(), cluster.notices), (0, vec![Effect::JobEnded(JOB)]));
}

#[test]
fn failed_attempts_spend_the_budget_and_the_failure_names_its_place() {
    let mut cluster = Cluster::running(&[1], Plan::single(1).max_attempts(3));
    for number in 0..3 {
        assert_eq!(cluster.state(), State::Running);
        cluster.end(attempt(0, 0, number), Outcome::Failed(boom().within("reading a.txt")));
    }
    cluster.finish();
    assert_eq!((cluster.state(), cluster.status().vertices[0].failed_attempts), (State::Failed, 3));
    assert_eq!(
        cluster.failure().context,
        ["reading a.txt", "vertex `v0`, task 0, after 3 attempts"]
    );
}

#[test]
fn a_lost_worker_costs_no_budget() {
    let mut cluster = Cluster::running(&[1, 1], Plan::single(1).max_attempts(1));
    cluster.lose(cluster.worker_of(attempt(0, 0, 0)));
    assert_eq!(cluster.attempts(), [attempt(0, 0, 1)]);
    cluster.finish();
    let vertex = &cluster.status().vertices[0];
    assert_eq!(
        (vertex.state, vertex.failed_attempts, vertex.killed_attempts),
        (State::Succeeded, 0, 1)
    );
}

#[test]
fn a_task_whose_workers_keep_dying_fails_in_the_end() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1));
    for number in 0..limits::WORKER_LOSSES {
        cluster.lose(cluster.worker_of(attempt(0, 0, number)));
        cluster.join(1);
    }
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::WORKER_LOST));
}

#[test]
fn a_fatal_error_is_not_retried() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1));
    cluster.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    assert_eq!((cluster.state(), cluster.attempts()), (State::Failed, vec![]));
    assert_eq!(cluster.failure().context, ["vertex `v0`, task 0, after 1 attempt"]);
}

#[test]
fn a_task_that_is_being_killed_ends_killed_whatever_its_attempt_reports() {
    for outcome in [Outcome::Succeeded(Box::default()), Outcome::Failed(boom()), Outcome::Killed] {
        let mut cluster = Cluster::running(&[1], Plan::new().vertex(1));
        cluster.cancel(JOB).unwrap();
        assert_eq!(cluster.state(), State::Stopping);
        cluster.end(attempt(0, 0, 0), outcome);
        assert_eq!(cluster.history("task v0/0"), ["running", "stopping", "killed"]);
        assert_eq!((cluster.state(), cluster.attempts()), (State::Killed, vec![]));
    }
}

#[test]
fn a_completion_counts_once_however_it_is_repeated() {
    let mut cluster = Cluster::running(&[2], Plan::single(2));
    let id = attempt(0, 1, 0);
    cluster.succeed(id);
    let before = cluster.status();
    for again in
        [Outcome::Succeeded(cluster.produced(id)), Outcome::Killed, Outcome::Failed(boom())]
    {
        cluster.report_end(WorkerId(0), id, again);
        assert_eq!((cluster.status(), cluster.busy_slots()), (before.clone(), 1));
    }
}

#[test]
fn late_reports_do_not_revive_a_failed_or_killed_attempt() {
    for first in [Outcome::Failed(boom()), Outcome::Killed] {
        let mut cluster = Cluster::running(&[1], Plan::single(1));
        cluster.end(attempt(0, 0, 0), first);
        let before = cluster.core.transitions(JOB);
        for late in [Outcome::Succeeded(Box::default()), Outcome::Failed(boom().fatal())] {
            cluster.report_end(WorkerId(0), attempt(0, 0, 0), late);
        }
        assert_eq!(cluster.core.transitions(JOB), before);
    }
}

#[test]
fn a_grant_that_crosses_a_kill_is_handed_back() {
    let mut cluster =
        Cluster::start(Config { job_lanes: 2, ..Config::default() }, Vec::new(), &[1]);
    cluster.submit(Plan::single(2)).unwrap();
    cluster.answer_all("setup");
    cluster.hold = |fact| matches!(fact, Fact::Stopping { .. });
    cluster.request_cancel(JOB);
    let worker = WorkerId(1);
    cluster.core.push(Input::WorkerJoined { worker, info: worker_info(worker, 1) });
    cluster.record(true);
    assert_eq!(cluster.history("attempt v0/1.0"), ["queued", "killed"]);
    assert_eq!((cluster.attempts(), cluster.busy_slots()), (vec![attempt(0, 0, 0)], 1));
}

#[test]
fn a_task_killed_before_it_is_scheduled_has_no_attempt() {
    let mut cluster = Cluster::running(&[1], Plan::shuffle(1, 1));
    cluster.cancel(JOB).unwrap();
    assert_eq!(cluster.history("task v1/0"), ["killed"]);
    assert!(cluster.history("attempt v1/0.0").is_empty());
}

#[test]
fn a_failed_task_kills_the_rest_and_the_job_ends_after_them() {
    let mut cluster = Cluster::running(&[3], Plan::new().vertex(2).vertex(1));
    cluster.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    assert_eq!(cluster.killed(), [attempt(0, 1, 0), attempt(1, 0, 0)]);
    cluster.end(attempt(0, 1, 0), Outcome::Killed);
    assert_eq!(cluster.state(), State::Stopping);
    cluster.end(attempt(1, 0, 0), Outcome::Failed(Failure::new(Code::INPUT, "later")));
    assert_eq!((cluster.state(), cluster.failure().message), (State::Failed, "boom".into()));
    let states: Vec<_> = cluster.status().vertices.iter().map(|vertex| vertex.state).collect();
    assert_eq!(states, [State::Failed, State::Killed]);
}

#[test]
fn a_vertex_with_no_tasks_succeeds_on_start_and_its_output_commits() {
    let mut cluster = Cluster::running(&[1], Plan::new().source().writes("/out"));
    cluster.answer("initialize 0", Ok(tasks(0)));
    assert_eq!(cluster.status().vertices[0].state, State::Succeeded);
    cluster.finish();
    assert_eq!(cluster.calls_made(), ["setup 0", "initialize 0", "prepare 0", "commit 0"]);
    assert_eq!(cluster.state(), State::Succeeded);
}

#[test]
fn what_reaches_a_vertex_while_it_initializes_is_kept() {
    let mut cluster =
        Cluster::running(&[1], Plan::new().vertex(1).source().reads(0, Route::Broadcast));
    cluster.succeed_vertex(0);
    assert_eq!(cluster.status().vertices[1].parallelism, None);
    cluster.answer("initialize 1", Ok(tasks(1)));
    assert_eq!(cluster.attempts(), [attempt(1, 0, 0)]);
}

#[test]
fn an_initializers_error_fails_its_job_and_stops_the_other_initializers() {
    let mut cluster = Cluster::running(&[1], Plan::new().source().source());
    cluster.answer("initialize 1", Err(boom()));
    assert_eq!(cluster.state(), State::Failed);
    assert_eq!(cluster.failure(), boom().within("the input of vertex `v1`"));
    assert_eq!(cluster.messages(|it| matches!(it, ToWorker::CancelCall(_)).then_some(())).len(), 1);
    assert!(cluster.submit(Plan::single(1)).is_ok());
}

#[test]
fn the_first_cause_of_an_ending_stands() {
    let mut failed_first = Cluster::running(&[2], Plan::single(2));
    failed_first.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    assert_eq!(failed_first.cancel(JOB), Ok(JOB));
    failed_first.finish();
    assert_eq!(failed_first.state(), State::Failed);

    let mut cancelled_first = Cluster::running(&[2], Plan::single(2));
    cancelled_first.hold = |fact| matches!(fact, Fact::Stopping { .. });
    cancelled_first.request_cancel(JOB);
    cancelled_first.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    cancelled_first.record(true);
    cancelled_first.finish();
    assert_eq!(
        (cancelled_first.state(), cancelled_first.failure().code),
        (State::Killed, Code::CANCELLED)
    );
}

#[test]
fn a_cancel_is_acted_on_and_answered_only_once_it_is_durable() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.hold = |fact| matches!(fact, Fact::Stopping { .. });
    let refused = cluster.request_cancel(JOB);
    cluster.record(false);
    assert_eq!(cluster.replies[&refused].as_ref().unwrap_err().code, Code::STORE);

    let request = cluster.request_cancel(JOB);
    assert_eq!((cluster.state(), cluster.killed()), (State::Running, vec![]));
    assert!(!cluster.replies.contains_key(&request));
    cluster.record(true);
    assert_eq!((&cluster.replies[&request], cluster.killed()), (&Ok(JOB), vec![attempt(0, 0, 0)]));
}

#[test]
fn cancelling_an_ended_or_unknown_job_says_so() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.finish();
    assert_eq!(cluster.cancel(JOB), Err(Code::TOO_LATE));
    assert_eq!(cluster.cancel(JobId(99)), Err(Code::UNKNOWN_JOB));
    let second = cluster.submit(Plan::single(1)).unwrap();
    cluster.cancel(second).unwrap();
    cluster.finish();
    assert_eq!(cluster.cancel(second), Ok(second));
}

#[test]
fn a_submission_starts_nothing_until_it_is_durable_and_its_token_names_one_job() {
    let mut cluster = Cluster::new(&[1]);
    cluster.hold = |fact| matches!(fact, Fact::Submitted { .. });
    cluster.request_submit(7, Plan::single(1));
    cluster.request_submit(7, Plan::single(1));
    assert!(
        cluster.sent.is_empty() && cluster.replies.is_empty() && cluster.core.jobs().is_empty()
    );
    cluster.record(true);
    cluster.finish();
    cluster.request_submit(7, Plan::single(1));
    assert_eq!(cluster.replies.into_values().collect::<Vec<_>>(), [Ok(JOB), Ok(JOB), Ok(JOB)]);
    assert_eq!(cluster.core.jobs().len(), 1);
}

#[test]
fn a_submission_that_cannot_be_recorded_leaves_nothing_behind() {
    let mut cluster = Cluster::new(&[1]);
    cluster.hold = |_| true;
    let request = cluster.request_submit(7, Plan::single(1));
    cluster.record(false);
    assert_eq!(cluster.replies[&request].as_ref().unwrap_err().code, Code::STORE);
    cluster.hold = |_| false;
    let request = cluster.request_submit(7, Plan::single(1));
    assert_eq!(cluster.replies[&request], Ok(JobId(2)));
    assert_eq!(cluster.core.jobs().len(), 1);
}

#[test]
fn a_job_shows_its_end_only_once_that_is_durable() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.hold = |fact| matches!(fact, Fact::Ended { .. });
    cluster.finish();
    assert_eq!((cluster.state(), cluster.notices.len()), (State::Committing, 0));
    cluster.record(true);
    assert_eq!((cluster.state(), cluster.notices), (State::Succeeded, vec![Effect::JobEnded(JOB)]));
}

#[test]
fn the_oldest_ended_jobs_are_forgotten() {
    let mut cluster =
        Cluster::start(Config { ended_jobs: 2, ..Config::default() }, Vec::new(), &[1]);
    for _ in 0..3 {
        cluster.submit(Plan::single(1)).unwrap();
        cluster.finish();
    }
    assert_eq!(cluster.core.jobs().iter().map(|job| job.id.0).collect::<Vec<_>>(), [2, 3]);
    assert_eq!(
        (cluster.core.status(JOB), cluster.notices.last()),
        (None, Some(&Effect::JobForgotten(JOB)))
    );
}

#[test]
fn a_bad_plan_and_one_job_too_many_are_refused() {
    let mut cluster = Cluster::new(&[]);
    assert_eq!(
        cluster.submit(Plan::new().vertex(1).reads(5, Route::Hash)).unwrap_err().code,
        Code::BAD_JOB
    );
    (0..limits::LIVE_JOBS).for_each(|_| _ = cluster.submit(Plan::new().vertex(1)).unwrap());
    assert_eq!(cluster.submit(Plan::new().vertex(1)).unwrap_err().code, Code::LIMIT);
}

#[test]
fn a_job_with_too_many_tasks_fails() {
    let most = heddle_proto::limits::TASKS_PER_VERTEX;
    let mut cluster = Cluster::new(&[1]);
    cluster
        .submit(
            Plan::new()
                .source()
                .vertex(most)
                .reads(0, Route::Hash)
                .vertex(most)
                .reads(0, Route::Hash),
        )
        .unwrap();
    cluster.answer("initialize 0", Ok(tasks(1)));
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::LIMIT));
}
