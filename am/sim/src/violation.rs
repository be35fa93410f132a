//! What the simulator checks, and how it reports a breach.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    /// What is committed comes from one consistent run of the job, and leaves nothing out.
    ExactResult,
    /// An output is decided once, committed only as decided, and never aborted after that.
    CommitOnce,
    /// No slot leaks or is given out twice.
    Slots,
    /// The counts that users see are right.
    Status,
    /// The journal and its snapshot give back the state that wrote them.
    Replay,
    /// A change of AM alone repeats no task whose success was stored.
    KeptWork,
    /// A seed gives the same trace twice.
    Determinism,
    /// Every job ends once faults stop.
    Liveness,
    /// A job that does not succeed was cancelled or had used up a budget.
    Outcome,
    /// Work of different AMs and restarts never shares a name.
    Fencing,
    /// Workers and clients are told only what the protocol allows.
    Protocol,
    /// An ended job leaves nothing on workers or in staging.
    Cleanup,
    /// The core neither panics nor meets an illegal event.
    NoPanic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub check: Check,
    pub message: String,
}

pub(crate) type Verdict = Result<(), Violation>;

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.check, self.message)
    }
}

impl std::error::Error for Violation {}

macro_rules! breach {
    ($check:ident, $($message:tt)+) => {
        return Err($crate::Violation { check: $crate::Check::$check, message: format!($($message)+) })
    };
}

macro_rules! ensure {
    ($holds:expr, $check:ident, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            $crate::violation::breach!($check, $($message)+);
        }
    };
}

pub(crate) use {breach, ensure};
