use super::cluster::*;
use std::ops::Range;

fn shrinking(producers: u32, partitions: u32) -> Plan {
    Plan::shuffle(producers, partitions).with(|policy| policy.task_bytes = Some(100))
}

fn write(cluster: &mut Cluster, task: u32, bytes: u64) {
    cluster.succeed_with(attempt(0, task, 0), |produced| produced.edges[0].bytes = bytes);
}

fn shares(cluster: &Cluster, vertex: u32) -> Vec<Range<u32>> {
    let launches = cluster.running.iter().filter(|(id, _)| id.task.vertex == vertex);
    launches.map(|(_, (_, launch))| launch.partitions.clone()).collect()
}

#[test]
fn a_vertex_shrinks_by_merging_adjacent_partitions_and_the_last_takes_the_remainder() {
    let whole = Vec::from_iter((0..10).map(|task| task..task + 1));
    let cases = [
        (0, Vec::from_iter(Some(0..10))),
        (300, vec![0..3, 3..6, 6..9, 9..10]),
        (600, whole.clone()),
        (u64::MAX, whole),
    ];
    for (bytes, expected) in cases {
        let mut cluster = Cluster::running(&[10], shrinking(1, 10));
        assert_eq!(cluster.launch_of(attempt(0, 0, 0)).consumers, [10]);
        write(&mut cluster, 0, bytes);
        assert_eq!(shares(&cluster, 1), expected, "{bytes} bytes");
    }
}

#[test]
fn the_resize_waits_for_one_tasks_worth_or_the_end_of_slow_start_and_then_stands() {
    for (bytes, decided_after, tasks) in [(100, 2, 8), (40, 3, 4), (1, 6, 1)] {
        let mut cluster = Cluster::running(&[8], shrinking(8, 16));
        for task in 0..8 {
            let parallelism = cluster.status().vertices[1].parallelism;
            assert_eq!(parallelism, (task >= decided_after).then_some(tasks), "{bytes} bytes");
            write(&mut cluster, task, if task < decided_after { bytes } else { 1 << 30 });
        }
    }
}

#[test]
fn a_forward_consumer_shrinks_with_its_producer_and_merges_its_own_partitions_alike() {
    let plan = shrinking(1, 4).vertex(None).reads(0, Route::Hash).reads(1, Route::Forward);
    let mut cluster = Cluster::running(&[4], plan);
    assert_eq!(cluster.launch_of(attempt(0, 0, 0)).consumers, [4, 4]);
    write(&mut cluster, 0, 200);
    cluster.succeed_vertex(1);
    assert_eq!(shares(&cluster, 2), [0..2, 2..4]);
}

#[test]
fn an_initializer_waits_for_its_senders_and_gets_their_winners_events_in_order() {
    let mut cluster = Cluster::running(&[2], Plan::new().vertex(2).source().after(0));
    for task in [1, 0] {
        assert!(cluster.calls.is_empty());
        cluster.succeed_with(attempt(0, task, 0), |it| it.events = vec![vec![task as u8]]);
    }
    let events = (0..2).map(|task| InputEvent { vertex: 0, task, payload: vec![task as u8] });
    let call = Call::Initialize { vertex: 1, slots: 2, events: events.collect(), again: false };
    assert_eq!(*cluster.calls.values().next().unwrap().1, call);
}

#[test]
fn too_many_events_for_one_initializer_fail_the_job() {
    let mut cluster = Cluster::running(&[40], Plan::new().vertex(40).source().after(0));
    for task in 0..40 {
        cluster.succeed_with(attempt(0, task, 0), |it| it.events = vec![vec![0; 1_000_000]]);
    }
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::LIMIT));
}

#[test]
fn an_input_that_waits_for_its_own_producer_deals_its_splits_among_fixed_partitions() {
    for (listed, expected) in [(0, vec![(0, 0..2)]), (5, vec![(3, 0..1), (2, 1..2)])] {
        let plan = Plan::new().vertex(1).source().after(0).reads(0, Route::Hash);
        let mut cluster = Cluster::running(&[2], plan);
        cluster.succeed_vertex(0);
        cluster.answer("initialize 1", Ok(tasks(listed)));
        let launches =
            cluster.running.values().map(|(_, it)| (it.splits.len(), it.partitions.clone()));
        assert_eq!(Vec::from_iter(launches), expected);
    }
}
