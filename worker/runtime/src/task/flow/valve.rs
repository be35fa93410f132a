//! Makes one watermark of those of several inputs: a task's channels, or a source's splits.

use std::collections::{BTreeSet, HashMap};

struct Input {
    watermark: Option<i64>,
    is_idle: bool,
}

#[derive(Default)]
pub(super) struct Valve {
    /// Those that have not ended.
    inputs: HashMap<usize, Input>,
    /// Those that hold the watermark back. One that has none yet comes first.
    holding: BTreeSet<(Option<i64>, usize)>,
    active: usize,
    highest: Option<i64>,
    watermark: Option<i64>,
}

impl Valve {
    pub(super) fn starting_at(watermark: Option<i64>) -> Self {
        Self { watermark, ..Self::default() }
    }

    /// It never decreases.
    pub(super) fn watermark(&mut self) -> Option<i64> {
        let reached = match self.holding.first() {
            Some(&(least, _)) => least,
            None if self.is_idle() => self.highest,
            None => None,
        };
        self.watermark = self.watermark.max(reached);
        self.watermark
    }

    /// The input that holds the watermark back, and the highest watermark that any has had.
    pub(super) fn extremes(&self) -> Option<(usize, Option<i64>)> {
        Some((self.holding.first()?.1, self.highest))
    }

    /// Whether the input is more than `drift_ms` ahead of another that has a watermark, and is not idle.
    pub(super) fn is_ahead(&self, id: usize, drift_ms: u64) -> bool {
        let least = self.holding.range((Some(i64::MIN), 0)..).next().and_then(|&(time, _)| time);
        let own = self.inputs.get(&id).and_then(|input| input.watermark);
        least.zip(own).is_some_and(|(least, own)| own > least.saturating_add_unsigned(drift_ms))
    }

    /// Whether there are no inputs but idle ones.
    pub(super) fn is_idle(&self) -> bool {
        self.active == 0
    }

    /// A new input holds the watermark where it is, however far behind it starts.
    pub(super) fn add(&mut self, id: usize, watermark: Option<i64>) {
        self.inputs.insert(id, Input { watermark, is_idle: false });
        self.holding.insert((watermark, id));
        self.active += 1;
        self.highest = self.highest.max(watermark);
    }

    pub(super) fn advance(&mut self, id: usize, time: i64) {
        self.highest = self.highest.max(Some(time));
        let Some(input) = self.inputs.get_mut(&id) else { return };
        let was_holding = self.holding.remove(&(input.watermark, id));
        input.watermark = input.watermark.max(Some(time));
        if was_holding || (!input.is_idle && input.watermark >= self.watermark) {
            self.holding.insert((input.watermark, id));
        }
    }

    pub(super) fn set_idle(&mut self, id: usize, is_idle: bool) {
        let Some(input) = self.inputs.get_mut(&id).filter(|it| it.is_idle != is_idle) else {
            return;
        };
        input.is_idle = is_idle;
        if is_idle {
            self.active -= 1;
            self.holding.remove(&(input.watermark, id));
        } else {
            self.active += 1;
            self.holding
                .extend((input.watermark >= self.watermark).then_some((input.watermark, id)));
        }
    }

    pub(super) fn end(&mut self, id: usize) {
        self.set_idle(id, true);
        self.inputs.remove(&id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn valve(watermarks: &[Option<i64>]) -> Valve {
        let mut valve = Valve::default();
        watermarks.iter().enumerate().for_each(|(id, &time)| valve.add(id, time));
        valve
    }

    #[test]
    fn the_watermark_is_the_least_once_each_input_has_one_and_never_decreases() {
        let mut valve = valve(&[None, None]);
        valve.advance(0, 10);
        assert_eq!(valve.watermark(), None);
        valve.advance(1, 7);
        assert_eq!(valve.watermark(), Some(7));
        valve.advance(1, 3);
        assert_eq!(valve.watermark(), Some(7));
        valve.end(1);
        assert_eq!(valve.watermark(), Some(10));
    }

    #[test]
    fn when_all_inputs_are_idle_the_highest_watermark_is_given() {
        let mut valve = valve(&[Some(5), Some(20)]);
        valve.set_idle(1, true);
        assert_eq!((valve.watermark(), valve.is_idle()), (Some(5), false));
        valve.set_idle(0, true);
        assert_eq!((valve.watermark(), valve.is_idle()), (Some(20), true));
    }

    #[test]
    fn an_idle_input_that_resumes_behind_is_left_out_until_it_catches_up() {
        let mut valve = valve(&[Some(5), Some(20)]);
        valve.set_idle(0, true);
        assert_eq!(valve.watermark(), Some(20));
        valve.set_idle(0, false);
        valve.advance(0, 10);
        valve.advance(1, 30);
        assert_eq!(valve.watermark(), Some(30));
        valve.advance(0, 35);
        valve.advance(1, 50);
        assert_eq!(valve.watermark(), Some(35));
    }

    #[test]
    fn an_input_is_ahead_only_of_one_that_has_a_watermark_and_is_neither_idle_nor_ended() {
        let mut valve = valve(&[Some(100), None, Some(89), Some(90)]);
        let ahead = |valve: &Valve| [0, 1, 2, 3].map(|id| valve.is_ahead(id, 10));
        assert_eq!(ahead(&valve), [true, false, false, false]);
        valve.set_idle(2, true);
        assert_eq!(ahead(&valve), [false; 4]);
        valve.advance(1, 0);
        assert_eq!(ahead(&valve), [true, false, true, true]);
        valve.end(1);
        assert_eq!(ahead(&valve), [false; 4]);
    }

    #[test]
    fn an_unread_split_holds_the_watermark_back() {
        let mut valve = valve(&[Some(20)]);
        assert_eq!(valve.watermark(), Some(20));
        valve.add(1, None);
        valve.advance(0, 40);
        valve.advance(1, 10);
        assert_eq!(valve.watermark(), Some(20));
        valve.advance(1, 25);
        assert_eq!(valve.watermark(), Some(25));
    }
}
