use super::cluster::*;

fn parallelism(cluster: &Cluster) -> Vec<u32> {
    cluster.status().vertices.iter().map(|vertex| vertex.parallelism.unwrap()).collect()
}

fn succeed_with_samples(cluster: &mut Cluster, id: AttemptId, samples: Vec<KeySample>) {
    cluster.succeed_with(id, |produced| produced.edges[0].samples = samples);
}

fn samples(weighted: &[(&str, u64)]) -> Vec<KeySample> {
    weighted.iter().map(|&(key, weight)| KeySample { key: key.into(), weight }).collect()
}

/// Where each running task's keys start. The ranges must cover every key once.
fn starts(cluster: &Cluster) -> Vec<Vec<u8>> {
    let ranges: Vec<_> = cluster.running.values().map(|(_, launch)| launch.keys.clone()).collect();
    assert!(ranges[0].start.is_empty() && ranges.last().unwrap().end.is_none());
    for pair in ranges.windows(2) {
        assert!(pair[0].start <= pair[1].start && pair[0].end.as_ref() == Some(&pair[1].start));
    }
    ranges.into_iter().map(|range| range.start).collect()
}

fn starts_from(weighted: Vec<KeySample>, tasks: u32) -> Vec<Vec<u8>> {
    let mut cluster =
        Cluster::running(&[tasks], Plan::new().vertex(1).vertex(tasks).reads(0, Route::Range));
    succeed_with_samples(&mut cluster, attempt(0, 0, 0), weighted);
    starts(&cluster)
}

#[test]
fn parallelism_comes_from_splits_forward_edges_the_plan_or_the_cluster() {
    let plan = Plan::new().source().vertex(None).reads(0, Route::Forward).vertex(7).vertex(None);
    let mut cluster = Cluster::running(&[2, 3], plan);
    assert_eq!(
        *cluster.calls.values().next().unwrap().1,
        Call::Initialize { vertex: 0, slots: 5, events: Vec::new(), again: false }
    );
    cluster.answer("initialize 0", Ok(tasks(4)));
    assert_eq!(parallelism(&cluster), [4, 4, 7, 5]);
}

#[test]
fn forward_edges_that_disagree_fail_the_job() {
    let plan = Plan::new()
        .vertex(2)
        .vertex(3)
        .vertex(None)
        .reads(0, Route::Forward)
        .reads(1, Route::Forward);
    let cluster = Cluster::running(&[1], plan);
    assert_eq!((cluster.state(), cluster.failure().code), (State::Failed, Code::BAD_JOB));
}

#[test]
fn a_launch_describes_both_sides_of_the_task() {
    let plan = Plan::new().vertex(3).source().reads(0, Route::Hash);
    let plan = plan.vertex(4).reads(1, Route::RoundRobin).vertex(5).reads(1, Route::Range);
    let mut cluster = Cluster::running(&[2], plan);
    assert_eq!(cluster.attempts(), [], "a hash producer must know its consumer's parallelism");
    cluster.answer("initialize 1", Ok(tasks(2)));
    cluster.succeed_vertex(0);
    let launch = cluster.launch_of(attempt(1, 1, 0));
    assert_eq!(
        (launch.parallelism, &launch.producers[..], &launch.consumers[..]),
        (2, &[3][..], &[4, 1][..])
    );
    assert_eq!((launch.splits[0].to_string(), launch.fence.epoch), ("split 1".into(), 1));
}

#[test]
fn the_consumer_of_an_empty_input_still_runs_unless_it_is_forward() {
    let plan =
        Plan::new().source().vertex(None).reads(0, Route::Forward).vertex(1).reads(1, Route::Hash);
    let mut cluster = Cluster::running(&[1], plan);
    cluster.answer("initialize 0", Ok(tasks(0)));
    assert_eq!(parallelism(&cluster), [0, 0, 1]);
    assert_eq!(cluster.launch_of(attempt(2, 0, 0)).producers, [0]);
}

#[test]
fn an_empty_input_gets_a_task_where_shuffled_records_would_be_lost() {
    let direct = Plan::new().vertex(1).source().reads(0, Route::Hash);
    let forwarded =
        Plan::new().vertex(1).source().vertex(None).reads(1, Route::Forward).reads(0, Route::Hash);
    for plan in [direct, forwarded] {
        let mut cluster = Cluster::running(&[1], plan);
        cluster.answer("initialize 1", Ok(tasks(0)));
        assert!(parallelism(&cluster).iter().all(|&tasks| tasks == 1));
        cluster.finish();
        assert_eq!(cluster.state(), State::Succeeded);
    }
}

#[test]
fn a_worker_hears_open_first_release_when_the_edge_is_read_and_close_last() {
    let mut cluster =
        Cluster::running(&[1], Plan::new().vertex(1).vertex(2).reads(0, Route::Hash).vertex(1));
    cluster.finish();
    let kinds = cluster.messages(|it| Some(format!("{it:?}").split(['(', ' ']).next()?.to_owned()));
    assert_eq!(
        kinds,
        ["OpenJob", "Launch", "Locations", "Launch", "Launch", "Launch", "Release", "CloseJob"]
    );
}

#[test]
fn range_edges_share_bounds_that_follow_weight_and_outlast_a_rerun() {
    let plan =
        Plan::new().vertex(1).vertex(1).vertex(3).reads(0, Route::Range).reads(1, Route::Range);
    let mut cluster = Cluster::running(&[3], plan);
    succeed_with_samples(&mut cluster, attempt(0, 0, 0), samples(&[("a", 5), ("c", 5), ("e", 5)]));
    succeed_with_samples(
        &mut cluster,
        attempt(1, 0, 0),
        samples(&[("b", 5), ("d", 5), ("x", 25), ("y", 25)]),
    );
    assert_eq!(starts(&cluster), [&b""[..], b"x", b"y"]);

    let lost = Outcome::InputLost { producer: attempt(1, 0, 0), certain: true, failure: boom() };
    cluster.end(attempt(2, 0, 0), lost);
    cluster.obey_kills();
    succeed_with_samples(&mut cluster, attempt(1, 0, 1), samples(&[("0", 1_000), ("1", 1_000)]));
    assert_eq!(starts(&cluster), [&b""[..], b"x", b"y"]);
}

#[test]
fn ranges_cover_every_key_whatever_the_samples() {
    let cases: [&[(&str, u64)]; 5] = [
        &[],
        &[("k", 1)],
        &[("k", 9), ("k", 9), ("", 0)],
        &[("z", u64::MAX), ("a", u64::MAX), ("m", u64::MAX)],
        &[("a", 1_000), ("b", 1)],
    ];
    for case in cases {
        for tasks in [1, 2, 7] {
            assert_eq!(starts_from(samples(case), tasks).len(), tasks as usize, "{case:?}");
        }
    }
}

#[test]
fn bounds_stay_even_when_samples_are_thinned() {
    let mut keys: Vec<u32> = (0..200_000).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    let samples = keys.iter().map(|key| KeySample { key: key.to_be_bytes().into(), weight: 10 });
    for (task, start) in (0..).zip(starts_from(samples.collect(), 10)).skip(1) {
        let start = u32::from_be_bytes(start.try_into().unwrap());
        assert!(start.abs_diff(task * 20_000) < 100, "task {task} starts at {start}");
    }
}
