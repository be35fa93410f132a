use super::cluster::*;
use heddle_proto::tenancy::Quotas;

/// Lets all that runs succeed after this long. Returns how many attempts that was.
fn round(cluster: &mut Cluster, ms: u64) -> usize {
    cluster.now_ms += ms;
    let running = cluster.attempts();
    running.iter().for_each(|&id| cluster.succeed(id));
    running.len()
}

/// With a convoy of four in its one slot.
fn under_way(plan: Plan) -> Cluster {
    let mut cluster = Cluster::running(&[1], plan);
    assert_eq!([(); 2].map(|()| round(&mut cluster, 0)), [1, 2]);
    cluster
}

#[test]
fn short_tasks_share_a_slot_in_growing_convoys_and_the_last_go_alone() {
    let mut cluster = Cluster::running(&[1], Plan::new().vertex(2_000));
    let sizes = std::iter::repeat_with(|| round(&mut cluster, 1)).take_while(|&size| size > 0);
    let sizes = Vec::from_iter(sizes);
    assert_eq!(sizes[..8], [1, 2, 4, 8, 16, 32, 64, 64]);
    assert_eq!(sizes[sizes.len() - 16..], [1; 16]);
    assert_eq!((sizes.iter().sum::<usize>(), cluster.state()), (2_000, State::Succeeded));
}

#[test]
fn tasks_that_take_their_time_get_a_slot_each_even_after_short_ones() {
    let mut cluster = under_way(Plan::new().vertex(2_000));
    assert_eq!([(); 3].map(|()| round(&mut cluster, 50)), [4, 1, 1]);
}

#[test]
fn a_convoy_holds_one_slot_until_its_last_attempt_has_ended() {
    let mut cluster = under_way(Plan::new().vertex(2_000));
    let convoy = cluster.attempts();
    let numbers = Vec::from_iter(convoy.iter().map(|&id| cluster.launch_of(id).convoy));
    assert!(numbers[0].is_some() && numbers == [numbers[0]; 4]);
    cluster.succeed(convoy[0]);
    cluster.fail(convoy[3]);
    cluster.end(convoy[1], Outcome::Killed);
    assert_eq!((cluster.attempts(), cluster.busy_slots()), (vec![convoy[2]], 1));
    cluster.succeed(convoy[2]);
    assert_eq!(cluster.attempts(), [attempt(0, 6, 1)], "a retry goes first, and alone");
}

#[test]
fn attempts_behind_a_long_one_go_to_other_slots_at_no_cost() {
    let mut cluster = under_way(Plan::new().vertex(2_000).max_attempts(1));
    let convoy = cluster.attempts();
    convoy[1..].iter().for_each(|&id| cluster.end(id, Outcome::Returned));
    let other = cluster.join(1);
    assert_eq!(cluster.worker_of(AttemptId { number: 1, ..convoy[1] }), other);
    cluster.finish();
    assert_eq!(cluster.state(), State::Succeeded);
}

#[test]
fn a_convoy_takes_no_task_that_would_rather_run_elsewhere() {
    let mut cluster = Cluster::running(&[1], Plan::new().source());
    let hosts = [["host0"; 5], ["elsewhere"; 5]].concat().repeat(20);
    cluster.answer("initialize 0", Ok(tasks_on(&hosts)));
    assert_eq!([(); 3].map(|()| round(&mut cluster, 0)), [1, 2, 2]);
}

#[test]
fn a_slot_that_is_taken_back_loses_its_whole_convoy_and_counts_once() {
    let quotas = |slots| Quotas { slots: Some(slots), ..Quotas::default() };
    let mut cluster = Cluster::running(&[3], Plan::new().vertex(2_000).of("acme", quotas(3)));
    (0..4).for_each(|_| _ = round(&mut cluster, 0));
    assert!(cluster.attempts().len() > 9);
    cluster.push(Input::Quotas { tenant: "acme".into(), quotas: quotas(1) });
    cluster.obey_kills();
    assert_eq!(cluster.busy_slots(), 1);
}
