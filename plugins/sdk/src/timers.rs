//! Timers by key, in event time or processing time. The host holds and checkpoints them.

use crate::encoding::{Owned, Role, Sink};
use crate::host::{self, Column};
use crate::{Decode, Encode, Encoding, Raw, Result, time};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

/// How many are fired in one call.
const BATCH: usize = 4_096;
/// The host is faster with more changes at once.
const SENT_BYTES: usize = 1 << 20;

/// What a timer is set by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The timer fires once the [watermark](crate::watermark) has reached its time.
    Event,
    /// The timer fires once [`now`](crate::now) has.
    Processing,
}

/// Sets timers for [`StreamProcessor::timer`](crate::StreamProcessor::timer). Get it from
/// [`Task::timers`](crate::Task::timers).
///
/// A timer is its clock, key, time and tag, so setting one twice sets it once. Keys are as for
/// [state](crate::ValueState). When all inputs have ended, the event-time timers fire, and then
/// those of processing time that were set until then.
pub struct Timers(pub(crate) Rc<RefCell<Queue>>);

/// A timer that has fired.
#[derive(Clone, Copy, Debug)]
pub struct Timer<'a> {
    clock: Clock,
    key: Raw<'a>,
    time: i64,
    tag: &'a [u8],
}

/// Changes of one kind, on their way to the host.
pub(crate) struct Queue {
    clock: Clock,
    cancels: bool,
    keys: Column,
    tags: Column,
    times: Vec<i64>,
    scratch: Vec<u8>,
    /// The clock and the time up to which timers have been taken from the host, to be fired.
    firing: Option<(Clock, i64)>,
    /// Those among them that have since been cancelled, or set anew.
    withdrawn: BTreeSet<(i64, Vec<u8>, Vec<u8>)>,
    /// Processing time has run out, so a timer that sets the next would never end.
    is_over: bool,
}

impl<'a> Timer<'a> {
    /// The clock that it was set by.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Reads the key.
    ///
    /// # Errors
    ///
    /// If it is not a `K`.
    #[inline(always)]
    pub fn key<K: Decode<'a>>(&self) -> Result<K> {
        K::decode(self.key, Role::Key)
    }

    /// The time that it was set for.
    pub fn time(&self) -> i64 {
        self.time
    }

    /// What tells it from the key's other timers for that time.
    pub fn tag(&self) -> &'a [u8] {
        self.tag
    }
}

impl Timers {
    /// Sets a timer. `tag` may be empty.
    ///
    /// # Errors
    ///
    /// If the key cannot be encoded.
    #[inline]
    pub fn set(&mut self, clock: Clock, key: impl Encode, time: i64, tag: &[u8]) -> Result {
        self.0.borrow_mut().add((clock, false), &key, time, tag)
    }

    /// Cancels a timer, if it is set.
    ///
    /// # Errors
    ///
    /// If the key cannot be encoded.
    pub fn cancel(&mut self, clock: Clock, key: impl Encode, time: i64, tag: &[u8]) -> Result {
        self.0.borrow_mut().add((clock, true), &key, time, tag)
    }
}

impl Queue {
    pub(crate) fn new() -> Self {
        Self {
            clock: Clock::Event,
            cancels: false,
            keys: Column::unset(),
            tags: Column::of(Encoding::BYTES),
            times: Vec::new(),
            scratch: Vec::new(),
            firing: None,
            withdrawn: BTreeSet::new(),
            is_over: false,
        }
    }

    #[inline(always)]
    fn add(&mut self, kind: (Clock, bool), key: &impl Encode, time: i64, tag: &[u8]) -> Result {
        crate::culprit::note_effect();
        if self.is_over && kind == (Clock::Processing, false) {
            return Ok(());
        }
        let bytes = self.keys.data.len() + self.tags.data.len() + 16 * self.times.len();
        if kind != (self.clock, self.cancels) || bytes >= SENT_BYTES {
            self.send();
            (self.clock, self.cancels) = kind;
        }
        if !key.encode(Role::Key, &mut self.scratch, &mut self.keys)? {
            // The host refuses a second encoding, and says why.
            let key = Owned::new(key, Role::Key)?;
            self.send();
            self.keys.encoding = key.raw().encoding.0;
            self.keys.put(key.raw());
        }
        self.tags.put(Raw { encoding: Encoding::BYTES, bytes: tag });
        self.times.push(time);
        if self.firing.is_some_and(|(clock, until)| clock == kind.0 && time <= until) {
            let key = self.keys.cell(self.times.len() - 1).bytes;
            self.withdrawn.insert((time, key.into(), tag.into()));
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn send(&mut self) {
        if !self.times.is_empty() {
            let change = if self.cancels { host::timers::cancel } else { host::timers::set };
            change(self.clock as u8, &self.keys, &self.tags, &self.times);
            self.keys.truncate(0);
            self.tags.truncate(0);
            self.times.clear();
        }
    }
}

/// Fires some of the timers that are due. Returns whether there may be more.
#[inline(always)]
pub(crate) fn fire_due(
    queue: &RefCell<Queue>,
    clock: Clock,
    until: i64,
    mut fire: impl FnMut(Timer<'_>) -> Result,
) -> Result<bool> {
    queue.borrow_mut().send();
    let host::Due { keys, tags, times } = host::timers::take_due(clock as u8, until, BATCH as u32);
    let Some(&latest) = times.last() else { return Ok(false) };
    queue.borrow_mut().firing = Some((clock, latest));
    queue.borrow_mut().is_over |= (clock, until) == (Clock::Processing, i64::MAX);
    for (index, &time) in times.iter().enumerate() {
        let (key, tag) = (keys.cell(index), tags.cell(index).bytes);
        let is_withdrawn = |all: &BTreeSet<_>| {
            !all.is_empty() && all.contains(&(time, key.bytes.into(), tag.into()))
        };
        if !is_withdrawn(&queue.borrow().withdrawn) {
            time::set_current((clock == Clock::Event).then_some(time));
            let fired = fire(Timer { clock, key, time, tag });
            fired.map_err(|error| {
                error.at(format_args!("at the timer for {time} of the key {key}"))
            })?;
        }
    }
    let mut queue = queue.borrow_mut();
    (queue.firing, queue.withdrawn) = (None, BTreeSet::new());
    Ok(true)
}
