//! From a file's bytes to its text: unpacking, other encodings, and what is no text at all.

use super::unfit;
use bytes::Bytes;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use heddle_proto::Failure;
use heddle_proto::plan::{Compression, Format};
use heddle_storage::{Source, failure_in};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const HEAD_BYTES: u64 = 4 << 10;
const READ_BYTES: usize = 128 << 10;
const GZIP: &[u8] = &[0x1f, 0x8b, 8];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// Past this size, a file may unpack to only so many times its own. gzip cannot pass 1,032.
const FREELY_UNPACKED_BYTES: u64 = 256 << 20;
const MOST_EXPANSION: u64 = 2_000;

pub(super) type Stream = Box<dyn Read + Send>;
/// How many of a file's bytes a stream has taken.
pub(super) type Taken = Arc<AtomicU64>;

/// The first bytes of a file.
pub(super) struct Head(Bytes);

/// A file's bytes in order.
pub(super) struct Sequence {
    file: Source,
    offset: Taken,
}

struct Bounded {
    stream: Stream,
    file: Source,
    left: u64,
}

struct Transcoder {
    stream: BufReader<Stream>,
    file: Source,
    decoder: Decoder,
    decoded: Cursor<Vec<u8>>,
    lines: usize,
    has_ended: bool,
}

pub(super) fn damaged(file: &Source) -> impl Fn(io::Error) -> Failure {
    move |error| {
        failure_in(&error).unwrap_or_else(|| {
            unfit(file, format_args!("is truncated or damaged, and cannot be unpacked: {error}"))
                .fix("copy it again, and move it into place only once it is whole")
        })
    }
}

impl Head {
    pub(super) fn read(file: &Source) -> Result<Self, Failure> {
        file.read(0..HEAD_BYTES).map(Self)
    }

    pub(super) fn is_parquet(&self) -> bool {
        self.0.strip_prefix(b"PAR1").is_some_and(is_binary)
    }

    fn compression(&self, file: &Source) -> Compression {
        match (&*self.0, Format::of_path(file.name()).1) {
            (head, _) if head.starts_with(GZIP) => Compression::Gzip,
            (head, _) if head.starts_with(ZSTD) => Compression::Zstd,
            // A frame to skip, which parallel compressors start with.
            ([0x50..=0x5f, 0x2a, 0x4d, 0x18, ..], _) => Compression::Zstd,
            (head, Some(named)) if GZIP.starts_with(head) || ZSTD.starts_with(head) => named,
            _ => Compression::None,
        }
    }

    pub(super) fn unpacked(&self, file: &Source) -> Result<(Stream, Taken), Failure> {
        let packed = Sequence::new(file.clone());
        let (taken, packed) = (packed.offset.clone(), BufReader::with_capacity(READ_BYTES, packed));
        let stream: Stream = match self.compression(file) {
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Compression::Zstd => {
                Box::new(zstd::Decoder::with_buffer(packed).map_err(damaged(file))?)
            }
            _ => return Ok((Box::new(packed), taken)),
        };
        let left = file.size().saturating_mul(MOST_EXPANSION).max(FREELY_UNPACKED_BYTES);
        Ok((Box::new(Bounded { stream, file: file.clone(), left }), taken))
    }

    /// Whether the file's bytes are its text, so that reading can start anywhere.
    pub(super) fn is_plain(&self, file: &Source, label: Option<&str>) -> Result<bool, Failure> {
        Ok(self.compression(file) == Compression::None && encoding(file, &self.0, label)? == UTF_8)
    }

    pub(super) fn text(
        &self,
        file: &Source,
        label: Option<&str>,
    ) -> Result<(Stream, Taken), Failure> {
        let ((mut stream, taken), mut head) = (self.unpacked(file)?, Vec::new());
        stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(damaged(file))?;
        let encoding = encoding(file, &head, label)?;
        if encoding != UTF_8 {
            check_is_text(file, &head)?;
        }
        let stream = Box::new(Cursor::new(head).chain(stream));
        if encoding == UTF_8 {
            return Ok((stream, taken));
        }
        let transcoder = Transcoder {
            stream: BufReader::with_capacity(READ_BYTES, stream),
            file: file.clone(),
            decoder: encoding.new_decoder_without_bom_handling(),
            decoded: Cursor::default(),
            lines: 0,
            has_ended: false,
        };
        Ok((Box::new(transcoder), taken))
    }
}

/// A byte order mark outweighs the label.
fn encoding(file: &Source, head: &[u8], label: Option<&str>) -> Result<&'static Encoding, Failure> {
    match (Encoding::for_bom(head), label) {
        (Some((marked, _)), _) if marked == UTF_8 || head.contains(&0) => Ok(marked),
        (_, None) => Ok(UTF_8),
        (_, Some(label)) => Encoding::for_label_no_replacement(label.as_bytes())
            .ok_or_else(|| unfit(file, format_args!("is to have the unknown encoding {label:?}"))),
    }
}

impl Sequence {
    pub(super) fn new(file: Source) -> Self {
        file.expect(0..file.size());
        Self { file, offset: Taken::default() }
    }
}

impl Read for Sequence {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count =
            self.file.read_at(buffer, self.offset.load(Relaxed)).map_err(io::Error::other)?;
        self.offset.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| {
            let problem = format!("unpacks to over 256 MiB and {MOST_EXPANSION} times its size");
            io::Error::other(unfit(&self.file, problem).fix("if that is meant, unpack it first"))
        })?;
        Ok(count)
    }
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && !self.has_ended {
            let (bytes, text) = (self.stream.fill_buf()?, self.decoded.get_mut());
            self.has_ended = bytes.is_empty();
            // No byte gives more than three, and a few may be left from the last call.
            text.resize(3 * bytes.len() + 16, 0);
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, text, self.has_ended);
            text.truncate(written);
            self.lines += memchr::memchr_iter(b'\n', text).count();
            if let DecoderResult::Malformed(..) = result {
                let (name, line) = (self.decoder.encoding().name(), self.lines + 1);
                let failure = unfit(&self.file, format_args!("is not {name} text at line {line}"));
                return Err(io::Error::other(failure.fix("check the input's `encoding`")));
            }
            self.stream.consume(read);
            self.decoded.set_position(0);
        }
        self.decoded.read(buffer)
    }
}

fn is_binary(bytes: &[u8]) -> bool {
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
