//! Feeds batches to a processor, record by record or key by key.

use crate::block::with_readable;
use crate::host::{Batch, Groups};
use crate::services::warn_if_config_unread;
use crate::{Error, Group, Input, Processor, Raw, Record, Result, Task};

/// An open processor of any type. The loops are compiled for each type, so that there is one
/// indirect call a batch.
pub trait Drive {
    fn process(&mut self, input: u32, batch: &Batch) -> Result;
    fn process_groups(&mut self, groups: &Groups) -> Result;
    fn end_input(&mut self, input: u32) -> Result;
    fn close(&mut self) -> Result;
}

/// What a [`Processor`] and a function have in common.
pub(crate) trait Handle {
    fn record(&mut self, record: Record<'_>) -> Result;
    fn group(&mut self, group: Group<'_>) -> Result;

    fn end_input(&mut self, _: Input) -> Result {
        Ok(())
    }

    fn close(&mut self) -> Result {
        Ok(())
    }
}

impl<P: Processor> Handle for P {
    #[inline(always)]
    fn record(&mut self, record: Record<'_>) -> Result {
        Processor::record(self, record)
    }

    #[inline(always)]
    fn group(&mut self, group: Group<'_>) -> Result {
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
}

pub(crate) fn open<P: Handle + 'static>(
    open: impl FnOnce(&Task) -> Result<P>,
) -> Result<Box<dyn Drive>> {
    let task = Task::new();
    Ok(Box::new(Driver { processor: open(&task)?, task }))
}

impl<P: Handle> Drive for Driver<P> {
    fn process(&mut self, input: u32, Batch { keys, values }: &Batch) -> Result {
        with_readable(&values.data, || {
            for index in 0..values.len as usize {
                let record = Record {
                    input: Input(input),
                    key: keys.cell(index),
                    value: values.cell(index),
                };
                if let Err(error) = self.processor.record(record) {
                    return Err(locate(error, "record", values.cell(index)));
                }
            }
            Ok(())
        })
    }

    fn process_groups(&mut self, Groups { keys, sides }: &Groups) -> Result {
        with_readable(&keys.data, || {
            for index in 0..keys.len as usize {
                if let Err(error) = self.processor.group(Group::new(keys.cell(index), index, sides))
                {
                    return Err(locate(error, "key", keys.cell(index)));
                }
            }
            Ok(())
        })
    }

    fn end_input(&mut self, input: u32) -> Result {
        self.processor.end_input(Input(input))
    }

    fn close(&mut self) -> Result {
        self.processor.close()?;
        self.task.flush();
        if self.task.index() == 0 {
            warn_if_config_unread();
        }
        Ok(())
    }
}

#[cold]
fn locate(error: Error, kind: &str, cell: Raw<'_>) -> Error {
    error.at(format_args!("at the {kind} {cell}"))
}
