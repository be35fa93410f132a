use heddle::testing::{Harness, Step};
use heddle::{Clock, FromTask, ListState, MapState, Output, Raw, Record, Result, StreamProcessor};
use heddle::{Task, Timer, Timers, ValueState, Window, WindowProcessor, Windows};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

heddle::plugin! { windows sums = Sums, stream script = Script }

struct Sums(Output);

impl WindowProcessor for Sums {
    type Total = u64;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        let config: BTreeMap<String, u64> = heddle::config()?;
        let [gap, size, every] =
            ["gap", "size", "every"].map(|key| config.get(key).copied().map(Duration::from_millis));
        let sliding = size.zip(every).map(|(size, every)| Windows::Sliding { size, every });
        Ok((Self(task.output()), gap.map(Windows::Sessions).or(sliding).unwrap()))
    }

    fn add(&self, total: &mut u64, record: Record) -> Result {
        self.merge(total, record.value()?)
    }

    fn merge(&self, total: &mut u64, later: u64) -> Result {
        *total += later;
        Ok(())
    }

    fn complete(&mut self, key: Raw, window: Window, total: u64) -> Result {
        self.0.emit(key, (window.start, window.end, total));
        Ok(())
    }
}

/// Obeys each record's order for its key.
#[derive(Default, Serialize, Deserialize)]
struct Script {
    records: u64,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Add(u64),
    Clear,
    Show,
    Set(i64),
    Cancel(i64),
}

struct Tools {
    sum: ValueState<u64>,
    list: ListState<u64>,
    map: MapState<u64, u64>,
    timers: Timers,
    out: Output,
}

const LIFETIME: Duration = Duration::from_millis(100);

impl FromTask for Tools {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self {
            sum: task.value_state("sum")?.expiring(LIFETIME),
            list: task.list_state("list")?.expiring(LIFETIME),
            map: task.map_state("map")?.expiring(LIFETIME),
            timers: task.timers(),
            out: task.output(),
        })
    }
}

impl StreamProcessor for Script {
    type Tools = Tools;

    fn record(&mut self, record: Record, tools: &mut Tools) -> Result {
        let key: u64 = record.key()?;
        self.records += 1;
        match record.value()? {
            Order::Add(number) => {
                tools.sum.update(key, |sum| *sum += number)?;
                tools.list.push(key, number)?;
                tools.map.update(key, &number, |count| *count += 1)
            }
            Order::Clear => {
                tools.sum.take(key)?;
                tools.list.clear(key)?;
                tools.map.clear(key)
            }
            Order::Show => {
                let list: Vec<_> = tools.list.items(key)?.collect::<Result<_>>()?;
                let map: BTreeMap<_, _> = tools.map.entries(key)?.collect::<Result<_>>()?;
                tools.out.emit(key, format!("{:?} {list:?} {map:?}", tools.sum.get(key)?));
                Ok(())
            }
            Order::Set(time) => tools.timers.set(Clock::Event, key, time, &[]),
            Order::Cancel(time) => tools.timers.cancel(Clock::Event, key, time, &[]),
        }
    }

    fn timer(&mut self, timer: Timer, tools: &mut Tools) -> Result {
        let key: u64 = timer.key()?;
        tools.out.emit(key, format!("{} after {} records", timer.time(), self.records));
        tools.timers.cancel(Clock::Event, key, timer.time() + 1, &[])
    }
}

fn order(key: u64, order: Order) -> Step {
    Step::record("in", 0, key, order)
}

fn said(mut task: Harness, steps: impl IntoIterator<Item = Step>) -> Result<Vec<String>> {
    task.stream("script", steps)?;
    Ok(task.emitted::<u64, String>("output")?.into_iter().map(|(_, text)| text).collect())
}

#[test]
fn state_agrees_with_a_model_through_restarts_and_a_cache_that_overflows() -> Result {
    for memory in [1 << 14, 1 << 30] {
        let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::<_, Vec<u64>>::new());
        let (mut steps, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..4_000 {
            let (key, number) = (random.u64(..30), random.u64(..20));
            let list = model.entry(key).or_default();
            steps.push(match random.u8(..100) {
                0 => Step::restart(),
                1..4 => {
                    list.clear();
                    order(key, Order::Clear)
                }
                4..15 => {
                    let mut map = BTreeMap::<_, u64>::new();
                    list.iter().for_each(|number| *map.entry(number).or_default() += 1);
                    let sum = list.iter().copied().reduce(|sum, number| sum + number);
                    expected.push(format!("{sum:?} {list:?} {map:?}"));
                    order(key, Order::Show)
                }
                _ => {
                    list.push(number);
                    order(key, Order::Add(number))
                }
            });
        }
        assert_eq!(said(Harness::new(PLUGIN).fact("memory", memory), steps)?, expected);
    }
    Ok(())
}

#[test]
fn each_entry_expires_after_its_own_last_write() -> Result {
    let (add, show) = (|number| order(1, Order::Add(number)), || order(1, Order::Show));
    let steps = [add(1), Step::now(60), add(2), Step::restart(), Step::now(101), show()];
    let said = said(Harness::new(PLUGIN), steps.into_iter().chain([Step::now(160), show()]))?;
    assert_eq!(said, ["Some(3) [2] {2: 1}", "None [] {}"]);
    Ok(())
}

#[test]
fn timers_fire_once_in_order_unless_cancelled_even_by_the_one_before() -> Result {
    let orders = [30, 10, 10, 11, 20, 40].map(Order::Set).into_iter().chain([Order::Cancel(20)]);
    let rest = [Step::restart(), Step::watermark(30), order(1, Order::Clear)];
    let said = said(Harness::new(PLUGIN), orders.map(|it| order(1, it)).chain(rest))?;
    assert_eq!(said, ["10 after 7 records", "30 after 7 records", "40 after 8 records"]);
    Ok(())
}

