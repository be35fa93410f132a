use super::*;
use crate::StoreLocation;
use crate::lease::{Lease, Moment};
use heddle_am_core::{Config, Core, Effect, Input, RequestId, Step};
use heddle_proto::BlobHash;
use heddle_proto::JobId;
use heddle_proto::plan::{CommitMode, GuestLimits, JobPlan, PluginUse, VertexPlan};
use heddle_proto::status::{self, JobStatus, Transition};
use segment::path;
use std::cell::Cell;
use std::time::Duration;

fn memory() -> Store {
    Store::open(&StoreLocation::Memory).unwrap()
}

async fn read(store: &Store) -> Result<Journal, Failure> {
    let mut journal = Journal::new(store.clone(), getrandom::u64().unwrap());
    journal.catch_up().await.map(|()| journal)
}

async fn open(store: &Store) -> Journal {
    let mut journal = read(store).await.unwrap();
    assert!(journal.open_epoch(journal.epoch() + 1, Terms::default()).await.unwrap());
    journal
}

/// Leaves the store as an AM would that died just after it had written `facts`.
pub(crate) async fn leave(store: &Store, facts: Vec<Fact>) {
    open(store).await.append(facts).await.unwrap();
}

async fn refusal(store: &Store) -> String {
    read(store).await.err().expect("the journal was accepted").message
}

async fn compact(journal: &mut Journal) {
    journal.snapshot().await.unwrap();
    journal.finish_tidying().await;
}

async fn numbers(store: &Store) -> Vec<u64> {
    segment::numbers(store).await.unwrap()
}

fn plan() -> Arc<JobPlan> {
    let processor = PluginUse {
        plugin: "test".into(),
        component: BlobHash::of(b""),
        offer: "any".into(),
        config: "{}".into(),
        limits: GuestLimits::DEFAULT,
    };
    let vertex = VertexPlan {
        name: "work".into(),
        processor,
        parallelism: Some(1),
        input: None,
        sinks: Vec::new(),
        max_attempts: 1,
        policy: Default::default(),
        manager: None,
        topics: Vec::new(),
        asynchrony: None,
    };
    Arc::new(JobPlan {
        name: "job".into(),
        vertices: vec![vertex],
        edges: Vec::new(),
        outputs: Vec::new(),
        side_files: Default::default(),
        s3: Default::default(),
        owner: None,
        commit: CommitMode::Job,
        sync: true,
        stream: None,
        http: Default::default(),
        secrets: Default::default(),
        policy: Default::default(),
    })
}

pub(crate) fn submitted(job: u64) -> Fact {
    Fact::Submitted { job: JobId(job), token: job.into(), at_ms: 1, plan: plan(), origin: None }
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
        tenant: None,
        state: status::State::Succeeded,
        submitted_at_ms: 1,
        ended_at_ms: Some(2),
        waiting_for: None,
        failure: None,
        vertices: Vec::new(),
        outputs: Vec::new(),
        priority: 0,
        version: 0,
        restarts: 0,
        entered_at_ms: Default::default(),
        causes: Vec::new(),
        blacklisted: Vec::new(),
        stream: None,
    };
    let transitions = transitions(transition_count);
    let (attempts, checkpoints) = (Vec::new(), Vec::new());
    Fact::Ended {
        token: job.into(),
        status: status.into(),
        transitions,
        attempts,
        checkpoints,
        profile: None,
    }
}

/// Every way to flip a bit in one byte of a file, or to cut it short.
fn damaged(good: &[u8]) -> impl Iterator<Item = Bytes> {
    (0..good.len()).flat_map(|position| {
        let mut flipped = good.to_vec();
        flipped[position] ^= 1;
        [flipped.into(), good[..position].to_vec().into()]
    })
}

