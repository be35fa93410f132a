//! Polls the futures of pending records, as `wit/async.wit` describes.

use super::{AsyncProcessor, AsyncRecord};
use crate::culprit::{is_excused, locate};
use crate::driver::{self, Drive, Handle};
use crate::error::or_deferred;
use crate::host::{self, Batch};
use crate::{Context as _, Error, Group, Input, Output, Record, Result, Task, Timer, ticket, time};
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

thread_local! {
    static WOKEN: RefCell<VecDeque<u64>> = const { RefCell::new(VecDeque::new()) };
}

/// The calls that only an async processor gets.
pub trait Concurrent {
    fn start(&mut self, task: &Task, input: u32, tries: &[u64], batch: &Batch, times: &[i64]);
    fn resume(&mut self, task: &Task, tickets: &[u64]);
    fn abandon(&mut self, task: &Task, tries: &[u64]);
    fn window(&mut self) -> Result;
}

struct Executor<P> {
    /// Each pending try shares it.
    processor: Rc<P>,
    out: Output,
    tries: BTreeMap<u64, Try>,
}

struct Try {
    future: Pin<Box<dyn Future<Output = Result>>>,
    time: Option<i64>,
    waker: Waker,
}

struct TryWaker(u64);

impl Wake for TryWaker {
    fn wake(self: Arc<Self>) {
        WOKEN.with_borrow_mut(|woken| woken.push_back(self.0));
    }
}

pub(crate) fn open<P: AsyncProcessor>() -> Result<Box<dyn Drive>> {
    driver::open(|task| {
        let processor = Rc::new(P::open(task)?);
        if task.has_keyed_state() {
            host::pending::separate_keys();
        }
        Ok(Executor { processor, out: task.output(), tries: BTreeMap::new() })
    })
}

impl<P: AsyncProcessor> Executor<P> {
    /// Only a try that the host knows of has an `id`. The driver says where any other has failed.
    fn begin(&self, id: Option<u64>, record: Record<'_>) -> Try {
        let (processor, record) = (self.processor.clone(), AsyncRecord::new(record, &self.out));
        let time = record.time;
        let future = Box::pin(async move {
            let result = or_deferred(processor.record(&record).await);
            // Some of the writes may have been made.
            let apply = || record.apply_writes().map_err(|error| error.into_fatal().blameless());
            let result = result.and_then(|()| apply());
            match id {
                Some(_) => result.map_err(|error| locate(error, "record", record.view().value)),
                None => result,
            }
        });
        Try { future, time, waker: Arc::new(TryWaker(id.unwrap_or(0))).into() }
    }

    fn run_woken(&mut self, task: &Task) {
        while let Some(id) = WOKEN.with_borrow_mut(VecDeque::pop_front) {
            let Some(pending) = self.tries.get_mut(&id) else { continue };
            host::pending::enter(id);
            let polled = pending.poll();
            // The host takes what comes now to be this try's.
            task.flush();
            time::report();
            let result = match (or_deferred(Ok(())), polled) {
                (Err(error), _) => Err(error.into_fatal()),
                (Ok(()), Poll::Ready(result)) => result,
                (Ok(()), Poll::Pending) => continue,
            };
            self.tries.remove(&id);
            let result = result.map_err(|it| if is_excused() { it.blameless() } else { it });
            let message = result.err().map(Error::report);
            host::pending::complete(id, message.as_deref().map_or(Ok(()), Err));
        }
    }

    fn alone(&mut self) -> Result<&mut P> {
        Rc::get_mut(&mut self.processor).context("the host made a call while records were pending")
    }
}

impl Try {
    fn poll(&mut self) -> Poll<Result> {
        time::set_current(self.time);
        self.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }
}

impl<P: AsyncProcessor> Concurrent for Executor<P> {
    fn start(&mut self, task: &Task, input: u32, tries: &[u64], batch: &Batch, times: &[i64]) {
        for (index, &id) in tries.iter().enumerate() {
            let (key, value) = (batch.keys.cell(index), batch.values.cell(index));
            let record =
                Record { input: Input(input), key, value, time: times.get(index).copied() };
            self.tries.insert(id, self.begin(Some(id), record));
            WOKEN.with_borrow_mut(|woken| woken.push_back(id));
        }
        self.run_woken(task);
    }

    fn resume(&mut self, task: &Task, tickets: &[u64]) {
        tickets.iter().copied().for_each(ticket::mark_ready);
        self.run_woken(task);
    }

    fn abandon(&mut self, task: &Task, tries: &[u64]) {
        tries.iter().for_each(|id| drop(self.tries.remove(id)));
        // One may have held a lock that another waits for.
        self.run_woken(task);
    }

    fn window(&mut self) -> Result {
        self.alone()?.window()
    }
}

impl<P: AsyncProcessor> Handle for Executor<P> {
    /// For the native harness, which runs each record to its end.
    fn record(&mut self, record: Record<'_>) -> Result {
        let mut only = self.begin(None, record);
        loop {
            if let Poll::Ready(result) = only.poll() {
                return result;
            }
            if WOKEN.take().is_empty() {
                let next = ticket::oldest_awaited().context("the record waits for nothing")?;
                host::tickets::wait(next);
                ticket::mark_ready(next);
            }
        }
    }

    fn group(&mut self, group: Group<'_>) -> Result {
        group.give_singly(self)
    }

    fn timer(&mut self, timer: Timer<'_>) -> Result {
        self.alone()?.timer(timer)
    }

    fn end_input(&mut self, input: Input) -> Result {
        self.alone()?.end_input(input)
    }

    fn close(&mut self) -> Result {
        self.alone()?.close()
    }

    fn concurrent(&mut self) -> Option<&mut dyn Concurrent> {
        Some(self)
    }
}
