//! An AM and workers as separate processes on loopback.

use super::{Outcome, Process, Project, wait_for};
use serde_json::Value;

/// Lives in the project's folder: `_cluster/` holds its keys, `store` and each `worker-N`.
pub(crate) struct Cluster<'a> {
    project: &'a Project,
    pub(crate) address: String,
    /// Of the standbys, which clients and later workers are given too.
    standbys: Vec<String>,
    am_flags: Vec<String>,
    pub(crate) workers: Vec<Process>,
    /// Absent while it is stopped.
    pub(crate) am: Option<Process>,
    workers_started: usize,
}

impl<'a> Cluster<'a> {
    /// Returns once the workers, of two slots each, have joined.
    pub(crate) fn start(project: &'a Project, workers: usize) -> Self {
        Self::start_with(project, workers, &[])
    }

    /// The same, with more flags for every AM.
    pub(crate) fn start_with(project: &'a Project, workers: usize, am_flags: &[&str]) -> Self {
        project.heddle(&["cluster", "init", "_cluster"]).succeeds();
        Self::open(project, workers, am_flags)
    }

    /// The same, with the keys and any store that `_cluster` already holds.
    pub(crate) fn open(project: &'a Project, workers: usize, am_flags: &[&str]) -> Self {
        let address = "127.0.0.1:0".into();
        let mut cluster = Self {
            project,
            address,
            standbys: Vec::new(),
            am_flags: am_flags.iter().map(|&flag| flag.into()).collect(),
            workers: Vec::new(),
            am: None,
            workers_started: 0,
        };
        cluster.start_am();
        (0..workers).for_each(|_| cluster.add_worker(&["--slots", "2"]));
        cluster.wait_for_workers(workers);
        cluster
    }

    /// Starts the AM, on the same address and store as before, and returns once it leads.
    pub(crate) fn start_am(&mut self) {
        let (mut am, address) = self.listen(&self.address);
        am.wait_for_stderr("AM leading");
        (self.am, self.address) = (Some(am), address);
    }

    /// Starts another AM on the same store, and gives it with its address.
    pub(crate) fn start_standby(&mut self) -> (Process, String) {
        let (standby, address) = self.listen("127.0.0.1:0");
        self.standbys.push(address.clone());
        (standby, address)
    }

    fn listen(&self, address: &str) -> (Process, String) {
        let mut args = vec!["am", "--identity", "_cluster/am.pem", "--store", "_cluster/store"];
        args.extend(["--listen", address]);
        args.extend(self.am_flags.iter().map(String::as_str));
        let mut am = self.project.start(&args);
        let address = am.wait_for_stderr("AM listening on ");
        (am, address)
    }

    fn addresses(&self) -> String {
        [&self.standbys[..], std::slice::from_ref(&self.address)].concat().join(",")
    }

    /// Starts a worker, without waiting for it to join.
    pub(crate) fn add_worker(&mut self, flags: &[&str]) {
        self.add_worker_at("127.0.0.1:0", flags);
    }

    /// The same, and gives the address that it listens on.
    pub(crate) fn add_worker_at(&mut self, address: &str, flags: &[&str]) -> String {
        self.workers_started += 1;
        self.start_worker(self.workers_started - 1, address, flags)
    }

    /// Starts a worker in the folder of an earlier one.
    pub(crate) fn restart_worker(&mut self, number: usize, flags: &[&str]) {
        self.start_worker(number, "127.0.0.1:0", flags);
    }

    fn start_worker(&mut self, number: usize, address: &str, flags: &[&str]) -> String {
        let dir = format!("_cluster/worker-{number}");
        let args = ["worker", "--identity", "_cluster/worker.pem", "--listen", address];
        let places = ["--am", &self.addresses(), "--dir", &dir];
        let mut worker = self.project.start(&[&args[..], &places, flags].concat());
        let address = worker.wait_for_stderr("Worker listening on ");
        self.workers.push(worker);
        address
    }

    pub(crate) fn wait_for_workers(&self, count: usize) {
        wait_for("the workers to join", || {
            let workers = self.heddle(&["workers", "--json"]).succeeds().json();
            (workers["workers"].as_array()?.len() == count).then_some(())
        });
    }

    /// Starts a client command as the admin.
    pub(crate) fn start_client(&self, args: &[&str]) -> Process {
        self.start_as("admin", args)
    }

    /// The same with `_cluster/NAME.pem`.
    pub(crate) fn start_as(&self, name: &str, args: &[&str]) -> Process {
        let mut command = self.project.command(args);
        command
            .env("HEDDLE_AM", self.addresses())
            .env("HEDDLE_IDENTITY", format!("_cluster/{name}.pem"));
        Process::start(&mut command)
    }

    #[track_caller]
    pub(crate) fn heddle_as(&self, name: &str, args: &[&str]) -> Outcome {
        self.start_as(name, args).finish()
    }

    #[track_caller]
    pub(crate) fn add_tenant(&self, name: &str, flags: &[&str]) {
        self.heddle(&[&["tenant", "add", name, "--cluster", "_cluster"], flags].concat())
            .succeeds();
    }

    /// Runs a client command as the admin.
    #[track_caller]
    pub(crate) fn heddle(&self, args: &[&str]) -> Outcome {
        self.start_client(args).finish()
    }

    /// What `attempts --json` prints.
    #[track_caller]
    pub(crate) fn attempts(&self, id: &str) -> Vec<Value> {
        self.heddle(&["attempts", id, "--json"]).succeeds().json()["attempts"]
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, id: &str, text: &str) {
        wait_for(text, || self.heddle(&["logs", id]).stdout.contains(text).then_some(()));
    }

    /// Submits `job.toml` without waiting, and gives the job's id.
    #[track_caller]
    pub(crate) fn detach(&self, flags: &[&str]) -> String {
        let outcome = self.heddle(&[&["submit", "job.toml", "--detach"], flags].concat());
        outcome.succeeds().stdout.trim_end().to_owned()
    }
}
