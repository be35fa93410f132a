use super::cluster::*;

fn two_outputs() -> Plan {
    Plan::new().vertex(1).writes("/a").vertex(1).writes("/b")
}

fn answers(cluster: &Cluster) -> Vec<CommitAnswer> {
    cluster.messages(|it| {
        if let ToWorker::CommitAnswer { answer, .. } = it { Some(*answer) } else { None }
    })
}

fn committed(cluster: &Cluster) -> Vec<bool> {
    cluster.status().outputs.iter().map(|output| output.committed).collect()
}

#[test]
fn the_grant_repeats_and_is_free_again_when_its_holder_fails_or_is_killed() {
    for outcome in [Outcome::Failed(boom()), Outcome::Killed] {
        let mut cluster = Cluster::running(&[1], Plan::single(1));
        cluster.say(WorkerId(0), FromWorker::MayCommit(attempt(0, 0, 0)));
        cluster.say(WorkerId(0), FromWorker::MayCommit(attempt(0, 0, 0)));
        cluster.end(attempt(0, 0, 0), outcome);
        cluster.say(WorkerId(0), FromWorker::MayCommit(attempt(0, 0, 1)));
        assert_eq!(answers(&cluster), [CommitAnswer::Yes; 3]);
    }
}

#[test]
fn an_early_asker_must_ask_again_and_a_late_one_is_killed() {
    let mut cluster = Cluster::running(&[1], Plan::single(2));
    cluster.say(WorkerId(0), FromWorker::MayCommit(attempt(0, 1, 0)));
    cluster.end(attempt(0, 0, 0), Outcome::Failed(boom()));
    cluster.say(WorkerId(0), FromWorker::MayCommit(attempt(0, 0, 0)));
    assert_eq!(
        (answers(&cluster), cluster.killed()),
        (vec![CommitAnswer::AskAgain], vec![attempt(0, 0, 0)])
    );
}

#[test]
fn an_attempt_that_is_being_killed_gets_no_grant() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.cancel(JOB).unwrap();
    cluster.say(WorkerId(0), FromWorker::MayCommit(attempt(0, 0, 0)));
    assert_eq!((answers(&cluster), cluster.killed()), (vec![], vec![attempt(0, 0, 0)]));
}

#[test]
fn no_task_starts_until_every_output_is_set_up() {
    let mut cluster = Cluster::new(&[2]);
    cluster.submit(two_outputs()).unwrap();
    cluster.answer("setup 0", Ok(CallOutput::Done));
    assert_eq!(cluster.attempts(), []);
    cluster.answer("setup 1", Ok(CallOutput::Done));
    assert_eq!(cluster.attempts().len(), 2);
}

#[test]
fn by_default_outputs_commit_together_after_every_vertex() {
    let mut cluster = Cluster::running(&[2], two_outputs());
    cluster.succeed_vertex(0);
    assert!(cluster.calls.is_empty());
    cluster.succeed_vertex(1);
    cluster.answer_all("prepare 0");
    assert_eq!(cluster.pending_calls(), ["prepare 1"]);
    cluster.answer_all("prepare 1");
    assert_eq!(cluster.pending_calls(), ["commit 0", "commit 1"]);
}

#[test]
fn per_vertex_an_output_commits_early_and_survives_a_later_failure() {
    let mut cluster = Cluster::running(&[2], two_outputs().commit_by_vertex());
    cluster.succeed_vertex(0);
    cluster.answer_all("");
    assert_eq!((cluster.state(), committed(&cluster)), (State::Running, vec![true, false]));
    cluster.end(attempt(1, 0, 0), Outcome::Failed(boom().fatal()));
    cluster.finish();
    assert_eq!(cluster.calls_made()[2..], ["prepare 0", "commit 0", "abort 1"]);
    assert_eq!((cluster.state(), committed(&cluster)), (State::Failed, vec![true, false]));
}

#[test]
fn per_vertex_a_cancel_lets_a_decided_commit_finish() {
    let mut cluster = Cluster::running(&[2], two_outputs().commit_by_vertex());
    cluster.succeed_vertex(0);
    cluster.answer_all("prepare");
    cluster.cancel(JOB).unwrap();
    cluster.finish();
    assert_eq!((cluster.state(), committed(&cluster)), (State::Killed, vec![true, false]));
}

