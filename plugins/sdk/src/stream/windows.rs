//! Tumbling, sliding and session windows of event time, by key.

use super::totals::Totals;
use crate::driver::Handle;
use crate::encoding::read_msgpack;
use crate::{Clock, Counter, Error, Group, Output, Raw, Record, Result, Saved, Task};
use crate::{Timer, Timers, ValueState, time};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

/// The output that late records go to, if the vertex has one.
const LATE: &str = "late";
const MOST_OVERLAPPING: i64 = 10_000;

/// How event time is cut up. Windows are aligned to the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Windows {
    /// Of this size, end to end.
    Tumbling(Duration),
    /// Overlapping, so that a record is added to `size / every` windows: at most 10,000.
    Sliding {
        /// How long each is.
        size: Duration,
        /// How far apart their starts are.
        every: Duration,
    },
    /// Each holds a run of records that are less than this apart, and ends this long after the last.
    Sessions(Duration),
}

/// The times from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// In milliseconds since the Unix epoch.
    pub start: i64,
    /// Likewise.
    pub end: i64,
}

/// A processor that adds up the records of each key and window, and closes a window when the
/// watermark reaches its end. Only the totals are checkpointed, so it must hold nothing else.
///
/// A record whose windows have all closed is late. It is counted in `late records`, and sent as it
/// is to the output named `late`, if there is one. [`Task::output`] leaves that one out.
///
/// ```
/// use heddle::{Output, Raw, Record, Result, Task, Window, WindowProcessor, Windows};
/// use std::time::Duration;
///
/// heddle::plugin! { windows per_minute = PerMinute }
///
/// struct PerMinute(Output);
///
/// impl WindowProcessor for PerMinute {
///     type Total = u64;
///
///     fn open(task: &Task) -> Result<(Self, Windows)> {
///         Ok((Self(task.output()), Windows::Tumbling(Duration::from_secs(60))))
///     }
///
///     fn add(&self, total: &mut u64, record: Record) -> Result {
///         *total += record.value::<u64>()?;
///         Ok(())
///     }
///
///     fn complete(&mut self, key: Raw, window: Window, total: u64) -> Result {
///         self.0.emit(key, (window.start, total));
///         Ok(())
///     }
/// }
/// # fn main() {}
/// ```
pub trait WindowProcessor: Sized + 'static {
    /// What is kept of a window's records.
    type Total: Saved + Default;

    /// Starts an attempt.
    fn open(task: &Task) -> Result<(Self, Windows)>;

    /// Adds a record to one of its windows.
    fn add(&self, total: &mut Self::Total, record: Record<'_>) -> Result;

    /// Adds a later session to an earlier one, when a record has come between them.
    fn merge(&self, total: &mut Self::Total, later: Self::Total) -> Result {
        let _ = (total, later);
        Err(Error::misuse("sessions can grow together, so implement `WindowProcessor::merge`"))
    }

    /// Handles a window that is complete. What it emits has the window's last millisecond as its time.
    fn complete(&mut self, key: Raw<'_>, window: Window, total: Self::Total) -> Result;
}

#[derive(Serialize, Deserialize)]
struct Session<T> {
    window: Window,
    /// When its timer is set for, which is no later than its end.
    alarm: i64,
    total: T,
}

enum Open<T> {
    /// `latest` is the last start at or before the last record.
    Fixed { size: i64, every: i64, latest: i64, totals: Rc<RefCell<Totals<T>>> },
    /// In order.
    Sessions { gap: i64, sessions: ValueState<Vec<Session<T>>> },
}

/// What a task saves for itself.
#[derive(Serialize, Deserialize)]
struct Shape {
    /// The size and the step. Absent for sessions.
    fixed: Option<(i64, i64)>,
    /// The start of the last window that may have totals in the keyed state.
    stored_through: i64,
}

pub(crate) struct Windowing<P: WindowProcessor> {
    processor: P,
    open: Open<P::Total>,
    timers: Timers,
    late: Option<Output>,
    late_records: Counter,
}

impl<P: WindowProcessor> Windowing<P> {
    pub(crate) fn open(task: &Task) -> Result<Self> {
        let late = task.reserve_output(LATE);
        let (processor, windows) = P::open(task)?;
        let lengths = match windows {
            Windows::Tumbling(length) | Windows::Sessions(length) => [length; 2],
            Windows::Sliding { size, every } => [size, every],
        };
        let [size, every] = lengths.map(time::millis);
        if !(1..=size).contains(&every) || size / every > MOST_OVERLAPPING {
            return Err(Error::fatal(format_args!(
                "{windows:?} cannot be used: windows last 1 ms or more, leave no time between them, \
                 and at most {MOST_OVERLAPPING} overlap"
            )));
        }
        let fixed = (!matches!(windows, Windows::Sessions(_))).then_some((size, every));
        let mut stored_through = i64::MIN;
        for saved in task.take_saved().0 {
            stored_through = match read_msgpack::<Shape>(&saved) {
                Ok(shape) if shape.fixed == fixed => shape.stored_through.max(stored_through),
                _ if saved.is_empty() => i64::MAX,
                // Totals of other windows would be closed at the wrong times, or never.
                _ => {
                    return Err(Error::fatal(format_args!(
                        "the saved state is not of {windows:?}; go back to the earlier windows, or \
                         rename the vertex and drop its state"
                    )));
                }
            };
        }
        let open = if fixed.is_some() {
            let enclose = |table| Totals::new(table, task.timers(), size, stored_through);
            let totals = task.table_within("windows", "map", enclose)?;
            if task.parallelism() > 1 && task.inputs().iter().any(|port| port.route() != "hash") {
                totals.borrow_mut().hold_nothing();
            }
            Open::Fixed { size, every, latest: 0, totals }
        } else {
            Open::Sessions { gap: size, sessions: task.value_state("sessions")? }
        };
        let (timers, late_records) = (task.timers(), Counter::new("late records"));
        Ok(Self { processor, open, timers, late, late_records })
    }
}

impl<P: WindowProcessor> Handle for Windowing<P> {
    #[inline(always)]
    fn record(&mut self, record: Record<'_>) -> Result {
        let (time, key, watermark) = (record.time()?, record.key, time::watermark());
        let is_on_time = match &mut self.open {
            Open::Fixed { size, every, latest, totals } => {
                if !time.checked_sub(*latest).is_some_and(|past| (0..*every).contains(&past)) {
                    *latest = time
                        .checked_sub(time.rem_euclid(*every))
                        .ok_or_else(|| out_of_range(time))?;
                }
                let Some(last_end) = latest.checked_add(*size).filter(|_| time > i64::MIN + *size)
                else {
                    return Err(out_of_range(time));
                };
                let (mut end, mut totals) = (last_end, totals.borrow_mut());
                let sought = totals.begin(key)?;
                while end > time.max(watermark) {
                    totals
                        .add(key, sought, end - *size, |total| self.processor.add(total, record))?;
                    end -= *every;
                }
                last_end > watermark
            }
            Open::Sessions { gap, sessions } => {
                let window = Window {
                    start: time,
                    end: time.checked_add(*gap).ok_or_else(|| out_of_range(time))?,
                };
                let join = |open: &mut Vec<_>| {
                    join(open, window, record, &self.processor, &mut self.timers)
                };
                sessions.change(key, join)??
            }
        };
        if !is_on_time {
            self.late_records.add(1);
            self.late.iter_mut().for_each(|late| late.emit(key, record.value));
        }
        Ok(())
    }

    fn group(&mut self, group: Group<'_>) -> Result {
        group.give_singly(self)
    }

    #[inline(always)]
    fn timer(&mut self, timer: Timer<'_>) -> Result {
        let (key, now): (Raw, _) = (timer.key()?, timer.time());
        let closed = match &mut self.open {
            Open::Fixed { size, totals, .. } => {
                let window = Window { start: now.saturating_sub(*size), end: now };
                totals.borrow_mut().take_from_host(key, window.start)?.map(|total| (window, total))
            }
            Open::Sessions { sessions, .. } => {
                sessions.change(key, |open| ring(open, timer, &mut self.timers))??
            }
        };
        let Some((window, total)) = closed else { return Ok(()) };
        time::set_current(Some(window.end - 1));
        self.processor.complete(key, window, total)
    }

    fn alarm(&self) -> Option<i64> {
        let Open::Fixed { totals, .. } = &self.open else { return None };
        totals.borrow().first_end()
    }

    fn ring(&mut self) -> Result {
        let Open::Fixed { size, totals, .. } = &self.open else { return Ok(()) };
        totals.borrow_mut().close_some(|key, start, total| {
            let window = Window { start, end: start + size };
            time::set_current(Some(window.end - 1));
            let completed = self.processor.complete(key, window, total);
            completed.map_err(|error| {
                error.at(format_args!("at the window from {start} of the key {key}"))
            })
        })
    }

    fn save(&self) -> Result<Vec<u8>> {
        super::encode(&match &self.open {
            Open::Fixed { size, every, totals, .. } => Shape {
                fixed: Some((*size, *every)),
                stored_through: totals.borrow().stored_through(),
            },
            Open::Sessions { .. } => Shape { fixed: None, stored_through: i64::MIN },
        })
    }
}

/// Returns whether the record is on time.
fn join<P: WindowProcessor>(
    open: &mut Vec<Session<P::Total>>,
    window: Window,
    record: Record<'_>,
    processor: &P,
    timers: &mut Timers,
) -> Result<bool> {
    let at = open.partition_point(|session| session.window.end <= window.start);
    if open.get(at).is_none_or(|session| session.window.start >= window.end) {
        if window.end <= time::watermark() {
            return Ok(false);
        }
        timers.set(Clock::Event, record.key, window.end, &[])?;
        open.insert(at, Session { window, alarm: window.end, total: P::Total::default() });
    }
    let session = &mut open[at];
    session.window = Window {
        start: session.window.start.min(window.start),
        end: session.window.end.max(window.end),
    };
    processor.add(&mut session.total, record)?;
    // The later one's timer finds nothing when it fires.
    while open.get(at + 1).is_some_and(|next| next.window.start < open[at].window.end) {
        let later = open.remove(at + 1);
        open[at].window.end = open[at].window.end.max(later.window.end);
        processor.merge(&mut open[at].total, later.total)?;
    }
    Ok(true)
}

/// A session that has grown is given a new timer only now, and not at each record.
fn ring<T>(
    open: &mut Vec<Session<T>>,
    timer: Timer<'_>,
    timers: &mut Timers,
) -> Result<Option<(Window, T)>> {
    let at = open.partition_point(|session| session.window.end < timer.time());
    let Some(session) = open.get_mut(at).filter(|session| session.alarm == timer.time()) else {
        return Ok(None);
    };
    if session.window.end > timer.time() {
        session.alarm = session.window.end;
        return timers.set(Clock::Event, timer.key::<Raw>()?, session.alarm, &[]).map(|()| None);
    }
    let Session { window, total, .. } = open.remove(at);
    Ok(Some((window, total)))
}

#[cold]
fn out_of_range(time: i64) -> Error {
    Error::fatal(format_args!("the time {time} is too far from 1970 to have a window"))
}
