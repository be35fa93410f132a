use crate::support::Sample;
use heddle_proto::plan::{ColumnType, Header};
use serde_json::json;

fn csv(text: impl AsRef<[u8]>) -> Sample {
    Sample::new("a.csv", text)
}

fn headless(text: &str) -> Sample {
    csv(text).with(|it| {
        (it.header, it.separator) = (Header::Absent(vec!["a".into(), "b".into()]), Some(b','))
    })
}

fn row(a: &str, b: &str) -> String {
    json!({"a": a, "b": b}).to_string()
}

#[test]
fn a_line_end_inside_quotes_never_ends_a_row() {
    headless("1,\"x\n2,y\"\n").always_gives(&[row("1", "x\n2,y")]);
    headless("\"\n\",\"\n\"\r\n\",\",\"\n\"\"\"\r5\" wide,\"\"").always_gives(&[
        row("\n", "\n"),
        row(",", "\n\""),
        row("5\" wide", ""),
    ]);
}

#[test]
fn any_cells_come_back_at_any_split_even_where_only_the_limit_tells_the_state() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..24 {
        let letters: &[&str] =
            [&["x", "\u{e9}"][..], &["\n", ","], &["\"", "\n", ",", "\r", "x"]][round % 3];
        let (mut text, mut expected) = (String::new(), Vec::new());
        for _ in 0..14 {
            let cells = [1, 0].map(|least| {
                String::from_iter(
                    (0..random.usize(least..3)).map(|_| letters[random.usize(..letters.len())]),
                )
            });
            let [a, b] = cells.each_ref().map(|cell| match cell.contains(['"', '\n', '\r', ',']) {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell.clone(),
            });
            text += &format!("{a},{b}{}", ["\n", "\r\n"][random.usize(..2)]);
            expected.push(row(&cells[0], &cells[1]));
        }
        let mut sample = headless(&text);
        sample.sizes.csv_row_bytes = 16;
        sample.always_gives(&expected);
    }
}

#[test]
fn splits_agree_even_on_text_that_is_no_csv() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..40 {
        let text = String::from_iter((0..30).map(|_| ['"', ',', '\n', 'x'][random.usize(..4)]));
        let sample = headless(&format!("1,2\n{text}"));
        match sample.read(0..u64::MAX) {
            Ok(expected) => sample.always_gives(&expected),
            Err(failure) => assert!(failure.message.contains("never closed"), "{failure}"),
        }
    }
}

