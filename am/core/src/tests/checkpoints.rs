use super::cluster::*;
use super::streaming::{INTERVAL_MS, TIMEOUT_MS, stored};
use heddle_proto::status::CheckpointState::{Aborted, Completed, Failed};
use heddle_proto::stream::TaskSnapshot;

fn source(number: u32) -> AttemptId {
    attempt(0, 0, number)
}

fn sink(number: u32) -> AttemptId {
    attempt(1, 0, number)
}

#[test]
fn no_checkpoint_starts_until_every_task_is_ready() {
    let mut cluster = Cluster::running(&[1], Plan::pipeline(1, 1).streaming());
    cluster.ready(source(0));
    cluster.pass(10 * INTERVAL_MS);
    assert_eq!(cluster.triggered(), [0; 0]);
    cluster.ready(sink(0));
    assert_eq!(cluster.trigger(), 1);
}

#[test]
fn a_checkpoint_is_durable_before_its_files_are_committed_and_announced_after() {
    let mut cluster = Cluster::streaming();
    cluster.hold = |fact| matches!(fact, Fact::Checkpointed { .. });
    cluster.take_checkpoint();
    assert_eq!(cluster.calls_made(), ["setup 0", "prepare 0 for 1"]);
    cluster.record(true);
    assert_eq!(
        (cluster.committed(), cluster.completed()),
        (vec![vec![stored(sink(0), 1)]], vec![])
    );
    cluster.answer_all("commit");
    assert_eq!(cluster.completed(), [1]);
}

#[test]
fn a_declined_checkpoint_is_discarded_and_the_next_carries_on() {
    let mut cluster = Cluster::streaming();
    cluster.decline_next();
    cluster.take_checkpoint();
    assert_eq!((cluster.aborted(), cluster.completed()), (vec![1], vec![2]));
    assert_eq!(cluster.checkpoint_states(), [Failed, Completed]);
    assert_eq!(
        cluster.stream_status().checkpoints[0].reason.as_deref(),
        Some("no room, at task v0/0")
    );
}

#[test]
fn an_expired_checkpoint_names_the_late_task_and_can_never_complete() {
    let mut cluster = Cluster::streaming();
    cluster.trigger();
    cluster.acknowledge(source(0), 1);
    cluster.attempts().into_iter().for_each(|it| cluster.report(it, Progress::default()));
    cluster.pass(TIMEOUT_MS);
    assert_eq!(cluster.take_checkpoint(), 2);
    cluster.acknowledge(sink(0), 1);
    assert_eq!((cluster.aborted(), cluster.completed()), (vec![1], vec![2]));
    assert_eq!(cluster.stream_status().checkpoints[0].slowest_task.as_deref(), Some("v1/0"));
    assert_eq!(cluster.stream_status().retained, [2]);
}

#[test]
fn a_late_answer_has_its_state_deleted_and_a_repeated_one_deletes_nothing() {
    let mut cluster = Cluster::streaming();
    cluster.decline_next();
    cluster.acknowledge(sink(0), 1);
    cluster.trigger();
    cluster.acknowledge(source(0), 2);
    cluster.acknowledge_all(2);
    cluster.answer_all("");
    cluster.acknowledge_all(2);
    assert!(cluster.is_garbage(&stored(sink(0), 1)));
    assert!(!cluster.is_garbage(&stored(source(0), 2)) && !cluster.is_garbage(&stored(sink(0), 2)));
    assert_eq!(cluster.committed().len(), 1);
}

#[test]
fn only_the_retained_checkpoints_keep_their_files() {
    let mut cluster = Cluster::streaming();
    (0..5).for_each(|_| _ = cluster.take_checkpoint());
    assert_eq!(cluster.stream_status().retained, [3, 4, 5]);
    let garbage = (1..=6).filter(|&id| cluster.is_garbage(&stored(sink(0), id)));
    assert_eq!(Vec::from_iter(garbage), [1, 2]);
}

#[test]
fn a_failover_aborts_the_pending_checkpoint_and_restores_the_latest() {
    let mut cluster = Cluster::streaming();
    cluster.take_checkpoint();
    cluster.trigger();
    cluster.acknowledge(source(0), 2);
    cluster.fail(sink(0));
    cluster.obey_kills();
    assert_eq!(cluster.checkpoint_states(), [Completed, Aborted]);
    let restore = cluster.restore_of(source(1));
    assert_eq!(restore.checkpoint, Some(1));
    assert_eq!(restore.snapshots[0].files[0].name, stored(source(0), 1));
    cluster.ready_all();
    assert_eq!(cluster.take_checkpoint(), 3);
}

