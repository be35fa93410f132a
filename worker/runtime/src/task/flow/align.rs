//! Lines up a checkpoint's barriers across a task's channels.

use heddle_proto::stream::{Barrier, CheckpointId};
use std::time::{Duration, Instant};

pub(super) struct Aligner {
    /// With the time at which its first barrier came.
    current: Option<(Barrier, Option<Instant>)>,
    /// The channels that have given the current barrier, and wait.
    waiting: Vec<bool>,
    /// How many have neither done so nor ended.
    missing: usize,
    unended: usize,
    /// Barriers up to this one are ignored.
    passed: CheckpointId,
}

impl Aligner {
    pub(super) fn new(channels: usize, restored: CheckpointId) -> Self {
        let waiting = vec![false; channels];
        Self { current: None, waiting, missing: channels, unended: channels, passed: restored }
    }

    pub(super) fn is_open(&self, channel: usize) -> bool {
        !self.waiting[channel]
    }

    /// The highest checkpoint that the task has heard of.
    pub(super) fn latest(&self) -> CheckpointId {
        self.current.map_or(self.passed, |(barrier, _)| barrier.checkpoint)
    }

    pub(super) fn begin(&mut self, barrier: Barrier) {
        if barrier.checkpoint > self.latest() {
            self.abort(barrier.checkpoint - 1);
            self.current = Some((barrier, None));
        }
    }

    pub(super) fn arrive(&mut self, channel: usize, barrier: Barrier) {
        self.begin(barrier);
        if let Some((current, first_at)) = &mut self.current
            && current.checkpoint == barrier.checkpoint
        {
            first_at.get_or_insert_with(Instant::now);
            self.waiting[channel] = true;
            self.missing -= 1;
        }
    }

    /// Only a channel that is open can end.
    pub(super) fn end(&mut self) {
        self.unended -= 1;
        self.missing -= 1;
    }

    /// Gives up every checkpoint up to this one.
    pub(super) fn abort(&mut self, checkpoint: CheckpointId) {
        if checkpoint >= self.latest() {
            self.waiting.fill(false);
            (self.current, self.missing, self.passed) = (None, self.unended, checkpoint);
        }
    }

    /// The checkpoint to take now, and how long its alignment took.
    pub(super) fn take_aligned(&mut self) -> Option<(Barrier, Duration)> {
        let (barrier, first_at) = self.current.filter(|_| self.missing == 0)?;
        self.abort(barrier.checkpoint);
        Some((barrier, first_at.map_or(Duration::ZERO, |at| at.elapsed())))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn is_aligned(&self) -> bool {
        self.current.is_some() && self.missing == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn barrier(checkpoint: CheckpointId) -> Barrier {
        Barrier { checkpoint, roll: false, halt: false }
    }

    fn aligned(aligner: &mut Aligner) -> Option<CheckpointId> {
        aligner.take_aligned().map(|(barrier, _)| barrier.checkpoint)
    }

    #[test]
    fn an_input_that_gave_its_barrier_waits_for_the_others() {
        let mut aligner = Aligner::new(2, 0);
        aligner.arrive(0, barrier(1));
        aligner.begin(barrier(1));
        assert_eq!(
            (aligner.is_open(0), aligner.is_open(1), aligned(&mut aligner)),
            (false, true, None)
        );
        aligner.arrive(1, barrier(1));
        assert_eq!((aligned(&mut aligner), aligner.is_open(0)), (Some(1), true));
        aligner.begin(barrier(1));
        assert_eq!(aligned(&mut aligner), None);
    }

    #[test]
    fn a_newer_barrier_aborts_the_alignment_and_frees_the_input() {
        let mut aligner = Aligner::new(3, 0);
        aligner.arrive(0, barrier(1));
        aligner.arrive(1, barrier(2));
        aligner.arrive(2, barrier(1));
        assert_eq!([0, 1, 2].map(|channel| aligner.is_open(channel)), [true, false, true]);
        aligner.arrive(0, barrier(2));
        aligner.arrive(2, barrier(2));
        assert_eq!(aligned(&mut aligner), Some(2));
    }

    #[test]
    fn a_cancel_frees_the_input_and_a_stale_one_does_not() {
        let mut aligner = Aligner::new(2, 0);
        aligner.arrive(0, barrier(5));
        aligner.abort(4);
        assert!(!aligner.is_open(0));
        aligner.abort(5);
        aligner.arrive(1, barrier(5));
        assert_eq!(
            (aligner.is_open(0), aligner.is_open(1), aligned(&mut aligner)),
            (true, true, None)
        );
    }

    #[test]
    fn an_input_that_ends_counts_as_aligned_from_then_on() {
        let mut aligner = Aligner::new(2, 0);
        aligner.arrive(0, barrier(1));
        aligner.end();
        assert_eq!(aligned(&mut aligner), Some(1));
        aligner.arrive(0, barrier(2));
        assert_eq!(aligned(&mut aligner), Some(2));
    }
}
