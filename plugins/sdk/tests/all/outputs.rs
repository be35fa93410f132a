use heddle::testing::Harness;
use heddle::{FromTask, Output, Result, Task, text};

heddle::plugin! { map copy, map parse, map route, map odd_and_even }

fn copy(line: &str, out: &mut Output) -> Result {
    out.emit(line.len(), line);
    Ok(())
}

fn parse(line: &str, out: &mut Output) -> Result {
    match line.parse::<u64>() {
        Ok(number) => out.emit(line, number),
        Err(_) => out.emit(line, line),
    }
    Ok(())
}

fn route(line: &[u8], out: &mut Output) -> Result {
    out.emit_to(text::parse_u64(line)? as u32 % out.partitions(), (), line);
    Ok(())
}

struct Sides([Output; 2]);

impl FromTask for Sides {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self([task.output_named("even")?, task.output_named("odd")?]))
    }
}

fn odd_and_even(line: &[u8], Sides(sides): &mut Sides) -> Result {
    let number = text::parse_u64(line)?;
    sides[number as usize % 2].emit(number, ());
    Ok(())
}

fn reading(text: &str) -> Harness {
    Harness::new(PLUGIN).lines("input", text)
}

#[test]
fn every_output_gets_every_record_across_many_batches() -> Result {
    let lines: Vec<_> = (0..3000).map(|number| format!("{number:0$}", number % 200)).collect();
    let mut task = reading(&lines.join("\n")).output("next", "hash", 1);
    task.process("copy")?;
    let expected: Vec<_> = lines.iter().map(|line| (line.len(), line.as_str())).collect();
    assert_eq!(task.emitted::<usize, &str>("output")?, expected);
    assert_eq!(task.emitted::<usize, &str>("next")?, expected);
    Ok(())
}

#[test]
fn named_outputs_get_only_their_own() -> Result {
    let mut task = reading("1\n2\n3").output("odd", "hash", 1).output("even", "sink", 1);
    task.process("odd_and_even")?;
    assert_eq!(task.emitted::<u8, ()>("odd")?, [(1, ()), (3, ())]);
    assert_eq!(task.emitted::<u8, ()>("even")?, [(2, ())]);
    assert_eq!(task.emitted::<u8, ()>("output")?, []);
    Ok(())
}

#[test]
fn a_plugin_can_choose_each_records_task() -> Result {
    let mut task = reading("4\n5\n6").output("next", "plugin", 3);
    task.process("route")?;
    assert_eq!(task.partitions("next")?, [1, 2, 0]);
    Ok(())
}

#[test]
fn a_file_takes_a_change_of_type() -> Result {
    let mut task = reading("1\nwarp\n2");
    task.process("parse")?;
    let records = task.emitted::<&str, serde_json::Value>("output")?;
    assert_eq!(records, [("1", 1.into()), ("warp", "warp".into()), ("2", 2.into())]);
    Ok(())
}

#[test]
fn errors_name_the_cause() {
    let cases = [
        (
            reading("1\nwarp").output("next", "hash", 1),
            "parse",
            "from (bytes, u64) to (bytes, bytes)",
        ),
        (reading("1").output("next", "plugin", 2), "copy", "records need `emit_to`"),
        (reading("1"), "route", "`emit_to` needs an edge"),
        (reading("1"), "odd_and_even", "output named `even`"),
        (reading("1\n2 x"), "route", r#"(at the record "2 x")"#),
    ];
    for (mut task, processor, expected) in cases {
        let message = task.process(processor).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
