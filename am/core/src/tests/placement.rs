use super::cluster::*;
use heddle_proto::status::Duty;
use heddle_proto::stream::{FromStream, Holding, Rescale, ToStream};

/// One vertex, `v0`, whose tasks are each a region.
fn streaming(slots: &[u32], tasks: u32, standbys: u32) -> Cluster {
    let mut plan = Plan::single(tasks).streaming();
    plan.0.vertices[0].policy.standbys = standbys;
    let mut cluster = Cluster::running(slots, plan);
    cluster.ready_all();
    cluster.take_checkpoint();
    cluster
}

fn holding(task: u32, tasks: u32, checkpoint: u64) -> Holding {
    Holding { vertex: "v0".into(), task, tasks, checkpoint, was_active: false }
}

impl Cluster {
    /// The tasks that the worker was last told to stand by for.
    fn stands_by(&self, worker: u32) -> Vec<u32> {
        let told = self.sent.iter().rev().find_map(|(to, message)| match message {
            ToWorker::Stream { message: ToStream::Stand(all), .. } if to.0 == worker => Some(all),
            _ => None,
        });
        told.into_iter().flatten().map(|standby| standby.task).collect()
    }

    fn catch_up(&mut self, worker: u32, holding: Holding) {
        self.say(WorkerId(worker), FromWorker::Stream(FromStream::Holds(JOB, holding)));
    }

    fn homes(&self) -> Vec<u32> {
        self.running.values().map(|(worker, _)| worker.0).collect()
    }

    /// Completes the checkpoint that has been triggered, and returns its id.
    fn complete(&mut self) -> u64 {
        let id = *self.triggered().last().unwrap();
        self.acknowledge_all(id);
        self.answer_all("");
        id
    }
}

#[test]
fn each_split_has_one_running_task_through_a_promotion_and_a_rescaling() {
    let mut plan = Plan::new().source().streaming().with(|policy| policy.standbys = 1);
    plan.0.vertices[0].parallelism = Some(2);
    let mut cluster = Cluster::running(&[1, 1, 2], plan);
    cluster.answer("initialize 0", Ok(tasks(4)));
    cluster.ready_all();
    cluster.take_checkpoint();
    let hands = |cluster: &Cluster| {
        let splits = |id| cluster.restore_of(id).splits.iter().map(|it| it.split.name()).collect();
        cluster.attempts().into_iter().map(splits).collect::<Vec<Vec<_>>>()
    };
    let (first, all) = (hands(&cluster), [":split 0", ":split 1", ":split 2", ":split 3"]);
    let sorted = |hands: &[Vec<String>]| {
        let mut names = hands.concat();
        names.sort();
        names
    };
    assert_eq!(sorted(&first), all);

    cluster.lose(cluster.worker_of(attempt(0, 0, 0)));
    assert_eq!((cluster.attempts()[0], hands(&cluster)), (attempt(0, 0, 1), first));

    cluster.push(Input::Suspend { request: RequestId(99), job: JOB });
    cluster.obey_kills();
    cluster.join(3);
    let resume = |request| {
        let rescale = vec![Rescale { vertex: None, tasks: 3 }];
        Input::Resume { request, job: JOB, plan: None, rescale, drop_state: false }
    };
    cluster.ask(resume).unwrap();
    assert_eq!(cluster.attempts().len(), 3);
    assert_eq!(sorted(&hands(&cluster)), all);
}

#[test]
fn a_running_task_is_given_new_splits_without_starting_again() {
    let mut plan = Plan::new().source().streaming();
    let source = &mut plan.0.vertices[0].input.as_mut().unwrap().source;
    source.follow = true;
    let discover_ms = source.discover_ms;
    let mut cluster = Cluster::running(&[1], plan);
    cluster.answer("initialize 0", Ok(tasks(1)));
    cluster.pass(discover_ms);
    cluster.answer("initialize 0", Ok(tasks(2)));
    let given = cluster.messages(|it| match it {
        ToWorker::Stream { message: ToStream::Splits { attempt, splits }, .. } => {
            Some((*attempt, Vec::from_iter(splits.iter().map(|it| it.split.name()))))
        }
        _ => None,
    });
    assert_eq!(given, [(attempt(0, 0, 0), vec![":split 1".to_owned()])]);
    assert_eq!((cluster.launched(), cluster.killed()), (vec![attempt(0, 0, 0)], vec![]));
}

#[test]
fn the_most_caught_up_standby_is_promoted_and_the_other_stays() {
    let mut cluster = streaming(&[1, 1, 1], 1, 2);
    let latest = cluster.take_checkpoint();
    cluster.catch_up(1, holding(0, 1, latest - 1));
    cluster.catch_up(2, holding(0, 1, latest));
    let lags = Vec::from_iter(cluster.stream_status().standbys.iter().map(|it| it.lag));
    assert_eq!((lags, cluster.stands_by(0)), (vec![Some(1), Some(0)], vec![]));

    cluster.lose(WorkerId(0));
    cluster.ready_all();
    assert_eq!(cluster.restore_of(cluster.attempts()[0]).checkpoint, Some(latest));
    assert_eq!((cluster.homes(), cluster.stands_by(1)), (vec![2], vec![0]));
    assert_eq!((cluster.stands_by(2), cluster.stream_status().warnings.len()), (vec![], 1));
}

