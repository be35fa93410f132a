//! Seeded random files. `HEDDLE_FUZZ_ROUNDS` makes the search longer.

use crate::support::Sample;
use fastrand::Rng;
use heddle_proto::plan::Header;
use serde_json::{Value, json};

pub(crate) fn rounds() -> impl Iterator<Item = Rng> {
    let rounds = std::env::var("HEDDLE_FUZZ_ROUNDS").map_or(300, |it| it.parse().unwrap());
    (0..rounds).map(Rng::with_seed)
}

fn text(random: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

/// Read in three parts with small buffers, and by resuming, it gives what it gives whole.
fn check_splits(mut sample: Sample, random: &mut Rng) {
    let (whole, bytes) = (sample.read(0..u64::MAX), sample.bytes());
    let shown = format!("{} with {:?}", bytes.escape_ascii(), sample.format);
    for _ in 0..6 {
        sample.sizes.buffer_bytes = random.usize(1..12);
        let first = random.u64(..=bytes.len() as u64);
        let second = random.u64(first..=bytes.len() as u64);
        let parts = [0..first, first..second, second..u64::MAX].map(|it| sample.read(it));
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>().map(|it| it.concat());
        assert_eq!(parts.as_ref().ok(), whole.as_ref().ok(), "{shown} cut at {first}, {second}");
    }
    whole.inspect(|whole| assert_eq!(sample.read_by_resuming(), *whole, "{shown}")).ok();
}

#[test]
fn any_text_as_csv_gives_the_same_rows_however_it_is_split() {
    let pieces = [
        "a", "b", "1", "\u{e9}", ",", ",", ", ", ";", "\t", " ", "\"", "\"", "\n", "\n", "\r\n",
        "\r",
    ];
    for mut random in rounds() {
        let heads = ["", "a\n", "a,b\r\n", "a, b\n", "\u{feff}a;b\n", "sep=;\r\n", "t\n\na,b\n"];
        let file = random.choice(heads).unwrap().to_owned() + &text(&mut random, &pieces, 40);
        let sample = Sample::new("a.csv", file).with(|it| {
            let headers = [Header::Likely, Header::Present, Header::Absent(Vec::new())];
            it.header = random.choice(headers).unwrap();
            it.separator = random.bool().then_some(b',');
            it.skip_lines = (random.u8(..4) == 0).then(|| random.u32(..3));
            it.keep_empty_rows = Some(random.bool());
            (it.ignores_quotes, it.fill_missing) = (random.u8(..4) == 0, random.bool());
        });
        check_splits(sample, &mut random);
    }
}

#[test]
fn any_table_comes_back_from_any_spelling_of_it() {
    let pieces = ["x", "7", "\u{e9}", " ", ",", ";", "\t", "|", "\"", "\n", "\r", "\\", "\u{feff}"];
    for mut random in rounds() {
        let (separator, end) = (
            random.choice([",", ";", "\t", "|"]).unwrap(),
            random.choice(["\n", "\r\n", "\r"]).unwrap(),
        );
        let names = &["a", "b", "c", "d"][..random.usize(1..=4)];
        let (mut file, mut expected) = (names.join(separator) + end, Vec::new());
        for _ in 0..random.usize(..6) {
            let cells = Vec::from_iter(names.iter().map(|_| text(&mut random, &pieces, 3)));
            let spelled = cells.iter().map(|cell| {
                let is_plain = !cell.contains(separator) && !cell.contains(['\n', '\r']);
                match is_plain && !cell.starts_with('"') && random.bool() {
                    true => cell.clone(),
                    false => format!("\"{}\"", cell.replace('"', "\"\"")),
                }
            });
            file += &(Vec::from_iter(spelled).join(separator) + end);
            expected.push(Value::from_iter(names.iter().copied().zip(cells)));
        }
        let sample = Sample::new("a.csv", &file).with(|it| {
            (it.separator, it.skip_lines) = (Some(separator.as_bytes()[0]), Some(0));
            it.keep_empty_rows = Some(true);
        });
        let read =
            sample.all().into_iter().map(|it| serde_json::from_str(&it).unwrap_or(json!(it)));
        assert_eq!(Vec::from_iter(read), expected, "{file:?}");
        check_splits(sample, &mut random);
    }
}

fn value(random: &mut Rng, depth: u8) -> Value {
    let pieces =
        ["a", "\"", "\\", "\n", "\u{1}", "\u{e9}", "\u{1f9f5}", "\u{2028}", "0123456789ab"];
    let count = if random.u8(..8) == 0 { random.usize(14..19) } else { random.usize(..3) };
    match random.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => json!(random.choice([None, Some(true), Some(false)]).unwrap()),
        1 => json!(random.i64(..) >> random.u8(..64)),
        2 => json!(random.u64(..)),
        3 => json!(f64::from(random.i16(..)) / 8.0),
        4 => json!(text(random, &pieces, 6)),
        5 => (0..count).map(|_| value(random, depth - 1)).collect(),
        _ => (0..count).map(|_| (text(random, &pieces, 3), value(random, depth - 1))).collect(),
    }
}

/// `serde_json` may be off in a float's last digit.
fn rough(value: Value) -> Value {
    match value {
        Value::Number(it) if it.is_f64() => json!(it.as_f64().map(|it| it as f32)),
        Value::Array(items) => items.into_iter().map(rough).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, it)| (name, rough(it))).collect(),
        other => other,
    }
}

#[test]
fn any_line_is_json_just_where_serde_json_says_so() {
    let edits = [",", ":", "\"", "\\", "\\u", "0", "-", ".", "]", "}", "[", "{", " ", "\t", "null"];
    for mut random in rounds() {
        let lines = Vec::from_iter((0..8).map(|_| {
            let mut line = json!({"a": value(&mut random, 2)}).to_string();
            for _ in 0..random.usize(..3) {
                let at = line.floor_char_boundary(random.usize(1..=line.len()));
                let end = line.ceil_char_boundary(at + random.usize(..2));
                line.replace_range(at..end, &text(&mut random, &edits, 1));
            }
            line
        }));
        let sample = Sample::new("a.jsonl", lines.join("\n"));
        assert_eq!(sample.all().len(), lines.len());
        for (line, read) in lines.iter().zip(sample.all()) {
            let [ours, theirs] = [&read, line].map(|it| serde_json::from_str(it).ok().map(rough));
            assert_eq!(ours, theirs, "{line}");
        }
        check_splits(sample, &mut random);
    }
}
