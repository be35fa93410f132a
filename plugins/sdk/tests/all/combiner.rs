use heddle::testing::Harness;
use heddle::{Combiner, FromTask, Max, Raw, Result, Task};
use std::collections::BTreeMap;

heddle::plugin! { map_keyed sum, map_keyed sum_in_little_memory, map_keyed greatest, map mean }

fn sum(key: Raw, value: u64, out: &mut Combiner<u64>) -> Result {
    out.add(key, value);
    Ok(())
}

struct Little(Combiner<u64>);

impl FromTask for Little {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self(task.combiner().with_memory(10_000)))
    }
}

fn sum_in_little_memory(key: Raw, value: u64, out: &mut Little) -> Result {
    sum(key, value, &mut out.0)
}

fn greatest(key: (i32, &str), value: f64, out: &mut Combiner<f64, Max>) -> Result {
    out.add(key, value);
    Ok(())
}

fn mean(number: i64, out: &mut Combiner<(i64, u32)>) -> Result {
    out.add(number % 2, (number, 1));
    Ok(())
}

/// Skewed keys on both sides of the inline limit, many differing only in trailing zeros.
fn skewed_records() -> Vec<(Vec<u8>, u64)> {
    let mut random = fastrand::Rng::with_seed(1);
    let record = |_| {
        let mut key = (random.u16(..) >> random.u32(4..16)).to_le_bytes().to_vec();
        key.resize([0, 1, 2, 3, 8, 9, 15, 16, 17, 32, 50][random.usize(..11)], 0);
        if random.bool() {
            key.reverse();
        }
        (key, random.u64(..1000))
    };
    (0..40_000).map(record).collect()
}

fn totals(records: &[(Vec<u8>, u64)]) -> BTreeMap<&[u8], u64> {
    let mut totals = BTreeMap::new();
    for (key, value) in records {
        *totals.entry(&key[..]).or_default() += value;
    }
    totals
}

fn combined(processor: &str, records: &[(Vec<u8>, u64)]) -> Vec<(Vec<u8>, u64)> {
    let mut task = Harness::new(PLUGIN).records("in", records.to_vec());
    task.process(processor).unwrap();
    task.emitted("output").unwrap()
}

#[test]
fn each_key_is_sent_once_while_memory_lasts() {
    let records = skewed_records();
    let sent = combined("sum", &records);
    assert_eq!(totals(&sent), totals(&records));
    assert_eq!(sent.len(), totals(&records).len());
}

#[test]
fn a_full_combiner_sends_partial_totals() {
    let records = skewed_records();
    let sent = combined("sum_in_little_memory", &records);
    assert_eq!(totals(&sent), totals(&records));
    assert!((totals(&records).len() + 1..records.len()).contains(&sent.len()));
}

#[test]
fn a_rerun_sends_the_same_records_in_the_same_order() {
    let records = skewed_records();
    let run = || combined("sum_in_little_memory", &records);
    assert_eq!(run(), run());
}

#[test]
fn keys_and_values_can_be_typed() -> Result {
    let records = [((-1, "a"), 1.5), ((2, "b"), 0.0), ((-1, "a"), 7.0), ((-1, "a"), 2.0)];
    let mut task = Harness::new(PLUGIN).records("in", records);
    task.process("greatest")?;
    assert_eq!(task.emitted::<(i32, &str), f64>("output")?, [((-1, "a"), 7.0), ((2, "b"), 0.0)]);

    let mut task = Harness::new(PLUGIN).records("in", (1..=5).map(|number| ((), number)));
    task.process("mean")?;
    assert_eq!(task.emitted::<u8, (i64, u32)>("output")?, [(1, (9, 3)), (0, (6, 2))]);
    Ok(())
}

#[test]
#[should_panic = "does not fit in u64"]
fn a_sum_never_wraps() {
    combined("sum", &[(Vec::new(), u64::MAX), (Vec::new(), 1)]);
}

#[test]
fn the_default_size_follows_the_memory_limit() -> Result {
    let records = (0..2).flat_map(|_| 0..50_000_u32).map(|key| (key, 1_u64));
    for (limit, holds_all) in [(2_u64 << 20, false), (4 << 30, true)] {
        let mut task = Harness::new(PLUGIN).fact("memory", limit).records("in", records.clone());
        task.process("sum")?;
        let sent = task.emitted::<u32, u64>("output")?;
        assert_eq!(sent.len() == 50_000, holds_all);
        assert_eq!(sent.iter().map(|(_, total)| total).sum::<u64>(), 100_000);
    }
    Ok(())
}