#[test]
fn a_shared_output_commits_once_with_the_winners_files_in_order() {
    let plan = Plan::new().vertex(2).writes("/out").vertex(1).writes("/out").commit_by_vertex();
    let mut cluster = Cluster::running(&[3], plan);
    cluster.succeed_vertex(1);
    cluster.succeed(attempt(0, 1, 0));
    cluster.end(attempt(0, 0, 0), Outcome::Failed(boom()));
    assert!(cluster.calls.is_empty());
    cluster.succeed(attempt(0, 0, 1));
    cluster.answer_all("prepare");
    let files = [attempt(0, 0, 1), attempt(0, 1, 0), attempt(1, 0, 0)].map(staged_by).to_vec();
    let (_, call) = cluster.calls.values().next().unwrap();
    assert_eq!(**call, Call::Commit { output: 0, files, prepared: vec![7] });
    cluster.finish();
    assert_eq!(cluster.calls_made(), ["setup 0", "prepare 0", "commit 0"]);
}

#[test]
fn nothing_commits_if_the_decision_cannot_be_recorded() {
    let mut cluster = Cluster::running(&[2], two_outputs());
    cluster.hold = |fact| matches!(fact, Fact::Decided { .. });
    cluster.finish();
    cluster.record(false);
    cluster.finish();
    assert_eq!(cluster.calls_made()[2..], ["prepare 0", "prepare 1", "abort 0", "abort 1"]);
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::STORE));
}

#[test]
fn a_failed_setup_or_prepare_aborts_every_output_once() {
    let mut at_setup = Cluster::new(&[2]);
    at_setup.submit(two_outputs()).unwrap();
    let mut at_prepare = Cluster::running(&[2], two_outputs());
    (0..2).for_each(|vertex| at_prepare.succeed_vertex(vertex));
    for (mut cluster, call, doing) in
        [(at_setup, "setup", "setting up"), (at_prepare, "prepare", "preparing")]
    {
        cluster.answer(&format!("{call} 1"), Err(boom()));
        assert_eq!(cluster.pending_calls(), [format!("{call} 0"), "abort 1".into()]);
        cluster.finish();
        assert!(cluster.calls_made().ends_with(&[
            format!("{call} 1"),
            "abort 1".into(),
            "abort 0".into()
        ]));
        assert_eq!(cluster.failure(), boom().within(format!("{doing} the output `/b`")));
    }
}

#[test]
fn a_commit_that_fails_is_repeated() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.succeed_vertex(0);
    cluster.answer_all("prepare");
    cluster.answer("commit 0", Err(boom().fatal()));
    assert!(cluster.calls.is_empty());
    assert!(cluster.status().waiting_for.unwrap().ends_with("which failed: boom"));
    cluster.fire_timers();
    cluster.finish();
    assert_eq!((cluster.state(), committed(&cluster)), (State::Succeeded, vec![true]));
}

#[test]
fn a_commit_that_keeps_failing_fails_the_job_and_nothing_is_undone() {
    let mut cluster = Cluster::running(&[2], two_outputs());
    (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
    cluster.answer_all("prepare");
    for _ in 0..=limits::COMMIT_DELAYS_MS.len() {
        cluster.answer("commit 0", Err(boom()));
        cluster.fire_timers();
    }
    assert_eq!(
        (cluster.state(), cluster.pending_calls()),
        (State::Stopping, vec!["commit 1".into()])
    );
    cluster.finish();
    assert_eq!((cluster.state(), committed(&cluster)), (State::Failed, vec![false, true]));
    assert!(!cluster.calls_made().iter().any(|call| call.starts_with("abort")));
}

#[test]
fn a_cancel_before_the_decision_aborts() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.succeed_vertex(0);
    cluster.hold = |fact| matches!(fact, Fact::Stopping { .. });
    cluster.request_cancel(JOB);
    cluster.answer_all("prepare");
    cluster.record(true);
    cluster.finish();
    assert_eq!(cluster.calls_made(), ["setup 0", "prepare 0", "abort 0"]);
    assert_eq!(cluster.state(), State::Killed);
}

#[test]
fn a_cancel_after_the_decision_is_too_late() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.hold = |fact| matches!(fact, Fact::Decided { .. });
    cluster.finish();
    assert_eq!(cluster.cancel(JOB), Err(Code::TOO_LATE));
    cluster.record(true);
    assert_eq!(cluster.cancel(JOB), Err(Code::TOO_LATE));
    cluster.finish();
    assert_eq!(cluster.state(), State::Succeeded);
}

#[test]
fn abort_waits_for_every_attempt() {
    let mut cluster = Cluster::running(&[2], Plan::single(2));
    cluster.cancel(JOB).unwrap();
    cluster.end(attempt(0, 0, 0), Outcome::Killed);
    assert!(cluster.calls.is_empty());
    cluster.end(attempt(0, 1, 0), Outcome::Killed);
    assert_eq!(
        (cluster.state(), cluster.pending_calls()),
        (State::Stopping, vec!["abort 0".into()])
    );
}

