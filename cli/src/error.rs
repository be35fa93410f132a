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
}

impl Error {
    pub(crate) fn new(exit: Exit, problem: impl Display) -> Self {
        Self { exit, text: Some(format!("error: {problem}")) }
    }

    pub(crate) fn usage(problem: impl Display) -> Self {
        Self::new(Exit::Usage, problem)
    }

    /// Whoever read the results has had enough, as `head` does. That is no failure.
    pub(crate) fn reader_left() -> Self {
        Self { exit: Exit::Done, text: None }
    }

    pub(crate) fn report(self) -> Exit {
        self.text.iter().for_each(|text| terminal::note(text));
        self.exit
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let exit = match failure.code {
            Code::UNREACHABLE => Exit::Unreachable,
            Code::BAD_JOB => Exit::Usage,
            _ => Exit::Failed,
        };
        Self::new(exit, failure)
    }
}

impl From<NetError> for Error {
    fn from(error: NetError) -> Self {
        match error {
            NetError::BadIdentity { .. } | NetError::BadAddress(_) => {
                Self::usage(Failure::from(error))
            }
            _ => Failure::from(error).into(),
        }
    }
}

impl From<heddle_jobfile::Error> for Error {
    fn from(error: heddle_jobfile::Error) -> Self {
        Self { exit: Exit::Usage, text: Some(error.to_string()) }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
