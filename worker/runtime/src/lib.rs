//! The worker: tasks, mailboxes, shuffle service and plugin calls.
