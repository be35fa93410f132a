use super::cluster::*;

#[test]
fn reports_about_unknown_or_other_workers_attempts_change_nothing() {
    let mut cluster = Cluster::running(&[1, 1], Plan::shuffle(1, 1));
    let before = (cluster.status(), cluster.core.transitions(JOB), cluster.sent.len());
    let unknown = [attempt(9, 0, 0), attempt(0, u32::MAX, 0), attempt(0, 0, 1), attempt(1, 0, 0)];
    for (worker, id) in unknown.map(|id| (0, id)).into_iter().chain([(1, attempt(0, 0, 0))]) {
        let progress = vec![(id, Progress { fraction: 1.0, ..Progress::default() })];
        cluster.say(WorkerId(worker), FromWorker::Report(Report { progress, ended: Vec::new() }));
        cluster.say(WorkerId(worker), FromWorker::MayCommit(id));
        cluster.report_end(WorkerId(worker), id, Outcome::Succeeded(Box::default()));
    }
    assert_eq!((cluster.status(), cluster.core.transitions(JOB), cluster.sent.len()), before);
}

#[test]
fn only_a_calls_own_worker_can_end_it_and_only_with_the_right_answer() {
    let mut cluster = Cluster::running(&[1, 1], Plan::new().source());
    let id = CallId { job: JOB, number: 0 };
    cluster.say(WorkerId(1), FromWorker::CallEnded { id, result: Err(boom()) });
    assert_eq!(cluster.state(), State::Running);
    cluster.answer("initialize 0", Ok(CallOutput::Done));
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::PROTOCOL));
}

#[test]
fn a_bad_staged_file_fails_its_attempt() {
    let good = staged_by(attempt(0, 0, 0));
    let at = |path: &str| vec![(0, StagedFile { path: path.into(), ..good.clone() })];
    for staged in [
        vec![(1, good.clone())],
        vec![(0, StagedFile { task: 1, ..good.clone() })],
        vec![(0, good.clone()); 2],
        at("../escape"),
        at("/absolute"),
        at(&"x".repeat(heddle_proto::limits::PATH_BYTES + 1)),
    ] {
        let mut cluster = Cluster::running(&[1], Plan::single(1).max_attempts(1));
        cluster.end(
            attempt(0, 0, 0),
            Outcome::Succeeded(Box::new(Produced { staged, ..Produced::default() })),
        );
        assert_eq!(cluster.failure().code, Code::PROTOCOL);
    }
}

#[test]
fn a_complaint_about_something_that_is_no_input_costs_the_complainer() {
    let other_job = AttemptId { task: TaskId { job: JobId(2), vertex: 0, index: 0 }, number: 0 };
    let mut cluster = Cluster::running(&[1], Plan::shuffle(1, 1));
    cluster.succeed_vertex(0);
    for (number, producer) in
        (0..).zip([attempt(7, 0, 0), attempt(0, 7, 0), attempt(1, 0, 0), other_job])
    {
        cluster.end(
            attempt(1, 0, number),
            Outcome::InputLost { producer, certain: true, failure: boom() },
        );
    }
    let failed: Vec<_> = cluster.status().vertices.iter().map(|it| it.failed_attempts).collect();
    assert_eq!((cluster.state(), failed), (State::Stopping, vec![0, 4]));
}

#[test]
fn wild_progress_and_huge_failures_are_trimmed() {
    let mut cluster = Cluster::running(&[u32::MAX], Plan::single(1));
    assert_eq!(cluster.core.workers()[0].slots, limits::SLOTS_PER_WORKER);
    let id = attempt(0, 0, 0);
    for (fraction, shown) in [(f32::NAN, 0.0), (-1.0, 0.0), (f32::INFINITY, 1.0)] {
        let names = (0..1_000).map(|n| n.to_string()).chain(["!".repeat(999)]);
        let metrics =
            Metrics { counters: names.map(|name| (name, 1)).collect(), ..Metrics::default() };
        let progress = vec![(id, Progress { fraction, metrics, ..Progress::default() })];
        cluster.say(WorkerId(0), FromWorker::Report(Report { progress, ended: Vec::new() }));
        let vertex = &cluster.status().vertices[0];
        assert_eq!((vertex.progress, vertex.metrics.counters.len()), (shown, 256));
        assert!(vertex.metrics.counters.keys().all(|name| name.len() < 4));
    }
    cluster
        .end(id, Outcome::Failed(Failure::new(Code::PLUGIN_FAILED, "€".repeat(1 << 20)).fatal()));
    assert!(cluster.failure().message.len() < 17 << 10);
}

#[test]
fn a_success_that_leaves_out_an_edge_or_sends_too_many_events_fails_its_attempt() {
    let changes: [fn(&mut Produced); 2] =
        [|it| it.edges.clear(), |it| it.events = vec![Vec::new(); 1 << 17]];
    for change in changes {
        let mut cluster = Cluster::running(&[1], Plan::shuffle(1, 1));
        cluster.succeed_with(attempt(0, 0, 0), change);
        assert_eq!(cluster.status().causes[0].failure.code, Code::PROTOCOL);
    }
}