#[tokio::test]
async fn each_start_has_a_higher_epoch_and_the_facts_that_still_matter() {
    for with_snapshot in [false, true] {
        let store = memory();
        let mut first = open(&store).await;
        assert_eq!((first.epoch(), first.facts()), (1, vec![]));
        first.append(vec![submitted(3), submitted(2), ended(4, 1), submitted(1)]).await.unwrap();
        first.append(vec![Fact::Deleted { job: JobId(4) }, ended(2, 3)]).await.unwrap();
        if with_snapshot {
            compact(&mut first).await;
        }
        for epoch in [2, 3] {
            let next = open(&store).await;
            assert_eq!(next.epoch(), epoch);
            assert_eq!(next.facts(), [submitted(3), ended(2, 0), submitted(1)]);
        }
        assert_eq!(History::read(&store, JobId(2)).await.unwrap().transitions, transitions(3));
    }
}

#[tokio::test]
async fn a_standby_catches_up_across_a_snapshot() {
    let store = memory();
    let mut leader = open(&store).await;
    leader.append(vec![submitted(1), ended(2, 0)]).await.unwrap();
    let mut standby = read(&store).await.unwrap();
    leader.append(vec![Fact::Deleted { job: JobId(2) }]).await.unwrap();
    compact(&mut leader).await;
    leader.append(vec![submitted(3)]).await.unwrap();
    standby.catch_up().await.unwrap();
    assert_eq!(standby.facts(), [submitted(1), submitted(3)]);
}

#[tokio::test]
async fn a_replaced_am_cannot_write_even_after_old_segments_are_deleted() {
    let store = memory();
    let mut frozen = open(&store).await;
    frozen.append(vec![submitted(1)]).await.unwrap();
    frozen.lookout().check_next().await.unwrap();
    for _ in 0..3 {
        compact(&mut open(&store).await).await;
    }
    assert!(frozen.lookout().check_next().await.is_err());
    let failure = frozen.append(vec![submitted(2)]).await.unwrap_err();
    assert!(failure.message.starts_with("another AM has taken over"), "{failure}");
    assert_eq!(open(&store).await.facts(), [submitted(1)]);
}

#[tokio::test]
async fn an_am_frozen_for_longer_than_openings_are_spared_sees_past_the_gap() {
    let store = memory();
    let mut frozen = open(&store).await;
    compact(&mut open(&store).await).await;
    store.discard(&path(frozen.next())).await;
    assert!(frozen.lookout().check_all().await.is_err());
    // It froze between its last look and this write, which nobody will ever read.
    frozen.append(vec![submitted(1)]).await.unwrap();
    assert!(frozen.lookout().check_all().await.is_err());
    assert_eq!(open(&store).await.facts(), []);
}

#[tokio::test]
async fn an_am_that_froze_while_starting_does_not_lead_from_a_gap() {
    let store = memory();
    let mut leader = open(&store).await;
    let mut frozen = read(&store).await.unwrap();
    leader.append(vec![submitted(1)]).await.unwrap();
    compact(&mut leader).await;
    assert!(!frozen.open_epoch(2, Terms::default()).await.unwrap());
    leader.append(vec![submitted(2)]).await.unwrap();
    assert_eq!(open(&store).await.facts(), [submitted(1), submitted(2)]);
}

#[tokio::test]
async fn the_store_stops_growing_when_jobs_are_forgotten() {
    let store = memory();
    let mut journal = open(&store).await;
    for job in 1..2 * SNAPSHOT_SEGMENTS + 10 {
        journal.append(vec![ended(job, 1), Fact::Deleted { job: JobId(job - 1) }]).await.unwrap();
        if journal.is_snapshot_due() {
            compact(&mut journal).await;
        }
    }
    assert!(numbers(&store).await.len() < 25);
    assert!(history::list(&store).await.unwrap().len() < 25);
    assert_eq!(open(&store).await.facts(), [ended(2 * SNAPSHOT_SEGMENTS + 9, 0)]);
}

#[tokio::test]
async fn a_torn_tail_is_skipped_and_what_later_ams_write_is_read() {
    let sample = memory();
    open(&sample).await.append(vec![submitted(2)]).await.unwrap();
    for torn in damaged(&sample.read(&path(2)).await.unwrap().unwrap()) {
        let store = memory();
        open(&store).await.append(vec![submitted(1)]).await.unwrap();
        store.write(&path(3), torn).await.unwrap();
        open(&store).await.append(vec![submitted(3)]).await.unwrap();
        assert_eq!(open(&store).await.facts(), [submitted(1), submitted(3)]);
    }
}

