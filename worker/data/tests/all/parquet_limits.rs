//! Files whose few bytes would take much memory, and sound ones that must not be taken for such.

use crate::fuzzed::rounds;
use crate::support::Sample;
use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, Int32Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArrayType;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use serde_json::json;
use std::io::Write;
use std::sync::Arc;

const TOO_COSTLY: &str = "over 1 GiB to decode";

fn number(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

fn writer(columns: &str) -> SerializedFileWriter<Vec<u8>> {
    let schema = parse_message_type(&format!("message m {{ {columns} }}")).unwrap();
    SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap()
}

/// A file of one column, with these pages and the sizes that they claim to unpack to.
fn crafted(column: &str, rows: u64, codec: Compression, pages: Vec<(Page, usize)>) -> Sample {
    let (mut file, mut chunk) = (writer(column), TrackedWrite::new(Vec::new()));
    for (page, size) in pages {
        SerializedPageWriter::new(&mut chunk).write_page(CompressedPage::new(page, size)).unwrap();
    }
    let chunk = bytes::Bytes::from(chunk.into_inner().unwrap());
    let metadata = ColumnChunkMetaData::builder(file.schema_descr().column(0))
        .set_compression(codec)
        .set_total_compressed_size(chunk.len() as i64)
        .set_total_uncompressed_size(chunk.len() as i64);
    let closed = ColumnCloseResult {
        bytes_written: chunk.len() as u64,
        rows_written: rows,
        metadata: metadata.build().unwrap(),
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    let mut group = file.next_row_group().unwrap();
    group.append_column(&chunk, closed).and_then(|()| group.close()).unwrap();
    Sample::new("a.parquet", file.into_inner().unwrap())
}

fn page(num_values: u32, encoding: Encoding, parts: &[&[u8]]) -> (Page, usize) {
    let (buf, levels) = (bytes::Bytes::from(parts.concat()), Encoding::RLE);
    let (size, def_level_encoding, rep_level_encoding) = (buf.len(), levels, levels);
    let statistics = None;
    (
        Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics,
        },
        size,
    )
}

fn dictionary(num_values: u32, bytes: Vec<u8>) -> (Page, usize) {
    let (size, encoding) = (bytes.len(), Encoding::PLAIN);
    (Page::DictionaryPage { buf: bytes.into(), num_values, encoding, is_sorted: false }, size)
}

/// Each run is a level, and how often it is repeated.
fn levels(runs: &[(u8, u32)]) -> Vec<u8> {
    let runs = runs.iter().flat_map(|&(level, count)| [number(2 * u64::from(count)), vec![level]]);
    let runs = Vec::from_iter(runs.flatten());
    [&(runs.len() as u32).to_le_bytes()[..], &runs].concat()
}

fn refusal(column: &str, pages: Vec<(Page, usize)>) -> String {
    crafted(column, 1, Compression::UNCOMPRESSED, pages).refusal()
}

#[test]
fn a_row_of_a_billion_nulls_is_refused_in_one_page_or_in_many() {
    let list = "required group a (LIST) { repeated group list { optional int64 element; } }";
    let part = |first, count: u32| {
        page(
            count,
            Encoding::PLAIN,
            &[&levels(&[(first, 1), (1, count - 1)]), &levels(&[(1, count)])],
        )
    };
    let sound = crafted(list, 1, Compression::UNCOMPRESSED, vec![part(0, 2), part(1, 2)]);
    assert_eq!(sound.all(), [r#"{"a":[null,null,null,null]}"#]);
    assert!(refusal(list, vec![part(0, 1 << 30)]).contains(TOO_COSTLY));
    let many = (0..100).map(|at| part((at > 0).into(), 11_000_000));
    assert!(refusal(list, many.collect()).contains(TOO_COSTLY));
}

#[test]
fn no_room_is_made_for_what_a_page_only_claims() {
    let null = || page(1, Encoding::PLAIN, &[&levels(&[(0, 1)])]);
    assert!(
        refusal("optional fixed_len_byte_array(2000000000) a;", vec![null()]).contains(TOO_COSTLY)
    );
    assert!(
        refusal("optional int64 a;", vec![dictionary(1 << 30, vec![]), null()])
            .contains(TOO_COSTLY)
    );
    let vast = vec![(null().0, i32::MAX as usize)];
    assert!(
        crafted("optional int64 a;", 1, Compression::SNAPPY, vast).refusal().contains(TOO_COSTLY)
    );
    let lengths = [number(128), number(4), number(1 << 40), number(0)].concat();
    for encoding in [Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY] {
        let refusal = refusal("required binary a;", vec![page(1, encoding, &[&lengths])]);
        assert!(refusal.contains("a page is wrong"), "{refusal}");
    }
}

#[test]
fn gzip_unpacks_no_further_than_its_page_says() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&vec![0; 1 << 20]).unwrap();
    // Damage that only a reader without a limit would come to.
    let packed = [packer.finish().unwrap(), b"no gzip at all".into()].concat();
    let pages = vec![(page(1, Encoding::PLAIN, &[&packed]).0, 8)];
    let sample = crafted("required int64 a;", 1, Compression::GZIP(Default::default()), pages);
    assert!(sample.refusal().contains("the size of a page is wrong"));
}

#[test]
fn a_long_text_that_a_dictionary_repeats_is_not_copied_for_each_row() {
    let entry = [&(4_u32 << 20).to_le_bytes()[..], &vec![b'x'; 4 << 20]].concat();
    let indices = page(1_000_000, Encoding::RLE_DICTIONARY, &[&[1], &number(2_000_000), &[0]]);
    let pages = vec![dictionary(1, entry), indices];
    let sample =
        crafted("required binary a (STRING);", 1_000_000, Compression::UNCOMPRESSED, pages);
    let mut reader = sample.open(0..u64::MAX, None).unwrap();
    assert_eq!(sample.show(reader.next(1).unwrap().unwrap())[0].len(), (4 << 20) + 8);
}

#[test]
fn a_footer_is_measured_as_the_crate_will_read_it() {
    let framed = |footer: &[u8]| {
        let length = (footer.len() as u32).to_le_bytes();
        Sample::new("a.parquet", [b"PAR1", footer, &length, b"PAR1"].concat()).refusal()
    };
    // The crate takes the length of this "text" for the version, and its bytes for the next fields.
    let deep = [
        &[0x19, 0xfc][..],
        &number(100_000),
        &[0x35, 2, 0x18, 1, b'g', 0x15, 2, 0].repeat(100_000),
    ]
    .concat();
    let hiding =
        [&[0x18][..], &number(deep.len() as u64), &deep, &[0x19, 0x1c, 0x48, 1, b'm', 0, 0]]
            .concat();
    assert!(framed(&hiding).contains("its footer cannot be read"));
    let leaves = String::from_iter((0..2_000).map(|at| format!("required int32 c{at};")));
    let long_paths = writer(&format!("required group g {{ {leaves} }}")).into_inner().unwrap();
    let at = long_paths.windows(3).position(|it| it == b"\x18\x01g").unwrap();
    let name = [number(1 << 20), vec![b'g'; 1 << 20]].concat();
    let footer = [&long_paths[4..=at], &name, &long_paths[at + 3..long_paths.len() - 8]].concat();
    assert!(framed(&footer).contains("over 1 GiB to load"));
}

#[test]
fn lists_of_text_are_read_in_the_layouts_of_older_writers() {
    for (column, expected) in [
        ("repeated binary a (STRING);", json!(["x", "y"])),
        ("required group a (LIST) { repeated binary array (STRING); }", json!(["x", "y"])),
        ("repeated group a { required binary b (STRING); }", json!([{"b": "x"}, {"b": "y"}])),
        (
            "required group a (LIST) { repeated group a_tuple { required binary b (STRING); } }",
            json!([{"b": "x"}, {"b": "y"}]),
        ),
        (
            "required group a (MAP) { repeated group map { required binary key (STRING); } }",
            json!(["x", "y"]),
        ),
    ] {
        let mut file = writer(column);
        let mut group = file.next_row_group().unwrap();
        let mut leaf = group.next_column().unwrap().unwrap();
        let texts = ["x".into(), "y".into()];
        leaf.typed::<ByteArrayType>().write_batch(&texts, Some(&[1, 1]), Some(&[0, 1])).unwrap();
        leaf.close().and_then(|()| group.close()).unwrap();
        let sample = Sample::new("a.parquet", file.into_inner().unwrap());
        assert_eq!(sample.all(), [json!({"a": expected}).to_string()], "{column}");
    }
}

#[test]
fn two_columns_of_one_name_are_refused() {
    let column = || ("a", Arc::new(Int32Array::from(vec![1])) as ArrayRef);
    let rows = RecordBatch::try_from_iter([column(), column()]).unwrap();
    let mut file = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    file.write(&rows).unwrap();
    let refusal = Sample::new("a.parquet", file.into_inner().unwrap()).refusal();
    assert!(refusal.contains(r#"two columns are named "a""#), "{refusal}");
}

#[test]
fn every_way_to_write_a_file_reads_back_and_no_damage_to_it_panics() {
    for mut random in rounds() {
        let (mut lists, mut expected) = (ListBuilder::new(StringBuilder::new()), Vec::new());
        for _ in 0..random.usize(1..120) {
            let length = if random.u8(..20) == 0 { 40 } else { random.usize(..3) };
            let items =
                (0..length).map(|_| (random.u8(..9) > 0).then(|| "ab".repeat(random.usize(..12))));
            let list = Some(Vec::from_iter(items)).filter(|_| random.u8(..9) > 0);
            expected.push(json!({"a": list}).to_string());
            lists.append_option(list);
        }
        let rows =
            RecordBatch::try_from_iter([("a", Arc::new(lists.finish()) as ArrayRef)]).unwrap();
        let (gzip, zstd) =
            (Compression::GZIP(Default::default()), Compression::ZSTD(Default::default()));
        let codecs = [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::LZ4, gzip, zstd];
        let encodings =
            [Encoding::PLAIN, Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY];
        let properties = WriterProperties::builder()
            .set_compression(random.choice(codecs).unwrap())
            .set_encoding(random.choice(encodings).unwrap())
            .set_dictionary_enabled(random.u8(..3) == 0)
            .set_writer_version(
                random.choice([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]).unwrap(),
            )
            .set_write_page_header_statistics(random.bool())
            .set_write_batch_size(8)
            .set_data_page_row_count_limit(random.usize(8..200));
        let mut file =
            ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
        file.write(&rows).unwrap();
        let whole = file.into_inner().unwrap();
        assert_eq!(Sample::new("a.parquet", &whole).all(), expected);
        for _ in 0..4 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..4) {
                bytes[random.usize(..whole.len())] = random.u8(..);
            }
            if let Err(failure) = Sample::new("a.parquet", bytes).read(0..u64::MAX) {
                assert!(failure.message.contains("a.parquet"), "{failure}");
            }
        }
    }
}
