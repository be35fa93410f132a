use crate::PLUGIN;
use heddle::Result;
use heddle::testing::Harness;

fn reading(text: &str, config: &str) -> Harness {
    Harness::new(PLUGIN).lines("input", text).config(config)
}

#[test]
fn filter_keeps_what_passes_every_test() -> Result {
    let cases: [(_, &[_]); 3] = [
        (r#"{"contains":"e"}"#, &["weft", "reed"]),
        (r#"{"prefix":"w","suffix":"p"}"#, &["warp"]),
        (r#"{"prefix":"w","invert":true}"#, &["reed"]),
    ];
    for (config, kept) in cases {
        let mut task = reading("warp\nweft\nreed", config);
        task.process("filter")?;
        let lines: Vec<_> = task.emitted::<(), &str>("output")?.iter().map(|line| line.1).collect();
        assert_eq!(lines, kept, "{config}");
    }
    let task = Harness::new(PLUGIN).records("in", [("warp", 1), ("reed", 2)]);
    let mut task = task.config(r#"{"on":"key","prefix":"r"}"#);
    task.process("filter")?;
    assert_eq!(task.emitted::<&str, u8>("output")?, [("reed", 2)]);
    Ok(())
}

#[test]
fn key_picks_fields() -> Result {
    let cases = [
        (r#"{"field":2}"#, ("c", "a,b  c")),
        (r#"{"field":2,"value":1,"separator":","}"#, ("b  c", "a")),
    ];
    for (config, record) in cases {
        let mut task = reading("a,b  c\n\n", config);
        task.process("key")?;
        assert_eq!(task.emitted::<&str, &str>("output")?, [record]);
        assert_eq!(task.counter("blank lines skipped"), Some(1));
    }
    let mut task = reading("a b", "{}");
    task.process("key")?;
    assert_eq!(task.emitted::<&str, ()>("output")?, [("a b", ())]);
    Ok(())
}

#[test]
fn key_reads_quoted_fields_and_rows_of_empty_ones() -> Result {
    let cases = [
        (r#""Hill, Ada",NO"#, r#"",""#, ("Hill, Ada", "NO")),
        (r#""a ""b""","",c"#, r#"",""#, (r#"a "b""#, "")),
        (r#"5" reed;"x""#, r#"";""#, (r#"5" reed"#, "x")),
        (r#""a,b""#, r#"",","quotes":false"#, (r#""a"#, r#"b""#)),
        ("\"a\tb", r#""\t""#, ("\"a", "b")),
        ("\"a\tb\"\tc", r#""\t","quotes":true"#, ("a\tb", "c")),
        ("\t\n \n", r#""\t""#, ("", "")),
    ];
    for (text, separator, record) in cases {
        let mut task =
            reading(text, &format!(r#"{{"field":1,"value":2,"separator":{separator}}}"#));
        task.process("key")?;
        assert_eq!(task.emitted::<&str, &str>("output")?, [record], "{text}");
    }
    Ok(())
}

#[test]
fn count_gives_one_number_a_key_from_any_mix_of_inputs() -> Result {
    let mut task = reading("a\nb\nc", "{}");
    task.process("count")?;
    assert_eq!(task.emitted::<(), u64>("output")?, [((), 3)]);

    let mut task =
        Harness::new(PLUGIN).sorted("in", [("b", 1.5); 9].into_iter().chain([("a", 0.0)]));
    task.process("count")?;
    assert_eq!(task.emitted::<&str, u64>("output")?, [("a", 1), ("b", 9)]);

    let mut task = task.records("more", [("a", ())]);
    task.process("count")?;
    assert_eq!(task.emitted::<&str, u64>("output")?, [("a", 2), ("b", 9)]);
    Ok(())
}

#[test]
fn sum_adds_numbers_and_text() -> Result {
    let task = Harness::new(PLUGIN).sorted("text", [("a", " -7"), ("a", "2")]);
    let mut task = task.sorted("numbers", [("a", 1_u64)]);
    task.process("sum")?;
    assert_eq!(task.emitted::<&str, i64>("output")?, [("a", -4)]);

    let mut task = reading("1.5\n2", r#"{"float":true}"#);
    task.process("sum")?;
    assert_eq!(task.emitted::<(), f64>("output")?, [((), 3.5)]);
    Ok(())
}

#[test]
fn mistakes_say_what_to_change() {
    let cases = [
        (reading("a", "{}"), "filter", "needs `contains`"),
        (reading("a", r#"{"field":2}"#), "key", "no field 2"),
        (reading("a", r#"{"field":0}"#), "key", "at `field`"),
        (reading("a,\"b\nc\"", r#"{"field":1,"separator":","}"#), "key", "is not closed"),
        (reading("\"a\"b", r#"{"field":1,"separator":","}"#), "key", "`quotes = false`"),
        (reading("a", r#"{"field":1,"quotes":true}"#), "key", "needs a `separator`"),
        (reading("a", r#"{"field":1}"#), "pass", "unknown field `field`"),
        (reading("1.5", "{}"), "sum", "`float = true`"),
        (Harness::new(PLUGIN).sorted("in", [((), i64::MAX); 2]), "sum", "does not fit"),
    ];
    for (mut task, processor, expected) in cases {
        let message = task.process(processor).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
