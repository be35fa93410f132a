use heddle_data::lines::{LineReader, LineWriter};
use heddle_proto::Failure;
use heddle_proto::batch::{BatchBuf, Encoding};
use heddle_storage::{Reach, Source};
use std::ops::Range;
use std::path::Path;
use tempfile::NamedTempFile;

fn file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn open(path: &Path, version: &str) -> Result<Source, Failure> {
    Ok(Reach::of_cluster().input(path.to_str().unwrap())?.open("", version)?.unwrap())
}

fn read(path: &Path, range: Range<u64>, version: &str) -> Result<Vec<Vec<u8>>, Failure> {
    let mut reader = LineReader::open(open(path, version)?, range, true)?;
    let mut lines = Vec::new();
    while let Some(batch) = reader.next(usize::MAX)? {
        lines.extend(batch.values().cells().map(<[u8]>::to_vec));
    }
    Ok(lines)
}

#[test]
fn every_pair_of_split_offsets_gives_each_line_once() {
    let cases: [(&[u8], &[&[u8]]); 9] = [
        (b"", &[]),
        (b"\xef\xbb\xbf", &[]),
        (b"\n\n", &[b"", b""]),
        (b"ab\ncd\n\ne\n", &[b"ab", b"cd", b"", b"e"]),
        (b"ab\r\ncd\r\n\r\ne", &[b"ab", b"cd", b"", b"e"]),
        (b"\xef\xbb\xbfab\r\ncd\r", &[b"ab", b"cd"]),
        (b"\xef\xbb\xbf\nab", &[b"", b"ab"]),
        (b"a\rb\n\xef\xbb\xbfc\n", &[b"a\rb", b"\xef\xbb\xbfc"]),
        (b"\xff\xfe\xfd\n\xc3", &[b"\xff\xfe\xfd", b"\xc3"]),
    ];
    for (bytes, expected) in cases {
        let (file, size) = (file(bytes), bytes.len() as u64);
        for first in 0..=size {
            for second in first..=size + 1 {
                let parts = [0..first, first..second, second..u64::MAX];
                let lines = parts.map(|part| read(file.path(), part, "").unwrap()).concat();
                assert_eq!(lines, expected, "{bytes:?} split at {first} and {second}");
            }
        }
    }
}

#[test]
fn lines_longer_than_the_buffer_survive_any_split() {
    let mut random = fastrand::Rng::with_seed(1);
    let lines: Vec<_> = (0..40u8)
        .map(|n| {
            vec![b'0' + n; if n % 8 == 3 { random.usize(..700_000) } else { random.usize(..99) }]
        })
        .collect();
    let bytes = lines.join(&b"\r\n"[..]);
    let file = file(&bytes);
    for _ in 0..20 {
        let cut = random.u64(..bytes.len() as u64);
        let parts = [0..cut, cut..bytes.len() as u64];
        assert!(parts.map(|part| read(file.path(), part, "").unwrap()).concat() == lines, "{cut}");
    }
}

#[test]
fn a_line_over_the_limit_is_refused_and_one_at_it_is_read() {
    let mut bytes = vec![b'x'; 64 << 20];
    bytes.extend(b"\r\nlast");
    let lines = read(file(&bytes).path(), 0..u64::MAX, "").unwrap();
    assert_eq!(lines.iter().map(Vec::len).collect::<Vec<_>>(), [64 << 20, 4]);
    bytes[64 << 20] = b'x';
    assert!(read(file(&bytes).path(), 0..9, "").unwrap_err().message.contains("64 MiB"));
}

#[test]
fn files_that_are_not_plain_lines_are_named() {
    let tar = [&[b'a'][..], &[0; 256], b"ustar\0"].concat();
    let cases: [(&[u8], &str); 14] = [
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
        (b"\xff\xfea\0\n\0", "UTF-16"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"a\rb\r", "carriage returns"),
    ];
    for (bytes, cause) in cases {
        let failure = read(file(bytes).path(), 0..9, "").unwrap_err();
        assert!(failure.message.contains(cause), "{failure}");
    }
    for text in ["PAR1\t7\r\n", "BZh9 is a code\n", "ARROW1\n"] {
        let lines = read(file(text.as_bytes()).path(), 0..99, "").unwrap();
        assert_eq!(lines, [text.trim_end().as_bytes()]);
    }
}

#[test]
fn a_file_that_changes_before_or_while_it_is_read_is_refused() {
    let file = file(b"a\n");
    let version = open(file.path(), "").unwrap().version().to_owned();
    let mut reader = LineReader::open(open(file.path(), &version).unwrap(), 0..2, true).unwrap();
    assert_eq!(reader.next(9).unwrap().unwrap().len(), 1);
    std::fs::write(&file, b"a\nb\n").unwrap();
    assert!(reader.next(9).unwrap_err().message.contains("changed"));
    assert!(read(file.path(), 0..2, &version).unwrap_err().message.contains("changed"));
}

#[test]
fn a_writer_makes_a_file_only_for_records_and_leaves_out_unit_cells() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("part");
    let root = Reach::of_cluster()
        .output(dir.path().to_str().unwrap(), heddle_proto::Code::OUTPUT)
        .unwrap();
    assert_eq!(LineWriter::new(root.clone(), "part".into()).finish(true), Ok(0));
    assert!(!path.exists());

    let mut writer = LineWriter::new(root, "part".into());
    let cases: [(_, &[u8], &[u8]); 3] = [
        ((Encoding::Bytes, Encoding::I64), b"\xff", &(-3i64).to_le_bytes()),
        ((Encoding::Unit, Encoding::Bytes), b"", b"value"),
        ((Encoding::Bytes, Encoding::Unit), b"key", b""),
    ];
    for (encodings, key, value) in cases {
        let mut records = BatchBuf::new(encodings);
        records.push(key, value);
        writer.write(records.view()).unwrap();
    }
    assert_eq!(writer.finish(true), Ok(15));
    assert_eq!(std::fs::read(path).unwrap(), b"\xff\t-3\nvalue\nkey\n");
}
