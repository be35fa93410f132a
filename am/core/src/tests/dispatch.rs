use super::cluster::*;
use crate::event::{Event, InJob};
use crate::machine::TaskEvent;
use std::cell::Cell;
use std::collections::BTreeSet;

fn progress(records_in: u64, fraction: f32) -> Progress {
    Progress {
        fraction,
        metrics: Metrics { records_in, ..Metrics::default() },
        ..Progress::default()
    }
}

fn from_worker(message: FromWorker) -> Input {
    Input::FromWorker { worker: WorkerId(0), message }
}

fn ended(attempt: AttemptId, outcome: Outcome) -> Input {
    from_worker(FromWorker::Report(Report {
        progress: Vec::new(),
        ended: vec![(attempt, outcome)],
    }))
}

fn schedule_running_task_again(cluster: &mut Cluster) {
    let event = InJob::Task { vertex: 0, index: 0, event: TaskEvent::Schedule };
    cluster.core.deliver([Event::Job(JOB, event).into()]);
    cluster.settle();
}

#[test]
fn events_for_one_entity_are_handled_in_queue_order() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    let id = attempt(0, 0, 0);
    cluster.core.push(ended(id, Outcome::Failed(boom())));
    cluster.core.push(ended(id, Outcome::Succeeded(cluster.produced(id))));
    cluster.settle();
    assert_eq!(cluster.history("attempt v0/0.0"), ["queued", "running", "failed"]);
}

#[test]
fn a_job_and_all_its_attempts_share_a_lane_and_jobs_spread_over_lanes() {
    let core = Core::new(Config { job_lanes: 4, ..Config::default() }, []);
    let lanes_of = |job| -> BTreeSet<Lane> {
        let id = |n| AttemptId { task: TaskId { job, vertex: n % 3, index: n }, number: n % 2 };
        let reports = (0..20).flat_map(|n| core.push(ended(id(n), Outcome::Killed)));
        reports.chain(core.push(Input::Cancel { request: RequestId(0), job })).collect()
    };
    let lanes: Vec<_> = (0..4).map(|job| lanes_of(JobId(job))).collect();
    assert!(lanes.iter().all(|lanes| lanes.len() == 1));
    let all: BTreeSet<_> =
        lanes.into_iter().flatten().chain([Lane::CENTRAL, Lane::PROGRESS]).collect();
    assert_eq!(all, core.lanes().collect());
    assert_eq!(all.len(), 6);
}

#[test]
fn lanes_run_on_threads_of_their_own() {
    let core = Core::new(Config { job_lanes: 3, ..Config::default() }, []);
    core.push(Input::WorkerJoined { worker: WorkerId(0), info: worker_info(WorkerId(0), 3) });
    for n in 0..9 {
        let plan = Plan::new().vertex(20).vertex(20).0.into();
        core.push(Input::Submit { request: RequestId(n), job: JobId(n), token: n.into(), plan });
    }
    let carry_out = |effect| match effect {
        Effect::Journal { receipt: Some(receipt), .. } => {
            _ = core.push(Input::Journaled { receipt, result: Ok(()) })
        }
        Effect::Send { message: ToWorker::Launch(launch), .. } => {
            core.push(ended(launch.attempt, Outcome::Succeeded(Box::default())));
        }
        _ => {}
    };
    let ended_jobs = || core.jobs().iter().filter(|job| job.state.has_ended()).count();
    std::thread::scope(|scope| {
        for lane in core.lanes() {
            let core = &core;
            scope.spawn(move || {
                while ended_jobs() < 9 {
                    core.run(lane, || 0).effects.into_iter().for_each(carry_out);
                    std::thread::yield_now();
                }
            });
        }
    });
    core.run_all(|| 0);
    assert!(core.jobs().iter().all(|job| job.state == State::Succeeded));
    assert_eq!(core.workers()[0].busy_slots, 0);
}

#[test]
fn a_report_about_an_earlier_job_does_not_touch_the_current_one() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.finish();
    let second = cluster.submit(Plan::single(1)).unwrap();
    cluster.answer_all("setup");
    let before = (cluster.core.jobs(), cluster.core.transitions(second));
    cluster.push(ended(attempt(0, 0, 0), Outcome::Failed(boom().fatal())));
    assert_eq!((cluster.core.jobs(), cluster.core.transitions(second)), before);
    assert_eq!(cluster.busy_slots(), 1);
}

#[test]
fn an_illegal_event_ends_only_its_own_job_in_error() {
    let mut cluster = Cluster::running(&[2], Plan::single(1));
    let other = cluster.submit(Plan::new().vertex(1)).unwrap();
    schedule_running_task_again(&mut cluster);
    cluster.finish();
    assert_eq!(cluster.state(), State::Error);
    assert_eq!(cluster.failure().message, "task v0/0 got the event `schedule` while running");
    assert_eq!(cluster.calls_made(), ["setup 0", "abort 0"]);
    assert_eq!(cluster.core.status(other).unwrap().state, State::Succeeded);
}

#[test]
fn a_job_in_error_does_not_wait_for_ever_for_its_attempts() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1));
    schedule_running_task_again(&mut cluster);
    assert_eq!(cluster.state(), State::Stopping);
    cluster.fire_timers();
    assert_eq!((cluster.state(), cluster.busy_slots()), (State::Error, 0));
}