#[test]
fn a_later_am_never_repeats_the_id_of_a_checkpoint() {
    let mut cluster = Cluster::streaming();
    cluster.take_checkpoint();
    cluster.decline_next();
    assert_eq!(cluster.trigger(), 3);
    let mut next = cluster.restart(&[1]);
    next.answer_all("");
    next.ready_all();
    assert_eq!(next.trigger(), 4);
}

#[test]
fn a_bounded_job_commits_its_tail_with_a_last_checkpoint() {
    let mut cluster = Cluster::streaming();
    cluster.take_checkpoint();
    for id in cluster.attempts() {
        let last = TaskSnapshot { finished: true, ..*cluster.snapshot(id, 2) };
        cluster.succeed_with(id, |it| (it.staged, it.last) = (Vec::new(), Some(last.into())));
    }
    cluster.answer_all("prepare");
    assert_eq!(cluster.cancel(JOB), Err(Code::TOO_LATE));

    // The commit is cut off, and the next AM must finish it without running anything.
    let mut next = cluster.restart(&[1]);
    next.answer_all("");
    assert_eq!(next.committed(), [[stored(sink(0), 2)]]);
    assert_eq!((next.state(), next.launched()), (State::Succeeded, vec![]));
}

#[test]
fn more_failed_checkpoints_in_a_row_than_tolerated_fail_the_job_over() {
    let mut cluster = Cluster::streaming();
    (0..2).for_each(|_| cluster.decline_next());
    cluster.take_checkpoint();
    (0..2).for_each(|_| cluster.decline_next());
    cluster.reply_to(sink(0), 5, Err(boom()));
    assert_eq!((cluster.state(), cluster.killed()), (State::Running, vec![]));
    cluster.decline_next();
    assert_eq!((cluster.state(), cluster.killed().len()), (State::Restarting, 2));
}

#[test]
fn checkpoints_that_failovers_abort_do_not_count_as_failed() {
    let mut cluster = Cluster::streaming();
    for number in 0..3 {
        cluster.trigger();
        cluster.fail(sink(number));
        cluster.obey_kills();
        cluster.ready_all();
    }
    assert_eq!(cluster.checkpoint_states(), [Aborted; 3]);
    assert_eq!(cluster.stream_status().failed_checkpoints, 0);
}

#[test]
fn a_checkpoint_commits_the_files_of_a_failed_one_and_none_twice() {
    let mut cluster = Cluster::streaming();
    cluster.decline_next();
    // The task lists its files until it hears that they are committed.
    let mut staged = cluster.snapshot(sink(0), 1).staged;
    for id in [2, 3] {
        cluster.trigger();
        staged.extend(cluster.snapshot(sink(0), id).staged);
        let snapshot = TaskSnapshot { staged: staged.clone(), ..TaskSnapshot::default() };
        cluster.acknowledge(source(0), id);
        cluster.reply_to(sink(0), id, Ok(snapshot.into()));
        cluster.answer_all("");
    }
    let file = |id| stored(sink(0), id);
    assert_eq!(cluster.committed(), [vec![file(1), file(2)], vec![file(3)]]);
}

#[test]
fn a_crash_between_a_checkpoint_and_its_commit_repeats_the_commit_before_anything_runs() {
    let mut cluster = Cluster::streaming();
    let id = cluster.trigger();
    cluster.acknowledge_all(id);
    cluster.answer_all("prepare");
    let mut next = cluster.restart(&[1]);
    assert_eq!((next.pending_calls(), next.launched()), (vec!["commit 0 for 1".into()], vec![]));
    next.answer_all("");
    assert_eq!(next.committed(), [[stored(sink(0), 1)]]);
    assert_eq!(next.restore_of(next.attempts()[0]).checkpoint, Some(1));
}

#[test]
fn a_checkpoint_gives_tasks_their_budget_back() {
    let mut cluster = Cluster::running(&[1], Plan::pipeline(1, 1).max_attempts(2).streaming());
    for number in 0..5 {
        cluster.ready_all();
        cluster.take_checkpoint();
        cluster.fail(sink(number));
        cluster.obey_kills();
    }
    assert_eq!(cluster.attempts(), [source(5), sink(5)]);
}

#[test]
fn a_damaged_checkpoint_ends_the_job_and_names_an_older_one() {
    let mut cluster = Cluster::streaming();
    (0..2).for_each(|_| _ = cluster.take_checkpoint());
    cluster.end(sink(0), Outcome::Failed(Failure::new(Code::CHECKPOINT, "damaged").fatal()));
    cluster.finish();
    assert_eq!(cluster.state(), State::Failed);
    assert!(cluster.failure().fix.unwrap().contains(&format!("--from {JOB}@1")));
}
