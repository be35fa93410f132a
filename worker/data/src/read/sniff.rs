//! Tells by its first bytes a file that is no text, or not in the encoding that it is read in.

use super::unfit;
use heddle_proto::Failure;
use heddle_storage::Source;

pub(super) const GZIP: &[u8] = &[0x1f, 0x8b, 8];
pub(super) const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().take(8).any(|byte| matches!(byte, 0 | 0x0e..0x1b))
}

/// Refuses files that would otherwise be misread without a word.
pub(super) fn check_is_text(file: &Source, head: &[u8]) -> Result<(), Failure> {
    let unpack = "unpack it first";
    let export = "export it as CSV, JSON Lines or Parquet";
    let (what, fix) = match head {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => ("is UTF-32 text", "save it as UTF-8"),
        _ if head.starts_with(GZIP) || head.starts_with(ZSTD) => ("is compressed twice", unpack),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => ("is compressed with xz", unpack),
        [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
            if rest.starts_with(b"1AY&SY") || is_binary(rest) =>
        {
            ("is compressed with bzip2", unpack)
        }
        [4, 0x22, 0x4d, 0x18, ..] => ("is compressed with LZ4", unpack),
        [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => ("is a 7z archive", unpack),
        _ if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head[256] == 0 => {
            ("is a tar archive", unpack)
        }
        [b'P', b'A', b'R', b'1', rest @ ..] if is_binary(rest) => {
            ("is a Parquet file", "read it with `format = \"parquet\"`")
        }
        [b'O', b'R', b'C', rest @ ..] if is_binary(rest) => ("is an ORC file", export),
        [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..] => ("is compressed with Snappy", unpack),
        _ if head.starts_with(b"SQLite format 3\0") => ("is an SQLite database", export),
        [b'O', b'b', b'j', 1, ..] => ("is an Avro file", export),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => ("is an Arrow file", export),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("is an office document", export),
        [b'P', b'K', 3, 4, ..] => ("is a zip archive or an office document", "unpack or export it"),
        _ => return Ok(()),
    };
    Err(unfit(file, what).fix(fix))
}

/// UTF-16 without a byte order mark has a NUL beside each plain letter.
pub(super) fn check_is_narrow(file: &Source, head: &[u8]) -> Result<(), Failure> {
    let pairs = head.as_chunks::<2>().0;
    let is_wide = |nul: usize| pairs.iter().take(8).all(|it| it[nul] == 0 && it[1 - nul] != 0);
    match ["utf-16be", "utf-16le"].into_iter().enumerate().find(|&(nul, _)| is_wide(nul)) {
        Some((_, label)) if pairs.len() >= 4 => Err(unfit(file, "looks like UTF-16")
            .fix(format!("give the input `encoding = \"{label}\"`, or `\"utf-8\"` if it is not"))),
        _ => Ok(()),
    }
}