#[tokio::test]
async fn damage_before_the_tail_stops_recovery_and_names_the_file() {
    let store = memory();
    let mut journal = open(&store).await;
    journal.append(vec![ended(1, 1)]).await.unwrap();
    journal.append(Vec::new()).await.unwrap();
    for bad in damaged(&store.read(&path(2)).await.unwrap().unwrap()) {
        store.write(&path(2), bad).await.unwrap();
        assert!(refusal(&store).await.ends_with(&format!("{}: it is damaged", path(2))));
    }
    assert_eq!(numbers(&store).await, [1, 2, 3]);
}

#[tokio::test]
async fn an_unknown_version_a_renamed_segment_and_a_gap_are_told_apart() {
    let store = memory();
    open(&store).await.append(vec![submitted(1)]).await.unwrap();
    let good = store.read(&path(2)).await.unwrap().unwrap();
    store.write(&path(3), crate::sealed::tests::with_version(&good, 9)).await.unwrap();
    assert!(refusal(&store).await.contains("it has format version 9,"));
    store.write(&path(3), good).await.unwrap();
    assert!(refusal(&store).await.ends_with("it holds segment 2"));
    store.discard(&path(3)).await;
    store.discard(&path(1)).await;
    assert!(refusal(&store).await.ends_with("01: it is missing from the journal"));
}

#[tokio::test]
async fn facts_share_a_segment_and_none_that_is_confirmed_is_in_the_last() {
    let (core, job) = (Core::new(Config::default(), []), JobId(1));
    core.push(Input::Submit { request: RequestId(0), job, token: 1, plan: plan() });
    let (queue, queued) = tokio::sync::mpsc::unbounded_channel();
    for effect in core.run_all(|| 1) {
        if let Effect::Journal { fact, receipt } = effect {
            queue.send(Write::Fact(fact, receipt)).unwrap();
        }
    }
    for attempt in 0..1_000 {
        let step = Step::Started { task: 0, attempt, at_ms: 1 };
        queue.send(Write::Fact(Fact::Vertex { job, vertex: 0, step }, None)).unwrap();
    }
    drop(queue);

    let (store, lease) = (memory(), Lease::new(Duration::from_secs(600)));
    lease.renew(Moment::now());
    let journal = open(&store).await;
    let (next, confirmed_at) = (journal.next.clone(), Cell::new(0));
    let confirm = |_| confirmed_at.set(next.load(Ordering::SeqCst) - 1);
    write_queued(journal, queued, &lease, confirm).await.unwrap();
    assert_eq!((numbers(&store).await, confirmed_at.get()), (vec![1, 2, 3], 3));
    store.write(&path(3), Bytes::new()).await.unwrap();
    assert_eq!(open(&store).await.facts()[0], submitted(1));
}

#[tokio::test]
async fn a_segment_with_a_plan_that_fails_its_check_is_refused() {
    let (store, mut fact) = (memory(), submitted(1));
    let mut journal = open(&store).await;
    if let Fact::Submitted { plan, .. } = &mut fact {
        Arc::make_mut(plan).vertices[0].parallelism = Some(0);
    }
    journal.append(vec![fact]).await.unwrap();
    assert!(refusal(&store).await.ends_with("it does not hold what its name says"));
}

#[test]
fn a_segment_is_laid_out_as_documented() {
    let (header, facts) = ((1, 0, 0, 0, ((0, 0), (0, 0)), "Batch"), vec![submitted(1)]);
    let mut file = b"HEDLJRNL\x02\0\0\0".to_vec();
    rmp_serde::encode::write(&mut file, &(header, &facts)).unwrap();
    file.extend(xxhash_rust::xxh3::xxh3_64(&file).to_le_bytes());
    assert_eq!(facts_in_segment(&file, 1), Some(facts));
}
