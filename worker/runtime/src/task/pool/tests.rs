use super::*;
use heddle_proto::batch::Encodings;

const NUMBERS: Encodings = (Encoding::U64, Encoding::U64);
const LATER: Duration = Duration::from_secs(86_400);

fn numbers(records: impl IntoIterator<Item = (u64, u64)>) -> BatchBuf {
    let mut batch = BatchBuf::new(NUMBERS);
    records.into_iter().for_each(|(key, it)| batch.push(&key.to_le_bytes(), &it.to_le_bytes()));
    batch
}

fn values(batch: &BatchBuf) -> Vec<u64> {
    batch.view().values().cells().map(|it| u64::from_le_bytes(it.try_into().unwrap())).collect()
}

fn failure() -> Failure {
    Failure::new(Code::PLUGIN_FAILED, "failed")
}

impl Pool {
    /// With so many records received, each its own key.
    fn with(policy: AsyncPolicy, records: u64) -> Self {
        let mut pool = Self::new(policy, false);
        pool.receive(0, (None, None), numbers((0..records).map(|it| (it, it))).view(), &[]);
        pool
    }

    /// Gives each try that begins, with its record's value.
    fn begin(&mut self) -> Vec<(u64, u64)> {
        self.admit();
        let starts = std::iter::from_fn(|| self.start(Instant::now()));
        starts.flat_map(|start| start.tries.into_iter().zip(values(&start.records))).collect()
    }

    fn emit(&mut self, value: u64) -> Result<bool, Failure> {
        let records = numbers([(0, value)]);
        self.hold(0, Emitted { records: records.view(), partitions: None, times: None })
    }

    fn output(&mut self) -> Vec<u64> {
        self.released.drain(..).flat_map(|held| values(&held.records)).collect()
    }
}

/// Each record emits its own number twice, perhaps in tries that then fail or time out.
fn run_at_random(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (max_concurrency, ordered, keyed) = (random.u32(1..12), random.bool(), random.bool());
    let policy = AsyncPolicy { max_concurrency, ordered, retries: u32::MAX, ..Default::default() };
    let keys = Vec::from_iter((0..random.usize(1..100)).map(|_| random.u64(..6)));
    let mut pool = Pool::new(policy, false);
    keyed.then(|| pool.separate_keys().unwrap());
    let (mut received, mut trying, mut output) = (0, Vec::new(), Vec::new());
    let (mut begun, mut completed) = (BTreeSet::new(), Vec::new());
    let (mut asked, mut granted, mut prefix) = (BTreeSet::new(), 0, 0);

    let mut later = Instant::now();

    while completed.len() < keys.len() {
        if pool.room() > 0 {
            let end = keys.len().min(received + random.usize(1..30));
            pool.receive(
                0,
                (None, None),
                numbers((received..end).map(|it| (keys[it], it as u64))).view(),
                &[],
            );
            received = end;
        }
        pool.is_held = random.u8(..8) == 0;
        for (id, record) in pool.begin() {
            let of_key = (0..record).filter(|&it| keys[it as usize] == keys[record as usize]);
            assert!(!keyed || of_key.into_iter().all(|it| completed.contains(&it)), "seed {seed}");
            begun.insert(record);
            trying.push((id, record));
        }
        assert!(begun.len() <= max_concurrency as usize, "seed {seed}: too many are pending");

        if trying.is_empty() || random.u8(..40) == 0 {
            later += LATER;
            let abandoned = pool.expire(later).unwrap();
            assert_eq!(abandoned.len(), std::mem::take(&mut trying).len(), "seed {seed}");
        } else {
            let (id, record) = trying.swap_remove(random.usize(..trying.len()));
            let (asks, succeeds) = (random.u8(..10) == 0, random.u8(..5) > 0);
            pool.enter(id).unwrap();
            assert_eq!([pool.emit(record), pool.emit(record)], [Ok(true), Ok(true)]);
            asks.then(|| pool.ask(Wish::Commit).unwrap());
            pool.complete(id, if succeeds { Ok(()) } else { Err(failure()) }).unwrap();
            if succeeds {
                begun.remove(&record);
                completed.push(record);
                asked.extend(asks.then_some(record));
            }
        }

        output.extend(pool.output());
        prefix += (prefix as u64..).take_while(|record| completed.contains(record)).count();
        let expected = if ordered { Vec::from_iter(0..prefix as u64) } else { completed.clone() };
        assert!(
            output.iter().eq(expected.iter().flat_map(|it| [it, it])),
            "seed {seed}: {output:?}"
        );
        // The watermark behind N records is N.
        let watermark = pool.delay(Some(received as i64)).unwrap_or(0);
        assert!(watermark <= prefix as i64, "seed {seed}: a watermark has overtaken a record");
        assert_eq!(pool.is_empty(), prefix == received, "seed {seed}");
        granted += pool.take_wishes().len();
        assert!(granted <= asked.range(..prefix as u64).count(), "seed {seed}: an early commit");
    }
    assert_eq!(pool.delay(None), Some(keys.len() as i64), "seed {seed}");
    assert_eq!(granted == 0, asked.is_empty(), "seed {seed}");
    assert_eq!((pool.held_bytes, pool.slots_taken, pool.next_alarm()), (0, 0, None));
}