/// Seeded records, up to 20 ms out of order, and the windows that they give with restarts between.
#[expect(clippy::type_complexity, reason = "two lists of plain tuples")]
fn windowed(
    config: &str,
    memory: u64,
) -> Result<(Vec<(u64, i64, u64)>, Vec<(u64, (i64, i64, u64))>)> {
    let (mut random, mut records, mut steps) =
        (fastrand::Rng::with_seed(2), Vec::new(), Vec::new());
    for now in -500..500 {
        let (key, time, number) = (random.u64(..5), now + random.i64(0..20), random.u64(1..100));
        records.push((key, time, number));
        steps.extend([Step::watermark(now), Step::record("in", time, key, number)]);
        steps.extend((random.u8(..50) == 0).then(Step::restart));
        steps.extend((random.u8(..8) == 0).then(Step::checkpoint));
    }
    let mut task = Harness::new(PLUGIN).config(config).fact("memory", memory);
    task.stream("sums", steps)?;
    assert_eq!(task.state_entries("windows") + task.state_entries("sessions"), 0);
    let mut closed = task.emitted("output")?;
    closed.sort_unstable();
    records.sort_unstable();
    Ok((records, closed))
}

#[test]
fn sliding_windows_hold_each_record_that_falls_in_them() -> Result {
    let shapes = [(10, 10), (30, 10), (25, 10)];
    // The less memory holds only a few totals.
    for ((size, every), memory) in shapes.into_iter().flat_map(|it| [(it, 1 << 12), (it, 1 << 30)])
    {
        let config = format!(r#"{{"size": {size}, "every": {every}}}"#);
        let (records, closed) = windowed(&config, memory)?;
        let mut sums = BTreeMap::<_, u64>::new();
        for (key, time, number) in records {
            let starts = (time - size + 1..=time).filter(|start| start % every == 0);
            starts.for_each(|start| *sums.entry((key, start)).or_default() += number);
        }
        let expected =
            sums.into_iter().map(|((key, start), sum)| (key, (start, start + size, sum)));
        assert_eq!(closed, Vec::from_iter(expected));
    }
    Ok(())
}

#[test]
fn many_windows_close_once_and_in_order_whether_restored_checkpointed_or_new() -> Result {
    let keys = Vec::from_iter((0..5_000).map(|key| format!("{key:0>width$}", width = key % 30)));
    let all = |time| keys.iter().map(move |key| Step::record("in", time, key, 1_u64));
    let steps = (all(0).chain([Step::restart()]).chain(all(0)).chain(all(10)))
        .chain([Step::checkpoint()])
        .chain(all(10).step_by(3).chain([Step::checkpoint()]).chain(all(20)));
    let mut task = Harness::new(PLUGIN).config(r#"{"size": 10, "every": 10}"#);
    task.stream("sums", steps)?;
    let mut closed = task.emitted::<String, (i64, i64, u64)>("output")?;
    assert!(closed.is_sorted_by_key(|(_, (start, ..))| *start));
    let windows = |(at, key): (usize, &String)| {
        [(0, 10, 2), (10, 20, 1 + u64::from(at % 3 == 0)), (20, 30, 1)].map(|it| (key.clone(), it))
    };
    let mut expected = Vec::from_iter(keys.iter().enumerate().flat_map(windows));
    closed.sort_unstable();
    expected.sort_unstable();
    assert_eq!((closed, task.state_entries("windows")), (expected, 0));
    Ok(())
}

#[test]
fn thousands_of_windows_can_be_open_at_once() -> Result {
    let times = (0..2).flat_map(|_| (0..3_000).map(|step| step * 7 % 3_000));
    let mut task = Harness::new(PLUGIN).config(r#"{"size": 1, "every": 1}"#);
    task.stream("sums", times.map(|time| Step::record("in", time, 1_u64, 1_u64)))?;
    let expected = Vec::from_iter((0..3_000).map(|start| (1, (start, start + 1, 2))));
    assert_eq!(task.emitted::<u64, (i64, i64, u64)>("output")?, expected);
    Ok(())
}

#[test]
fn sessions_grow_together_whatever_the_order_of_their_records() -> Result {
    let (records, closed) = windowed(r#"{"gap": 7}"#, 1 << 30)?;
    let sessions = records.chunk_by(|one, next| one.0 == next.0 && next.1 - one.1 < 7).map(|run| {
        let (&(key, start, _), end) = (&run[0], run[run.len() - 1].1 + 7);
        (key, (start, end, run.iter().map(|record| record.2).sum()))
    });
    assert_eq!(closed, Vec::from_iter(sessions));
    Ok(())
}

#[test]
fn a_record_is_late_only_if_all_its_windows_have_closed() -> Result {
    let task = Harness::new(PLUGIN).config(r#"{"size": 20, "every": 10}"#);
    let mut task = task.output("output", "hash", 1).output("late", "hash", 1);
    let record = |time, number: u64| Step::record("in", time, 1_u64, number);
    task.stream("sums", [Step::watermark(20), record(15, 1), record(9, 2)])?;
    assert_eq!(task.emitted::<u64, (i64, i64, u64)>("output")?, [(1, (10, 30, 1))]);
    assert_eq!(task.emitted::<u64, u64>("late")?, [(1, 2)]);
    assert_eq!((task.counter("late records"), task.times("output")?), (Some(1), vec![29]));
    Ok(())
}
