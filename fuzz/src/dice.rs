//! Turns a fuzzer's bytes into choices. Once they run out, every choice is the first.

use serde::Serialize;
use serde::de::DeserializeOwned;

const EXTREMES: [u64; 8] =
    [0, 64, 300, 1 << 20, (1 << 32) - 2, (1 << 32) - 1, (1 << 63) - 1, u64::MAX];

pub struct Dice<'a>(pub &'a [u8]);

impl<'a> Dice<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let count = self.below(most + 1).min(self.0.len());
        self.0.split_off(..count).unwrap_or_default()
    }

    /// 0 if `bound` is.
    pub fn below(&mut self, bound: usize) -> usize {
        let high = if bound > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % bound.max(1)
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == chances - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn any<T>(&mut self, mut items: impl ExactSizeIterator<Item = T>) -> Option<T> {
        items.nth(self.below(items.len()))
    }

    /// Makes up to three edits.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.below(4) {
            let at = self.below(bytes.len());
            let rest = &bytes[at..];
            let varint = rest.iter().position(|byte| *byte < 0x80).map_or(0, |last| last + 1);
            let (gone, new) = match self.below(5) {
                0 => (rest.len().min(1), vec![self.byte()]),
                1 => (varint, vec![self.byte() % 8]),
                2 => (varint, postcard::to_stdvec(&self.pick(&EXTREMES)).unwrap()),
                3 => (rest.len().min(self.below(16)), Vec::new()),
                _ => (0, self.bytes(16).to_vec()),
            };
            bytes.splice(at..at + gone, new);
        }
    }

    /// What a peer reads after the value was damaged on its way, unless that is malformed.
    pub fn damaged<T: Serialize + DeserializeOwned>(&mut self, value: &T) -> Option<T> {
        let mut bytes = postcard::to_stdvec(value).unwrap();
        self.damage(&mut bytes);
        postcard::from_bytes(&bytes).ok()
    }
}
