//! Finds the first row of a split, though a line's end may be inside quotes.
//!
//! It reads from some way back in every state that the text could be in there. The states fall
//! together at the first ordinary closing quote, and one that makes a row longer than any may be is
//! wrong. Once one is left it is the true one, so nothing is guessed.

use super::super::window::Window;
use super::syntax::{State, Syntax};
use heddle_proto::Failure;

/// Moves to the first row that starts at `start` or later, or else to `end` or beyond. The table's
/// first row is at `first`, before `start`.
pub(super) fn seek(
    window: &mut Window,
    syntax: Syntax,
    [first, start, end]: [u64; 3],
    step: usize,
) -> Result<(), Failure> {
    // A row starts at `start` if this byte ends one.
    let last = start - 1;
    let mut back = if syntax.has_quotes { step as u64 } else { 0 };
    let mut state = loop {
        let from = last.saturating_sub(back).max(first);
        window.file.expect(from..end);
        window.seek(from)?;
        let states: &[State] = match from == first || !syntax.has_quotes {
            true => &[State::Opening],
            false => &[State::Opening, State::Bare, State::Quoted],
        };
        match *narrow(window, syntax, states, last, step)? {
            [(state, _)] => break state,
            [] => return Err(window.too_long()),
            _ => back = (4 * back).max((window.longest + 4 * step) as u64),
        }
    };
    while window.position() < end {
        let found = syntax.scan(&mut state, window.rest(), true);
        window.take(found.map_or(window.rest().len(), |at| at + 1));
        if found.is_some() || window.is_at_end() {
            break;
        }
        window.fill()?;
    }
    Ok(())
}

/// Reads up to `end`. Each state that is left comes with at least how long its row has become.
fn narrow(
    window: &mut Window,
    syntax: Syntax,
    states: &[State],
    end: u64,
    step: usize,
) -> Result<Vec<(State, usize)>, Failure> {
    let mut states = Vec::from_iter(states.iter().map(|&state| (state, 0)));
    while window.position() < end {
        window.fill_to(1)?;
        let length = window.rest().len().min(step).min((end - window.position()) as usize);
        if length == 0 {
            // The range starts past the file's end, so it has no rows in any state.
            return Ok(vec![(State::Opening, 0)]);
        }
        let text = &window.rest()[..length];
        for (state, row_bytes) in &mut states {
            *row_bytes += length;
            if let Some(row_end) = syntax.scan(state, text, true) {
                syntax.scan(state, &text[row_end + 1..], false);
                *row_bytes = 0;
            }
        }
        states.retain(|&(_, row_bytes)| row_bytes <= window.longest);
        states.sort_unstable();
        states.dedup_by_key(|(state, _)| *state);
        window.take(length);
    }
    Ok(states)
}
