//! The AM's shell: connections, timers and the journal.
