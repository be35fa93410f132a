//! Counts how often each word occurs.

use heddle::{Combiner, Output, Result, Values, text};

heddle::plugin! { map split, reduce count }

/// The combiner adds up each task's counts, so that little is shuffled.
fn split(line: &[u8], counts: &mut Combiner<u64>) -> Result {
    for word in text::words(line) {
        counts.add(word, 1);
    }
    Ok(())
}

fn count(word: &[u8], counts: Values<u64>, out: &mut Output) -> Result {
    out.emit(word, counts.sum::<u64>());
    Ok(())
}
