//! The AM's pure core: it is handed inputs and the time, and returns effects.
//!
//! # Call order
//!
//! 1. [`Core::new`], with every [`Fact`] in the journal. Then run each of [`Core::lanes`] once.
//! 2. [`Core::push`] each [`Input`], from any thread, and run the lanes that it names.
//! 3. [`Core::run`] a lane, carry out its effects in order, and run the lanes that it names. Give
//!    each lane one thread, so that one turn's effects are started before the next turn's. A caller
//!    with a single thread uses [`Core::run_all`] instead.
//! 4. To stop, [`Core::drain`], and go on running lanes until [`Core::is_idle`].
//!
//! Queries such as [`Core::status`] may be made at any time, from any thread. They wait for at most
//! one turn of a lane.
//!
//! # The journal
//!
//! Facts are written in the order of their effects, and any prefix of them is a consistent state.
//! Give each one that is written to a [`Ledger`], whose [`Ledger::facts`] can then replace them all.
//! A [`Fact::Ended`] holds the job's transitions and attempts. A caller that stores those elsewhere
//! frees them with [`Core::drop_history`].
//!
//! # Panics
//!
//! A panic is a fault in the core, and the AM must exit. Before it does, it should append the fact
//! that [`Core::quarantine`] gives, so that the next AM ends the job at fault without running it.
//!
//! # Inside
//!
//! An input becomes events, and each event goes to one entity: admission, the scheduler, the
//! progress board, or one of a job's state machines. A lane handles an event and all that follows
//! from it on that lane before it takes the next from outside, so a job's machines never see a
//! worker's report while they are halfway through telling each other something.

mod admission;
mod api;
mod dispatcher;
mod event;
mod footprint;
mod jobs;
mod journal;
mod lane;
mod ledger;
pub mod limits;
mod machine;
mod pools;
mod profile;
mod progress;
mod route;
mod run;
mod scheduler;
#[cfg(test)]
mod tests;
mod vet;

pub use api::{
    Config, ConvoyPolicy, Effect, Input, Lane, Lanes, Receipt, RequestId, Sweep, Timer, Topic,
    Turn, Warning,
};
pub use dispatcher::Core;
pub use journal::{
    Bounds, Decision, Ending, Fact, Listing, Mishap, Revision, Step, Taken, Totals, Winner,
};
pub use ledger::Ledger;
