//! The side of a mailbox that any thread can use.

use super::Exit;
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Wake;
use std::time::Instant;
use tokio::sync::Notify;

/// Mail of one priority runs in the order posted, and before any of a later priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Control,
    Ordinary,
    Background,
}

/// Mail that never runs is dropped, which wakes whoever waits on a reply channel inside it.
pub struct Postbox<M, E>(Arc<(Mutex<Queue<M, E>>, Notify)>);

/// Resumes the input that [`Mailbox::suspend_input`](super::Mailbox::suspend_input) stopped.
pub struct Suspension<M, E> {
    postbox: Postbox<M, E>,
    number: u64,
}

pub(super) struct Letter<M> {
    pub mail: M,
    pub posted: Instant,
}

#[derive(PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    Quiesced,
    Closed,
}

pub(super) struct Queue<M, E> {
    letters: [VecDeque<Letter<M>>; 3],
    error: Option<E>,
    pub intake: Intake,
    pub exit: Option<Exit>,
    /// The number of the suspension in force.
    pub suspension: Option<u64>,
    suspensions: u64,
}

impl<M, E> Clone for Postbox<M, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M, E> Postbox<M, E> {
    pub(super) fn new() -> Self {
        let queue = Queue {
            letters: Default::default(),
            error: None,
            intake: Intake::Open,
            exit: None,
            suspension: None,
            suspensions: 0,
        };
        Self(Arc::new((Mutex::new(queue), Notify::new())))
    }

    /// Gives the mail back if the task takes no more.
    pub fn post(&self, priority: Priority, mail: M) -> Result<(), M> {
        self.change(|queue| {
            if queue.intake != Intake::Open {
                return Err(mail);
            }
            queue.letters[priority as usize].push_back(Letter { mail, posted: Instant::now() });
            Ok(())
        })
    }

    /// Ends the loop, ahead of any mail.
    pub fn finish(&self) {
        self.change(|queue| queue.exit = Some(Exit::Finished));
    }

    /// Makes the loop return, ahead of any mail, which stays queued.
    pub fn pause(&self) {
        self.change(|queue| _ = queue.exit.get_or_insert(Exit::Paused));
    }

    /// Raises an error in the task and cancels its mail. The first error stands.
    pub fn fail(&self, error: E) {
        self.cancel_mail(|queue| {
            if queue.intake != Intake::Closed {
                queue.intake = Intake::Closed;
                queue.error = Some(error);
            }
        });
    }

    pub(super) fn cancel_mail(&self, also: impl FnOnce(&mut Queue<M, E>)) {
        // Dropped outside the lock, since dropping mail can run any code.
        let _cancelled = self.change(|queue| {
            also(queue);
            std::mem::take(&mut queue.letters)
        });
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Queue<M, E>> {
        self.0.0.lock()
    }

    /// Returns at once if there has been a change since it last returned.
    pub(super) async fn changed(&self) {
        self.0.1.notified().await;
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue<M, E>) -> T) -> T {
        let result = change(&mut self.lock());
        self.0.1.notify_one();
        result
    }
}

impl<M, E> Queue<M, E> {
    pub(super) fn len(&self) -> usize {
        self.letters.iter().map(VecDeque::len).sum()
    }

    pub(super) fn pop(&mut self) -> Option<Letter<M>> {
        self.letters.iter_mut().find_map(VecDeque::pop_front)
    }

    pub(super) fn raise(&mut self) -> Result<(), E> {
        self.error.take().map_or(Ok(()), Err)
    }

    pub(super) fn quiesce(&mut self) {
        if self.intake == Intake::Open {
            self.intake = Intake::Quiesced;
        }
    }
}

impl<M, E> Suspension<M, E> {
    pub(super) fn begin(postbox: &Postbox<M, E>) -> Self {
        let mut queue = postbox.lock();
        queue.suspensions += 1;
        queue.suspension = Some(queue.suspensions);
        Self { postbox: postbox.clone(), number: queue.suspensions }
    }

    /// Does nothing if this suspension is already over.
    pub fn resume(&self) {
        self.postbox.change(|queue| queue.suspension.take_if(|number| *number == self.number));
    }
}

impl<M, E> Wake for Suspension<M, E> {
    fn wake(self: Arc<Self>) {
        self.resume();
    }
}
