//! The vertex that a manager is tested on.

use super::Harness;
use crate::exports::settle;
use crate::{Result, host};
use std::collections::BTreeSet;

pub(super) struct Managed {
    edges: Vec<host::Edge>,
    parallelism: u32,
    is_fixed: bool,
    released: BTreeSet<u32>,
    succeeded: u32,
    state: Vec<u8>,
}

impl Default for Managed {
    fn default() -> Self {
        let (edges, released, state) = Default::default();
        Self { edges, parallelism: 1, is_fixed: false, released, succeeded: 0, state }
    }
}

impl Managed {
    fn is_resizable(&self) -> bool {
        !self.is_fixed && self.released.is_empty()
    }
}

/// Managers. The test tells the harness what has happened, and calls [`manage`](Self::manage).
impl Harness {
    /// Sets how many tasks the managed vertex starts with; otherwise it has 1.
    #[must_use]
    pub fn tasks(mut self, parallelism: u32) -> Self {
        self.host.managed.parallelism = parallelism;
        self
    }

    /// Makes the managed vertex one that cannot be resized, as an input does.
    #[must_use]
    pub fn fixed(mut self) -> Self {
        self.host.managed.is_fixed = true;
        self
    }

    /// Adds an edge into the managed vertex, from a producer with this many tasks.
    #[must_use]
    pub fn edge(mut self, name: &str, route: &str, tasks: u32) -> Self {
        let (name, route) = (name.into(), route.into());
        self.host.managed.is_fixed |= route == "forward";
        self.host.managed.edges.push(host::Edge { name, route, tasks, succeeded: 0, bytes: 0 });
        self
    }

    /// One more of an edge's producers succeeds, having written `bytes` to it.
    ///
    /// # Panics
    ///
    /// If there is no such edge, or all its producers have succeeded.
    #[track_caller]
    pub fn finish_producer(&mut self, edge: &str, bytes: u64) {
        let mut edges = self.host.managed.edges.iter_mut();
        let found = edges.find(|it| it.name == edge && it.succeeded < it.tasks);
        let edge = found.expect("an edge of that name has a producer that is still running");
        edge.succeeded += 1;
        edge.bytes += bytes;
    }

    /// One more of the managed vertex's own tasks succeeds.
    ///
    /// # Panics
    ///
    /// If all that were released have succeeded.
    #[track_caller]
    pub fn finish_task(&mut self) {
        let managed = &mut self.host.managed;
        assert!((managed.succeeded as usize) < managed.released.len(), "no task is running");
        managed.succeeded += 1;
    }

    /// Drops the manager's state, as a restart of the AM may.
    pub fn forget_state(&mut self) {
        self.host.managed.state.clear();
    }

    /// Calls a manager once. An invalid order is an error.
    pub fn manage(&mut self, name: &str) -> Result {
        let state = self.host.managed.state.clone();
        self.host.managed.state =
            self.host.serve(|| settle(|| self.plugin.manage(name, &state)))?;
        Ok(())
    }

    /// How many tasks the managed vertex has now.
    pub fn parallelism(&self) -> u32 {
        self.host.managed.parallelism
    }

    /// Every task that has been released, in ascending order.
    pub fn released(&self) -> Vec<u32> {
        self.host.managed.released.iter().copied().collect()
    }
}

pub(crate) mod vertex {
    use crate::Error;
    use crate::error::defer;
    use crate::host::{Edge, Progress};
    use crate::testing::imports::with_host;

    pub(crate) fn sources() -> Vec<Edge> {
        with_host(|host| host.managed.edges.clone())
    }

    pub(crate) fn tasks() -> Progress {
        with_host(|host| Progress {
            parallelism: host.managed.parallelism,
            resizable: host.managed.is_resizable(),
            released: host.managed.released.len() as u32,
            succeeded: host.managed.succeeded,
        })
    }

    pub(crate) fn set_parallelism(tasks: u32) {
        with_host(|host| {
            let had = host.managed.parallelism;
            if !(1..=had).contains(&tasks) {
                defer(Error::fatal(format_args!(
                    "the parallelism must be 1 to {had}, not {tasks}"
                )));
            } else if tasks != had && !host.managed.is_resizable() {
                defer(Error::fatal("the vertex is not resizable"));
            } else {
                host.managed.parallelism = tasks;
            }
        });
    }

    pub(crate) fn release(start: u32, end: u32) {
        with_host(|host| {
            let tasks = host.managed.parallelism;
            if start > end || end > tasks {
                defer(Error::fatal(format_args!("cannot release {start}..{end} of {tasks} tasks")));
            } else {
                host.managed.released.extend(start..end);
            }
        });
    }
}
