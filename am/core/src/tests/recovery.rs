use super::cluster::*;
use crate::event::{Event, InJob};
use crate::machine::VertexEvent;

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

/// Of three producers, one has won, one has failed and runs again, and one has not started.
fn midway() -> Cluster {
    let mut cluster = Cluster::running(&[1], Plan::shuffle(3, 1).slow_start(1.0, 1.0));
    cluster.succeed(attempt(0, 0, 0));
    cluster.fail(attempt(0, 1, 0));
    cluster
}

#[test]
fn finished_work_is_kept_and_an_attempt_with_no_end_is_killed_and_renumbered() {
    let before = midway();
    let mut after = before.restart(&[]);
    after.rejoin(&before.infos[0]);
    after.answer_all("setup");
    assert_eq!(after.launch_of(attempt(0, 1, 2)).fence.epoch, 2);
    let states: Vec<_> = after.core.attempts(JOB).unwrap().into_iter().map(|it| it.state).collect();
    assert_eq!(states, ["succeeded", "failed", "killed", "running"]);
    assert_eq!((after.status().causes, after.status().restarts), (before.status().causes, 1));
    after.finish();
    assert_eq!(after.launched(), [attempt(0, 1, 2), attempt(0, 2, 0), attempt(1, 0, 0)]);
    assert_eq!(after.status().vertices[0].metrics.records_in, 3);
}

#[test]
fn a_recovered_job_shows_at_once_and_keeps_its_path_and_spent_budget() {
    let before = midway();
    let fresh = Core::new(Config::default(), before.journal.clone());
    assert_eq!(fresh.status(JOB).unwrap().state, State::Running);
    let mut after = before.restart(&[1]);
    after.cancel(JobId(99)).unwrap_err();
    assert_eq!(after.submit(Plan::single(1)).unwrap_err().code, Code::OUTPUT_BUSY);
    after.answer_all("setup");
    (2..5).for_each(|number| after.fail(attempt(0, 1, number)));
    assert_eq!(after.failure().context, ["vertex `v0`, task 1, after 4 attempts"]);
}

#[test]
fn work_whose_worker_does_not_come_back_is_done_again_after_a_while() {
    let mut after = midway().restart(&[1]);
    after.finish();
    assert_eq!(after.status().waiting_for.unwrap(), "workers to come back with its finished work");
    after.pass(Config::default().reattach_ms);
    assert_eq!(after.attempts(), [attempt(0, 0, 1)]);
}

#[test]
fn data_that_an_earlier_am_left_and_that_is_gone_is_made_again_at_no_cost() {
    let mut before = Cluster::running(
        &[1],
        Plan::new().vertex(1).max_attempts(1).vertex(1).reads(0, Route::Hash),
    );
    before.succeed(attempt(0, 0, 0));
    let mut after = before.restart(&[]);
    after.rejoin(&before.infos[0]);
    after.answer_all("");
    after.end(attempt(1, 0, 1), lost(attempt(0, 0, 0), true));
    assert_eq!(after.attempts(), [attempt(0, 0, 1)]);
    after.finish();
    assert_eq!(after.state(), State::Succeeded);
}

#[test]
fn a_returning_worker_is_told_to_drop_what_no_longer_counts() {
    let mut ended = Cluster::running(&[1], Plan::shuffle(1, 1));
    ended.finish();
    for mut after in [ended.restart(&[]), Cluster::new(&[]), midway().restart(&[])] {
        after.rejoin(&ended.infos[0]);
        assert_eq!(after.sent[0].1, ToWorker::CloseJob(JOB));
    }
}

#[test]
fn a_task_whose_staged_file_is_missing_runs_again() {
    let mut before = Cluster::running(&[3], Plan::single(3));
    (0..2).for_each(|task| before.succeed(attempt(0, task, 0)));
    let mut after = before.restart(&[3]);
    after.answer_all("setup");
    assert_eq!(after.attempts(), []);
    after.answer("recover 0", Ok(CallOutput::Missing(vec![1])));
    after.finish();
    assert_eq!(
        after.decided(),
        [attempt(0, 0, 0), attempt(0, 1, 1), attempt(0, 2, 1)].map(staged_by)
    );
}

