//! Waiting for what the host does on the side: requests and sleeps.

use crate::host;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

enum Stand {
    Coming(Option<Waker>),
    Ready,
}

thread_local! {
    static HELD: RefCell<BTreeMap<u64, Stand>> = const { RefCell::new(BTreeMap::new()) };
}

/// Dropping it stops what it stands for.
pub(crate) struct Ticket(u64);

impl Ticket {
    pub(crate) fn new(number: u64) -> Self {
        HELD.with_borrow_mut(|held| held.insert(number, Stand::Coming(None)));
        Self(number)
    }

    pub(crate) fn poll(&self, context: &Context<'_>) -> Poll<()> {
        HELD.with_borrow_mut(|held| match held.get_mut(&self.0) {
            Some(Stand::Coming(waker)) => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
    }

    /// For an import that releases it.
    pub(crate) fn hand_in(self) -> u64 {
        HELD.with_borrow_mut(|held| held.remove(&self.0));
        self.0
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The map is gone first when a native test's thread ends.
        if let Ok(Some(_)) = HELD.try_with(|held| held.borrow_mut().remove(&self.0)) {
            host::tickets::release(self.0);
        }
    }
}

pub(crate) fn mark_ready(number: u64) {
    let before = HELD.with_borrow_mut(|held| {
        held.get_mut(&number).map(|stand| std::mem::replace(stand, Stand::Ready))
    });
    if let Some(Stand::Coming(Some(waker))) = before {
        waker.wake();
    }
}

/// The oldest that something is waiting for.
pub(crate) fn oldest_awaited() -> Option<u64> {
    HELD.with_borrow(|held| {
        held.iter().find(|(_, stand)| matches!(stand, Stand::Coming(Some(_)))).map(|(&it, _)| it)
    })
}

/// Lets other records go on for this long. It is for an [`AsyncProcessor`](crate::AsyncProcessor).
pub async fn sleep(time: Duration) {
    let ticket = Ticket::new(host::tickets::sleep(time.as_millis().try_into().unwrap_or(u32::MAX)));
    std::future::poll_fn(|context| ticket.poll(context)).await;
}
