//! A channel within one worker, and how its two ends find each other.

use heddle_data::shuffle::Parcel;
use heddle_proto::shuffle::{PipeId, Signal};
use parking_lot::Mutex;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

const ROOM_BYTES: usize = 256 << 10;
const NARROW_ROOM_BYTES: usize = 1 << 10;
/// What every item weighs besides its records.
const ITEM_BYTES: usize = 64;

#[derive(Clone)]
pub(crate) enum Item {
    Records(Arc<Parcel>),
    Signal(Signal),
}

/// The channels that so far have only one end.
#[derive(Clone, Default)]
pub(crate) struct Pipes(Arc<Mutex<HashMap<PipeId, Arc<Mutex<Queue>>>>>);

/// Either end. The other may come later, or never.
pub(crate) struct PipeEnd {
    queue: Arc<Mutex<Queue>>,
    /// Present for the end that came first.
    entry: Option<(Pipes, PipeId)>,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    room: usize,
    is_joined: bool,
    /// One end has been dropped.
    is_broken: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// A writer waits, between its calls, while a channel holds this much.
pub(super) fn room_of(id: PipeId) -> usize {
    if id.is_narrow { NARROW_ROOM_BYTES } else { ROOM_BYTES }
}

impl Item {
    pub(super) fn weight(&self) -> usize {
        ITEM_BYTES + if let Self::Records(parcel) = self { parcel.size() } else { 0 }
    }
}

impl Pipes {
    pub(crate) fn attach(&self, id: PipeId) -> PipeEnd {
        let queue = match self.0.lock().entry(id) {
            Entry::Occupied(waiting) => waiting.remove(),
            Entry::Vacant(free) => {
                let queue = Queue { room: room_of(id), ..Queue::default() };
                let queue = free.insert(Arc::new(Mutex::new(queue))).clone();
                return PipeEnd { queue, entry: Some((self.clone(), id)) };
            }
        };
        let end = PipeEnd { queue, entry: None };
        end.change(|queue| {
            queue.is_joined = true;
            queue.writer.take()
        });
        end
    }
}

impl PipeEnd {
    /// The two ends of a channel that nobody else seeks.
    pub(crate) fn pair(id: PipeId) -> [Self; 2] {
        let queue =
            Arc::new(Mutex::new(Queue { is_joined: true, room: room_of(id), ..Queue::default() }));
        [queue.clone(), queue].map(|queue| Self { queue, entry: None })
    }

    /// Never waits. Returns how much the channel now holds beyond its room.
    pub(crate) fn push(&self, item: Item) -> Option<usize> {
        let mut excess = None;
        self.change(|queue| {
            match (queue.items.back_mut(), item) {
                (
                    Some(Item::Signal(Signal::Watermark(last))),
                    Item::Signal(Signal::Watermark(time)),
                ) => {
                    *last = time;
                }
                (_, item) => {
                    queue.bytes += item.weight();
                    queue.items.push_back(item);
                }
            }
            excess = queue.bytes.checked_sub(queue.room);
            queue.reader.take()
        });
        excess
    }

    /// Gives `None` once the writer has gone and all that it wrote has been read.
    pub(crate) fn poll_pop(&self, context: &mut Context<'_>) -> Poll<Option<Item>> {
        let mut popped = Poll::Pending;
        self.change(|queue| {
            let Some(item) = queue.items.pop_front() else {
                match queue.is_broken {
                    true => popped = Poll::Ready(None),
                    false => queue.reader = Some(context.waker().clone()),
                }
                return None;
            };
            queue.bytes -= item.weight();
            popped = Poll::Ready(Some(item));
            queue.writer.take_if(|_| queue.bytes < queue.room)
        });
        popped
    }

    /// If the reader has gone there never is any, and the AM stops the writer's region.
    pub(crate) fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_until(context, |queue| queue.bytes < queue.room)
    }

    /// From then on, what was written outlives the writer.
    pub(crate) fn poll_joined(&self, context: &mut Context<'_>) -> Poll<()> {
        self.poll_until(context, |queue| queue.is_joined)
    }

    fn poll_until(&self, context: &mut Context<'_>, holds: fn(&Queue) -> bool) -> Poll<()> {
        let mut queue = self.queue.lock();
        if holds(&queue) {
            return Poll::Ready(());
        }
        queue.writer = Some(context.waker().clone());
        Poll::Pending
    }

    /// Wakes whoever `change` returns, outside the lock.
    fn change(&self, change: impl FnOnce(&mut Queue) -> Option<Waker>) {
        let waker = change(&mut self.queue.lock());
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        if let Some((pipes, id)) = &self.entry
            && let Entry::Occupied(waiting) = pipes.0.lock().entry(*id)
            && Arc::ptr_eq(waiting.get(), &self.queue)
        {
            waiting.remove();
        }
        self.change(|queue| {
            queue.is_broken = true;
            queue.reader.take()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::{Fence, JobId};

    const ID: PipeId = PipeId {
        job: JobId(1),
        fence: Fence { epoch: 1, version: 0 },
        deployment: 0,
        edge: 0,
        from: 0,
        to: 0,
        is_narrow: false,
    };

    fn context() -> Context<'static> {
        Context::from_waker(Waker::noop())
    }

    fn signals(reader: &PipeEnd) -> Vec<Signal> {
        let next = || match reader.poll_pop(&mut context()) {
            Poll::Ready(Some(Item::Signal(signal))) => Some(signal),
            _ => None,
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn a_reader_that_comes_late_gets_everything_with_waiting_watermarks_merged() {
        use Signal::{End, Idle, Watermark};
        let pipes = Pipes::default();
        let writer = pipes.attach(ID);
        for signal in [Watermark(1), Watermark(2), Idle, Watermark(3), End] {
            writer.push(Item::Signal(signal));
        }
        assert!(writer.poll_joined(&mut context()).is_pending());
        let reader = pipes.attach(ID);
        assert!(writer.poll_joined(&mut context()).is_ready());
        drop(writer);
        assert_eq!(signals(&reader), [Watermark(2), Idle, Watermark(3), End]);
        assert!(pipes.0.lock().is_empty());
    }

    #[test]
    fn a_full_channel_has_room_again_once_it_is_read() {
        let [writer, reader] = PipeEnd::pair(ID);
        while writer.push(Item::Signal(Signal::Idle)).is_none() {}
        assert!(writer.poll_room(&mut context()).is_pending());
        assert_eq!(signals(&reader).len(), ROOM_BYTES / ITEM_BYTES);
        assert!(writer.poll_room(&mut context()).is_ready());
    }

    #[test]
    fn an_end_that_nobody_met_leaves_nothing_behind() {
        let pipes = Pipes::default();
        drop(pipes.attach(ID));
        assert!(pipes.0.lock().is_empty());
    }
}