#[test]
fn splits_parallelism_and_bounds_are_reused_and_no_plugin_is_asked_again() {
    let plan = Plan::new().source().vertex(6).reads(0, Route::Range);
    let mut before = Cluster::running(&[4], plan.with(|policy| policy.task_bytes = Some(100)));
    before.answer("initialize 0", Ok(tasks(1)));
    before.succeed_with(attempt(0, 0, 0), |produced| {
        produced.edges[0].bytes = 200;
        produced.edges[0].samples =
            [b"a", b"z"].map(|key| KeySample { key: key.into(), weight: 9 }).into();
    });
    let mut after = before.restart(&[]);
    after.rejoin(&before.infos[0]);
    let shares = |cluster: &Cluster| -> Vec<_> {
        cluster.running.values().map(|(_, it)| (it.partitions.clone(), it.keys.clone())).collect()
    };
    assert_eq!((shares(&after), after.calls_made()), (shares(&before), vec![]));
    assert_eq!(shares(&after).len(), 2);
}

#[test]
fn every_prefix_of_the_journal_and_its_snapshot_lead_to_the_same_success() {
    let mut before = midway();
    before.restart_job().unwrap();
    before.finish();
    for length in 1..=before.journal.len() {
        let (prefix, mut ledger) = (before.journal[..length].to_vec(), Ledger::default());
        prefix.iter().for_each(|fact| ledger.apply(fact));
        let [whole, short] = [prefix, ledger.facts()].map(|facts| {
            let mut after = Cluster::start(Config::default(), facts, &[]);
            after.rejoin(&before.infos[0]);
            after.finish();
            (after.status(), after.sent)
        });
        assert_eq!((whole.0.state, &whole), (State::Succeeded, &short), "{length} facts");
    }
}

#[test]
fn a_job_that_panicked_the_core_is_named_and_then_ends_in_error() {
    let cluster = Cluster::running(&[1], Plan::single(1));
    assert_eq!(cluster.core.quarantine(), None);
    let mut past = crate::ledger::VertexPast { settled: Some(0), ..Default::default() };
    let winner = Winner {
        task: 9,
        attempt: 0,
        instance: 0,
        started_at_ms: 0,
        ended_at_ms: 0,
        produced: Produced::default(),
    };
    past.winners.insert(9, (winner.into(), 0));
    let event = InJob::Vertex(0, VertexEvent::Recover(Box::new(past)));
    cluster.core.deliver([Event::Job(JOB, event).into()]);
    std::panic::catch_unwind(|| cluster.core.run_all(|| 0).len()).unwrap_err();

    let journal = [cluster.journal.clone(), Vec::from_iter(cluster.core.quarantine())].concat();
    let mut after = Cluster::start(Config::default(), journal, &[1]);
    after.finish();
    assert_eq!((after.state(), after.calls_made()), (State::Error, vec!["abort 0".into()]));
}

#[test]
fn only_an_ended_job_can_be_deleted_and_it_stays_deleted() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    let delete = |request| Input::Delete { request, job: JOB };
    assert_eq!(cluster.ask(delete), Err(Code::STILL_RUNNING));
    cluster.finish();
    assert_eq!((cluster.ask(delete), cluster.ask(delete)), (Ok(JOB), Err(Code::UNKNOWN_JOB)));
    assert_eq!((cluster.core.status(JOB), cluster.restart(&[]).core.jobs()), (None, vec![]));
}

#[test]
fn an_ended_job_is_kept_for_its_retention_even_across_a_restart() {
    let config = Config { retain_ms: Some(5_000), ..Config::default() };
    let mut before = Cluster::start(config.clone(), Vec::new(), &[1]);
    before.submit(Plan::single(1)).unwrap();
    before.finish();
    for mut cluster in [Cluster::start(config, before.journal.clone(), &[]), before] {
        cluster.pass(4_999);
        assert_eq!(cluster.core.jobs().len(), 1);
        cluster.pass(1);
        assert_eq!(
            (cluster.core.jobs(), cluster.notices.pop()),
            (vec![], Some(Effect::JobForgotten(JOB)))
        );
    }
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
fn a_job_that_was_partly_committed_finishes_that_part_and_runs_the_rest() {
    let mut before = Cluster::running(&[2], two_outputs().commit_by_vertex());
    before.succeed_vertex(0);
    before.answer_all("prepare");
    let mut after = before.restart(&[1]);
    after.finish();
    assert_eq!(after.calls_made(), ["commit 0", "setup 1", "prepare 1", "commit 1"]);
    assert_eq!((after.state(), after.launched()), (State::Succeeded, vec![attempt(1, 0, 1)]));
}
