//! Divides the key space of range edges so that each task gets about the same number of bytes.

use crate::Bounds;
use heddle_proto::control::KeySample;

/// A sketch is thinned to about this many samples whenever it has twice as many.
const KEPT_SAMPLES: usize = 32_768;

/// Weighted samples of keys, in bounded memory.
#[derive(Default)]
pub(super) struct Sketch {
    samples: Vec<KeySample>,
}

impl Sketch {
    pub(super) fn add(&mut self, samples: &[KeySample]) {
        for KeySample { key, weight } in samples.iter().cloned() {
            self.samples.push(KeySample { key, weight: weight.max(1) });
            if self.samples.len() >= 2 * KEPT_SAMPLES {
                self.thin();
            }
        }
    }

    pub(super) fn divide(mut self, tasks: u32) -> Bounds {
        let total = self.sort();
        let mut bounds = Bounds { keys: Vec::new(), starts: Vec::new() };
        let missing = |bounds: &Bounds| bounds.starts.len() + 1 < tasks as usize;
        let (mut before, last) = (0, self.samples.len().saturating_sub(1));
        for (position, KeySample { key, weight }) in self.samples.into_iter().enumerate() {
            // A task starts at the first sample whose middle lies past the earlier tasks' shares.
            let middle = before + u128::from(weight) / 2;
            let share =
                |bounds: &Bounds| (bounds.starts.len() as u128 + 1) * total / u128::from(tasks);
            let count = bounds.starts.len();
            while missing(&bounds) && (middle >= share(&bounds) || position == last) {
                bounds.starts.push(bounds.keys.len() as u32);
            }
            if bounds.starts.len() > count {
                bounds.keys.push(key);
            }
            before += u128::from(weight);
        }
        // Without samples the last task reads every key.
        if missing(&bounds) {
            bounds = Bounds { keys: vec![Vec::new()], starts: vec![0; tasks as usize - 1] };
        }
        bounds
    }

    /// Returns the total weight.
    fn sort(&mut self) -> u128 {
        self.samples.sort_by(|a, b| a.key.cmp(&b.key));
        self.samples.iter().map(|sample| u128::from(sample.weight)).sum()
    }

    /// Replaces each run of light neighbours by the one in its middle, which keeps it unbiased.
    fn thin(&mut self) {
        let step = self.sort().div_ceil(KEPT_SAMPLES as u128);
        let (mut next_mark, mut before) = (step / 2, 0);
        self.samples.retain_mut(|sample| {
            before += u128::from(sample.weight);
            let marks = before.saturating_sub(next_mark).div_ceil(step);
            next_mark += marks * step;
            sample.weight = u64::try_from(marks * step).unwrap_or(u64::MAX);
            marks > 0
        });
    }
}