#[test]
fn a_table_as_people_save_it_reads_as_the_clean_one() {
    let expected = [row("007", "x y"), row("2", "")];
    for text in [
        "a,b\n007,x y\n2,\n",
        "\u{feff}a,b\r\n007,x y\r\n2,",
        "a,b\r007,x y\r2,\r",
        "a;b\n007;x y\n2;\n",
        "a\tb\n007\tx y\n2\t\n",
        "a|b\n007|x y\n2|\n",
        "sep=:\r\na:b\n007:x y\n2:\n",
        "\"a\",\"b\"\n\"007\",\"x y\"\n\"2\",\"\"\n",
        "\n\n a , b\u{a0}\n\n007,x y\n,\n \n2,\n,\n\n",
        "a, b\n007,  \"x y\"\n2, \n",
        "a,b,\n007,x y,\n2,,\n",
        "Looms\na,b\n007,x y\n2,\n",
        "Looms,\nMarch,\n,\na,b\n007,x y\n2,\n",
        "Looms, March\n\na;b\n007;x y\n2;\n",
    ] {
        csv(text).always_gives(&expected);
    }
    let wide =
        Vec::from_iter("\u{feff}a\tb\r\n007\tx y\r\n2\t".encode_utf16().flat_map(u16::to_le_bytes));
    Sample::new("a.tsv", wide).always_gives(&expected);
    csv("made,today\nby,hand\na,b\n007,x y\n2,")
        .with(|it| it.skip_lines = Some(2))
        .always_gives(&expected);
    csv("a, b\n1,x\n2, y").always_gives(&[row("1", "x"), row("2", " y")]);
    csv("a, b\n1, \"x,\ny\"").always_gives(&[row("1", "x,\ny")]);
    csv("a;b\n1,5;2,5\n").always_gives(&[row("1,5", "2,5")]);
    csv("a\nx;y\nz\n\"\"\n").always_gives(&[r#"{"a":"x;y"}"#, r#"{"a":"z"}"#, r#"{"a":""}"#]);
    for empty in ["", "\u{feff}", "\r\n", "a,b", "a,b\n"] {
        csv(empty).always_gives(&[""; 0]);
    }
}

#[test]
fn every_column_gets_a_name_of_its_own() {
    let names = r#"{"column_1":"1","a":"2","a_3":"3","a_2":"4"}"#;
    assert_eq!(csv(",a,a ,a_2\n1,2,3,4").all(), [names]);
    let numbered = csv("1,2").with(|it| it.header = Header::Absent(Vec::new()));
    assert_eq!(numbered.all(), [r#"{"column_1":"1","column_2":"2"}"#]);
}

#[test]
fn what_could_be_read_in_two_ways_is_refused_with_the_key_that_settles_it() {
    for (bytes, key) in [
        (&b"a,b;c\n1,2;3\n"[..], "`separator`"),
        (b"1,x\n2,y\n", "`header`"),
        (b"name\nReed, Ann\nWeft, Bo\nWarp, Cy\n", "`skip_lines` to 0 for the first, or to 1"),
        (b"made,today,,\na,b,c,d\n1,2,3,4\n", "`skip_lines`"),
        (b"\xe9,b\n1,2\n", "`encoding`"),
        (b"a\0,\0b\0\n\0", "`encoding = \"utf-16le\"`"),
        (b"a,b\n1,\"x\n2,y\n", "line 2: a quote is never closed"),
    ] {
        let refusal = csv(bytes).refusal();
        assert!(refusal.contains(key), "{refusal}");
    }
    let plain = Sample::new("a.tsv", "a\tb\n\"x\t\"y\"z\n").with(|it| it.ignores_quotes = true);
    plain.always_gives(&[row("\"x", "\"y\"z")]);
    assert!(
        Sample::new("a.dat", "a;b")
            .with(|it| it.separator = Some(b';'))
            .refusal()
            .contains("`format`")
    );
}

#[test]
fn a_malformed_row_is_named_by_its_line_and_the_rest_are_read() {
    csv(b"a,b\r\n1,\"\n\"\r\n2\r\n3,4,5\r\n\"6\"x,7\r\n\xe9,8\r\na,b\r\n9,0\r\n")
        .with(|it| it.separator = Some(b','))
        .always_gives(&[
            &row("1", "\n"),
            "!line 4: it has 1 cell, where the table has 2",
            "!line 5: it has 3 cells, where the table has 2",
            "!line 6: a cell has text after its closing quote",
            "!line 7: it is not UTF-8",
            "!line 8: it repeats the header",
            &row("9", "0"),
        ]);
    assert_eq!(csv("a,b\n1").with(|it| it.fill_missing = true).all(), [r#"{"a":"1","b":null}"#]);
}

#[test]
fn a_repeated_header_is_known_though_it_is_padded_or_takes_two_lines() {
    let expected = [row("1", "2"), "!line 3: it repeats the header".to_owned(), row("3", "4")];
    Sample::new("a.tsv", "a\tb\t\n1\t2\t\na\tb\t\n3\t4\t\n").always_gives(&expected);
    csv("a,b \n1,2\na,b \n3,4\n").always_gives(&expected);
    csv("a,\"b\nc\"\n1,2\na,\"b\nc\"\n")
        .always_gives(&[r#"{"a":"1","b\nc":"2"}"#, "!line 4: it repeats the header"]);
}

#[test]
fn a_quote_that_runs_on_is_refused_at_the_limit() {
    let mut sample = csv(format!("a,b\n1,2\n3,\"4\n{}", "5,6\n".repeat(1_000)));
    sample.sizes = heddle_data::read::Sizes { buffer_bytes: 16, csv_row_bytes: 1 << 10 };
    assert!(sample.refusal().contains("over 1 KiB at line 3"), "{}", sample.refusal());
}

#[test]
fn columns_are_picked_by_name_and_folders_add_theirs() {
    let wanted = |sample: Sample| {
        sample.with(|it| it.columns.wanted = ["b", "day", "a"].map(Into::into).into())
    };
    for text in ["a,b,c\n1,2,3", "c,b,a\n3,2,1"] {
        assert_eq!(
            wanted(Sample::new("day=a%2Fb/x/a.csv", text)).all(),
            [r#"{"b":"2","day":"a/b","a":"1"}"#]
        );
    }
    let own = Sample::new("a=folder/n=__HIVE_DEFAULT_PARTITION__/a.csv", "a\nfile");
    assert_eq!(own.all(), [r#"{"a":"file","n":null}"#]);
    assert!(wanted(csv("a,b\n1,2")).refusal().contains(r#"no column "day"; it has "a", "b""#));
}

#[test]
fn a_schema_types_cells_and_guesses_at_nothing() {
    for (kind, cell, expected) in [
        ("int", " 007", Some("7")),
        ("int", "", Some("null")),
        ("int", "1,200", None),
        ("int", "1.000", None),
        ("int", "9223372036854775808", None),
        ("float", "-1e3", Some("-1000.0")),
        ("float", "1,5", None),
        ("float", "1e999", None),
        ("bool", "TRUE", Some("true")),
        ("decimal", "+012.50", Some("12.50")),
        ("decimal(4,2)", "-.5", Some("-0.50")),
        ("decimal(4,2)", "1.005", None),
        ("decimal(4,2)", "100", None),
        ("date", "2024-02-29", Some(r#""2024-02-29""#)),
        ("date", "2023-02-29", None),
        ("date", "01/02/2024", None),
        ("date", "2024-02-01 09:30:00", None),
        ("time", "09:30", Some(r#""09:30:00""#)),
        ("timestamp", "2024-01-01 00:30:00.25+01:00", Some(r#""2023-12-31T23:30:00.25Z""#)),
        ("timestamp", "9999-12-31T23:59:59", Some(r#""9999-12-31T23:59:59""#)),
    ] {
        let schema = vec![("a".into(), ColumnType::parse(kind).unwrap())];
        let read =
            csv(format!("a\n\"{cell}\"")).with(|it| it.columns.schema = schema).all().remove(0);
        match expected {
            Some(value) => assert_eq!(read, format!(r#"{{"a":{value}}}"#)),
            None => assert!(
                read.starts_with(&format!(r#"!line 2: in the column "a", {cell:?}"#)),
                "{read}"
            ),
        }
    }
}

#[test]
fn a_first_row_that_may_be_data_or_a_title_is_not_taken_for_the_header() {
    let titles = format!("{}a,b\n1,2\n", "note,\n".repeat(12));
    for (text, key) in [
        ("ann,30\nbo,25\n", "`header`"),
        ("ann,2026-03-01\nbo,2026-03-02\n", "`header`"),
        ("ann,1985,2001\nbo,1990,2004\n", "`header`"),
        ("made by,ann\n\na,b\n1,2\n", "`skip_lines` to 0 for the first, or to 2"),
        ("made by,ann\nfor,bo\n,\na,b\n1,2\n", "`skip_lines` to 0 for the first, or to 3"),
        ("tags\na|b\nc|1\n", "`skip_lines` to 0 for the first, or to 1"),
        ("who,,count\nname,city,n\nx,y,1\n", "`skip_lines` to 0 for the first, or to 1"),
        (&titles, "`skip_lines` to 0 for the first, or to 12"),
    ] {
        assert!(csv(text).refusal().contains(key), "{text}");
    }
    assert_eq!(csv("a,2025,2026\nx,1,2").all(), [r#"{"a":"x","2025":"1","2026":"2"}"#]);
    assert_eq!(
        csv("a,30\nx,1").with(|it| it.header = Header::Present).all(),
        [r#"{"a":"x","30":"1"}"#]
    );
    assert_eq!(csv("a,b\n\nx,y\n\n1,2\n").all(), [row("x", "y"), row("1", "2")]);
}

#[test]
fn rows_of_nulls_are_kept_on_request_and_never_skipped_unannounced() {
    let kept = |sample: Sample| sample.with(|it| it.keep_empty_rows = Some(true));
    kept(csv("a,b\r\n,\r\n\r\n1,2\r\n,")).always_gives(&[row("", ""), row("1", "2"), row("", "")]);
    kept(headless(",\n1,2\n")).always_gives(&[row("", ""), row("1", "2")]);
    for end in ["\n", "\r\n", "\r"] {
        let cells = ["", "x", "", "", "y", ""].map(|it| json!({"a": it}).to_string());
        kept(csv("a\n\nx\n\n\ny\n\n".replace('\n', end))).always_gives(&cells);
    }
    for (text, choice, is_told) in [
        ("a,b\n,\n1,2\n", None, true),
        ("a\nx\n\ny\n", None, true),
        ("a\r\nx\r\ny\r\n", None, false),
        ("a,b\n\n1,2\n", None, false),
        ("a,b\n,\n1,2\n", Some(false), false),
    ] {
        let sample = csv(text).with(|it| it.keep_empty_rows = choice);
        let mut reader = sample.open(0..u64::MAX, None).unwrap();
        while reader.next(usize::MAX).unwrap().is_some() {}
        assert_eq!(
            reader.take_note().is_some_and(|it| it.contains("`keep_empty_rows`")),
            is_told,
            "{text}"
        );
    }
}

#[test]
fn rows_of_units_and_totals_are_read_with_a_warning() {
    for (text, rows, note) in [
        ("a,b\n,kg\nx,1\ny,2\n", 3, Some("may have units at line 2")),
        ("a,b\r\nx,1\r\n\"Total:\",1\r\n\r\n", 2, Some("ends with")),
        ("a,b\ntotal,1\nx,2\n", 2, None),
    ] {
        let sample = csv(text);
        let mut reader = sample.open(0..u64::MAX, None).unwrap();
        while reader.next(usize::MAX).unwrap().is_some() {}
        let told = reader.take_note();
        assert_eq!((sample.all().len(), told.is_some()), (rows, note.is_some()), "{text}");
        assert!(told.unwrap_or_default().contains(note.unwrap_or_default()));
    }
}

#[test]
fn a_table_with_commas_is_not_read_as_one_column_for_being_named_tsv() {
    let sample = Sample::new("a.tsv", "a,b\nx,y\n");
    assert!(sample.refusal().contains("`separator`"));
    assert_eq!(sample.with(|it| it.separator = Some(b',')).all(), [row("x", "y")]);
    assert_eq!(Sample::new("a.tsv", "a\nx,y\n").all(), [r#"{"a":"x,y"}"#]);
}
