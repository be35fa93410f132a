//! The AM's pure core: events, state machines and scheduling.
