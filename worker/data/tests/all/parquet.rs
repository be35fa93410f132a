use crate::support::{Output, Sample, convert};
use heddle_proto::batch::BatchBuf;
use heddle_proto::plan::{ColumnType, Compression, Format, OutputFormat};
use parquet::arrow::ArrowWriter;
use std::sync::Arc;

fn format() -> OutputFormat {
    OutputFormat { format: Format::Parquet, ..OutputFormat::default() }
}

fn from_json(lines: &[&str]) -> Result<Sample, String> {
    let files = convert(&Sample::new("a.jsonl", lines.join("\n")), &format());
    files.map(|mut files| files.remove(0)).map_err(|failure| failure.message)
}

/// Three row groups of two rows.
fn grouped() -> Vec<u8> {
    let numbers = Arc::new(arrow_array::Int32Array::from_iter_values(0..6));
    let names =
        Arc::new(arrow_array::StringArray::from_iter_values(["a", "b", "c", "d", "e", "f"]));
    let rows = arrow_array::RecordBatch::try_from_iter([("n", numbers as _), ("name", names as _)])
        .unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    for first in [0, 2, 4] {
        writer.write(&rows.slice(first, 2)).and_then(|()| writer.flush()).unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn each_row_group_goes_to_one_split() {
    let sample = Sample::new("no-extension", grouped());
    let expected =
        Vec::from_iter((0..6).map(|n| format!(r#"{{"n":{n},"name":"{}"}}"#, char::from(b'a' + n))));
    let parts =
        Vec::from_iter((0..grouped().len() as u64).map(|at| sample.read(at..at + 1).unwrap()));
    assert_eq!(Vec::from_iter(parts.iter().map(Vec::len).filter(|&rows| rows > 0)), [2, 2, 2]);
    assert_eq!(parts.concat(), expected);
    assert_eq!(sample.read_by_resuming(), expected);
}

#[test]
fn a_column_that_is_not_wanted_is_not_read() {
    let mut bytes = grouped();
    // The first page of `n`.
    bytes[4..12].fill(0xff);
    let sample = Sample::new("a.parquet", bytes);
    assert!(sample.refusal().contains("damaged"));
    assert_eq!(
        sample.with(|it| it.columns.wanted = vec!["name".into()]).all()[0],
        r#"{"name":"a"}"#
    );
}

#[test]
fn a_truncated_file_fails_by_name_and_no_damage_panics() {
    let whole = grouped();
    for length in (1..whole.len()).step_by(7) {
        assert!(Sample::new("a.parquet", &whole[..length]).refusal().contains("truncated"));
    }
    let refused = (0..whole.len()).filter(|&at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 0x55;
        Sample::new("a.parquet", bytes).read(0..u64::MAX).is_err()
    });
    assert!(refused.count() > 100);
}

#[test]
fn a_schema_that_would_overflow_the_stack_is_refused() {
    // Version 1, and 100,000 groups named `g` of one child each.
    let mut footer = vec![0x15, 2, 0x19, 0xfc, 0xa0, 0x8d, 0x06];
    footer.extend([0x35, 2, 0x18, 1, b'g', 0x15, 2, 0].repeat(100_000));
    footer.push(0);
    let bytes = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert!(Sample::new("a.parquet", bytes).refusal().contains("nested over 64 deep"));
}

#[test]
fn nulls_nesting_and_wide_numbers_come_back_in_every_codec() {
    let lines = [
        r#"{"a":null,"b":[[1,null],[]],"c":{"d":"x","e":[{"f":true}]},"g":18446744073709551615,"h":null}"#,
        r#"{"a":1.5,"b":null,"c":{"d":null,"e":[null,{"f":null}]},"g":0,"h":null}"#,
        r#"{"a":-0.25,"b":[null],"c":null,"g":null,"h":null}"#,
    ];
    for compression in Compression::ALL {
        let format = OutputFormat { compression: Some(compression), ..format() };
        assert_eq!(
            convert(&Sample::new("a.jsonl", lines.join("\n")), &format).unwrap()[0].all(),
            lines
        );
    }
}

#[test]
fn decimals_dates_and_times_keep_their_types_and_all_their_digits() {
    let text = "a,b,c,d,e\n-0.5,0001-01-01,23:59:59.000000001,9999-12-31 00:00:00.5,1969-12-31T23:59:59.999999999Z\n12.345,,,,\n";
    let kinds = ["decimal", "date", "time", "timestamp", "timestamp"]
        .map(|it| ColumnType::parse(it).unwrap());
    let schema = Vec::from_iter(["a", "b", "c", "d", "e"].map(String::from).into_iter().zip(kinds));
    let source = Sample::new("a.csv", text).with(|it| it.columns.schema = schema);
    let once = convert(&source, &format()).unwrap().remove(0);
    assert_eq!(
        once.all(),
        Vec::from_iter(source.all().iter().map(|it| it.replace("-0.5,", "-0.500,")))
    );
    assert_eq!(convert(&once, &format()).unwrap()[0].bytes(), once.bytes());
}

#[test]
fn a_column_widens_where_nothing_is_lost_and_otherwise_fails_by_name() {
    let column = |cells: [&str; 2]| {
        let lines = cells.map(|cell| format!(r#"{{"a":{cell}}}"#));
        from_json(&[&lines[0], &lines[1]]).map(|it| it.all().concat().replace(r#"{"a":"#, ""))
    };
    assert_eq!(column(["1", "2.5"]).unwrap(), "1.0}2.5}");
    assert_eq!(column(["9007199254740993", "2.5"]).unwrap(), "9007199254740993.0}2.5}");
    assert_eq!(column(["-1", "18446744073709551615"]).unwrap(), "-1}18446744073709551615}");
    let conflict = r#"in the column "a", one value is text, but others are numbers"#;
    assert!(column(["1", "\"x\""]).unwrap_err().contains(conflict));
}

#[test]
fn a_column_that_a_later_partition_widens_still_holds_the_earlier_ones_exactly() {
    let by_folder = OutputFormat { partition_by: vec!["p".into()], ..format() };
    let lines =
        |[a, b]: [&str; 2]| [format!(r#"{{"n":{a},"p":"a"}}"#), format!(r#"{{"n":{b},"p":"b"}}"#)];
    for (cells, expected) in [
        (["9007199254740993", "2.5"], ["9007199254740993.0", "2.5"]),
        (["-1", "18446744073709551615"], ["-1", "18446744073709551615"]),
    ] {
        let files = convert(&Sample::new("a.jsonl", lines(cells).join("\n")), &by_folder).unwrap();
        assert_eq!(Vec::from_iter(files.iter().flat_map(Sample::all)), lines(expected));
    }
}

#[test]
fn a_schema_gives_its_type_to_a_column_of_nulls() {
    let mut format = format();
    format.columns.schema = vec![("b".into(), ColumnType::Decimal(Some((5, 2))))];
    let batches = Sample::new("a.jsonl", "{\"a\":1}").batches();
    let file =
        Output::new(&format, None).write(batches.iter().map(BatchBuf::view)).unwrap().remove(0);
    let reader = parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder::try_new(
        bytes::Bytes::from(file.bytes()),
    );
    assert_eq!(
        *reader.unwrap().schema().field(1).data_type(),
        arrow_schema::DataType::Decimal128(5, 2)
    );
}
