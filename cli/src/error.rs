//! How a command ends.

use crate::terminal;
use heddle_net::NetError;
use heddle_proto::{Code, Failure};
use std::fmt::Display;
use std::process::ExitCode;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
}

/// An early end, with what to say about it.
#[derive(Debug)]
pub(crate) struct Error {
    exit: Exit,
    text: Option<String>,
    /// Present if the AM was lost, so that the same work may yet succeed with another.
    loss: Option<Box<Failure>>,
}

impl Error {
    pub(crate) fn new(exit: Exit, problem: impl Display) -> Self {
        Self { exit, text: Some(format!("error: {problem}")), loss: None }
    }

    pub(crate) fn usage(problem: impl Display) -> Self {
        Self::new(Exit::Usage, problem)
    }

    /// Whoever read the results has had enough, as `head` does. That is no failure.
    pub(crate) fn reader_left() -> Self {
        Self::already_told(Exit::Done)
    }

    pub(crate) fn already_told(exit: Exit) -> Self {
        Self { exit, text: None, loss: None }
    }

    /// How the AM was lost, or else this same error.
    pub(crate) fn into_loss(mut self) -> Result<Failure> {
        self.loss.take().map(|cause| *cause).ok_or(self)
    }

    pub(crate) fn report(self) -> Exit {
        self.text.iter().for_each(|text| terminal::note(text));
        self.exit
    }
}

pub(crate) fn means_no_leader(failure: &Failure) -> bool {
    matches!(failure.code, Code::UNREACHABLE | Code::NOT_LEADER)
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if means_no_leader(&failure) {
            let error = Self::new(Exit::Unreachable, &failure);
            return Self { loss: Some(failure.into()), ..error };
        }
        Self::new(if failure.code == Code::BAD_JOB { Exit::Usage } else { Exit::Failed }, failure)
    }
}

impl From<NetError> for Error {
    fn from(error: NetError) -> Self {
        match error {
            NetError::BadIdentity { .. }
            | NetError::BadAuthority { .. }
            | NetError::BadAddress(_) => Self::usage(Failure::from(error)),
            _ => Failure::from(error).into(),
        }
    }
}

impl From<heddle_jobfile::Error> for Error {
    fn from(error: heddle_jobfile::Error) -> Self {
        Self { exit: Exit::Usage, text: Some(error.to_string()), loss: None }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
