use super::cluster::*;

const STRAGGLER: AttemptId =
    AttemptId { task: TaskId { job: JOB, vertex: 0, index: 1 }, number: 0 };
const COPY: AttemptId = AttemptId { number: 1, ..STRAGGLER };

/// One task has taken a second, and the other has got this far in that time.
fn racing(slots: &[u32], fraction: f32) -> Cluster {
    let mut cluster = Cluster::running(slots, Plan::single(2).with(|it| it.speculation = true));
    cluster.pass(1_000);
    cluster.report(STRAGGLER, Progress { fraction, steps: 1, ..Progress::default() });
    cluster.succeed(attempt(0, 0, 0));
    cluster
}

fn copied() -> Cluster {
    let mut cluster = racing(&[2, 2], 0.1);
    cluster.pass(limits::INSPECTION_MS);
    assert_ne!(cluster.worker_of(STRAGGLER), cluster.worker_of(COPY));
    cluster
}

fn ask_to_commit(cluster: &mut Cluster, id: AttemptId) -> CommitAnswer {
    cluster.say(cluster.worker_of(id), FromWorker::MayCommit(id));
    let Some((_, ToWorker::CommitAnswer { answer, .. })) = cluster.sent.last() else {
        panic!("{id} got no answer");
    };
    *answer
}

#[test]
fn a_straggler_gets_one_copy_and_the_first_success_wins() {
    for (winner, loser) in [(COPY, STRAGGLER), (STRAGGLER, COPY)] {
        let mut cluster = copied();
        cluster.pass(60_000);
        assert_eq!(cluster.attempts(), [STRAGGLER, COPY]);
        cluster.succeed(winner);
        assert_eq!((cluster.killed(), cluster.pending_calls()), (vec![loser], vec![]));
        cluster.succeed(loser);
        cluster.finish();
        let vertex = &cluster.status().vertices[0];
        assert_eq!((vertex.speculative_attempts, vertex.metrics.records_in), (1, 2));
        assert_eq!(cluster.decided()[1], staged_by(winner));
    }
}

#[test]
fn no_copy_starts_unless_it_should_finish_sooner_on_another_worker() {
    for (slots, fraction) in [(&[2, 2][..], 0.6), (&[4], 0.1)] {
        let mut cluster = racing(slots, fraction);
        cluster.pass(2 * limits::INSPECTION_MS);
        assert_eq!(cluster.attempts(), [STRAGGLER]);
    }
}

#[test]
fn an_attempt_that_stands_still_is_copied_however_far_it_got() {
    let mut cluster = racing(&[2, 2], 1.0);
    cluster.pass(2_000);
    assert_eq!(cluster.attempts(), [STRAGGLER, COPY]);
}

#[test]
fn no_copy_starts_after_a_commit_grant() {
    let mut cluster = racing(&[2, 2], 0.1);
    assert_eq!(ask_to_commit(&mut cluster, STRAGGLER), CommitAnswer::Yes);
    cluster.pass(5_000);
    assert_eq!(cluster.attempts(), [STRAGGLER]);
}

#[test]
fn the_first_asker_holds_the_grant_until_it_ends() {
    for end in [Outcome::Failed(boom()), Outcome::Killed] {
        let mut cluster = copied();
        let answers = [COPY, STRAGGLER, COPY].map(|id| ask_to_commit(&mut cluster, id));
        assert_eq!(answers, [CommitAnswer::Yes, CommitAnswer::No, CommitAnswer::Yes]);
        cluster.end(COPY, end);
        assert_eq!(ask_to_commit(&mut cluster, STRAGGLER), CommitAnswer::Yes);
        assert_eq!(cluster.killed(), []);
    }
}

#[test]
fn no_replacement_starts_while_a_sibling_runs() {
    let mut cluster = copied();
    cluster.fail(STRAGGLER);
    assert_eq!((cluster.attempts(), cluster.status().restarts), (vec![COPY], 0));
    cluster.fail(COPY);
    assert_eq!((cluster.attempts(), cluster.status().restarts), (vec![attempt(0, 1, 2)], 1));
}

#[test]
fn a_copy_with_no_other_worker_does_not_hold_up_a_retry() {
    let mut cluster = racing(&[4], 0.1);
    cluster.pass(limits::INSPECTION_MS);
    cluster.fail(STRAGGLER);
    assert_eq!(cluster.attempts(), [attempt(0, 1, 2)]);
}

#[test]
fn a_killed_task_waits_for_all_its_attempts() {
    let mut cluster = copied();
    cluster.cancel(JOB).unwrap();
    cluster.succeed(COPY);
    assert_eq!(cluster.history("task v0/1"), ["running", "stopping"]);
    cluster.fail(STRAGGLER);
    assert_eq!(cluster.history("task v0/1"), ["running", "stopping", "killed"]);
}
