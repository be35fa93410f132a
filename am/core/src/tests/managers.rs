use super::cluster::*;

fn managed() -> Cluster {
    Cluster::running(&[9], Plan::shuffle(3, 7).managed())
}

fn view(cluster: &Cluster) -> ManagerView {
    let calls = Vec::from_iter(cluster.calls.values().map(|(_, call)| &**call));
    let [Call::Manage { view, .. }] = calls[..] else { panic!("{calls:?}") };
    view.clone()
}

fn order(cluster: &mut Cluster, parallelism: Option<u32>, start: u32, end: u32) {
    let orders =
        ManagerOrders { parallelism, release: vec![start..end; 2], state: vec![end as u8] };
    cluster.answer("manage 1", Ok(CallOutput::Managed(orders)));
}

#[test]
fn news_during_a_call_makes_one_further_call_and_each_task_counts_once() {
    let mut cluster = managed();
    for task in 0..2 {
        cluster.succeed_with(attempt(0, task, 0), |produced| produced.edges[0].bytes = 5);
    }
    order(&mut cluster, None, 0, 1);
    let sources = vec![SourceProgress { tasks: 3, succeeded: 2, bytes: 10 }];
    let expected = ManagerView {
        parallelism: 7,
        released: 1,
        slots: 9,
        sources,
        state: vec![1],
        ..ManagerView::default()
    };
    assert_eq!(view(&cluster), expected);
    order(&mut cluster, None, 0, 0);

    cluster.end(attempt(1, 0, 0), lost(attempt(0, 0, 0), true));
    cluster.succeed_with(attempt(0, 0, 1), |produced| produced.edges[0].bytes = 5);
    assert!(cluster.calls.is_empty());
}

#[test]
fn a_manager_may_choose_any_smaller_parallelism() {
    for tasks in 1..=7 {
        let mut cluster = managed();
        cluster.succeed_vertex(0);
        order(&mut cluster, Some(tasks), 0, tasks);
        let shares = Vec::from_iter(cluster.running.values().map(|(_, it)| it.partitions.clone()));
        assert!(shares.len() == tasks as usize && shares.iter().all(|it| !it.is_empty()));
        assert!(shares.into_iter().flatten().eq(0..7));
        assert!(cluster.calls.is_empty());
    }
}

#[test]
fn a_manager_that_breaks_the_rules_fails_its_job() {
    let cases = [
        (Some(0), 0, 0, "asked for 0 tasks"),
        (Some(8), 0, 0, "asked for 8 tasks"),
        (Some(2), 0, 3, "released tasks 0..3 of 2"),
        (None, 2, 1, "released tasks 2..1 of 7"),
    ];
    for (parallelism, start, end, cause) in cases {
        let mut cluster = managed();
        order(&mut cluster, parallelism, start, end);
        assert!(cluster.failure().message.contains(cause), "{}", cluster.failure());
        assert_eq!(cluster.failure().context, ["the manager of vertex `v1`"]);
    }
}

#[test]
fn parallelism_cannot_change_once_a_task_is_released() {
    let mut cluster = managed();
    cluster.succeed_vertex(0);
    order(&mut cluster, None, 0, 1);
    order(&mut cluster, Some(3), 0, 3);
    assert!(cluster.failure().message.contains("a parallelism that is fixed"));
}

#[test]
fn holding_tasks_back_with_nothing_to_wait_for_fails_the_job() {
    let mut cluster = managed();
    cluster.succeed_vertex(0);
    (0..2).for_each(|_| order(&mut cluster, None, 0, 2));
    cluster.succeed_vertex(1);
    (0..2).for_each(|_| order(&mut cluster, None, 0, 2));
    assert!(cluster.failure().message.contains("holds back 5 of 7 tasks"));
}

#[test]
fn a_later_am_keeps_what_the_manager_decided() {
    let mut before = managed();
    order(&mut before, Some(4), 2, 4);
    let mut after = before.restart(&[9]);
    after.answer_all("setup");
    let ManagerView { parallelism, resizable, released, .. } = view(&after);
    assert_eq!((parallelism, resizable, released), (4, false, 2));
    assert_eq!(after.attempts()[3..], [attempt(1, 2, 1), attempt(1, 3, 1)]);
}
