//! The two halves of a stream. A frame is a 32-bit little-endian length and that many bytes of
//! postcard. Raw bytes may go between frames wherever both ends expect them.

use crate::frames::{BadFrame, Frames, HEADER_BYTES, recycle};
use crate::{Connection, NetError};
use bytes::{Buf, Bytes};
use heddle_proto::limits::FRAME_BYTES;
use quinn::{ReadError, ReadExactError, VarInt, WriteError};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Raw bytes up to this size are copied, to share a packet with the frame before them.
const COPIED_RAW_BYTES: usize = 4 << 10;

/// Dropping it ends the stream after the bytes already flushed.
#[derive(Debug)]
pub struct Sender {
    stream: quinn::SendStream,
    queue: Vec<u8>,
    /// How much of `queue` the stream has taken.
    written: usize,
    connection: Connection,
}

/// Dropping it makes the peer's further writes fail.
#[derive(Debug)]
pub struct Receiver {
    stream: quinn::RecvStream,
    frames: Frames,
    connection: Connection,
}

impl Sender {
    pub(crate) fn new(stream: quinn::SendStream, connection: Connection) -> Self {
        Self { stream, queue: Vec::new(), written: 0, connection }
    }

    /// Queues the message and flushes.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), NetError> {
        self.queue(message)?;
        self.flush().await
    }

    /// Adds a message to the next write. Many small ones go several times faster this way.
    /// After an error the queue is as it was, and the stream can still be used.
    pub fn queue(&mut self, message: &impl Serialize) -> Result<(), NetError> {
        let start = self.queue.len();
        self.queue.extend([0; HEADER_BYTES]);
        let encoded = postcard::to_io(message, &mut self.queue).map(drop);
        let bytes = self.queue.len() - start - HEADER_BYTES;
        let error = match encoded {
            Err(cause) => NetError::Unencodable(cause.to_string()),
            Ok(()) if bytes > FRAME_BYTES => NetError::FrameTooLarge { bytes: bytes as u64 },
            Ok(()) => {
                self.queue[start..][..HEADER_BYTES].copy_from_slice(&(bytes as u32).to_le_bytes());
                return Ok(());
            }
        };
        self.queue.truncate(start);
        Err(error)
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.len() - self.written
    }

    /// Hands the queue to the transport, waiting while the peer is not reading. Cancel-safe.
    pub async fn flush(&mut self) -> Result<(), NetError> {
        while self.written < self.queue.len() {
            let taken = self.stream.write(&self.queue[self.written..]).await;
            self.written += taken.map_err(|error| self.error(error))?;
        }
        self.written = 0;
        recycle(&mut self.queue);
        Ok(())
    }

    /// Flushes, then sends unframed bytes for [`Receiver::read_raw`]. Large ones are not copied.
    pub async fn send_raw(&mut self, bytes: Bytes) -> Result<(), NetError> {
        if bytes.len() <= COPIED_RAW_BYTES {
            self.queue.extend_from_slice(&bytes);
            return self.flush().await;
        }
        self.flush().await?;
        self.stream.write_chunk(bytes).await.map_err(|error| self.error(error))
    }

    /// Ends the stream, without waiting. Whatever is still queued goes first.
    pub fn finish(self) {
        if self.queued_bytes() > 0 {
            tokio::spawn(self.finish_and_wait());
        }
    }

    /// Ends the stream and waits until the peer's host has all of it, or the peer has hung up.
    /// Only then can the connection be closed without losing any.
    pub async fn finish_and_wait(mut self) {
        if self.flush().await.is_ok() && self.stream.finish().is_ok() {
            self.abandoned().await;
        }
    }

    /// Waits until the peer stops reading or the connection ends. Cancel-safe.
    pub async fn abandoned(&self) {
        // Either outcome means that nobody is listening.
        let _ = self.stream.stopped().await;
    }

    fn error(&self, error: WriteError) -> NetError {
        match error {
            WriteError::ConnectionLost(error) => self.connection.error(error),
            WriteError::Stopped(size) if size.into_inner() > FRAME_BYTES as u64 => {
                NetError::FrameTooLarge { bytes: size.into_inner() }
            }
            _ => NetError::lost(self.connection.remote_addr(), "it stopped reading"),
        }
    }
}

impl Receiver {
    pub(crate) fn new(stream: quinn::RecvStream, connection: Connection) -> Self {
        Self { stream, frames: Frames::default(), connection }
    }

    /// The next message, or `None` where the peer ended the stream between two. Cancel-safe.
    pub async fn recv<T: DeserializeOwned>(&mut self) -> Result<Option<T>, NetError> {
        loop {
            if let Some(message) = self.take_frame()? {
                return Ok(Some(message));
            }
            if !self.read_more().await? {
                return Ok(None);
            }
        }
    }

    /// The size of the next message, without waiting for the message itself. Cancel-safe.
    pub async fn next_size(&mut self) -> Result<Option<usize>, NetError> {
        loop {
            if let Some(size) = self.frames.next_size() {
                return Ok(Some(size as usize));
            }
            if !self.read_more().await? {
                return Ok(None);
            }
        }
    }

    /// False where the stream ends between two messages.
    async fn read_more(&mut self) -> Result<bool, NetError> {
        match self.stream.read_chunk(usize::MAX, true).await {
            Ok(Some(chunk)) => self.frames.feed(chunk.bytes),
            Ok(None) if self.frames.partial.is_empty() => return Ok(false),
            Ok(None) => return Err(self.cut_short()),
            Err(error) => return Err(self.error(error)),
        }
        Ok(true)
    }

    /// Fills `buffer` with bytes from [`Sender::send_raw`]. Not cancel-safe.
    pub async fn read_raw(&mut self, buffer: &mut [u8]) -> Result<(), NetError> {
        let (ready, rest) = buffer.split_at_mut(self.frames.chunk.len().min(buffer.len()));
        self.frames.chunk.copy_to_slice(ready);
        self.stream.read_exact(rest).await.map_err(|error| match error {
            ReadExactError::FinishedEarly(_) => self.cut_short(),
            ReadExactError::ReadError(error) => self.error(error),
        })
    }

    fn take_frame<T: DeserializeOwned>(&mut self) -> Result<Option<T>, NetError> {
        self.frames.take().map_err(|bad| match bad {
            BadFrame::TooLarge(length) => {
                // The size is the stop code, so that the sender can name the cause as well.
                let _ = self.stream.stop(VarInt::from_u32(length));
                NetError::FrameTooLarge { bytes: length.into() }
            }
            BadFrame::Malformed(problem) => {
                NetError::Malformed { peer: self.connection.remote_addr(), problem }
            }
        })
    }

    fn cut_short(&self) -> NetError {
        NetError::lost(self.connection.remote_addr(), "it stopped in the middle of a message")
    }

    fn error(&self, error: ReadError) -> NetError {
        match error {
            ReadError::ConnectionLost(error) => self.connection.error(error),
            _ => NetError::lost(self.connection.remote_addr(), "it gave up the stream"),
        }
    }
}
