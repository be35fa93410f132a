//! Errors as users see them: a stable code, the cause and the fix.

use crate::evidence::Evidence;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A stable error number, shown as `H0123`. `docs/errors.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code(pub u16);

impl Code {
    pub const BAD_JOB: Self = Self(101);
    pub const UNKNOWN_JOB: Self = Self(102);
    pub const TOO_LATE: Self = Self(103);
    pub const OUTPUT_BUSY: Self = Self(104);
    pub const CANCELLED: Self = Self(105);
    pub const LIMIT: Self = Self(106);
    pub const NO_SLOTS: Self = Self(107);
    pub const STALLED: Self = Self(108);
    pub const STILL_RUNNING: Self = Self(109);
    pub const WRONG_STATE: Self = Self(110);
    pub const QUOTA: Self = Self(111);
    pub const NOT_GRANTED: Self = Self(112);
    pub const BAD_TENANT: Self = Self(113);

    pub const BAD_PLUGIN: Self = Self(201);
    pub const PLUGIN_FAILED: Self = Self(202);
    pub const PLUGIN_PANICKED: Self = Self(203);
    pub const OUT_OF_MEMORY: Self = Self(204);
    pub const TIMED_OUT: Self = Self(205);
    pub const BROKEN_CONTRACT: Self = Self(206);
    pub const SANDBOX_LIMIT: Self = Self(207);
    pub const DEAD_LETTERS: Self = Self(208);
    pub const BAD_BUNDLE: Self = Self(209);

    pub const NO_TOOLCHAIN: Self = Self(230);
    pub const BAD_CASE: Self = Self(231);

    pub const INPUT: Self = Self(301);
    pub const OUTPUT: Self = Self(302);
    pub const SHUFFLE: Self = Self(303);
    pub const WORKER_DISK: Self = Self(304);
    pub const CHECKPOINT: Self = Self(305);
    pub const STATE_MISMATCH: Self = Self(306);
    pub const UNKNOWN_SAVEPOINT: Self = Self(307);
    pub const SECRET: Self = Self(308);
    pub const S3_SETTINGS: Self = Self(309);
    pub const MALFORMED_ROW: Self = Self(310);
    pub const UNWRITABLE_ROW: Self = Self(311);

    pub const UNREACHABLE: Self = Self(401);
    pub const NOT_ALLOWED: Self = Self(402);
    pub const PROTOCOL: Self = Self(403);
    pub const WORKER_LOST: Self = Self(404);
    pub const STORE: Self = Self(405);
    pub const NOT_LEADER: Self = Self(406);

    pub const INTERNAL: Self = Self(901);

    /// Whether a plugin's code, as it ran, is to blame.
    pub fn is_of_plugin(self) -> bool {
        (Self::PLUGIN_FAILED..=Self::SANDBOX_LIMIT).contains(&self)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "H{:04}", self.0)
    }
}

impl Serialize for Code {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u16::deserialize(deserializer).map(Self);
        }
        let text = String::deserialize(deserializer)?;
        let number = text.strip_prefix('H').and_then(|digits| digits.parse().ok());
        number.map(Self).ok_or_else(|| serde::de::Error::custom("expected a code such as H0101"))
    }
}

/// Why a job, attempt or request failed. Its text may come from a plugin: escape it for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    pub message: String,
    /// Where it happened, innermost first, such as "reading a.txt" or "vertex `split`, task 3".
    pub context: Vec<String>,
    pub fix: Option<String>,
    /// Trying again cannot help.
    pub fatal: bool,
    pub evidence: Option<Box<Evidence>>,
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message, context: Vec::new(), fix: None, fatal: false, evidence: None }
    }

    pub fn unknown_job(job: crate::JobId) -> Self {
        Self::new(Code::UNKNOWN_JOB, format!("there is no job {job}"))
            .fix("`heddle jobs` lists the jobs that the AM knows")
            .fatal()
    }

    /// `last` is why the record that passed the budget failed.
    pub fn over_dead_letter_budget(budget: u64, last: Option<&Self>) -> Self {
        let cause = last.map(|last| format!("; the last with {}: {}", last.code, last.message));
        let message = format!("more than {budget} records failed{}", cause.unwrap_or_default());
        let evidence = last.and_then(|last| last.evidence.clone());
        Self { evidence, ..Self::new(Code::DEAD_LETTERS, message) }
            .fix("mend the plugin or the data, or raise `dead_letter.max_records`")
            .fatal()
    }

    /// All of its text, any of which may come from a plugin.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let own = [&mut self.message].into_iter().chain(&mut self.context).chain(&mut self.fix);
        own.chain(self.evidence.iter_mut().flat_map(|evidence| evidence.texts_mut()))
    }

    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    #[must_use]
    pub fn fatal(self) -> Self {
        Self { fatal: true, ..self }
    }

    #[must_use]
    pub fn within(mut self, place: impl Into<String>) -> Self {
        self.context.push(place.into());
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        for place in &self.context {
            write!(f, "\n  at: {place}")?;
        }
        self.evidence.iter().try_for_each(|evidence| evidence.fmt(f))?;
        match &self.fix {
            Some(fix) => write!(f, "\n  fix: {fix}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Failure {}
