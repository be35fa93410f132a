use super::*;
use crate::StoreLocation;
use heddle_proto::status::{JobStatus, State};

fn memory() -> Store {
    Store::open(&StoreLocation::Memory).unwrap()
}

async fn open(store: &Store) -> (Journal, Vec<Fact>) {
    Journal::open(store.clone()).await.unwrap()
}

async fn refusal(store: &Store) -> String {
    Journal::open(store.clone()).await.err().expect("the journal was accepted").message
}

async fn compact(journal: &mut Journal) {
    journal.snapshot().await.unwrap();
    journal.finish_tidying().await;
}

fn committed(job: u64) -> Fact {
    Fact::Committed { job: JobId(job), output: 0 }
}

fn transitions(count: u64) -> Vec<Transition> {
    let transition = |id| Transition {
        id,
        cause: None,
        at_ms: id,
        entity: "job".into(),
        event: "start".into(),
        from: "new".into(),
        to: "running".into(),
        detail: None,
    };
    (0..count).map(transition).collect()
}

fn ended(job: u64, transition_count: u64) -> Fact {
    let status = JobStatus {
        id: JobId(job),
        name: "job".into(),
        state: State::Succeeded,
        submitted_at_ms: 1,
        ended_at_ms: Some(2),
        waiting_for: None,
        failure: None,
        vertices: Vec::new(),
        outputs: Vec::new(),
    };
    Fact::Ended { token: 0, status: status.into(), transitions: transitions(transition_count) }
}

#[tokio::test]
async fn each_start_has_a_higher_epoch_and_the_facts_that_still_matter() {
    for with_snapshot in [false, true] {
        let store = memory();
        let (mut first, facts) = open(&store).await;
        assert_eq!((first.epoch(), facts), (1, vec![]));
        first.append(vec![committed(3), committed(2), ended(4, 1), committed(1)]).await.unwrap();
        first.forget(JobId(4));
        first.append(vec![ended(2, 3)]).await.unwrap();
        if with_snapshot {
            compact(&mut first).await;
        }
        for epoch in [2, 3] {
            let (next, facts) = open(&store).await;
            assert_eq!(
                (next.epoch(), facts),
                (epoch, vec![committed(3), committed(1), ended(2, 3)])
            );
        }
    }
}

#[tokio::test]
async fn a_replaced_am_cannot_write_even_after_old_segments_are_deleted() {
    let store = memory();
    let (mut frozen, _) = open(&store).await;
    frozen.append(vec![committed(1)]).await.unwrap();
    for _ in 0..3 {
        compact(&mut open(&store).await.0).await;
    }
    assert!(frozen.check_leading().await.is_err());
    let failure = frozen.append(vec![committed(2)]).await.unwrap_err();
    assert!(failure.message.starts_with("another AM has taken over"), "{failure}");
    assert_eq!(open(&store).await.1, [committed(1)]);
}

#[tokio::test]
async fn an_am_that_froze_while_starting_does_not_lead_from_a_gap() {
    let store = memory();
    let (mut leader, _) = open(&store).await;
    let mut frozen = Journal::recover(store.clone()).await.unwrap();
    leader.append(vec![committed(1)]).await.unwrap();
    compact(&mut leader).await;
    assert!(frozen.begin_epoch().await.is_err());
    leader.append(vec![committed(2)]).await.unwrap();
    assert_eq!(open(&store).await.1, [committed(1), committed(2)]);
}

#[tokio::test]
async fn the_store_stops_growing_when_jobs_are_forgotten() {
    let store = memory();
    let (mut journal, _) = open(&store).await;
    let jobs = 2 * SNAPSHOT_SEGMENTS + 10;
    for job in 0..jobs {
        journal.append(vec![ended(job, if job % 500 == 0 { 1_000 } else { 1 })]).await.unwrap();
        journal.snapshot_if_due().await.unwrap();
        journal.forget(JobId(job));
    }
    journal.finish_tidying().await;
    assert!(segment_numbers(&store).await.unwrap().len() < 20);
    assert_eq!(store.list(SET_ASIDE).await.unwrap(), []);
    assert_eq!(open(&store).await.1, [ended(jobs - 1, 1)]);
}

#[tokio::test]
async fn long_histories_are_kept_beside_the_journal() {
    let store = memory();
    let (mut journal, _) = open(&store).await;
    journal.append(vec![ended(1, 5_000)]).await.unwrap();
    compact(&mut journal).await;
    assert_eq!(open(&store).await.1, [ended(1, 0)]);
    assert_eq!(read_set_aside(&store, JobId(1)).await.unwrap(), transitions(5_000));
}

#[tokio::test]
async fn any_damage_stops_recovery_and_names_the_file() {
    let store = memory();
    open(&store).await.0.append(vec![ended(1, 1)]).await.unwrap();
    let path = segment_path(2);
    let good = store.read(&path).await.unwrap().unwrap();
    for position in 0..good.len() {
        let mut flipped = good.to_vec();
        flipped[position] ^= 1;
        for bad in [flipped, good[..position].to_vec()] {
            store.write(&path, bad).await.unwrap();
            assert!(refusal(&store).await.contains(path.as_ref()), "byte {position}");
        }
    }
    assert_eq!(segment_numbers(&store).await.unwrap(), [1, 2]);
}

#[tokio::test]
async fn an_unknown_version_a_renamed_segment_and_a_gap_are_told_apart() {
    let store = memory();
    open(&store).await.0.append(vec![committed(1)]).await.unwrap();
    let good = store.read(&segment_path(2)).await.unwrap().unwrap().to_vec();
    let mut newer = good.clone();
    newer[8] = 9;
    store.write(&segment_path(3), newer).await.unwrap();
    assert!(refusal(&store).await.contains("it has format version 9."));
    store.write(&segment_path(3), good).await.unwrap();
    assert!(refusal(&store).await.ends_with("it holds segment 2"));
    store.discard(&segment_path(3)).await;
    store.discard(&segment_path(1)).await;
    assert!(refusal(&store).await.ends_with("01: it is missing from the journal"));
}
