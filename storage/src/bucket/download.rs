//! Reads one version of an object in ranges, several of them ahead of the reader.

use super::client::Request;
use super::{AT_ONCE, Object};
use crate::Result;
use crate::file::changed;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error, GetOptions, ObjectStore};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;

const BLOCK_BYTES: u64 = 4 << 20;
const BLOCKS_AHEAD: usize = 4;
/// The least that is fetched for a read that was not expected.
const LEAST_BYTES: u64 = 256 << 10;

pub(crate) struct Download {
    object: Object,
    size: u64,
    /// Every request names it, so that no two parts come from different versions.
    tag: Option<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Adjacent blocks, and then what is expected after them.
    ahead: VecDeque<(Range<u64>, Option<Request<Fetched>>, Bytes)>,
    expected: Range<u64>,
    /// The latest block that was not expected, and its offset.
    stray: (u64, Bytes),
}

type Fetched = object_store::Result<Bytes>;

impl Download {
    pub(super) fn new(object: Object, size: u64, tag: Option<String>) -> Self {
        Self { object, size, tag, state: Mutex::default() }
    }

    pub(crate) fn expect(&self, range: Range<u64>) {
        let mut state = self.state.lock();
        let end = range.end.min(self.size);
        if state.ahead.iter().any(|(block, ..)| block.contains(&range.start)) {
            state.expected.end = end;
        } else {
            state.ahead.clear();
            state.expected = range.start..end;
        }
        self.fetch_ahead(&mut state);
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        if offset >= self.size {
            return Ok(0);
        }
        let state = &mut *self.state.lock();
        if let Some(at) = state.ahead.iter().position(|(block, ..)| block.contains(&offset)) {
            state.ahead.drain(..at);
            self.fetch_ahead(state);
        }
        let (start, bytes) = match state.ahead.front_mut() {
            Some((block, request, bytes)) if block.contains(&offset) => {
                if bytes.is_empty() {
                    let request = request.take();
                    *bytes = self.wait(
                        request.unwrap_or_else(|| Request::start(self.fetch(block.clone()))),
                    )?;
                }
                (block.start, &*bytes)
            }
            _ => {
                let (start, bytes) = &state.stray;
                if !(*start..start + bytes.len() as u64).contains(&offset) {
                    let end = self.size.min(offset + LEAST_BYTES.max(buffer.len() as u64));
                    state.stray = (offset, self.wait(Request::start(self.fetch(offset..end)))?);
                }
                (state.stray.0, &state.stray.1)
            }
        };
        let rest = &bytes[(offset - start) as usize..];
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }

    pub(crate) fn read_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let fetches = ranges.iter().map(|it| self.fetch(it.start..it.end.min(self.size)));
        let fetches = stream::iter(Vec::from_iter(fetches));
        self.wait(Request::start(fetches.buffered(AT_ONCE).try_collect()))
    }

    fn fetch_ahead(&self, state: &mut State) {
        while state.ahead.len() < BLOCKS_AHEAD && !state.expected.is_empty() {
            let block =
                state.expected.start..state.expected.end.min(state.expected.start + BLOCK_BYTES);
            state.expected.start = block.end;
            state.ahead.push_back((
                block.clone(),
                Some(Request::start(self.fetch(block))),
                Bytes::new(),
            ));
        }
    }

    fn fetch(&self, range: Range<u64>) -> futures::future::BoxFuture<'static, Fetched> {
        let (client, key) = (self.object.client.clone(), self.object.key.clone());
        let (if_match, length) = (self.tag.clone(), range.end.saturating_sub(range.start));
        Box::pin(async move {
            if length == 0 {
                return Ok(Bytes::new());
            }
            let options =
                GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
            match client.store.get_opts(&key, options).await?.bytes().await? {
                bytes if bytes.len() as u64 == length => Ok(bytes),
                _ => Err(super::client::other("the answer has the wrong length")),
            }
        })
    }

    fn wait<T: Send + 'static>(&self, request: Request<object_store::Result<T>>) -> Result<T> {
        request.wait(&self.object.cancelled)?.map_err(|error| match error {
            Error::Precondition { .. } | Error::NotFound { .. } => changed(&self.object.label.name),
            error => super::cannot(&self.object.label, "read", "", &error),
        })
    }
}
