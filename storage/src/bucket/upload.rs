//! Writes an object in parts, and leaves a trace by which an unfinished upload can be aborted.
//!
//! A staged file named `NAME@FINAL` is bound: its parts are uploaded to `FINAL` in the output, where
//! nothing shows until a rename completes the upload. The staged object is only a ticket that lists
//! the parts. Any other upload starts with an empty object under its own key. So whoever removes a
//! ticket or an empty object knows the key whose uploads to abort, even after a crash.

use super::Object;
use super::client::{Client, RUNTIME, Request, other};
use crate::Result;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error, ObjectStoreExt, PutPayload};
use std::collections::VecDeque;

/// S3 takes 10,000 parts of 5 MiB to 5 GiB. Doubling every 1,000 reaches 4 GiB, and 8 TiB in all.
const FIRST_PART_BYTES: usize = 8 << 20;
const PARTS_PER_DOUBLING: usize = 1_000;
const PARTS_IN_FLIGHT: usize = 2;
const TICKET_HEADING: &str = "heddle-upload 1";
/// Room for 10,000 parts.
const TICKET_BYTES: u64 = 2 << 20;

/// Where a staged file is bound to be published, if its name says so.
pub fn bound_path(staged: &str) -> Option<String> {
    let (_, below) = staged.strip_prefix("_staging-")?.split_once('/')?;
    let (folders, name) = below.split_at(below.rfind('/').map_or(0, |at| at + 1));
    let (_, name) = name.split_once('@').filter(|(_, name)| !matches!(*name, "" | "." | ".."))?;
    Some(format!("{folders}{name}"))
}

pub(crate) struct Upload {
    object: Object,
    /// Present if the object is only a ticket.
    bound: Option<Path>,
    id: Option<String>,
    buffer: Vec<u8>,
    sending: VecDeque<Request<object_store::Result<PartId>>>,
    sent: Vec<PartId>,
    /// There is something in the bucket that only finishing makes of use.
    is_under_way: bool,
}

pub(super) struct Ticket {
    pub(super) size: u64,
    id: String,
    parts: Vec<PartId>,
}

impl Upload {
    pub(super) fn new(object: Object, bound: Option<Path>) -> Self {
        let (buffer, sending, sent) = Default::default();
        Self { object, bound, id: None, buffer, sending, sent, is_under_way: false }
    }

    pub(crate) fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let doublings = (self.sent.len() + self.sending.len()) / PARTS_PER_DOUBLING;
            let room = (FIRST_PART_BYTES << doublings.min(9)) - self.buffer.len();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            if now.len() == room {
                self.send_part()?;
            }
            bytes = later;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, size: u64) -> Result<()> {
        let (client, key) = (self.object.client.clone(), self.object.key.clone());
        if self.id.is_none() && self.bound.is_none() {
            let whole = std::mem::take(&mut self.buffer).into();
            return self.run(async move { client.store.put(&key, whole).await.map(drop) });
        }
        if self.id.is_none() || !self.buffer.is_empty() {
            self.send_part()?;
        }
        self.await_parts(0)?;
        let (id, parts) = (self.id.take().unwrap_or_default(), std::mem::take(&mut self.sent));
        let (ticket, is_bound) = (Ticket { size, id, parts }, self.bound.is_some());
        self.run(async move {
            match is_bound {
                true => client.store.put(&key, ticket.encode().into()).await.map(drop),
                false => ticket.complete(&client, &key).await,
            }
        })?;
        self.is_under_way = false;
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        let (client, key) = (self.object.client.clone(), self.object.key.clone());
        let target = self.bound.as_ref().unwrap_or(&key).clone();
        let id = match self.id.clone() {
            Some(id) => id,
            None => {
                self.is_under_way = true;
                let (client, target) = (client.clone(), target.clone());
                self.run(async move {
                    client.store.put(&key, PutPayload::new()).await?;
                    client.store.create_multipart(&target).await
                })?
            }
        };
        self.id = Some(id.clone());
        self.await_parts(PARTS_IN_FLIGHT - 1)?;
        let (index, part) =
            (self.sent.len() + self.sending.len(), std::mem::take(&mut self.buffer));
        let sending = async move { client.store.put_part(&target, &id, index, part.into()).await };
        self.sending.push_back(Request::start(sending));
        Ok(())
    }

    fn await_parts(&mut self, left: usize) -> Result<()> {
        for _ in left..self.sending.len() {
            let Some(request) = self.sending.pop_front() else { break };
            self.sent.push(self.wait(request)?);
        }
        Ok(())
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.wait(Request::start(work))
    }

    fn wait<T: Send + 'static>(&self, request: Request<object_store::Result<T>>) -> Result<T> {
        let answer = request.wait(&self.object.cancelled)?;
        answer.map_err(|error| super::cannot(&self.object.label, "write", "", &error))
    }
}

