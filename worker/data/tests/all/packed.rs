use crate::support::Sample;
use std::io::Write;

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

fn zstd(text: &[u8]) -> Vec<u8> {
    zstd::encode_all(text, 1).unwrap()
}

#[test]
fn a_compressed_file_is_read_once_with_all_its_members_whatever_its_name() {
    for (pack, name) in [(gzip as fn(&[u8]) -> _, "a.csv.gz"), (zstd, "a.csv.zst"), (gzip, "a.csv")]
    {
        let bytes = [pack(b"a\r\n1\r"), pack(b""), pack(b"\n\"\xc3"), pack(b"\xa9\"x\n2")].concat();
        let malformed = "!line 3: a cell has text after its closing quote";
        Sample::new(name, bytes).always_gives(&[r#"{"a":"1"}"#, malformed, r#"{"a":"2"}"#]);
    }
    Sample::new("log.gz", "").always_gives(&[""; 0]);
    Sample::new("log.gz", "not packed").always_gives(&["not packed"]);
}

#[test]
fn an_archive_that_is_cut_anywhere_or_damaged_fails_by_name() {
    for (whole, name) in [(gzip(b"warp\nweft\n"), "log.gz"), (zstd(b"warp\nweft\n"), "log.zst")] {
        for length in 1..whole.len() {
            assert!(
                Sample::new(name, &whole[..length]).refusal().contains("truncated"),
                "{length}"
            );
        }
    }
    let mut damaged = gzip(b"warp\nweft\n");
    damaged[12] ^= 1;
    assert!(Sample::new("log.gz", damaged).refusal().contains("damaged"));
}

#[test]
fn a_small_file_cannot_unpack_without_end() {
    let block = zstd(&[&[b' '; (1 << 20) - 1][..], b"\n"].concat());
    let sample = Sample::new("log.zst", block.repeat(1_000));
    let mut reader = sample.open(0..1, None).unwrap();
    let failure =
        std::iter::repeat_with(|| reader.next(9).err()).take(300).flatten().next().unwrap();
    assert!(failure.message.contains("unpacks to over 256 MiB"), "{failure}");
}

#[test]
fn lines_in_utf_16_without_a_mark_need_their_encoding() {
    let wide = Vec::from_iter("ab\ncd\n".encode_utf16().flat_map(u16::to_be_bytes));
    let sample = Sample::new("a.txt", wide);
    assert!(sample.refusal().contains("utf-16be"));
    assert_eq!(sample.with(|it| it.encoding = Some("utf-16be".into())).all(), ["ab", "cd"]);
}

#[test]
fn binary_tables_are_not_read_as_lines() {
    for (bytes, name) in [
        (&b"ORC\x11\0\0\x0a\x06"[..], "ORC"),
        (b"SQLite format 3\0\x10\0", "SQLite"),
        (b"\xff\x06\0\0sNaPpY", "Snappy"),
    ] {
        assert!(Sample::new("a", bytes).refusal().contains(name));
    }
    assert_eq!(Sample::new("a", "ORCHARD\n").all(), ["ORCHARD"]);
}
