//! Tasks that do next to nothing. Their results are counters, which return to the client as the
//! peers' results return to their drivers.

use heddle::{Counter, Output, Processor, Result, Task, Values};
use std::sync::atomic::{AtomicBool, Ordering};

heddle::plugin! { processor noop = Noop, processor numbers = Numbers, reduce sum }

struct Noop;

impl Processor for Noop {
    fn open(_: &Task) -> Result<Self> {
        static IS_USED: AtomicBool = AtomicBool::new(false);
        if !IS_USED.swap(true, Ordering::Relaxed) {
            Counter::new("fresh instances").add(1);
        }
        Ok(Self)
    }
}

/// Task N emits 2N and 2N + 1, each under its parity.
struct Numbers;

impl Processor for Numbers {
    fn open(task: &Task) -> Result<Self> {
        let (mut out, first): (Output, _) = (task.output(), 2 * i64::from(task.index()));
        for number in [first, first + 1] {
            out.emit(number % 2, number);
        }
        Ok(Self)
    }
}

fn sum(parity: i64, numbers: Values<i64>, _: &mut Output) -> Result {
    Counter::new(if parity == 0 { "even" } else { "odd" }).add(numbers.sum());
    Ok(())
}
