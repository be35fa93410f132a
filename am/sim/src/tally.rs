//! Counts of what runs have exercised, so that a pass cannot be an empty one.

use strum::{EnumCount, IntoEnumIterator};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumCount, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Seen {
    Submission,
    JobSucceeded,
    JobFailed,
    JobKilled,
    JobRestarted,
    JobDeleted,
    Launch,
    SpeculativeAttempt,
    SlotTakenBack,
    SharedSlot,
    ReturnedAttempt,
    MergedPartitions,
    WaitForProducer,
    CommitRefused,
    ManagerCall,
    InitializerEvents,
    FailedAttempt,
    ExcusedAttempt,
    LeadsHandedOn,
    StalledAttempt,
    LostInput,
    DifferentRerun,
    CorruptOutput,
    LostStagedFile,
    WorkerCrash,
    WorkerFreeze,
    Partition,
    BrokenConnection,
    RepeatedMessage,
    Reattachment,
    ReadOfEarlierEpoch,
    AmCrash,
    AmFreeze,
    MessageFromDeposedAm,
    RepeatedCommit,
    TornWrite,
    Snapshot,
    PipelinedRead,
    LostPeer,
    Checkpoint,
    DeclinedCheckpoint,
    Restore,
    Rescale,
    Suspension,
    Savepoint,
    StreamSucceeded,
    Standby,
    Promotion,
    Halt,
    Drained,
    Departure,
    Upgrade,
    UpgradeUndone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally([u64; Seen::COUNT]);

impl Default for Tally {
    fn default() -> Self {
        Self([0; Seen::COUNT])
    }
}

impl Tally {
    pub fn count(&self, seen: Seen) -> u64 {
        self.0[seen as usize]
    }

    pub fn counts(&self) -> impl Iterator<Item = (Seen, u64)> {
        Seen::iter().zip(self.0)
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine += theirs);
    }

    pub(crate) fn add(&mut self, seen: Seen, times: impl Into<u64>) {
        self.0[seen as usize] += times.into();
    }

    pub(crate) fn saw(&mut self, seen: Seen) {
        self.add(seen, 1_u64);
    }
}
