//! Finds the frames in a stream's chunks, wherever those begin and end.

use bytes::{Buf, Bytes};
use heddle_proto::limits::FRAME_BYTES;
use serde::de::DeserializeOwned;

pub(crate) const HEADER_BYTES: usize = 4;
/// A buffer that one large message has grown past this is given back afterwards.
const KEPT_BUFFER_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub struct Frames {
    /// The start of a frame that spans chunks. It grows only as bytes arrive.
    pub(crate) partial: Vec<u8>,
    /// What came after `partial` and has not been looked at.
    pub(crate) chunk: Bytes,
}

#[derive(Debug, PartialEq, Eq)]
pub enum BadFrame {
    TooLarge(u32),
    Malformed(String),
}

impl Frames {
    /// The chunk before it must be used up.
    pub fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    /// The size of the next message. Gives `None` only when the chunk is used up.
    pub fn next_size(&mut self) -> Option<u32> {
        self.gather(HEADER_BYTES);
        self.partial.first_chunk().copied().map(u32::from_le_bytes)
    }

    /// Gives `None` only when the chunk is used up.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<Option<T>, BadFrame> {
        let Some(length) = self.next_size() else { return Ok(None) };
        if length as usize > FRAME_BYTES {
            return Err(BadFrame::TooLarge(length));
        }
        let frame_bytes = HEADER_BYTES + length as usize;
        self.gather(frame_bytes);
        if self.partial.len() < frame_bytes {
            return Ok(None);
        }
        let decoded = match postcard::take_from_bytes(&self.partial[HEADER_BYTES..]) {
            Ok((message, [])) => Ok(Some(message)),
            Ok((_, extra)) => Err(format!("{} bytes are left over", extra.len())),
            Err(cause) => Err(cause.to_string()),
        };
        recycle(&mut self.partial);
        decoded.map_err(BadFrame::Malformed)
    }

    fn gather(&mut self, total: usize) {
        let count = total.saturating_sub(self.partial.len()).min(self.chunk.len());
        self.partial.extend_from_slice(&self.chunk[..count]);
        self.chunk.advance(count);
    }
}

pub(crate) fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BUFFER_BYTES);
}