#[test]
fn a_job_that_never_reached_a_worker_is_cancelled_at_once() {
    let mut cluster = Cluster::new(&[]);
    cluster.submit(Plan::single(1)).unwrap();
    cluster.cancel(JOB).unwrap();
    cluster.join(1);
    assert_eq!((cluster.state(), cluster.sent), (State::Killed, vec![]));
}

#[test]
fn a_refused_abort_is_warned_of_only_if_the_output_was_set_up() {
    let refusal = || Err(heddle_proto::Failure::new(heddle_proto::Code::NOT_GRANTED, "refused"));
    let mut never_reached = Cluster::new(&[2]);
    never_reached.submit(two_outputs()).unwrap();
    never_reached.answer("setup 1", refusal());
    let mut reached = Cluster::running(&[2], two_outputs());
    (0..2).for_each(|vertex| reached.succeed_vertex(vertex));
    reached.answer("prepare 1", refusal());
    for (mut cluster, warnings) in [(never_reached, 0), (reached, 1)] {
        cluster.answer("abort 1", refusal());
        cluster.finish();
        assert_eq!(cluster.state(), State::Failed);
        assert_eq!(
            cluster.notices.iter().filter(|it| matches!(it, Effect::Warn(_))).count(),
            warnings
        );
    }
}

#[test]
fn an_abort_that_finds_no_worker_is_given_up_with_a_warning() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.lose(WorkerId(0));
    cluster.cancel(JOB).unwrap();
    assert_eq!(cluster.status().waiting_for.unwrap(), "a worker to join");
    cluster.fire_timers();
    assert_eq!(cluster.state(), State::Killed);
    assert!(matches!(cluster.notices[0], Effect::Warn(Warning::Job { job: JOB, .. })));
}

#[test]
fn a_rerun_after_the_vertex_began_to_commit_fails_the_job() {
    for answered in ["nothing", "prepare", ""] {
        let plan = Plan::new().vertex(1).writes("/a").vertex(1).reads(0, Route::Hash);
        let mut cluster = Cluster::running(&[1], plan.commit_by_vertex());
        cluster.succeed_vertex(0);
        cluster.answer_all(answered);
        let lost =
            Outcome::InputLost { producer: attempt(0, 0, 0), certain: true, failure: boom() };
        cluster.end(attempt(1, 0, 0), lost);
        assert_eq!(cluster.attempts(), []);
        cluster.finish();
        assert!(cluster.failure().message.contains("vertex `v0` must run again"));
        assert_eq!(
            (cluster.state(), committed(&cluster)),
            (State::Failed, vec![answered != "nothing"])
        );
    }
}

#[test]
fn losing_a_worker_while_the_job_commits_reruns_nothing() {
    let mut cluster = Cluster::running(&[1], Plan::shuffle(1, 1));
    (0..2).for_each(|vertex| cluster.succeed_vertex(vertex));
    cluster.answer_all("prepare");
    cluster.lose(WorkerId(0));
    cluster.join(1);
    assert_eq!((cluster.attempts(), cluster.pending_calls()), (vec![], vec!["commit 0".into()]));
}

#[test]
fn one_job_owns_an_output_path_at_a_time() {
    let writing = |path| Plan::new().vertex(1).writes(path);
    let mut cluster = Cluster::running(&[1], writing("/data/out"));
    for free in ["/data/out-2", "/data/out.d", "/data/ou", "/other"] {
        assert!(cluster.submit(writing(free)).is_ok(), "{free}");
    }
    for busy in ["/data/out", "/data/out/inner", "/data"] {
        assert_eq!(cluster.submit(writing(busy)).unwrap_err().code, Code::OUTPUT_BUSY, "{busy}");
    }
    cluster.finish();
    assert!(cluster.submit(writing("/data")).is_ok());
}

#[test]
fn abort_waits_until_no_later_am_can_count_on_the_staged_files() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.hold = |fact| matches!(fact, Fact::Stopping { .. });
    cluster.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    assert!(cluster.calls.is_empty());
    cluster.record(true);
    assert_eq!(cluster.pending_calls(), ["abort 0"]);
}

#[test]
fn a_commit_outlasts_minutes_of_errors_unless_they_are_fatal() {
    for (failure, state) in [(boom(), State::Committing), (boom().fatal(), State::Failed)] {
        let mut cluster = Cluster::running(&[1], Plan::single(1));
        cluster.succeed_vertex(0);
        cluster.answer_all("prepare");
        for _ in 0..240 {
            if !cluster.calls.is_empty() {
                cluster.answer("commit 0", Err(failure.clone()));
            }
            cluster.pass(1_000);
        }
        assert_eq!(cluster.state(), state);
    }
}
