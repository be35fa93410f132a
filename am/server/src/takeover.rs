//! How an AM comes to lead, stays the leader, and steps down.
//!
//! A leader writes the lease file, then looks for a successor's segment. A successor writes its
//! opening segment, then looks at the lease file again. So one of them sees the other: the leader
//! stops, or the successor waits that renewal out. The file holds no time of day. A standby
//! measures, on its own clock, how long it has stood unchanged.

use crate::journal::{Journal, Lookout, Terms};
use crate::lease::{Lease, Moment};
use crate::sealed::{self, Magic};
use crate::store::Store;
use bytes::Bytes;
use heddle_proto::{Code, Failure};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

pub(crate) const LEASE_FILE: &str = "lease";
const MAGIC: Magic = *b"HEDLLEAS";
const RENEWALS_PER_LEASE: u32 = 4;
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// What the lease file holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    epoch: u64,
    /// Makes every write differ.
    serial: u64,
    length: Duration,
    /// Its writer has stopped, so nobody need wait.
    released: bool,
}

/// The lease file as it was read. Only a change in it matters, so damage does no harm.
#[derive(PartialEq)]
struct Sighting(Option<Bytes>);

/// The leader's side of the lease file.
pub(crate) struct Tenure {
    store: Store,
    lookout: Lookout,
    mark: Mark,
}

/// Waits until no other AM can be acting, and opens a new epoch. Calls `stand_by` before any wait.
/// Also returns the terms that the last leader ran under.
pub(crate) async fn take_over(
    store: &Store,
    writer: u64,
    terms: Terms,
    stand_by: impl Fn(),
) -> Result<(Journal, Terms), Failure> {
    let mut journal = Journal::new(store.clone(), writer);
    loop {
        let (mut seen, since) = (Sighting::take(store).await?, Instant::now());
        journal.catch_up().await?;
        let watched = journal.epoch();
        // The lease is first written after a segment, and the latest segments are never deleted.
        if watched == 0 && seen.mark().epoch > 0 {
            let message =
                format!("{}/journal is missing, though the store has been used", store.root());
            let fix = "restore it from a backup, or give an empty folder to start afresh";
            return Err(Failure::new(Code::STORE, message).fix(fix).fatal());
        }
        if seen.0.is_some() || watched > 0 {
            seen = outwait(store, seen, since, &journal, terms, &stand_by).await?;
            journal.catch_up().await?;
        }
        let is_newer = journal.epoch() > watched.max(seen.mark().epoch);
        if is_newer || Sighting::take(store).await? != seen {
            continue;
        }
        let former = journal.terms();
        if !journal.open_epoch(journal.epoch().max(seen.mark().epoch) + 1, terms).await? {
            // Another standby was quicker, and what this one has read may end in a gap.
            journal = Journal::new(store.clone(), writer);
            continue;
        }
        let now = Sighting::take(store).await?;
        if now != seen && !now.mark().released {
            tokio::time::sleep(former.lease.max(now.mark().length)).await;
        }
        return Ok((journal, former));
    }
}

/// Watches the lease file until it is released, or has stood unchanged for a whole lease.
async fn outwait(
    store: &Store,
    mut seen: Sighting,
    mut looked: Instant,
    journal: &Journal,
    own: Terms,
    stand_by: impl Fn(),
) -> Result<Sighting, Failure> {
    let mut unchanged = Duration::ZERO;
    loop {
        let mark = seen.mark();
        let stated = mark.length.max(journal.terms().lease);
        let length = if stated.is_zero() { own.lease } else { stated };
        if unchanged >= length || (mark.released && mark.epoch >= journal.epoch()) {
            return Ok(seen);
        }
        stand_by();
        let renewal_period = length / RENEWALS_PER_LEASE;
        tokio::time::sleep(POLL_PERIOD.min(renewal_period).min(length - unchanged)).await;
        let (before, now) = (Instant::now(), Sighting::take(store).await?);
        if now == seen {
            // A long gap counts for little: if the store was away, the leader could not renew.
            unchanged += (before - looked).min(renewal_period);
            looked = before;
        } else {
            (seen, unchanged, looked) = (now, Duration::ZERO, Instant::now());
        }
    }
}

impl Sighting {
    async fn take(store: &Store) -> Result<Self, Failure> {
        let path = LEASE_FILE.into();
        store.persist(|| store.read(&path)).await.map(Self)
    }

    fn mark(&self) -> Mark {
        self.0.as_ref().and_then(|file| sealed::decode(MAGIC, file).ok()).unwrap_or_default()
    }
}

impl Tenure {
    pub(crate) fn new(store: Store, journal: &Journal) -> Self {
        let mark =
            Mark { epoch: journal.epoch(), length: journal.terms().lease, ..Mark::default() };
        Self { store, lookout: journal.lookout(), mark }
    }

    /// Renews the lease until `done`, then releases it. An error means that another AM has taken
    /// over.
    pub(crate) async fn hold(
        mut self,
        lease: Arc<Lease>,
        done: CancellationToken,
    ) -> Result<(), Failure> {
        let period = lease.length() / RENEWALS_PER_LEASE;
        while !done.is_cancelled() {
            let due = tokio::time::Instant::now() + period;
            match self.renew(&lease).await {
                Ok(()) => {}
                Err(failure) if failure.fatal => return Err(failure),
                Err(failure) => self.store.warn(&failure),
            }
            done.run_until_cancelled(tokio::time::sleep_until(due)).await;
        }
        lease.give_up();
        self.mark.released = true;
        if let Err(failure) = self.write().await {
            tracing::warn!("the next AM must wait for the lease: {}", failure.message);
        }
        Ok(())
    }

    async fn renew(&mut self, lease: &Lease) -> Result<(), Failure> {
        let began = Moment::now();
        // A store that refuses writes may still show that a successor has come.
        let written = self.write().await;
        self.lookout.check_next().await?;
        written?;
        // In a lapse of any length, a successor may have deleted the segment that would show it.
        if !lease.is_held() {
            self.lookout.check_all().await?;
        }
        lease.renew(began);
        Ok(())
    }

    async fn write(&mut self) -> Result<(), Failure> {
        self.mark.serial += 1;
        self.store.write(&LEASE_FILE.into(), sealed::encode(MAGIC, &self.mark)).await
    }
}
