//! The count, sum, extremes and histogram of the numbers that a plugin observed under one name.

use serde::{Deserialize, Serialize};

/// A bucket keeps this many of a number's leading bits, so it is at most 1/32 of the number wide.
const PRECISION_BITS: u32 = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accumulator {
    pub count: u64,
    pub sum: i128,
    /// Both 0 while `count` is.
    pub min: i64,
    pub max: i64,
    /// In ascending order, each bucket's number nearest to zero, and how many numbers it holds.
    pub histogram: Vec<(i64, u64)>,
}

impl Accumulator {
    pub fn observe(&mut self, number: i64) {
        self.widen(number, number, 1, number.into());
        self.fill(number, 1);
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.widen(other.min, other.max, other.count, other.sum);
            other.histogram.iter().for_each(|&(bucket, count)| self.fill(bucket, count));
        }
    }

    /// A number that about this share of those observed, from 0 to 1, do not exceed.
    pub fn quantile(&self, share: f64) -> Option<i64> {
        let mut left = (share * self.count as f64).ceil() as u64;
        let (bucket, _) = self.histogram.iter().find(|&&(_, count)| {
            left = left.saturating_sub(count);
            left == 0
        })?;
        Some((*bucket).max(self.min).min(self.max))
    }

    fn widen(&mut self, min: i64, max: i64, count: u64, sum: i128) {
        (self.min, self.max) =
            if self.count == 0 { (min, max) } else { (self.min.min(min), self.max.max(max)) };
        self.count = self.count.saturating_add(count);
        self.sum = self.sum.saturating_add(sum);
    }

    /// Rounds whatever it is given, so that no peer can make more than about 4,000 buckets.
    fn fill(&mut self, number: i64, count: u64) {
        let bits = u64::BITS - number.unsigned_abs().leading_zeros();
        let bucket = number - number % (1 << bits.saturating_sub(PRECISION_BITS));
        match self.histogram.binary_search_by_key(&bucket, |&(bucket, _)| bucket) {
            Ok(at) => self.histogram[at].1 = self.histogram[at].1.saturating_add(count),
            Err(at) => self.histogram.insert(at, (bucket, count)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(numbers: impl IntoIterator<Item = i64>) -> Accumulator {
        let mut accumulator = Accumulator::default();
        numbers.into_iter().for_each(|number| accumulator.observe(number));
        accumulator
    }

    #[test]
    fn merging_parts_equals_observing_the_whole() {
        let mut merged = of(5..700);
        merged.merge(&of([]));
        merged.merge(&of(700..=1_000));
        assert_eq!(merged, of(5..=1_000));
        assert_eq!((merged.count, merged.sum, merged.min, merged.max), (996, 500_490, 5, 1_000));
    }

    #[test]
    fn a_quantile_is_within_a_bucket_of_the_truth() {
        let thousand = of(1..=1_000);
        assert_eq!(thousand.quantile(0.05), Some(50));
        assert_eq!(thousand.quantile(0.99), Some(976));
        assert_eq!(of([]).quantile(0.5), None);
    }

    #[test]
    fn extreme_numbers_neither_overflow_nor_wrap() {
        let extremes = of([i64::MAX, i64::MAX, i64::MIN]);
        assert_eq!(extremes.sum, i128::from(i64::MAX) - 1);
        assert_eq!(extremes.quantile(0.1), Some(i64::MIN));
    }
}
