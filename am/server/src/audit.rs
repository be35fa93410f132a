//! The audit log: files of JSON lines in the store. The newest is written again as it grows.

use crate::access::{Caller, Rule};
use crate::engine::now_ms;
use crate::store::Store;
use heddle_proto::tenancy::{AuditEntry, Pace, TenantName};
use heddle_proto::{Code, Failure};
use object_store::path::Path;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) const FOLDER: &str = "audit";
const FILE_BYTES: usize = 256 << 10;
/// For each credential. Further ones are left out, so that a flood cannot fill the store.
const REFUSALS_PER_SECOND: u64 = 4;
const MOST_ENTRIES_READ: u32 = 1_000_000;

pub(crate) struct Audit {
    store: Store,
    epoch: u64,
    unwritten: Mutex<Vec<u8>>,
    refusals: Mutex<HashMap<Arc<str>, Pace>>,
    newest: tokio::sync::Mutex<Newest>,
}

#[derive(Default)]
struct Newest {
    number: u64,
    text: Vec<u8>,
    is_stored: bool,
}

impl Audit {
    pub(crate) fn new(store: Store, epoch: u64) -> Self {
        let (unwritten, refusals, newest) = Default::default();
        Self { store, epoch, unwritten, refusals, newest }
    }

    pub(crate) fn record(&self, caller: &Caller, rule: &Rule, refusal: Option<Code>) {
        let principal = &caller.principal;
        if refusal.is_some() {
            let mut paces = self.refusals.lock();
            let pace = paces.entry(principal.fingerprint.clone()).or_default();
            if pace.take(1, REFUSALS_PER_SECOND, Duration::ZERO, Instant::now()).is_none() {
                return;
            }
        }
        let entry = AuditEntry {
            at_ms: now_ms(),
            role: principal.role,
            tenant: principal.tenant.clone(),
            credential: principal.fingerprint.chars().take(16).collect(),
            address: caller.address.to_string(),
            action: rule.action.into(),
            job: rule.job,
            subject: rule.subject.clone(),
            refusal,
        };
        let line = serde_json::to_vec(&entry).expect("plain data always encodes");
        self.unwritten.lock().extend(line.into_iter().chain(*b"\n"));
    }

    /// After a failure the entries are kept for the next try.
    pub(crate) async fn flush(&self) -> Result<(), Failure> {
        let mut newest = self.newest.lock().await;
        if newest.is_stored && newest.text.len() >= FILE_BYTES {
            *newest = Newest { number: newest.number + 1, ..Newest::default() };
        }
        let lines = std::mem::take(&mut *self.unwritten.lock());
        newest.is_stored &= lines.is_empty();
        newest.text.extend(lines);
        if !newest.is_stored && !newest.text.is_empty() {
            let path = format!("{FOLDER}/{:010}-{:010}.jsonl", self.epoch, newest.number);
            self.store.write(&Path::from(path), newest.text.clone().into()).await?;
            newest.is_stored = true;
        }
        Ok(())
    }

    /// The `last` entries that are by or about `tenant`, or else of all, oldest first.
    pub(crate) async fn read(
        &self,
        tenant: Option<&TenantName>,
        last: u32,
    ) -> Result<Vec<AuditEntry>, Failure> {
        self.flush().await?;
        let concerns = |entry: &AuditEntry| {
            let is_about = |name: &str| {
                entry.action.starts_with("tenant ") && entry.subject.as_deref() == Some(name)
            };
            tenant.is_none_or(|name| entry.tenant.as_ref() == Some(name) || is_about(name))
        };
        let mut files =
            Vec::from_iter(self.store.list(FOLDER).await?.into_iter().map(|it| it.location));
        files.retain(|path| path.extension() == Some("jsonl"));
        files.sort();
        let (mut entries, last) = (Vec::new(), last.min(MOST_ENTRIES_READ) as usize);
        while let Some(path) = files.pop().filter(|_| entries.len() < last) {
            let text = self.store.read(&path).await?.unwrap_or_default();
            let lines = serde_json::Deserializer::from_slice(&text).into_iter();
            let lines: Result<Vec<AuditEntry>, _> = lines.collect();
            let lines = lines.map_err(|cause| self.store.cannot("read", &path, cause))?;
            entries.extend(lines.into_iter().rev().filter(concerns).take(last - entries.len()));
        }
        entries.reverse();
        Ok(entries)
    }
}
