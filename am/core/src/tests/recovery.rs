use super::cluster::*;

fn two_outputs() -> Plan {
    Plan::new().vertex(1).writes("/a").vertex(1).writes("/b")
}

#[test]
fn an_ended_job_keeps_its_status_events_and_token() {
    let mut before = Cluster::running(&[1], Plan::shuffle(2, 2));
    before.finish();
    for journal in [before.journal.clone(), vec![before.journal.last().unwrap().clone()]] {
        let mut after = Cluster::start(Config::default(), journal, &[1]);
        assert_eq!(after.core.jobs(), before.core.jobs());
        assert_eq!(after.core.transitions(JOB), before.core.transitions(JOB));
        assert_eq!((after.submit(Plan::single(1)), after.sent), (Ok(JOB), vec![]));
    }
}

#[test]
fn an_unfinished_job_starts_again_under_the_new_epoch_and_keeps_its_path() {
    let mut before = Cluster::running(&[1], Plan::shuffle(1, 1));
    before.succeed_vertex(0);
    assert_eq!(
        Core::new(Config::default(), before.journal.clone()).status(JOB).unwrap().state,
        State::Running
    );
    let mut after = before.restart(&[1]);
    after.answer_all("setup");
    assert_eq!(after.launch_of(attempt(0, 0, 0)).fence.epoch, 2);
    after.cancel(JobId(99)).unwrap_err();
    assert_eq!(after.submit(Plan::single(1)).unwrap_err().code, Code::OUTPUT_BUSY);
    after.finish();
    assert_eq!(after.state(), State::Succeeded);
}

#[test]
fn a_decided_commit_rolls_forward_without_running_anything_else() {
    let mut before = Cluster::running(&[2], two_outputs());
    (0..2).for_each(|vertex| before.succeed_vertex(vertex));
    before.answer_all("prepare");
    before.answer_all("commit 0");
    let mut after = before.restart(&[1]);
    assert_eq!(after.cancel(JOB), Err(Code::TOO_LATE));
    assert_eq!(after.calls.values().next().unwrap().1, before.calls.values().next().unwrap().1);
    after.finish();
    assert_eq!((after.state(), after.calls_made()), (State::Succeeded, vec!["commit 1".into()]));
    assert!(after.status().outputs.iter().all(|output| output.committed));
}

#[test]
fn a_job_that_was_stopping_is_aborted_for_the_same_cause() {
    let mut cancelled = Cluster::running(&[1], Plan::single(1));
    cancelled.cancel(JOB).unwrap();
    let mut failed = Cluster::running(&[1], Plan::single(1));
    failed.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    for (before, state) in [(cancelled, State::Killed), (failed, State::Failed)] {
        let mut after = before.restart(&[1]);
        after.finish();
        assert_eq!((after.state(), after.failure()), (state, before.failure()));
        assert_eq!(after.calls_made(), ["abort 0"]);
    }
}

#[test]
fn a_job_that_was_partly_committed_finishes_that_part_and_fails() {
    let mut before = Cluster::running(&[2], two_outputs().commit_by_vertex());
    before.succeed_vertex(0);
    before.answer_all("prepare");
    let mut after = before.restart(&[1]);
    after.finish();
    assert_eq!(after.calls_made(), ["commit 0", "abort 1"]);
    assert_eq!((after.state(), after.status().outputs[0].committed), (State::Failed, true));
}
