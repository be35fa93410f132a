//! Evenly spaced keys, from which the AM chooses the bounds of a range edge.

use super::output::index_key;
use super::sort::SortBuffer;
use heddle_proto::control::KeySample;

pub(super) struct Sampler {
    wanted: usize,
    samples: Vec<KeySample>,
}

impl Sampler {
    pub(super) fn new(wanted: usize) -> Self {
        Self { wanted: wanted.max(1), samples: Vec::new() }
    }

    pub(super) fn add(&mut self, sorted: &SortBuffer) {
        let count = self.wanted.min(sorted.len());
        self.samples.extend((0..count).map(|step| KeySample {
            key: index_key(sorted.key((2 * step + 1) * sorted.len() / (2 * count))).to_vec(),
            weight: (sorted.size() / count) as u64,
        }));
        if self.samples.len() > 16 * self.wanted {
            self.thin(4 * self.wanted);
        }
    }

    pub(super) fn finish(mut self) -> Vec<KeySample> {
        self.thin(self.wanted);
        self.samples
    }

    /// Replaces neighbours by their middle one, which takes their weight.
    fn thin(&mut self, most: usize) {
        self.samples.sort_by(|a, b| a.key.cmp(&b.key));
        let step = self.samples.len().div_ceil(most).max(1);
        let middles = self.samples.chunks(step).map(|near| KeySample {
            key: near[near.len() / 2].key.clone(),
            weight: near.iter().map(|sample| sample.weight).sum(),
        });
        self.samples = middles.collect();
    }
}
