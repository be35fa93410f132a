use super::cluster::*;
use super::streaming::stored;
use heddle_proto::stream::{FromStream, Rescale, ToStream, Wish};

const SUSPEND: RequestId = RequestId(99);

impl Cluster {
    fn suspend(&mut self) {
        self.push(Input::Suspend { request: SUSPEND, job: JOB });
    }

    fn resume(
        &mut self,
        plan: Option<Plan>,
        tasks: Option<u32>,
        drop_state: bool,
    ) -> Result<JobId, Code> {
        let plan = plan.map(|plan| std::sync::Arc::new(plan.0));
        let rescale = Vec::from_iter(tasks.map(|tasks| Rescale { vertex: None, tasks }));
        self.ask(|request| {
            let (plan, rescale) = (plan.clone(), rescale.clone());
            Input::Resume { request, job: JOB, plan, rescale, drop_state }
        })
    }

    fn suspended_stream() -> Self {
        let mut cluster = Self::streaming();
        cluster.suspend();
        cluster.acknowledge_all(1);
        cluster.answer_all("");
        cluster.obey_kills();
        cluster
    }
}

#[test]
fn suspending_kills_each_attempt_once_and_keeps_finished_work_for_any_am() {
    let mut cluster = Cluster::running(&[2], Plan::single(3));
    cluster.succeed(attempt(0, 0, 0));
    cluster.suspend();
    assert_eq!((cluster.state(), cluster.replies.get(&SUSPEND)), (State::Suspending, None));
    cluster.obey_kills();
    assert_eq!(cluster.killed(), [attempt(0, 1, 0), attempt(0, 2, 0)]);
    assert_eq!((cluster.state(), &cluster.replies[&SUSPEND]), (State::Suspended, &Ok(JOB)));

    let mut next = cluster.restart(&[2]);
    next.answer_all("");
    assert_eq!((next.state(), next.launched()), (State::Suspended, vec![]));
    next.resume(None, None, false).unwrap();
    next.finish();
    assert_eq!(Vec::from_iter(next.launched().iter().map(|it| it.task.index)), [1, 2]);
    assert_eq!(next.state(), State::Succeeded);
}

#[test]
fn suspending_an_ended_job_changes_nothing() {
    let mut cluster = Cluster::running(&[1], Plan::single(1));
    cluster.finish();
    assert_eq!(cluster.ask(|request| Input::Suspend { request, job: JOB }), Err(Code::TOO_LATE));
    assert_eq!(cluster.state(), State::Succeeded);
}

#[test]
fn a_streaming_job_closes_and_commits_its_files_before_it_is_suspended() {
    let cluster = Cluster::suspended_stream();
    let rolls = cluster.messages(|it| match it {
        ToWorker::Stream { message: ToStream::Trigger(barrier), .. } => Some(barrier.roll),
        _ => None,
    });
    assert_eq!((cluster.state(), rolls), (State::Suspended, vec![true]));
    assert_eq!(cluster.committed(), [[stored(attempt(1, 0, 0), 1)]]);
}

#[test]
fn a_job_resumed_with_more_tasks_gives_each_the_earlier_snapshots() {
    let mut cluster = Cluster::suspended_stream();
    cluster.join(2);
    cluster.resume(None, Some(3), false).unwrap();
    cluster.answer_all("setup");
    assert_eq!(cluster.attempts().len(), 6);
    for id in cluster.attempts() {
        let (launch, restore) = (cluster.launch_of(id), cluster.restore_of(id));
        assert_eq!((launch.parallelism, restore.tasks, restore.checkpoint), (3, 1, Some(1)));
    }
}

#[test]
fn state_that_does_not_fit_is_refused_unless_it_is_dropped() {
    let without_a_vertex = || Plan::single(1).streaming();
    let other_groups = || {
        let mut plan = Plan::pipeline(1, 1).streaming();
        plan.0.stream.iter_mut().for_each(|stream| stream.key_groups = 64);
        plan
    };
    for changed in [without_a_vertex, other_groups] {
        let mut cluster = Cluster::suspended_stream();
        assert_eq!(cluster.resume(Some(changed()), None, false), Err(Code::STATE_MISMATCH));
        assert_eq!(cluster.state(), State::Suspended);
        assert_eq!(cluster.resume(Some(changed()), None, true), Ok(JOB));
        assert_eq!(cluster.state(), State::Running);
    }
}

#[test]
fn a_savepoint_is_a_new_checkpoint_and_waits_for_its_commit() {
    let mut cluster = Cluster::streaming();
    let saved = |cluster: &Cluster| {
        cluster.notices.iter().find_map(|it| match it {
            Effect::Save { checkpoint, .. } => Some(checkpoint.id),
            _ => None,
        })
    };
    cluster.take_checkpoint();
    cluster.push(Input::Save { request: RequestId(99), job: JOB });
    cluster.acknowledge_all(2);
    cluster.answer_all("prepare");
    assert_eq!(saved(&cluster), None);
    cluster.answer_all("commit");
    assert_eq!(saved(&cluster), Some(2));
}

#[test]
fn a_shutdown_that_a_task_asks_for_waits_until_a_checkpoint_can_be_taken() {
    let mut cluster = Cluster::running(&[1], Plan::pipeline(1, 1).streaming());
    let [first, second] = cluster.attempts()[..] else { panic!("two tasks run") };
    cluster.ready(first);
    cluster
        .say(cluster.worker_of(first), FromWorker::Stream(FromStream::Wish(first, Wish::Shutdown)));
    assert_eq!(cluster.status().state, State::Running);
    cluster.ready(second);
    cluster.acknowledge_all(1);
    cluster.answer_all("");
    cluster.obey_kills();
    assert_eq!((cluster.status().state, cluster.completed()), (State::Suspended, vec![1]));
}
