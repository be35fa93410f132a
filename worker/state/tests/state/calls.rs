//! Invalid calls, limits, and showing a key.

use super::*;
use heddle_proto::Code;
use heddle_proto::batch::Column;
use heddle_state::{Clock, NEVER};

fn cells(encoding: Encoding, cells: &[&[u8]]) -> ColumnBuf {
    let mut column = ColumnBuf::new(encoding);
    cells.iter().for_each(|cell| column.push(cell));
    column
}

#[test]
fn an_invalid_call_is_named_and_changes_nothing() {
    let rig = Rig::new(ROOMY, 2);
    let mut task = rig.store.fresh(&rig.folder, KeyGroups::of_task(0, 2, 2));
    task.open(table("t")).unwrap().unwrap();
    let key = |group| (0u8..).map(|it| [it]).find(|it| heddle_state::key_group(it, 2) == group);
    let (mine, other) = (key(0).unwrap(), key(1).unwrap());
    let (one, two, mixed) = (column([mine]), column([mine, mine]), column([mine, other]));
    let (long, huge) = (column([vec![0; 60 << 10]]), column([vec![0; (64 << 20) + 1]]));
    let (one, two, mixed) = (one.view(), two.view(), mixed.view());
    let cases = [
        (task.put(0, mixed, two, two, &[NEVER; 2], 1), "belongs to another task"),
        (task.put(1, one, one, one, &[NEVER], 1), "has not opened"),
        (task.put(0, two, one, two, &[NEVER; 2], 1), "2 keys but 1 subkeys"),
        (task.put(0, two, two, two, &[NEVER], 1), "2 keys but 1 times"),
        (task.put(0, one, one, Column::unit(1), &[NEVER], 1), "unit values"),
        (task.put(0, one, long.view(), one, &[NEVER], 1), "60 KiB"),
        (task.put(0, one, one, huge.view(), &[NEVER], 1), "64 MiB"),
        (task.set_timers(Clock::Event, mixed, two, &[1, 2]), "belongs to another task"),
        (task.clear(0, mixed), "belongs to another task"),
        (task.scan(0, &other, b"", 1, 1).map(drop), "belongs to another task"),
        (Clock::from_code(2).map(drop), "clock 2"),
    ];
    for (result, expected) in cases {
        let failure = result.unwrap_err();
        assert!(
            failure.code == Code::BROKEN_CONTRACT && failure.message.contains(expected),
            "{failure}"
        );
    }
    assert!(task.is_empty(0).unwrap() && task.earliest_timer(Clock::Event).is_none());
    let opened = (0..).take_while(|number| task.open(table(&format!("{number}"))).is_ok());
    assert_eq!(opened.count(), 255);
}

#[test]
fn an_answer_stops_early_but_never_at_none() {
    let mut task = Rig::new(ROOMY, 1).task();
    put(&mut task, 0..2, &vec![1; 17 << 20], NEVER);
    let keys = column([0u64, 1].map(u64::to_be_bytes));
    assert_eq!(task.get(0, keys.view(), column([b""; 2]).view(), 1).unwrap().expires_at, [NEVER]);
}

#[test]
fn a_key_with_many_entries_is_cleared_whole() {
    for budget in [ROOMY, 1 << 20] {
        let rig = Rig::new(budget, 1);
        let (mut task, count) = (rig.task(), 10_000);
        let (keys, subkeys) =
            (column(vec![b"k"; count]), column((0..count).map(usize::to_be_bytes)));
        task.put(0, keys.view(), subkeys.view(), keys.view(), &vec![NEVER; count], 1).unwrap();
        assert!(task.show("k", 1).unwrap().unwrap().ends_with(r#""...":"..."}}"#));
        task.clear(0, column([b"k"]).view()).unwrap();
        assert_eq!(task.show("k", 1).unwrap().unwrap(), "{}");
    }
}

#[test]
fn restored_state_of_another_type_is_refused() {
    let mut rig = Rig::new(ROOMY, 8);
    let (mut task, one) = (rig.task(), column([b"k"]));
    task.set_timers(Clock::Event, one.view(), one.view(), &[1]).unwrap();
    let saved = rig.checkpoint(&mut task, 1);
    let mut task = rig.restore(&saved).unwrap().0;
    let refusal = task.open(Table { values: Encoding::U64, ..table("t") }).unwrap().unwrap_err();
    assert!(refusal.contains("saved as a `map` with bytes keys"), "{refusal}");
    let failure = task.set_timers(Clock::Event, Column::unit(1), one.view(), &[1]).unwrap_err();
    assert_eq!(failure.code, Code::STATE_MISMATCH);
    rig.key_groups = 16;
    let failure = rig.restore(&saved).err().unwrap();
    assert!(failure.code == Code::STATE_MISMATCH && failure.fatal, "{failure}");
}

#[test]
fn a_key_is_shown_by_its_owner_in_each_tables_own_terms() {
    use Encoding::{Bytes, I64, MsgPack, Ordered, U64, Unit};
    let rig = Rig::new(ROOMY, 2);
    let key = cells(Ordered, &[b"\x1a\x01\x2c"]);
    let owner = heddle_state::key_group(key.view().data(), 2);
    let mut tasks =
        [owner, 1 - owner].map(|task| rig.store.fresh(&rig.folder, KeyGroups::of_task(task, 2, 2)));
    let tables = [
        ("value", cells(Unit, &[b""]), cells(MsgPack, &[b"\x81\xa1n\x02"]), NEVER),
        ("list", cells(Bytes, &[b"0"]), cells(I64, &[&[0xff; 8]]), NEVER),
        ("map", cells(Ordered, &[b"\x19\x07"]), cells(Bytes, &[b"x"]), NEVER),
        ("expired", cells(Unit, &[b""]), cells(U64, &[&[0; 8]]), 5),
    ];
    for (kind, subkeys, values, at) in tables {
        let (subkeys, values) = (subkeys.view(), values.view());
        let made = Table {
            kind: kind.into(),
            keys: Ordered,
            subkeys: subkeys.encoding(),
            values: values.encoding(),
            ..table(kind)
        };
        let [number, _] = tasks.each_mut().map(|task| task.open(made.clone()).unwrap().unwrap());
        tasks[0].put(number, key.view(), subkeys, values, &[at], 1).unwrap();
    }
    let expected = r#"{"value":{"n":2},"list":[-1],"map":{"7":"x"}}"#;
    assert_eq!(tasks.map(|task| task.show("300", 5).unwrap()), [Some(expected.into()), None]);
}
