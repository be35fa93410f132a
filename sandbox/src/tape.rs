//! Records the calls into a processor with the host's answers, and gives those answers back.
//!
//! An answer is filed under its call and its question, not its turn, so that a changed plugin that
//! asks in another order still gets the right ones.

mod call;
mod wasi;

pub(crate) use call::{Call, Raw};
pub(crate) use wasi::tap;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The first calls are kept, since they tend to load tables, and the last.
const HEAD_BYTES: usize = 24 << 20;
const TAIL_BYTES: usize = 8 << 20;
/// The answers during one call.
const ANSWER_BYTES: usize = 24 << 20;
/// What a call, or a question, counts for besides its data.
const OVERHEAD_BYTES: usize = 128;

/// By default it records nothing, but keeps the records of a call that fails.
#[derive(Default)]
pub struct Tape {
    is_recording: AtomicBool,
    is_playing: bool,
    reel: Mutex<Reel>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub call: Call,
    /// By the hash of a question, its answers end to end.
    pub answers: BTreeMap<u64, Raw>,
}

#[derive(Default)]
struct Reel {
    head: Vec<Entry>,
    head_bytes: usize,
    /// Each with its size. The last is the present call.
    tail: VecDeque<(Entry, usize)>,
    tail_bytes: usize,
    answer_bytes: usize,
    has_gaps: bool,
    /// While playing: the present call's answers, each with how much has been read.
    cued: BTreeMap<u64, (Raw, usize)>,
}

impl Tape {
    pub fn recording() -> Self {
        Self { is_recording: true.into(), ..Self::default() }
    }

    pub fn playing() -> Self {
        Self { is_playing: true, ..Self::default() }
    }

    /// Frees what has been recorded.
    pub fn stop(&self) {
        self.is_recording.store(false, Relaxed);
        *self.reel.lock() = Reel::default();
    }

    pub(crate) fn is_playing(&self) -> bool {
        self.is_playing
    }

    pub(crate) fn is_running(&self) -> bool {
        self.is_playing || self.is_recording.load(Relaxed)
    }

    pub(crate) fn begin(&self, call: impl FnOnce() -> Call) {
        if self.is_recording.load(Relaxed) {
            self.reel.lock().push(call());
        }
    }

    /// A call that has failed unrecorded often fails the same way alone.
    pub(crate) fn salvage(&self, call: impl FnOnce() -> Call) {
        if !self.is_running() {
            let mut reel = self.reel.lock();
            [Call::Open, call()].into_iter().for_each(|call| reel.push(call));
            reel.has_gaps = true;
        }
    }

    /// The calls, and whether any call or answer is missing.
    pub(crate) fn take(&self) -> (Vec<Entry>, bool) {
        let Reel { mut head, tail, has_gaps, .. } = std::mem::take(&mut *self.reel.lock());
        head.extend(tail.into_iter().map(|(entry, _)| entry));
        (head, has_gaps)
    }

    pub(crate) fn cue(&self, answers: BTreeMap<u64, Raw>) {
        self.reel.lock().cued = answers.into_iter().map(|(key, raw)| (key, (raw, 0))).collect();
    }

    /// The recorded answer, if it is playing and has one. Otherwise the `live` one.
    pub(crate) fn ask<T: Serialize + DeserializeOwned, E>(
        &self,
        question: impl Serialize,
        live: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        match self.recall(&question) {
            Some(answer) => Ok(answer),
            None => live().inspect(|answer| self.note(&question, answer)),
        }
    }

    pub(crate) fn recall<T: DeserializeOwned>(&self, question: &impl Serialize) -> Option<T> {
        let mut reel = self.is_playing.then(|| self.reel.lock())?;
        let (Raw(answers), read) = reel.cued.get_mut(&hash(question))?;
        let (answer, rest) = postcard::take_from_bytes(&answers[*read..]).ok()?;
        *read = answers.len() - rest.len();
        Some(answer)
    }

    pub(crate) fn note(&self, question: &impl Serialize, answer: &impl Serialize) {
        if !self.is_recording.load(Relaxed) {
            return;
        }
        let Reel { tail, tail_bytes, answer_bytes, has_gaps, .. } = &mut *self.reel.lock();
        let Some((entry, size)) = tail.back_mut() else { return };
        if *answer_bytes > ANSWER_BYTES {
            *has_gaps = true;
            return;
        }
        let (key, encoded) = (hash(question), encode(answer));
        let added = encoded.len() + OVERHEAD_BYTES * usize::from(!entry.answers.contains_key(&key));
        entry.answers.entry(key).or_default().0.extend(encoded);
        [size, tail_bytes, answer_bytes].into_iter().for_each(|total| *total += added);
    }
}

impl Reel {
    fn push(&mut self, call: Call) {
        let size = OVERHEAD_BYTES + call.size();
        self.tail.push_back((Entry { call, answers: BTreeMap::new() }, size));
        (self.tail_bytes, self.answer_bytes) = (self.tail_bytes + size, 0);
        while self.tail_bytes > TAIL_BYTES
            && self.tail.len() > 1
            && let Some((entry, size)) = self.tail.pop_front()
        {
            self.tail_bytes -= size;
            if self.head_bytes < HEAD_BYTES || matches!(entry.call, Call::EndInput(_)) {
                self.head_bytes += size;
                self.head.push(entry);
            } else {
                self.has_gaps = true;
            }
        }
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes")
}

fn hash(question: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&encode(question))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::convert::Infallible;

    fn split(label: usize, bytes: usize) -> Call {
        Call::ReadSplit { label: label.to_string(), payload: Raw(vec![0; bytes]), position: None }
    }

    #[test]
    fn a_long_recording_keeps_its_start_its_end_and_the_ends_of_inputs() {
        let tape = Tape::recording();
        for number in 0..100 {
            tape.begin(|| if number == 50 { Call::EndInput(0) } else { split(number, 1 << 20) });
        }
        let (entries, has_gaps) = tape.take();
        let labels = entries.iter().map(|entry| match &entry.call {
            Call::ReadSplit { label, .. } => label.parse().unwrap(),
            _ => 50,
        });
        assert!(has_gaps && labels.eq((0..24).chain([50]).chain(93..100)));
    }

    #[test]
    fn answers_come_back_by_question_and_then_live() {
        let ask = |tape: &Tape, question, live| tape.ask(question, || Ok::<u8, Infallible>(live));
        let (recording, playing) = (Tape::recording(), Tape::playing());
        recording.begin(|| Call::Open);
        for (question, live) in [("a", 1), ("b", 2), ("a", 3)] {
            assert_eq!(ask(&recording, question, live), Ok(live));
        }
        playing.cue(recording.take().0.remove(0).answers);
        let answers = ["b", "a", "a", "a", "c"].map(|it| ask(&playing, it, 9).unwrap());
        assert_eq!(answers, [2, 1, 3, 9, 9]);
    }
}