#[test]
fn other_jobs_go_on_while_a_listing_and_a_commit_are_slow() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.succeed_vertex(0);
    cluster.answer_all("prepare");
    cluster.submit(Plan::new().source()).unwrap();
    let quick = cluster.submit(Plan::new().vertex(2)).unwrap();
    cluster.succeed_vertex(0);
    assert_eq!(cluster.core.status(quick).unwrap().state, State::Succeeded);
    assert_eq!(cluster.pending_calls(), ["commit 0", "initialize 0"]);
    cluster.answer("initialize 0", Ok(tasks(1)));
    cluster.finish();
    assert!(cluster.core.jobs().iter().all(|job| job.state == State::Succeeded));
}

#[test]
fn progress_is_applied_before_the_end_that_comes_with_it() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    let id = attempt(0, 0, 0);
    let report = Report {
        progress: vec![(id, progress(42, 0.5))],
        ended: vec![(id, Outcome::Failed(boom()))],
    };
    cluster.push(from_worker(FromWorker::Report(report)));
    let failed = cluster.core.transitions(JOB).unwrap().into_iter().find(|it| it.to == "failed");
    assert_eq!(failed.unwrap().detail.unwrap(), "after 42 records, H0202: boom");
    assert_eq!(cluster.status().vertices[0].metrics.records_in, 0);
}

#[test]
fn progress_has_its_own_lane_and_gives_way_to_the_winners_totals() {
    let mut cluster = Cluster::running(&[2], Plan::single(2));
    let id = attempt(0, 0, 0);
    let report = Report { progress: vec![(id, progress(42, 0.5))], ended: Vec::new() };
    let lanes = cluster.core.push(from_worker(FromWorker::Report(report)));
    assert_eq!(lanes.collect::<Vec<_>>(), [Lane::PROGRESS]);
    cluster.settle();
    let shown = |cluster: &Cluster| {
        let vertex = &cluster.status().vertices[0];
        (vertex.progress, vertex.metrics.records_in, vertex.running_tasks)
    };
    assert_eq!(shown(&cluster), (0.25, 42, 2));

    cluster.core.push(ended(id, Outcome::Succeeded(cluster.produced(id))));
    let _ = cluster.core.run(Lane::CENTRAL, || 0);
    assert_eq!(shown(&cluster), (0.5, 1, 1), "even while the progress lane lags");
}

#[test]
fn a_draining_core_runs_what_is_queued_and_drops_what_is_new() {
    let mut cluster = Cluster::running(&[2], Plan::single(2));
    cluster.core.push(ended(attempt(0, 0, 0), Outcome::Succeeded(Box::default())));
    cluster.core.drain();
    assert_eq!(
        cluster.core.push(ended(attempt(0, 1, 0), Outcome::Succeeded(Box::default()))).count(),
        0
    );
    assert!(!cluster.core.is_idle());
    cluster.settle();
    assert_eq!(cluster.status().vertices[0].succeeded_tasks, 1);
}

#[test]
fn a_deep_queue_is_warned_of() {
    let core = Core::new(Config { deep_queue: 10, ..Config::default() }, []);
    let warnings_at = |depth| {
        (0..depth).for_each(|n| _ = core.push(Input::WorkerLost(WorkerId(n))));
        core.run_all(|| 0)
    };
    assert_eq!(warnings_at(9), []);
    let warning = [Effect::Warn(Warning::DeepQueue { lane: Lane::CENTRAL, depth: 10 })];
    assert_eq!(warnings_at(10), warning);
    assert_eq!(warnings_at(10), warning, "and again once it has emptied");
}

#[test]
fn a_slow_handler_is_warned_of() {
    let core = Core::new(Config::default(), []);
    let warnings_at = |step_ms| {
        let clock = Cell::new(0);
        core.push(Input::WorkerLost(WorkerId(0)));
        core.run(Lane::CENTRAL, || clock.replace(clock.get() + step_ms)).effects
    };
    assert_eq!(warnings_at(999), []);
    let warning =
        Warning::SlowHandler { lane: Lane::CENTRAL, event: "worker-lost", took_ms: 1_000 };
    assert_eq!(warnings_at(1_000), [Effect::Warn(warning)]);
}

#[test]
fn a_transition_leads_back_through_its_causes_to_the_report() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(1));
    cluster.end(attempt(0, 0, 0), Outcome::Failed(boom().fatal()));
    let transitions = cluster.core.transitions(JOB).unwrap();
    let stopping = transitions.iter().find(|it| it.entity == "job" && it.to == "stopping");
    let chain = std::iter::successors(stopping, |it| {
        transitions.iter().find(|earlier| Some(earlier.id) == it.cause)
    });
    let chain: Vec<_> = chain.map(|it| format!("{}: {}", it.entity, it.event)).collect();
    assert_eq!(
        chain,
        [
            "job: stop",
            "vertex v0: task-failed",
            "task v0/0: attempt-failed",
            "attempt v0/0.0: exited"
        ]
    );
}

#[test]
fn the_log_of_transitions_is_bounded_and_keeps_the_outline() {
    let mut cluster =
        Cluster::start(Config { transitions: 30, ..Config::default() }, Vec::new(), &[2]);
    cluster.submit(Plan::single(50)).unwrap();
    cluster.finish();
    assert_eq!(cluster.core.transitions(JOB).unwrap().len(), 30);
    assert_eq!(cluster.history("job"), ["submitting", "running", "committing", "succeeded"]);
}
