use crate::support::Sample;
use heddle_proto::plan::Format;

#[test]
fn every_split_and_buffer_gives_each_line_once() {
    let cases: [(&[u8], &[&str]); 11] = [
        (b"", &[]),
        (b"\xef\xbb\xbf", &[]),
        (b"\n\n", &["", ""]),
        (b"a\r\nb\r\n", &["a", "b"]),
        ("\u{e9}\n\u{1f9f5}\u{e9}".as_bytes(), &["\u{e9}", "\u{1f9f5}\u{e9}"]),
        (b"ab\ncd\n\ne\n", &["ab", "cd", "", "e"]),
        (b"ab\r\ncd\r\n\r\ne", &["ab", "cd", "", "e"]),
        (b"\xef\xbb\xbfab\r\ncd\r", &["ab", "cd"]),
        (b"\xef\xbb\xbf\nab", &["", "ab"]),
        (b"a\rb\n\xef\xbb\xbfc\n", &["a\rb", "\u{feff}c"]),
        (b"\xff\xfe\xfd\n\xc3", &[r"\xff\xfe\xfd", r"\xc3"]),
    ];
    for (bytes, expected) in cases {
        Sample::new("log", bytes).always_gives(expected);
    }
}

#[test]
fn a_delimiter_is_found_though_it_overlaps_itself_or_a_false_start() {
    let check = |text: &str, delimiter: &str| {
        let expected = Vec::from_iter(text.split_terminator(delimiter));
        Sample::new("log", text)
            .with(|it| it.delimiter = Some(delimiter.into()))
            .always_gives(&expected);
    };
    check("ABABCD", "ABC");
    check("\u{e9}\u{a7}\u{e9}\u{a7}", "\u{a7}");
    let mut random = fastrand::Rng::with_seed(2);
    for delimiter in ["a", "aa", "aaa", "aba", "abab", "aab"] {
        for _ in 0..6 {
            check(
                &String::from_iter((0..16).map(|_| ['a', 'a', 'b'][random.usize(..3)])),
                delimiter,
            );
        }
    }
}

#[test]
fn other_encodings_are_decoded_by_their_mark_or_their_label() {
    let expected = ["\u{e9}a", "\u{1f9f5}"];
    let units = || "\u{feff}\u{e9}a\r\n\u{1f9f5}".encode_utf16();
    Sample::new("log", Vec::from_iter(units().flat_map(u16::to_le_bytes))).always_gives(&expected);
    Sample::new("log", Vec::from_iter(units().flat_map(u16::to_be_bytes))).always_gives(&expected);
    let labelled = |bytes: &[u8], label: &str| {
        Sample::new("log", bytes).with(|it| it.encoding = Some(label.into()))
    };
    labelled(b"\xe9\n\x80\n", "windows-1252").always_gives(&["\u{e9}", "\u{20ac}"]);
    labelled(b"\xef\xbb\xbf\xc3\xa9", "windows-1252").always_gives(&["\u{e9}"]);
    assert!(labelled(b"a\n\x82", "shift_jis").refusal().contains("not Shift_JIS text at line 2"));
}

#[test]
fn lines_longer_than_the_buffer_survive_any_split() {
    let mut random = fastrand::Rng::with_seed(1);
    let length =
        |n, random: &mut fastrand::Rng| random.usize(..if n % 8 == 3 { 700_000 } else { 99 });
    let lines = Vec::from_iter(
        (0..40u8).map(|n| char::from(b'0' + n).to_string().repeat(length(n, &mut random))),
    );
    let text = lines.join("\r\n");
    let sample = Sample::new("log", &text);
    for _ in 0..20 {
        let cut = random.u64(..text.len() as u64);
        assert!(
            [0..cut, cut..u64::MAX].map(|it| sample.read(it).unwrap()).concat() == lines,
            "{cut}"
        );
    }
}

#[test]
fn a_line_over_the_limit_is_refused_and_one_at_it_is_read() {
    let mut bytes = vec![b'x'; 64 << 20];
    bytes.extend(b"\r\nlast");
    assert_eq!(
        Vec::from_iter(Sample::new("log", &bytes).all().iter().map(String::len)),
        [64 << 20, 4]
    );
    bytes[64 << 20] = b'x';
    assert!(Sample::new("log", bytes).refusal().contains("64 MiB"));
}

