use heddle::testing::Harness;
use heddle::{Group, Input, Output, Processor, Result, Task, Values};

heddle::plugin! { reduce sum, reduce first, map_keyed pass, processor zip = Zip, processor twice = Twice }

fn sum(key: i32, values: Values<u64>, out: &mut Output) -> Result {
    out.emit(key, values.sum::<u64>());
    Ok(())
}

fn first(key: i32, mut values: Values<u64>, out: &mut Output) -> Result {
    out.emit(key, values.next());
    Ok(())
}

fn pass(key: i32, value: u64, out: &mut Output) -> Result {
    out.emit(key, value);
    Ok(())
}

/// Reads two inputs in step.
struct Zip([Input; 2], Output);

impl Processor for Zip {
    fn open(task: &Task) -> Result<Self> {
        Ok(Self([task.input("left")?, task.input("right")?], task.output()))
    }

    fn group(&mut self, group: Group) -> Result {
        let [left, right] = self.0.map(|input| group.values_from::<u64>(input));
        self.1.emit(group.key::<i32>()?, left.zip(right).collect::<Vec<_>>());
        Ok(())
    }
}

struct Twice;

impl Processor for Twice {
    fn open(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    fn group(&mut self, group: Group) -> Result {
        assert!(group.values::<u64>().count_remaining() > group.values::<u64>().count_remaining());
        Ok(())
    }
}

/// Key 0 is large on both sides, -5 on the right only, and the others are on one side.
fn two_inputs() -> Harness {
    let left = (1..=10_u64).map(|value| (0, value)).chain([(7, 70), (-5, 1)]);
    let right = (1..=9_u64).flat_map(|value| [(0, value * 100), (-5, value)]).chain([(3, 30)]);
    Harness::new(PLUGIN).sorted("left", left).sorted("right", right)
}

#[test]
fn a_reducer_sees_every_value_of_every_input() -> Result {
    let mut task = two_inputs();
    task.process("sum")?;
    assert_eq!(task.emitted::<i32, u64>("output")?, [(-5, 46), (0, 4555), (3, 30), (7, 70)]);
    Ok(())
}

#[test]
fn unread_values_do_not_reach_the_next_key() -> Result {
    let mut task = two_inputs();
    task.process("first")?;
    assert_eq!(task.emitted::<i32, u64>("output")?, [(-5, 1), (0, 1), (3, 30), (7, 70)]);
    Ok(())
}

#[test]
fn two_large_sides_stream_together() -> Result {
    let mut task = two_inputs();
    task.process("zip")?;
    let pairs = (1..=9).map(|value| (value, value * 100)).collect();
    assert_eq!(
        task.emitted::<i32, Vec<(u64, u64)>>("output")?,
        [(-5, vec![(1, 1)]), (0, pairs), (3, vec![]), (7, vec![])]
    );
    Ok(())
}

#[test]
fn a_mapper_gets_sorted_input_record_by_record() -> Result {
    let mut task = two_inputs();
    task.process("pass")?;
    let records = task.emitted::<i32, u64>("output")?;
    assert!(records.is_sorted_by_key(|record| record.0));
    assert_eq!((records.len(), records.iter().map(|record| record.1).sum()), (31, 4701));
    Ok(())
}

#[test]
fn misuse_fails_the_task_for_good() {
    let new = || Harness::new(PLUGIN);
    let cases = [
        (new().sorted("in", [(1, "text")]), "sum", "encoding `bytes` as `u64`"),
        (new().sorted("in", [("text", 1)]), "sum", "a key of encoding `bytes` as `i32`"),
        (new().records("in", [(1, 1)]), "sum", "`sorted = true`"),
        (new().sorted("in", [(1, 1)]).lines("more", ""), "sum", "`more` is not sorted"),
        (new().sorted("left", [(1, 1)]), "zip", "input named `right`, but the vertex has `left`"),
        (new().sorted("left", [(1, 1)]).lines("right", ""), "zip", "needs `sorted = true`"),
        (two_inputs(), "twice", "only once"),
        (new(), "summ", "no processor named `summ`"),
    ];
    for (mut task, processor, expected) in cases {
        let error = task.process(processor).unwrap_err();
        assert!(error.is_fatal() && error.to_string().contains(expected), "{error}");
    }
}

#[test]
#[should_panic(expected = "the sum does not fit in u64")]
fn a_sum_never_wraps() {
    Harness::new(PLUGIN).sorted("in", [(1, u64::MAX), (1, 1)]).process("sum").ok();
}