#[test]
fn any_order_of_completions_keeps_the_bound_and_the_order() {
    (0..200).for_each(run_at_random);
}

#[test]
fn every_slot_is_used_and_with_one_each_record_waits_for_the_one_before() {
    for max_concurrency in [1, 5] {
        let mut pool = Pool::with(AsyncPolicy { max_concurrency, ..Default::default() }, 20);
        let first = pool.begin();
        assert_eq!((first.len(), pool.begin().len()), (max_concurrency as usize, 0));
        pool.complete(first.last().unwrap().0, Ok(())).unwrap();
        assert_eq!(pool.begin()[0].1, u64::from(max_concurrency));
    }
}

#[test]
fn a_try_that_is_over_can_neither_complete_again_nor_emit() {
    let mut pool = Pool::with(AsyncPolicy::default(), 2);
    let (id, _) = pool.begin()[0];
    pool.enter(id).unwrap();
    pool.complete(id, Ok(())).unwrap();
    let refusals = [
        pool.complete(id, Ok(())),
        pool.complete(id, Err(failure())),
        pool.emit(0).map(drop),
        pool.enter(id),
    ];
    for refusal in refusals.map(Result::unwrap_err) {
        assert_eq!((refusal.code, refusal.fatal), (Code::BROKEN_CONTRACT, true));
    }
}

#[test]
fn a_record_that_has_used_its_tries_fails_the_task_and_keeps_its_place() {
    let policy = AsyncPolicy { retries: 1, ordered: false, ..Default::default() };
    let mut pool = Pool::with(policy, 2);
    let tries = pool.begin();
    pool.complete(tries[1].0, Ok(())).unwrap();
    pool.complete(tries[0].0, Err(failure())).unwrap();
    assert_eq!(pool.begin(), [], "it rests first");
    pool.expire(Instant::now() + LATER).unwrap();
    assert_eq!(pool.begin().len(), 1);
    let failure = pool.expire(Instant::now() + LATER).unwrap_err();
    assert_eq!((failure.code, &failure.context[0][..]), (Code::TIMED_OUT, "the last of 2 tries"));
    assert!(!pool.is_empty() && pool.delay(Some(1)).is_none());
}

#[test]
fn the_rest_after_a_failure_doubles_up_to_its_limit() {
    let policy =
        AsyncPolicy { retries: 9, backoff_ms: 100, max_backoff_ms: 500, ..Default::default() };
    let (mut pool, now) = (Pool::with(policy, 1), Instant::now());
    for longest in [100, 200, 400, 500, 500].map(Duration::from_millis) {
        let (id, _) = pool.begin()[0];
        pool.end_try(id, Err(failure()), now).unwrap();
        let until = pool.next_alarm().unwrap();
        assert!((longest / 2..=longest).contains(&(until - now)), "{:?}", until - now);
        pool.expire(until).unwrap();
    }
}