#[test]
fn files_that_are_not_plain_lines_are_named() {
    let tar = [&[b'a'][..], &[0; 256], b"ustar\0"].concat();
    let cases: [(&[u8], &str); 13] = [
        (b"\xfd7zXZ\0\0\x04", "xz"),
        (b"BZh91AY&SY\n", "bzip2"),
        (b"BZh9\x17rE8P\x90\0\0\0\0", "bzip2"),
        (b"\x04\x22\x4d\x18", "LZ4"),
        (b"7z\xbc\xaf\x27\x1c", "7z"),
        (&tar, "tar"),
        (b"PAR1\x15\x04\x15", "Parquet"),
        (b"Obj\x01\x04", "Avro"),
        (b"ARROW1\0\0", "Arrow"),
        (b"a\rb\rc\r\n", "carriage returns"),
        (b"a\rb\rc\n\n", "carriage returns"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        (b"a\rb\r", "carriage returns"),
    ];
    for (bytes, cause) in cases {
        let refusal =
            Sample::new("log", bytes).with(|it| it.format = Some(Format::Lines)).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
    for text in ["PAR1\t7\r\n", "BZh9 is a code\n", "ARROW1\n"] {
        assert_eq!(Sample::new("log", text).all(), [text.trim_end()]);
    }
}

#[test]
fn a_file_that_changes_while_it_is_read_is_refused() {
    let mut sample = Sample::new("log", "a\n");
    sample.manner.is_checked = true;
    let mut reader = sample.open(0..2, None).unwrap();
    assert_eq!(sample.show(reader.next(9).unwrap().unwrap()), ["a"]);
    std::fs::write(sample.path(), b"a\nb\n").unwrap();
    assert!(reader.next(9).err().unwrap().message.contains("changed"));
}

#[test]
fn a_followed_file_gives_each_record_once_it_is_whole_however_it_grows() {
    for (name, text, expected) in [
        ("log", "\u{feff}a\r\n\u{e9}\n", ["a", "\u{e9}"]),
        ("a.jsonl", "{\"a\":12}\n\n{}\r\n", [r#"{"a":12}"#, "{}"]),
        (
            "a.csv",
            "\u{feff}a;b\r\n1;\"x\n\"\"\"\r\n2;3\n",
            [r#"{"a":"1","b":"x\n\""}"#, r#"{"a":"2","b":"3"}"#],
        ),
    ] {
        let (mut sample, mut records, mut position) = (Sample::new(name, ""), Vec::new(), None);
        sample.manner.is_followed = true;
        for length in 0..=text.len() {
            std::fs::write(sample.path(), &text.as_bytes()[..length]).unwrap();
            let mut reader = sample.open(0..u64::MAX, position).unwrap();
            while let Some(piece) = reader.next(9).unwrap() {
                records.extend(sample.show(piece));
            }
            position = reader.position().or(position);
        }
        assert_eq!(records, expected);
    }
}

#[test]
fn a_whole_file_is_one_record_with_its_path_for_a_key() {
    let sample = Sample::new("a.csv", "a\r\n\"b").with(|it| it.format = Some(Format::Whole));
    let key = sample.batches()[0].view().keys().cell(0).to_vec();
    assert_eq!(key, sample.path().to_str().unwrap().as_bytes());
    sample.always_gives(&["a\r\n\"b"]);
}

#[test]
fn each_record_knows_its_line_in_any_split_and_in_any_order() {
    for (name, text, expected) in [
        ("log", "a\r\n\nb", [(1, 0), (2, 3), (3, 4)]),
        ("a.csv", "a\n\"\n\"\n\nb\nc", [(2, 2), (5, 7), (6, 9)]),
    ] {
        let sample = Sample::new(name, text);
        for cut in 0..text.len() as u64 {
            let mut found = Vec::new();
            for range in [0..cut, cut..u64::MAX] {
                let mut reader = sample.open(range, None).unwrap();
                while let Some(count) = reader.next(9).unwrap().map(|it| sample.show(it).len()) {
                    let places = (0..count).rev().map(|index| reader.place(index, false));
                    found.extend(places.map(|it| (it.line.unwrap(), it.offset.unwrap())));
                }
            }
            found.sort_unstable();
            assert_eq!(found, expected);
        }
    }
}
