//! A guest's log lines, stdout and stderr, within one allowance.

use bytes::Bytes;
use heddle_proto::limits::LOG_LINE_BYTES;
use heddle_proto::status::Level;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

const ALLOWANCE_BYTES: usize = 1 << 20;
/// Charged for each line, so that empty ones are not free.
const LINE_COST_BYTES: usize = 32;

/// What a failure's report shows of the log.
const LAST_LINES: usize = 10;
const LAST_LINE_BYTES: usize = 512;

/// Receives a guest's log lines. It must not block.
pub type LogSink = Arc<dyn Fn(Level, &str) + Send + Sync>;

pub(crate) struct Log {
    sink: LogSink,
    spent: AtomicUsize,
    /// Kept even when the allowance is spent.
    last: Mutex<VecDeque<String>>,
}

/// Stdout or stderr, cut into lines.
#[derive(Clone)]
pub(crate) struct Printed(Arc<Mutex<OpenLine>>);

struct OpenLine {
    log: Arc<Log>,
    level: Level,
    bytes: Vec<u8>,
}

/// Cuts text from a guest to the length of a log line.
pub(crate) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(LOG_LINE_BYTES)]
}

impl Log {
    pub(crate) fn new(sink: LogSink) -> Arc<Self> {
        Arc::new(Self { sink, spent: AtomicUsize::new(0), last: Mutex::default() })
    }

    pub(crate) fn last_lines(&self) -> Vec<String> {
        self.last.lock().clone().into()
    }

    pub(crate) fn line(&self, level: Level, message: &str) {
        let message = clip(message);
        let mut last = self.last.lock();
        if last.len() == LAST_LINES {
            last.pop_front();
        }
        last.push_back(message[..message.floor_char_boundary(LAST_LINE_BYTES)].into());
        let cost = message.len() + LINE_COST_BYTES;
        let before = self.spent.fetch_add(cost, Relaxed);
        if before + cost <= ALLOWANCE_BYTES {
            (self.sink)(level, message);
        } else if before <= ALLOWANCE_BYTES {
            (self.sink)(Level::Warning, "this instance has logged 1 MiB; the rest is dropped");
        }
    }
}

impl Printed {
    pub(crate) fn new(log: &Arc<Log>, level: Level) -> Self {
        Self(Arc::new(Mutex::new(OpenLine { log: log.clone(), level, bytes: Vec::new() })))
    }

    fn print(&self, bytes: &[u8]) {
        let mut line = self.0.lock();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = LOG_LINE_BYTES - line.bytes.len();
            line.bytes.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                line.end();
            }
        }
    }
}

impl OpenLine {
    fn end(&mut self) {
        let text = String::from_utf8_lossy(&self.bytes);
        self.log.line(self.level, text.trim_end_matches(['\n', '\r']));
        self.bytes.clear();
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.end();
        }
    }
}

impl IsTerminal for Printed {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Printed {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Printed {
    async fn ready(&mut self) {}
}

impl OutputStream for Printed {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.print(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

impl AsyncWrite for Printed {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.print(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(write: impl FnOnce(Printed)) -> Vec<String> {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let seen = lines.clone();
        let log = Log::new(Arc::new(move |_, line| seen.lock().push(line.to_owned())));
        write(Printed::new(&log, Level::Info));
        lines.lock().clone()
    }

    #[test]
    fn printed_text_is_logged_by_line_with_the_unfinished_one_last() {
        let lines = printed(|out| [&b"a"[..], b"b\r\nc\n", b"\xffd"].map(|b| out.print(b))[0]);
        assert_eq!(lines, ["ab", "c", "\u{fffd}d"]);
    }

    #[test]
    fn a_flood_is_cut_off_with_one_warning() {
        let lines = printed(|out| out.print(&vec![b'\n'; 100_000]));
        assert_eq!(lines.len(), ALLOWANCE_BYTES / LINE_COST_BYTES + 1);
        assert!(lines.last().unwrap().contains("the rest is dropped"));
    }
}
