//! A block as bytes, for disk and network. Frames do not outlive the worker that wrote them.
//!
//! A frame is an XXH3 checksum of the rest (8 bytes), a codec (1), the size of the body before
//! compression (4), and the body. That is the number of records (4) and then, for keys and for
//! values: the encoding (1), the size of the data (4), the cells' lengths (4 each) and the data.
//! Numbers are little-endian. Lengths stand in for offsets because they compress far better.

use heddle_proto::batch::{Batch, BatchBuf, Column, ColumnBuf, Encoding};
use heddle_proto::limits;
use xxhash_rust::xxh3::xxh3_64;

/// A block can be almost full when it takes the largest record.
pub const MAX_FRAME_BYTES: usize = limits::RECORD_BYTES + (1 << 20);
const CHECKSUM_BYTES: usize = 8;
const HEADER_BYTES: usize = CHECKSUM_BYTES + 5;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// How many blocks go uncompressed after one that was not worth compressing.
const REST_BLOCKS: u32 = 32;

/// Makes frames, compressing for as long as that pays.
#[derive(Default)]
pub struct Packer {
    compressed: Vec<u8>,
    resting: u32,
}

impl Packer {
    /// Appends a frame to `frames`.
    pub fn pack(&mut self, records: Batch<'_>, frames: &mut Vec<u8>) {
        let (start, body) = (frames.len(), frames.len() + HEADER_BYTES);
        frames.reserve(2 * HEADER_BYTES + 1 + records.keys().size() + records.values().size());
        frames.resize(body, 0);
        frames.extend((records.len() as u32).to_le_bytes());
        pack_column(records.keys(), frames);
        pack_column(records.values(), frames);
        let (size, mut codec) = ((frames.len() - body) as u32, PLAIN);
        if let Some(compressed) = self.compress(&frames[body..]) {
            frames.truncate(body);
            frames.extend_from_slice(compressed);
            codec = LZ4;
        }
        let (checksum, rest) = frames[start..].split_at_mut(CHECKSUM_BYTES);
        rest[0] = codec;
        rest[1..5].copy_from_slice(&size.to_le_bytes());
        checksum.copy_from_slice(&xxh3_64(rest).to_le_bytes());
    }

    fn compress(&mut self, body: &[u8]) -> Option<&[u8]> {
        if self.resting > 0 {
            self.resting -= 1;
            return None;
        }
        let room = lz4_flex::block::get_maximum_output_size(body.len());
        self.compressed.resize(room.max(self.compressed.len()), 0);
        let size = lz4_flex::block::compress_into(body, &mut self.compressed).ok()?;
        if size > body.len() / 5 * 4 {
            self.resting = REST_BLOCKS;
        }
        (size < body.len()).then(|| &self.compressed[..size])
    }
}

fn pack_column(column: Column<'_>, body: &mut Vec<u8>) {
    body.push(column.encoding() as u8);
    body.extend((column.data().len() as u32).to_le_bytes());
    let start = body.len();
    body.resize(start + size_of_val(column.ends()), 0);
    let mut before = 0;
    for (length, &end) in body[start..].as_chunks_mut().0.iter_mut().zip(column.ends()) {
        *length = (end - before).to_le_bytes();
        before = end;
    }
    body.extend_from_slice(column.data());
}

/// About how much memory a frame's records take once unpacked.
pub(super) fn unpacked_size(frame: &[u8]) -> usize {
    frame.get(CHECKSUM_BYTES + 1..).and_then(|mut rest| number(&mut rest)).unwrap_or(0)
}

/// Reads a frame from anywhere, or says what is wrong with it.
pub fn unpack(frame: &[u8]) -> Result<BatchBuf, &'static str> {
    let (checksum, rest) = frame.split_first_chunk().ok_or("a block is cut short")?;
    if u64::from_le_bytes(*checksum) != xxh3_64(rest) {
        return Err("a block does not match its checksum");
    }
    unpack_checked(rest).ok_or("a block is malformed")
}

fn unpack_checked(mut rest: &[u8]) -> Option<BatchBuf> {
    let codec = *rest.split_off_first()?;
    let size = number(&mut rest).filter(|&size| size <= MAX_FRAME_BYTES)?;
    let expanded;
    let mut rest = match codec {
        PLAIN => rest,
        LZ4 => {
            expanded = lz4_flex::block::decompress(rest, size).ok()?;
            &expanded[..]
        }
        _ => return None,
    };
    let len = number(&mut rest).filter(|&len| len <= super::BLOCK_BYTES)?;
    let keys = unpack_column(len, &mut rest)?;
    let values = unpack_column(len, &mut rest)?;
    BatchBuf::from_columns(keys, values).ok().filter(|_| rest.is_empty())
}

fn unpack_column(len: usize, rest: &mut &[u8]) -> Option<ColumnBuf> {
    let encoding = Encoding::from_code(*rest.split_off_first()?).ok()?;
    let size = number(rest)?;
    let lengths = rest.split_off(..if encoding.width().is_some() { 0 } else { len * 4 })?;
    let mut end = 0u32;
    let ends = lengths.as_chunks().0.iter().map(|&length| {
        end = end.wrapping_add(u32::from_le_bytes(length));
        end
    });
    ColumnBuf::from_parts(encoding, len, rest.split_off(..size)?.to_vec(), ends.collect()).ok()
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (BatchBuf, Vec<u8>) {
        let mut records = BatchBuf::new((Encoding::Bytes, Encoding::U64));
        for number in 0..100u64 {
            records.push(format!("key {number}").as_bytes(), &number.to_le_bytes());
        }
        let mut frame = Vec::new();
        Packer::default().pack(records.view(), &mut frame);
        (records, frame)
    }

    #[test]
    fn a_frame_is_smaller_than_its_records_and_gives_them_back() {
        let (records, frame) = sample();
        assert!(frame.len() < records.view().bytes());
        assert!(unpack(&frame).unwrap().view().records().eq(records.view().records()));
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let (_, frame) = sample();
        for at in 0..frame.len() {
            let mut changed = frame.clone();
            changed[at] ^= 0x10;
            assert!(unpack(&changed).is_err() && unpack(&frame[..at]).is_err(), "{at}");
        }
    }

    #[test]
    fn a_body_that_is_cut_short_is_refused_even_with_a_good_checksum() {
        let (_, frame) = sample();
        for end in CHECKSUM_BYTES..frame.len() {
            assert!(unpack_checked(&frame[CHECKSUM_BYTES..end]).is_none(), "{end}");
        }
    }
}
