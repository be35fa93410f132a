//! Feeds batches to a processor, record by record or key by key.

use crate::asynchronous::Concurrent;
use crate::block::with_readable;
use crate::host::{self, Batch, Groups};
use crate::services::warn_if_config_unread;
use crate::stream::unexpected_timer;
use crate::{
    Clock, Error, Group, Input, Processor, Record, Result, Task, Timer, culprit, time, timers,
};

/// An open processor of any type. The loops are compiled for each type, so that there is one
/// indirect call a batch.
pub trait Drive {
    /// `times` is empty, or has one for each record.
    fn process(&mut self, input: u32, batch: &Batch, times: &[i64]) -> Result;
    fn process_groups(&mut self, groups: &Groups) -> Result;
    fn end_input(&mut self, input: u32) -> Result;
    fn close(&mut self) -> Result;
    /// Returns whether to call it again.
    fn advance(&mut self, clock: Clock, time: i64) -> Result<bool>;
    fn snapshot(&mut self) -> Result<Vec<u8>>;
    fn read_split(&mut self, payload: &[u8], position: Option<&[u8]>) -> Result<host::Reading>;
    fn concurrent(&mut self) -> Option<(&mut dyn Concurrent, &Task)>;
    fn task(&self) -> &Task;
}

/// What every kind of processor has in common.
pub(crate) trait Handle {
    fn record(&mut self, record: Record<'_>) -> Result;
    fn group(&mut self, group: Group<'_>) -> Result;

    fn end_input(&mut self, _: Input) -> Result {
        Ok(())
    }

    fn close(&mut self) -> Result {
        Ok(())
    }

    fn timer(&mut self, _: Timer<'_>) -> Result {
        Err(unexpected_timer())
    }

    /// The event time at which [`ring`](Self::ring) has work that no timer of the host's stands for.
    fn alarm(&self) -> Option<i64> {
        None
    }

    /// Does some of that work.
    fn ring(&mut self) -> Result {
        Ok(())
    }

    fn watermark(&mut self, _: i64) -> Result {
        Ok(())
    }

    /// What [`Task::take_saved`] is to give after a restore.
    fn save(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn read_split(&mut self, _: &[u8], _: Option<&[u8]>) -> Result<host::Reading> {
        Err(Error::fatal("this processor is no `source`"))
    }

    fn concurrent(&mut self) -> Option<&mut dyn Concurrent> {
        None
    }
}

impl<P: Processor> Handle for P {
    #[inline(always)]
    fn record(&mut self, record: Record<'_>) -> Result {
        Processor::record(self, record)
    }

    #[inline(always)]
    fn group(&mut self, group: Group<'_>) -> Result {
        // Its fields may have taken in some of the values by the time that it fails.
        if !P::STREAMS {
            culprit::note_effect();
        }
        Processor::group(self, group)
    }

    fn end_input(&mut self, input: Input) -> Result {
        Processor::end_input(self, input)
    }

    fn close(&mut self) -> Result {
        Processor::close(self)
    }
}

struct Driver<P> {
    processor: P,
    task: Task,
    /// The latest watermark that the processor has been told.
    told: i64,
}

pub(crate) fn open<P: Handle + 'static>(
    open: impl FnOnce(&Task) -> Result<P>,
) -> Result<Box<dyn Drive>> {
    culprit::open::<P>();
    let task = Task::new()?;
    let mut processor = open(&task)?;
    task.check_saved_is_taken()?;
    task.send_timers();
    if processor.concurrent().is_some() {
        task.flush();
    }
    Ok(Box::new(Driver { processor, task, told: time::watermark() }))
}

impl<P: Handle> Drive for Driver<P> {
    fn process(&mut self, input: u32, Batch { keys, values }: &Batch, times: &[i64]) -> Result {
        with_readable([&values.data, &keys.data], || {
            let mut foreseen = 0;
            for index in 0..values.len as usize {
                if index == foreseen {
                    foreseen = self.task.foresee(keys, index);
                }
                culprit::begin(index);
                let time = times.get(index).copied();
                if time.is_some() {
                    time::set_current(time);
                }
                let (key, value) = (keys.cell(index), values.cell(index));
                if let Err(error) =
                    self.processor.record(Record { input: Input(input), key, value, time })
                {
                    culprit::fail(error, "record", values.cell(index))?;
                }
            }
            Ok(())
        })
    }

    fn process_groups(&mut self, Groups { keys, sides }: &Groups) -> Result {
        let values = sides.last().map_or(&[][..], |side| &side.values.data);
        with_readable([&keys.data, values], || {
            for index in 0..keys.len as usize {
                culprit::begin(index);
                if let Err(error) = self.processor.group(Group::new(keys.cell(index), index, sides))
                {
                    culprit::fail(error, "key", keys.cell(index))?;
                }
            }
            Ok(())
        })
    }

    fn end_input(&mut self, input: u32) -> Result {
        self.processor.end_input(Input(input))
    }

    fn close(&mut self) -> Result {
        // A task that is not checkpointed is told no time, so all of it passes now.
        if !self.task.is_streaming() {
            while self.advance(Clock::Event, i64::MAX)? {}
            while self.advance(Clock::Processing, i64::MAX)? {}
        }
        time::set_current(None);
        self.processor.close()?;
        self.task.flush();
        if self.task.is_streaming() {
            self.task.write_back()?;
        }
        if self.task.index() == 0 {
            warn_if_config_unread();
        }
        Ok(())
    }

    fn advance(&mut self, clock: Clock, time: i64) -> Result<bool> {
        if clock == Clock::Event {
            time::set_watermark(time);
        }
        let alarm = self.processor.alarm().filter(|&at| clock == Clock::Event && at <= time);
        let fire = |timer: Timer<'_>| self.processor.timer(timer);
        if let Some(queue) = self.task.timers_in_use()
            && timers::fire_due(queue, clock, alarm.map_or(time, |at| at - 1), fire)?
        {
            return Ok(true);
        }
        if alarm.is_some() {
            return self.processor.ring().map(|()| true);
        }
        if clock == Clock::Event && std::mem::replace(&mut self.told, time) < time {
            time::set_current(None);
            self.processor.watermark(time)?;
        }
        // The host passes the watermark on next, and nothing held back may come behind it.
        if self.task.is_streaming() {
            self.task.flush();
        }
        Ok(false)
    }

    fn snapshot(&mut self) -> Result<Vec<u8>> {
        self.task.flush();
        self.task.write_back()?;
        Ok(self.task.with_header(self.processor.save()?))
    }

    fn read_split(&mut self, payload: &[u8], position: Option<&[u8]>) -> Result<host::Reading> {
        self.processor.read_split(payload, position)
    }

    fn concurrent(&mut self) -> Option<(&mut dyn Concurrent, &Task)> {
        Some((self.processor.concurrent()?, &self.task))
    }

    fn task(&self) -> &Task {
        &self.task
    }
}
