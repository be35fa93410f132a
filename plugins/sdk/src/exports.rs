//! The component's exports, in terms of a [`Plugin`].

use crate::asynchronous::Concurrent;
use crate::driver::Drive;
use crate::error::or_deferred;
use crate::host::bindings::exports::heddle::plugin::{
    catalog, committer, concurrent, initializer, manager, processor, source, streaming,
};
use crate::host::{self, Batch, Groups, StagedFile};
use crate::plugin::Kind;
use crate::{Clock, Error, Plugin, Result, Task, counter, culprit, time};
use std::cell::RefCell;
use std::marker::PhantomData;

/// Carries a plugin's offers in a type, as the bindings need.
pub trait Offers {
    /// The offers.
    const PLUGIN: Plugin;
}

/// Implements every export of the contract.
pub struct Exports<P>(PhantomData<P>);

thread_local! {
    static OPEN: RefCell<Option<Box<dyn Drive>>> = const { RefCell::new(None) };
}

/// Runs plugin code, and settles what it put off: counters, times and errors.
pub(crate) fn settle<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = or_deferred(work());
    counter::report();
    time::report();
    result
}

/// Like [`settle`], for a call of an open processor.
pub(crate) fn step<T>(
    processor: &mut dyn Drive,
    work: impl FnOnce(&mut dyn Drive) -> Result<T>,
) -> Result<T> {
    settle(|| {
        let result = work(processor);
        culprit::end();
        let result = result?;
        processor.task().send_timers();
        // What was left would be taken for the output of the next record to go on.
        processor.concurrent().into_iter().for_each(|(_, task)| task.flush());
        Ok(result)
    })
}

fn call<T>(work: impl FnOnce() -> Result<T>) -> Result<T, String> {
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| std::panic::set_hook(Box::new(report_panic)));
    settle(work).map_err(Error::report)
}

fn report_panic(panic: &std::panic::PanicHookInfo<'_>) {
    let message = panic.payload_as_str().unwrap_or("no message");
    let place = panic.location().map(|place| format!(" (at {place})")).unwrap_or_default();
    culprit::explain_panic();
    // An error that cut an iterator short is the likelier cause.
    let earlier = or_deferred(Ok(())).err().map(|error| format!(", after: {error}"));
    host::panicked(&format!("{message}{place}{}", earlier.unwrap_or_default()));
}

fn drive<T>(work: impl FnOnce(&mut dyn Drive) -> Result<T>) -> Result<T, String> {
    call(|| {
        OPEN.with_borrow_mut(|open| match open {
            Some(processor) => step(processor.as_mut(), work),
            None => Err(Error::fatal("no processor is open")),
        })
    })
}

fn concurrent(processor: &mut dyn Drive) -> Result<(&mut dyn Concurrent, &Task)> {
    processor.concurrent().ok_or_else(|| Error::fatal("this processor is not async"))
}

impl<P: Offers> catalog::Guest for Exports<P> {
    fn describe() -> Vec<catalog::Offer> {
        let offers = P::PLUGIN.offers.iter().map(|offer| {
            let (kind, traits) = match offer.kind {
                Kind::Processor { manner, streams, .. } => {
                    let traits = manner.into_iter().chain(streams.then_some("streaming"));
                    ("processor", traits.map(Into::into).collect())
                }
                Kind::Initializer(_) => ("initializer", Vec::new()),
                Kind::Committer(ref steps) => {
                    let traits =
                        [("streaming", steps.streams), ("bound-names", steps.keeps_bound_names)];
                    ("committer", traits.iter().filter(|it| it.1).map(|it| it.0.into()).collect())
                }
                Kind::Manager(_) => ("manager", Vec::new()),
            };
            catalog::Offer { name: offer.name.into(), kind: kind.into(), traits }
        });
        offers.collect()
    }
}

impl<P: Offers> processor::Guest for Exports<P> {
    fn open(name: String) -> Result<(), String> {
        call(|| P::PLUGIN.open(&name)).map(|processor| OPEN.set(Some(processor)))
    }

    fn process(input: u32, records: Batch) -> Result<(), String> {
        drive(|processor| processor.process(input, &records, &[]))
    }

    fn process_groups(records: Groups) -> Result<(), String> {
        drive(|processor| processor.process_groups(&records))
    }

    fn end_input(input: u32) -> Result<(), String> {
        drive(|processor| processor.end_input(input))
    }

    fn close() -> Result<(), String> {
        drive(|processor| processor.close())
    }
}

impl<P: Offers> streaming::Guest for Exports<P> {
    fn process_at(input: u32, records: Batch, times: Vec<i64>) -> Result<(), String> {
        drive(|processor| processor.process(input, &records, &times))
    }

    fn advance(clock: u8, time: i64) -> Result<bool, String> {
        let clock = [Clock::Event, Clock::Processing].get(usize::from(clock)).copied();
        clock.map_or(Ok(false), |clock| drive(|processor| processor.advance(clock, time)))
    }

    fn flush(state: bool) -> Result<(), String> {
        drive(|processor| {
            processor.task().flush();
            if state { processor.task().write_back() } else { Ok(()) }
        })
    }

    fn snapshot() -> Result<Vec<u8>, String> {
        drive(|processor| processor.snapshot())
    }
}

impl<P: Offers> concurrent::Guest for Exports<P> {
    fn start(input: u32, tries: Vec<u64>, records: Batch, times: Vec<i64>) -> Result<(), String> {
        drive(|it| concurrent(it).map(|(it, task)| it.start(task, input, &tries, &records, &times)))
    }

    fn resume(tickets: Vec<u64>) -> Result<(), String> {
        drive(|processor| concurrent(processor).map(|(it, task)| it.resume(task, &tickets)))
    }

    fn abandon(tries: Vec<u64>) -> Result<(), String> {
        drive(|processor| concurrent(processor).map(|(it, task)| it.abandon(task, &tries)))
    }

    fn window() -> Result<(), String> {
        drive(|processor| concurrent(processor)?.0.window())
    }
}

impl<P: Offers> source::Guest for Exports<P> {
    fn read_split(
        _: String,
        payload: Vec<u8>,
        position: Option<Vec<u8>>,
    ) -> Result<host::Reading, String> {
        drive(|processor| processor.read_split(&payload, position.as_deref()))
    }
}

impl<P: Offers> initializer::Guest for Exports<P> {
    fn initialize(name: String) -> Result<(), String> {
        call(|| P::PLUGIN.initialize(&name))
    }
}

impl<P: Offers> committer::Guest for Exports<P> {
    fn setup(name: String) -> Result<(), String> {
        call(|| P::PLUGIN.committer(&name)?.setup())
    }

    fn prepare(name: String, files: Vec<StagedFile>) -> Result<Vec<u8>, String> {
        call(|| P::PLUGIN.committer(&name)?.prepare(files))
    }

    fn commit(name: String, files: Vec<StagedFile>, prepared: Vec<u8>) -> Result<(), String> {
        call(|| P::PLUGIN.committer(&name)?.commit(files, &prepared))
    }

    fn abort(name: String) -> Result<(), String> {
        call(|| P::PLUGIN.committer(&name)?.abort())
    }
}

impl<P: Offers> manager::Guest for Exports<P> {
    fn manage(name: String, state: Vec<u8>) -> Result<Vec<u8>, String> {
        call(|| P::PLUGIN.manage(&name, &state))
    }
}
