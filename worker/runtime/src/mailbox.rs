//! The one loop that every task runs in.
//!
//! A task's input and its mail take turns and never overlap, so a task needs no locks. Other
//! threads reach it only through a [`Postbox`].

mod postbox;
#[cfg(test)]
mod tests;

pub use postbox::{Postbox, Priority, Suspension};

use postbox::{Intake, Letter};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub trait Task: Send {
    type Mail: Send + 'static;
    type Error: Send + 'static;

    /// Handles a little input, or [suspends](Mailbox::suspend_input) it if there is none.
    fn input(
        &mut self,
        mailbox: &mut Mailbox<Self::Mail, Self::Error>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    fn mail(
        &mut self,
        mail: Self::Mail,
        mailbox: &mut Mailbox<Self::Mail, Self::Error>,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

/// The task's own end. Dropping it closes the mailbox.
pub struct Mailbox<M, E> {
    postbox: Postbox<M, E>,
    latency: Latency,
}

/// How long the mail that has run had waited.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub mails: u64,
    pub total: Duration,
    pub longest: Duration,
}

/// Why [`Mailbox::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Finished,
    /// Running it again carries on.
    Paused,
}

impl<M, E> Default for Mailbox<M, E> {
    fn default() -> Self {
        Self { postbox: Postbox::new(), latency: Latency::default() }
    }
}

impl<M: Send + 'static, E: Send + 'static> Mailbox<M, E> {
    pub fn postbox(&self) -> &Postbox<M, E> {
        &self.postbox
    }

    pub fn latency(&self) -> Latency {
        self.latency
    }

    pub async fn run(&mut self, task: &mut impl Task<Mail = M, Error = E>) -> Result<Exit, E> {
        loop {
            // Only the mail that is here now, so that mail which posts more cannot starve input.
            let mut batch = self.postbox.lock().len();
            loop {
                let letter = {
                    let mut queue = self.postbox.lock();
                    queue.raise()?;
                    if let Some(exit) = queue.exit.take() {
                        return Ok(exit);
                    }
                    if batch > 0 { queue.pop() } else { None }
                };
                let Some(letter) = letter else { break };
                batch -= 1;
                task.mail(self.open(letter), self).await?;
            }
            let (suspended, idle) = {
                let queue = self.postbox.lock();
                (queue.suspension.is_some(), queue.len() == 0)
            };
            if !suspended {
                task.input(self).await?;
            } else if idle {
                self.postbox.changed().await;
            }
            // Host-side work has no epochs to make it yield.
            tokio::task::consume_budget().await;
        }
    }

    /// Waits for one mail and runs it, for a task that needs a result which comes as mail.
    pub async fn yield_to_mail(
        &mut self,
        task: &mut impl Task<Mail = M, Error = E>,
    ) -> Result<(), E> {
        loop {
            let letter = {
                let mut queue = self.postbox.lock();
                queue.raise()?;
                queue.pop()
            };
            match letter {
                Some(letter) => return task.mail(self.open(letter), self).await,
                None => self.postbox.changed().await,
            }
        }
    }

    /// Stops giving input a turn until the handle resumes it. Mail still runs.
    pub fn suspend_input(&mut self) -> Suspension<M, E> {
        Suspension::begin(&self.postbox)
    }

    pub fn is_input_suspended(&self) -> bool {
        self.postbox.lock().suspension.is_some()
    }

    /// For mail that changes what input has to do.
    pub fn resume_input(&mut self) {
        self.postbox.lock().suspension = None;
    }

    /// Polls a source of input. If it has nothing, input is suspended until it wakes.
    pub fn poll_input<T>(&mut self, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Option<T> {
        let waker = Waker::from(std::sync::Arc::new(self.suspend_input()));
        let Poll::Ready(input) = poll(&mut Context::from_waker(&waker)) else { return None };
        self.resume_input();
        Some(input)
    }

    /// Refuses new mail, and runs what is queued.
    pub async fn drain(&mut self, task: &mut impl Task<Mail = M, Error = E>) -> Result<(), E> {
        self.postbox.lock().quiesce();
        while self.postbox.lock().len() > 0 {
            self.yield_to_mail(task).await?;
        }
        self.postbox.lock().raise()
    }

    fn open(&mut self, letter: Letter<M>) -> M {
        let waited = letter.posted.elapsed();
        crate::monitoring::MAIL_WAIT.observe(waited.as_secs_f64());
        self.latency.mails += 1;
        self.latency.total += waited;
        self.latency.longest = self.latency.longest.max(waited);
        letter.mail
    }
}

impl<M, E> Drop for Mailbox<M, E> {
    fn drop(&mut self) {
        self.postbox.cancel_mail(|queue| queue.intake = Intake::Closed);
    }
}
