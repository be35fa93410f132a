//! The rules between sibling attempts, on a task that is given two.

use super::*;
use crate::event::{Event, InJob, Outbox};
use crate::machine::{Layout, Links};
use crate::tests::plans::Plan;
use heddle_proto::{Fence, JobId, WorkerId};

fn failed(number: u32) -> TaskEvent {
    TaskEvent::AttemptFailed(number, Box::new(Failure::new(Code::PLUGIN_FAILED, "boom")))
}

fn succeeded(attempt: u32) -> TaskEvent {
    let location = Location { attempt, worker: WorkerId(0), address: "worker:1".into() };
    TaskEvent::AttemptSucceeded(Box::new(Success { location, produced: Produced::default() }))
}

/// Each row is an event, and what the task must say to it.
fn check(rows: Vec<(TaskEvent, &[&str])>) -> &'static str {
    let id = TaskId { job: JobId(1), vertex: 0, index: 0 };
    let layout = Layout::new(Plan::single(1).0.into());
    let mut task = Task { state: State::Running, live: vec![0, 1], attempts: 2, ..Task::default() };
    for (row, (event, expected)) in rows.into_iter().enumerate() {
        let mut out = Outbox::default();
        let mut cx = Context {
            job: id.job,
            now_ms: 0,
            submitted_at_ms: 0,
            layout: &layout,
            links: &mut Links::new(id.job, Fence::default(), layout.plan.clone()),
            tasks_left: &mut 0,
            out: &mut out,
            detail: None,
        };
        task.handle(id, event, &mut cx).unwrap();
        let said = out.events.iter().map(|envelope| {
            let Event::Job(_, InJob::Attempt { number, event, .. }) = &envelope.event else {
                return envelope.event.name().to_owned();
            };
            let AttemptEvent::CommitAnswered(answer) = event else {
                return format!("{} {number}", envelope.event.name());
            };
            format!("{answer:?} {number}")
        });
        assert_eq!(said.collect::<Vec<_>>(), expected, "row {row}");
    }
    task.state_name()
}

#[test]
fn the_first_asker_holds_the_grant_until_it_ends() {
    for end in [failed(1), TaskEvent::AttemptKilled(1)] {
        check(vec![
            (TaskEvent::MayCommit(1), &["Yes 1"]),
            (TaskEvent::MayCommit(0), &["No 0"]),
            (TaskEvent::MayCommit(1), &["Yes 1"]),
            (end, &[]),
            (TaskEvent::MayCommit(0), &["Yes 0"]),
        ]);
    }
}

#[test]
fn no_replacement_starts_while_a_sibling_runs() {
    check(vec![(failed(0), &[]), (failed(0), &[]), (failed(1), &["schedule 2"])]);
}

#[test]
fn the_first_success_wins_and_its_sibling_is_killed() {
    let state = check(vec![
        (succeeded(1), &["kill 0", "task-succeeded"]),
        (TaskEvent::MayCommit(0), &["kill 0"]),
        (TaskEvent::AttemptKilled(1), &[]),
        (succeeded(0), &[]),
    ]);
    assert_eq!(state, "succeeded");
}

#[test]
fn a_killed_task_waits_for_all_its_attempts() {
    let rows: Vec<(_, &[&str])> = vec![
        (TaskEvent::Kill, &["kill 0", "kill 1"]),
        (succeeded(1), &[]),
        (failed(0), &["task-stopped"]),
    ];
    assert_eq!(check(rows), "killed");
}