#[test]
fn tasks_stay_until_their_capped_warm_ups_have_caught_up_and_then_settle() {
    let mut cluster = streaming(&[12], 12, 0);
    cluster.join(12);
    let warmed_from = cluster.complete();
    let first = cluster.stands_by(1);
    assert_eq!(first.len(), crate::limits::WARM_UPS);
    first.iter().for_each(|&task| cluster.catch_up(1, holding(task, 12, warmed_from - 1)));
    assert_eq!((cluster.stands_by(1), cluster.killed()), (first.clone(), vec![]));

    first.iter().for_each(|&task| cluster.catch_up(1, holding(task, 12, warmed_from)));
    let all = cluster.stands_by(1);
    assert_eq!((all.len(), cluster.triggered().last()), (6, Some(&warmed_from)));
    all.iter().for_each(|&task| cluster.catch_up(1, holding(task, 12, warmed_from)));
    assert_eq!((cluster.killed(), cluster.complete()), (vec![], warmed_from + 1));
    cluster.obey_kills();
    cluster.ready_all();
    assert_eq!(cluster.homes(), Vec::from_iter((0..12).map(|task| all.contains(&task).into())));

    (0..5).for_each(|_| _ = cluster.take_checkpoint());
    assert_eq!((cluster.killed().len(), cluster.stands_by(1)), (6, vec![]));
    assert_eq!(cluster.status().restarts, 0);
}

#[test]
fn a_leaving_workers_task_commits_before_it_stops_and_goes_on_if_that_fails() {
    let mut cluster = streaming(&[1], 1, 0);
    cluster.say(WorkerId(0), FromWorker::Duty(Duty::Leaving));
    cluster.reply_to(cluster.attempts()[0], 2, Err(Failure::new(Code::CHECKPOINT, "no room")));
    let is_go =
        |it: &ToWorker| matches!(it, ToWorker::Stream { message: ToStream::Proceed(2), .. });
    assert!(cluster.sent.iter().any(|(_, it)| is_go(it)) && cluster.killed().is_empty());

    assert_eq!(cluster.take_checkpoint(), 3);
    cluster.obey_kills();
    assert_eq!((cluster.attempts(), cluster.completed()), (vec![], vec![1, 3]));
}

#[test]
fn a_task_that_fails_as_it_closes_is_reported_once_the_rest_have_closed() {
    let mut cluster = streaming(&[3], 3, 0);
    let [first, second, third] = [0, 1, 2].map(|task| attempt(0, task, 0));
    cluster.end(first, Outcome::Failed(boom().fatal()));
    assert_eq!(cluster.killed(), [second, third]);
    cluster.end(second, Outcome::Failed(Failure::new(Code::WORKER_DISK, "no room").fatal()));
    assert_eq!((cluster.state(), cluster.attempts()), (State::Stopping, vec![third]));
    cluster.finish();
    assert_eq!((cluster.state(), cluster.busy_slots()), (State::Failed, 0));
    assert_eq!(cluster.failure().message, "boom");
}

#[test]
fn a_new_am_waits_for_the_worker_that_has_large_state_and_drops_copies_of_unknown_jobs() {
    let mut cluster = streaming(&[1], 1, 0);
    let (id, task) = (cluster.trigger(), cluster.attempts()[0]);
    let mut snapshot = cluster.snapshot(task, id);
    snapshot.files[0].size = 1 << 30;
    cluster.reply_to(task, id, Ok(snapshot));
    cluster.answer_all("");

    for comes_back in [true, false] {
        let mut next = cluster.restart(&[4]);
        next.answer_all("");
        assert_eq!(next.attempts(), []);
        if comes_back {
            let copies = [JOB, JobId(77)].map(|job| (job, vec![holding(0, 1, id)])).into();
            next.join_as(WorkerInfo { copies, ..worker_info(WorkerId(1), 1) });
            assert!(next.sent.contains(&(WorkerId(1), ToWorker::DropCopies(JobId(77)))));
        } else {
            next.pass(Config::default().reattach_ms);
        }
        assert_eq!(next.homes(), [u32::from(comes_back)]);
    }
}

#[test]
fn a_task_leaves_a_draining_worker_only_once_its_new_slot_is_free_and_gets_it_first() {
    let mut cluster = streaming(&[1, 1], 1, 0);
    let (task, batch) = (cluster.attempts()[0], cluster.submit(Plan::new().vertex(2)).unwrap());
    cluster.say(WorkerId(0), FromWorker::Duty(Duty::Draining));
    cluster.acknowledge(task, 2);
    cluster.answer_all("");
    cluster.catch_up(1, holding(0, 1, 2));
    assert_eq!(cluster.triggered(), [1, 2]);

    cluster.succeed(*cluster.attempts().iter().find(|it| it.task.job == batch).unwrap());
    assert_eq!((cluster.attempts(), cluster.complete()), (vec![task], 3));
    cluster.obey_kills();
    assert_eq!((cluster.attempts(), cluster.homes()), (vec![attempt(0, 0, 1)], vec![1]));
}

#[test]
fn a_current_standby_goes_before_an_old_copy_of_more_vertices() {
    let mut plan = Plan::pipeline(1, 1).streaming();
    plan.0.vertices[1].policy.standbys = 1;
    let mut cluster = Cluster::running(&[1, 1, 1], plan);
    cluster.ready_all();
    let latest = (0..20).map(|_| cluster.take_checkpoint()).last().unwrap();
    let of_v1 = |checkpoint| Holding { vertex: "v1".into(), ..holding(0, 1, checkpoint) };
    cluster.catch_up(1, of_v1(latest));
    [holding(0, 1, 1), of_v1(1)].into_iter().for_each(|old| cluster.catch_up(2, old));
    cluster.lose(WorkerId(0));
    assert_eq!(cluster.homes(), [1, 1]);
}

#[test]
fn standbys_share_the_one_worker_that_has_a_slot_to_take_over_in() {
    let cluster = streaming(&[1, 1, 1], 2, 1);
    assert_eq!((cluster.homes(), cluster.stands_by(2)), (vec![0, 1], vec![0, 1]));
}
