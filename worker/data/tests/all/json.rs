use crate::support::Sample;
use serde_json::Value;

fn read(line: &str) -> String {
    Sample::new("a.jsonl", line).all().concat()
}

#[test]
fn every_split_and_buffer_gives_each_object_once() {
    let text = "\u{feff}{\"\u{e9}\": [1, {}]}\r\n\n  \n[1]\n\u{feff}{\"a\":\"\\n\\ud83e\\uddf5\"}";
    Sample::new("a.ndjson", text).always_gives(&[
        "{\"\u{e9}\":[1,{}]}",
        r#"!line 4: the JSON has "[1]" where it needs an object"#,
        "{\"a\":\"\\n\u{1f9f5}\"}",
    ]);
}

#[test]
fn no_number_loses_a_digit() {
    for number in [
        "-9223372036854775808",
        "18446744073709551615",
        "123456789012345678901234567890123456789012",
        "0.1",
        "2.2250738585072014e-308",
        "-12345678901234567890.123456789",
    ] {
        let line = format!(r#"{{"n":{number}}}"#);
        assert_eq!(read(&line), line);
    }
    assert!(read(r#"{"n":1e999}"#).starts_with('!'));
}

#[test]
fn a_line_is_read_just_where_serde_json_reads_it() {
    let items = Vec::from_iter((0..17).map(|it| format!("\"k{it}\":{it}"))).join(",");
    let whole =
        format!(r#"{{"a":[-1.5e+2,0,true,null,[]],"b\t":{{"c":"\u00e9\"x"}},"d":{{{items}}}}}"#);
    let (mut random, mut lines) = (fastrand::Rng::with_seed(5), vec![whole.clone()]);
    for _ in 0..3_000 {
        let (mut line, at) = (whole.clone(), random.usize(1..whole.len()));
        let edit = ["", ",", ":", "\"", "\\", "0", "-", ".", "e", "]", "}", " ", "\t", "["]
            [random.usize(..14)];
        line.replace_range(at..at + random.usize(..2), edit);
        lines.push(line);
    }
    let read = Sample::new("a.jsonl", lines.join("\n")).all();
    assert_eq!(read.len(), lines.len());
    for (line, read) in lines.iter().zip(read) {
        let [ours, theirs] = [&read, line].map(|it| serde_json::from_str::<Value>(it).ok());
        assert_eq!(ours, theirs, "{line}");
    }
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth: usize| format!("{{\"a\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(read(&nested(127)), nested(127));
    assert_eq!(read(&nested(1_000_000)), "!line 1: it is nested over 128 deep");
}
