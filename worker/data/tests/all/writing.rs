use crate::support::{Output, Sample, convert};
use heddle_proto::batch::{BatchBuf, Encoding};
use heddle_proto::plan::{Compression, Format, OutputFormat};
use serde_json::json;

fn plain(format: Format) -> OutputFormat {
    OutputFormat { format, ..OutputFormat::default() }
}

fn rows(rows: impl IntoIterator<Item = serde_json::Value>) -> Sample {
    Sample::new("a.jsonl", String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))))
}

fn text(sample: &Sample, format: &OutputFormat) -> String {
    String::from_utf8(convert(sample, format).unwrap()[0].bytes()).unwrap()
}

#[test]
fn a_file_is_made_only_for_records_and_unit_cells_are_left_out() {
    let cases: [(_, &[u8], &[u8]); 4] = [
        ((Encoding::Bytes, Encoding::I64), b"\xff", &(-3i64).to_le_bytes()),
        ((Encoding::Unit, Encoding::Bytes), b"", b"value"),
        ((Encoding::Bytes, Encoding::Unit), b"key", b""),
        ((Encoding::Ordered, Encoding::MsgPack), b"\x40\x30a\0\x01\x19\x01\0", b"\x81\xa1n\x02"),
    ];
    let batches = cases.map(|(encodings, key, value)| {
        let mut records = BatchBuf::new(encodings);
        records.push(key, value);
        records
    });
    let written = |format| {
        Output::new(&plain(format), None).write(batches.iter().map(BatchBuf::view)).unwrap()[0]
            .bytes()
    };
    assert_eq!(written(Format::Lines), b"\xff\t-3\nvalue\nkey\na\t1\t{\"n\":2}\n");
    let objects = [
        r#"{"key":"\\xFF","value":-3}"#,
        r#"{"value":"value"}"#,
        r#"{"key":"key"}"#,
        r#"{"key_1":"a","key_2":1,"n":2}"#,
    ];
    assert_eq!(written(Format::JsonLines), (objects.join("\n") + "\n").as_bytes());
    for format in [Format::Lines, Format::Csv, Format::JsonLines, Format::Parquet] {
        assert!(Output::new(&plain(format), None).write([]).unwrap().is_empty());
    }
}

#[test]
fn a_field_cannot_take_the_column_of_a_keys_item() {
    let written = |value: &[u8]| {
        let mut records = BatchBuf::new((Encoding::Ordered, Encoding::MsgPack));
        records.push(b"\x40\x30a\0\x01\x19\x01\0", value);
        Output::new(&plain(Format::Csv), None).write([records.view()])
    };
    assert!(written(b"\x81\xa5key_2\x07").err().unwrap().message.contains("`key_2`"));
    assert_eq!(written(b"\x81\xa5key_3\x07").unwrap()[0].bytes(), b"key_1,key_2,key_3\na,1,7\n");
}

#[test]
fn any_text_comes_back_from_every_format_and_compression() {
    let cells = ["", " ", "007", "a,b", "a;b", "\"", "\r\n", "\t", "\u{feff}\u{e9}", "=1+1", "\\"];
    let pairs = cells.iter().flat_map(|a| cells.map(|b| json!({"a": a, "b c": b})));
    for source in [rows(pairs), rows(cells.map(|a| json!({"a": a})))] {
        for format in [Format::Csv, Format::Tsv, Format::JsonLines, Format::Parquet] {
            for compression in [None, Some(Compression::Gzip), Some(Compression::Zstd)] {
                let files =
                    convert(&source, &OutputFormat { compression, ..plain(format) }).unwrap();
                assert_eq!(files[0].all(), source.all(), "{}", files[0].name);
            }
        }
    }
}

#[test]
fn csv_has_every_column_that_any_row_has() {
    let source = rows([json!({"a": 1.5, "b": [1, "x"]}), json!({"c": true, "a": null})]);
    assert_eq!(text(&source, &plain(Format::Csv)), "a,b,c\n1.5,\"[1,\"\"x\"\"]\",\n,,true\n");
    let mut format =
        OutputFormat { omits_header: true, separator: Some(b';'), ..plain(Format::Csv) };
    format.columns.wanted = vec!["c".into(), "a".into()];
    assert_eq!(text(&source, &format), ";1.5\ntrue;\n");
}

#[test]
fn a_column_that_comes_after_a_file_was_begun_starts_another() {
    let early = (0..40).map(|_| json!({"a": "x".repeat(1 << 20)}));
    let source = rows(early.chain([json!({"a": "y", "b": "z"})]));
    for format in [Format::Csv, Format::Parquet] {
        let files = convert(&source, &plain(format)).unwrap();
        assert_eq!((files.len(), files[0].all().len() + files[1].all().len()), (2, 41));
        assert_eq!(files[1].all().last().unwrap(), r#"{"a":"y","b":"z"}"#);
    }
}

#[test]
fn a_spreadsheet_finds_no_formula() {
    let source =
        rows([json!({"=a": "=1+1", "b": " @x", "c": "-5", "d": -5, "e": "-1+cmd", "f": "\tx"})]);
    let format = OutputFormat { spreadsheet: true, ..plain(Format::Csv) };
    assert_eq!(
        text(&source, &format),
        "\u{feff}'=a,b,c,d,e,f\r\n'=1+1,' @x,-5,-5,'-1+cmd,\"'\tx\"\r\n"
    );
}

#[test]
fn interleaved_partitions_get_one_file_each_and_read_back_with_their_column() {
    let days = Vec::from_iter(
        (0..200).map(|it| json!(format!("../{it}"))).chain([json!(null), json!("")]),
    );
    let source = rows((0..606).map(|n| json!({"n": n.to_string(), "day": days[n % days.len()]})));
    for format in [Format::Csv, Format::JsonLines, Format::Parquet] {
        let files =
            convert(&source, &OutputFormat { partition_by: vec!["day".into()], ..plain(format) })
                .unwrap();
        assert!(
            files.len() == days.len() && files.iter().all(|it| it.name.matches('/').count() == 2)
        );
        let (mut read, mut expected) =
            (Vec::from_iter(files.iter().flat_map(Sample::all)), source.all());
        read.sort();
        expected.sort();
        assert_eq!(read, expected);
    }
    let format = OutputFormat { partition_by: vec!["dya".into()], ..plain(Format::Csv) };
    assert!(convert(&source, &format).err().unwrap().message.contains(r#"no column "dya""#));
}

#[test]
fn files_close_at_their_size_and_lose_no_row() {
    let source = rows((0..5_000).map(|n| json!({"n": format!("n{n}")})));
    for format in [Format::Lines, Format::Csv, Format::JsonLines, Format::Parquet] {
        let batches = source.batches();
        let files = Output::new(&plain(format), Some(10_000))
            .write(batches.iter().map(BatchBuf::view))
            .unwrap();
        let most = if format == Format::Parquet { 30_000 } else { 10_020 };
        assert!(files.len() > 2 && files.iter().all(|it| it.bytes().len() < most), "{format:?}");
        assert_eq!(Vec::from_iter(files.iter().flat_map(Sample::all)), source.all());
    }
}

#[test]
fn csv_quotes_every_separator_that_a_reader_may_try_and_tsv_only_its_own() {
    let source = rows([json!({"a": "1,5"}), json!({"a": "x;y|z"})]);
    let format = OutputFormat { separator: Some(b';'), ..plain(Format::Csv) };
    assert_eq!(text(&source, &format), "a\n\"1,5\"\n\"x;y|z\"\n");
    assert_eq!(text(&source, &plain(Format::Tsv)), "a\n1,5\nx;y|z\n");
}
