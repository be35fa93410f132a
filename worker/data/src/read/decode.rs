//! From a file's bytes to its text: unpacking, and other encodings.

use super::sniff::{GZIP, ZSTD, check_is_text, is_binary};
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