impl Drop for Upload {
    /// What this misses goes with the staging folder, or in a sweep of checkpoint files.
    fn drop(&mut self) {
        if self.is_under_way {
            let (client, key) = (self.object.client.clone(), self.object.key.clone());
            let (target, id) = (self.bound.take().unwrap_or_else(|| key.clone()), self.id.take());
            RUNTIME.spawn(async move {
                abort_uploads(&client, &target, id).await?;
                client.store.delete(&key).await
            });
        }
    }
}

impl Ticket {
    fn encode(&self) -> String {
        let parts = String::from_iter(self.parts.iter().map(|it| format!("\n{}", it.content_id)));
        format!("{TICKET_HEADING}\n{}\n{}{parts}", self.size, self.id)
    }

    /// Gives nothing if there is none, or its upload was never finished.
    pub(super) async fn fetch(client: &Client, key: &Path) -> object_store::Result<Option<Self>> {
        let bytes = match client.store.get(key).await {
            Ok(found) if found.meta.size <= TICKET_BYTES => found.bytes().await?,
            Ok(_) | Err(Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        let decode = || {
            let mut lines = std::str::from_utf8(&bytes).ok()?.strip_prefix(TICKET_HEADING)?.lines();
            let (size, id) = (lines.nth(1)?.parse().ok()?, lines.next()?.to_owned());
            Some(Self {
                size,
                id,
                parts: lines.map(|it| PartId { content_id: it.into() }).collect(),
            })
        };
        Ok(decode())
    }

    /// It may be repeated.
    pub(super) async fn complete(self, client: &Client, target: &Path) -> object_store::Result<()> {
        match client.store.complete_multipart(target, &self.id, self.parts).await {
            Err(Error::NotFound { .. }) => match client.store.head(target).await {
                Ok(found) if found.size == self.size => Ok(()),
                Ok(_) | Err(Error::NotFound { .. }) => Err(other("its upload has been aborted")),
                Err(error) => Err(error),
            },
            completed => completed.map(drop),
        }
    }

    pub(super) fn into_id(self) -> String {
        self.id
    }
}

/// `known` is used where the credentials do not allow uploads to be listed.
pub(super) async fn abort_uploads(
    client: &Client,
    key: &Path,
    known: Option<String>,
) -> object_store::Result<()> {
    for id in client.uploads_to(key).await?.unwrap_or_else(|| Vec::from_iter(known)) {
        match client.store.abort_multipart(key, &id).await {
            Ok(()) | Err(Error::NotFound { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_staged_name_with_an_at_sign_is_bound() {
        assert_eq!(bound_path("_staging-7/e1@part-0.csv").unwrap(), "part-0.csv");
        assert_eq!(bound_path("_staging-7/to=a@b/e1@part").unwrap(), "to=a@b/part");
        for free in ["_staging-7/to=a@b/e1", "in/e1@part", "_staging-7@x", "_staging-7/e@.."] {
            assert_eq!(bound_path(free), None, "{free}");
        }
    }
}
