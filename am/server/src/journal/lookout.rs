//! Looks for a successor's segments, while this AM's own are being written.

use super::{segment, superseded};
use crate::sealed::Problem;
use crate::store::Store;
use heddle_proto::Failure;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Its checks fail fatally if another AM has taken over, and otherwise only if the store does.
pub(crate) struct Lookout {
    pub(super) store: Store,
    pub(super) writer: u64,
    pub(super) next: Arc<AtomicU64>,
}

impl Lookout {
    /// Looks where a successor's opening would be.
    pub(crate) async fn check_next(&self) -> Result<(), Failure> {
        let mut number = self.next.load(Ordering::SeqCst);
        while self.check(number).await? {
            number += 1;
        }
        Ok(())
    }

    /// Also looks beyond any gap.
    pub(crate) async fn check_all(&self) -> Result<(), Failure> {
        loop {
            let next = self.next.load(Ordering::SeqCst);
            match segment::numbers(&self.store).await?.into_iter().max() {
                Some(end) if end >= next && !self.check(end).await? => {}
                _ => return Ok(()),
            }
        }
    }

    /// Whether the segment exists.
    async fn check(&self, number: u64) -> Result<bool, Failure> {
        let Some(file) = self.store.read(&segment::path(number)).await? else { return Ok(false) };
        match segment::decode_header(&file) {
            Ok(header) if header.writer == self.writer => Ok(true),
            // A torn opening has taken nothing over.
            Err(Problem::Damaged) => Ok(true),
            _ => Err(superseded(&self.store)),
        }
    }
}
