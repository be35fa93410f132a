//! One round: a new cluster, one job, the plan's faults, and then the checks.

use super::bids::Bids;
use super::faults::Faults;
use super::plan::{AMS, CLIENT, CommitFault, HOSTS, Plan, Stream, WORKERS};
use super::tally::Tally;
use crate::cluster::{Cluster, Daemon, Host, Layout};
use crate::job::Job;
use crate::network::Network;
use crate::process::CommandExt;
use crate::project::Project;
use crate::{files, wait};
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

const SHORT_TIMEOUTS: [&str; 4] = ["--heartbeat-timeout", "2s", "--lease", "1s"];
const JOB_TIMEOUT: Duration = Duration::from_secs(150);
/// Part of what an AM says as it exits because another has taken over.
const DEPOSED: &str = "another AM has taken over";

struct Round<'a> {
    plan: &'a Plan,
    cluster: Cluster<'a>,
    faults: Faults<'a>,
}

pub(super) fn play(project: &Project, heddle: &Path, folder: &Path, plan: &Plan) -> Result<Tally> {
    files::write(&folder.join("plan.txt"), &format!("{plan:#?}\n"))?;
    let network = Network::create(&HOSTS)?;
    let launcher = |host: &Host| network.command(project, host, heddle);
    let buffer_memory = if plan.small_buffers { "1MiB" } else { "256MiB" };
    let layout = Layout {
        ams: &AMS,
        workers: &WORKERS,
        client: CLIENT,
        am_flags: if plan.short_timeouts { &SHORT_TIMEOUTS } else { &[] },
        worker_flags: &["--slots", "2", "--buffer-memory", buffer_memory],
    };
    let cluster = Cluster::start(folder, &layout, &launcher)?;
    let mut round = Round { plan, cluster, faults: Faults::new(&network, folder)? };

    let outcome = match plan.stream {
        Some(stream) => round.run_stream(project, folder, stream),
        None => round.run_batch(&Job::create(project, folder, &plan.shape, plan.seed)?, folder),
    };
    if let Err(error) = &outcome {
        round.faults.note(format_args!("failed: {error:#}"));
        round.save_evidence(folder);
    }
    outcome.map(|()| round.faults.tally)
}

impl Round<'_> {
    fn run_batch(&mut self, job: &Job, folder: &Path) -> Result<()> {
        let mut command = self.cluster.client("submit");
        command.arg(&job.file);
        let mut submit = Daemon::start(CLIENT, command, folder)?;

        let deadline = Instant::now() + JOB_TIMEOUT;
        let mut pending = self.plan.faults.iter().peekable();
        let mut in_commit = self.plan.in_commit;
        let (mut began, mut has_run) = (None, false);
        let status = loop {
            if let Some(status) = submit.reap()? {
                break status;
            }
            ensure!(Instant::now() < deadline, "the job did not end in {JOB_TIMEOUT:?}");
            self.tend()?;
            let running = job.is_under_way();
            has_run |= running;
            if began.is_none() && (running || self.plan.early && self.upload_has_begun()) {
                began = Some(Instant::now());
            }
            if let Some(fault) = pending.next_if(|f| began.is_some_and(|at| at.elapsed() >= f.at)) {
                let meets_the_job = running || !has_run;
                self.faults.start(&mut self.cluster, fault, meets_the_job)?;
            }
            if let Some(fault) = in_commit.take_if(|_| job.is_half_committed()) {
                self.interrupt_commit(fault, job)?;
            }
            std::thread::sleep(wait::POLL_INTERVAL);
        };

        self.faults.note(format_args!("submit ended with {status}"));
        let said = submit.latest_run();
        let complaint = said.find("error").map_or("", |start| &said[start..]);
        ensure!(status.success(), "submit ended with {status}: {}", complaint.trim_end());
        ensure!(in_commit.is_none(), "the commit was never seen half done");
        job.check_output()?;
        self.check_aftermath("succeeded", || job.check_output())
    }

    /// Feeds the job for as long as faults last, and reads its output all the while.
    fn run_stream(&mut self, project: &Project, folder: &Path, stream: Stream) -> Result<()> {
        let mut bids = Bids::create(folder, self.plan.seed)?;
        let Stream { tasks, interval_ms, standbys } = stream;
        let settings = format!(
            "--set follow=true --set parallelism={tasks} --set interval={interval_ms}ms \
             --set standbys={standbys}"
        );
        let mut job = project.example("stream", Some(&bids.input), &bids.output);
        job.extend(settings.split(' ').map(Into::into));
        let mut command = self.cluster.client("submit");
        command.args(&job).arg("--detach");
        let mut submit = Daemon::start(CLIENT, command, folder)?;

        let deadline = Instant::now() + JOB_TIMEOUT;
        let (mut pending, mut began) = (self.plan.faults.iter().peekable(), None);
        while !bids.is_all_committed() {
            if let Some(status) = submit.reap()? {
                let said = submit.latest_run();
                ensure!(status.success(), "submit failed: {said}");
                let id = said.lines().last().map(Into::into);
                self.faults.upgradable = Some(id.into_iter().chain(job.clone()).collect());
            }
            ensure!(Instant::now() < deadline, "the output is not whole after {JOB_TIMEOUT:?}");
            self.tend()?;
            bids.read_committed()?;
            if began.is_none() && (bids.has_output() || self.plan.early && self.upload_has_begun())
            {
                began = Some(Instant::now());
            }
            if let Some(fault) = pending.next_if(|f| began.is_some_and(|at| at.elapsed() >= f.at)) {
                self.faults.start(&mut self.cluster, fault, true)?;
            }
            match pending.peek().is_none() && self.faults.all_ended() {
                true => bids.close()?,
                false => bids.feed()?,
            }
            std::thread::sleep(wait::POLL_INTERVAL);
        }

        let job = wait::until("the job to be cancelled", || {
            self.tend()?;
            let job = self.cluster.list("jobs", &[]).unwrap_or_default()[0].clone();
            // The AM may be changing, in which case this is tried again.
            let _ = job["id"].as_str().map(|id| self.cluster.query("cancel", &[id]));
            Ok((job["state"] == "killed").then_some(job))
        })?;
        let checkpoints = job["stream"]["completed_checkpoints"].as_u64();
        self.faults.tally.count("checkpoints", checkpoints.context("no checkpoints are shown")?);
        self.faults.tally.count("lines committed", bids.committed_lines());
        self.check_aftermath("killed", || bids.check_at_rest())
    }

    fn upload_has_begun(&self) -> bool {
        fs::read_dir(self.cluster.store().join("blobs")).is_ok_and(|mut all| all.next().is_some())
    }

    fn interrupt_commit(&mut self, fault: CommitFault, job: &Job) -> Result<()> {
        let leader = self.cluster.leader().context("no single AM leads during the commit")?;
        let daemon = self.cluster.daemon(&leader)?;
        let how = match fault {
            CommitFault::Kill => {
                daemon.kill();
                "killed"
            }
            CommitFault::Freeze(_) => {
                daemon.freeze();
                "froze"
            }
        };
        self.faults.note(format_args!("{how} {} during the commit", leader.name));
        // It was half done before the signal too, so this AM decided and never saw it finish.
        ensure!(job.is_half_committed(), "the commit ended before the fault could land");

        wait::until("the standby to take over", || {
            self.tend()?;
            let took_over = |am: &Daemon| am.host != leader && am.claims_to_lead();
            Ok(self.cluster.ams.iter().any(took_over).then_some(()))
        })?;
        self.faults.note("the standby has taken over");
        match fault {
            CommitFault::Kill => self.cluster.daemon(&leader)?.restart()?,
            CommitFault::Freeze(longer) => {
                std::thread::sleep(longer);
                self.cluster.daemon(&leader)?.wake();
                self.faults.note(format_args!("woke {}", leader.name));
                wait::until("the woken AM to step down", || {
                    self.tend()?;
                    Ok((!self.cluster.daemon(&leader)?.claims_to_lead()).then_some(()))
                })?;
            }
        }
        self.faults.tally.land(&format!("{how} the leading AM in its commit"));
        Ok(())
    }

    /// Ends the faults that are due, and starts a deposed AM again as a service manager would.
    /// No other process may end by itself.
    fn tend(&mut self) -> Result<()> {
        self.faults.end_due(&mut self.cluster)?;
        for daemon in self.cluster.daemons_mut() {
            if let Some(status) = daemon.reap()?.filter(|it| !(daemon.is_leaving && it.success())) {
                let (name, said) = (daemon.host.name, daemon.latest_run());
                let last_words = said.rfind("error").map_or("", |start| &said[start..]);
                ensure!(
                    AMS.contains(&daemon.host) && last_words.contains(DEPOSED),
                    "{name} ended with {status}: {last_words}"
                );
                daemon.restart()?;
                self.faults.note(format_args!("{name} was deposed; started it again"));
                self.faults.tally.count("deposed AMs that stepped down", 1);
            }
        }
        Ok(())
    }

    /// Requires that the cluster heals, and is left as if nothing had gone wrong.
    fn check_aftermath(&mut self, end: &str, check_output: impl Fn() -> Result<()>) -> Result<()> {
        wait::until("the faults to end", || {
            self.tend().map(|()| self.faults.all_ended().then_some(()))
        })?;
        let mut lacking = String::new();
        let jobs = wait::until("the cluster to settle", || {
            self.tend()?;
            let settled = self.require_idle().and_then(|()| self.cluster.list("jobs", &[]));
            Ok(settled.inspect_err(|error| lacking = format!("{error:#}")).ok())
        });
        let jobs = jobs.map_err(|error| error.context(lacking))?;
        let [job] = items(&jobs) else { bail!("one job was submitted, but there are: {jobs}") };
        ensure!(job["state"] == end, "the job is now {}", job["state"]);
        self.count_effects(job);

        // Whatever woke late has now had its chance to spoil the output.
        check_output()?;
        self.cluster.stop()?;
        match self.cluster.daemons().find(|daemon| daemon.logged().contains("panicked at")) {
            Some(daemon) => bail!("{} panicked", daemon.host.name),
            None => Ok(()),
        }
    }

    fn require_idle(&self) -> Result<()> {
        let silent = self.cluster.ams.iter().find(|am| !am.latest_run().contains("AM listening"));
        ensure!(silent.is_none() && self.cluster.leader().is_some(), "no leader with a standby");
        for worker in &WORKERS {
            let mut left = files::below(&self.cluster.worker_folder(worker));
            left.retain(|file| !file.ends_with("lock"));
            ensure!(left.is_empty(), "{} keeps orphaned files: {left:?}", worker.name);
        }
        let workers = self.cluster.list("workers", &[])?;
        let is_idle = |host: &Host| {
            let address = host.listen.to_string();
            items(&workers).iter().any(|one| one["address"] == *address && one["busy_slots"] == 0)
        };
        ensure!(
            items(&workers).len() == WORKERS.len() && WORKERS.iter().all(is_idle),
            "not every worker is listed once, and idle: {workers}"
        );
        Ok(())
    }

    fn count_effects(&mut self, job: &Value) {
        let total = |field: &str| -> u64 {
            let vertices = items(&job["vertices"]).iter();
            vertices.filter_map(|vertex| vertex.pointer(field)?.as_u64()).sum()
        };
        let claims = self.cluster.ams.iter().map(|am| am.logged().matches("AM leading").count());
        let tally = &mut self.faults.tally;
        tally.count("takeovers", claims.sum::<usize>().saturating_sub(1) as u64);
        tally.count("attempts failed", total("/failed_attempts"));
        tally.count("attempts killed", total("/killed_attempts"));
        tally.count("jobs that spilled", (total("/metrics/spilled_bytes") > 0).into());
    }

    /// Saves what the cluster will still tell about the job.
    fn save_evidence(&self, folder: &Path) {
        let save = |subcommand: &str, arguments: &[&str]| -> Result<()> {
            let file = File::create(folder.join(format!("{subcommand}.txt")))?;
            let mut command = self.cluster.client(subcommand).args(arguments).limited("10s");
            command.stdout(file.try_clone()?).stderr(file).run()
        };
        let _ = save("workers", &[]);
        let jobs = self.cluster.list("jobs", &[]).unwrap_or_default();
        if let Some(id) = jobs[0]["id"].as_str() {
            for subcommand in ["status", "attempts", "events", "logs"] {
                let _ = save(subcommand, &[id]);
            }
        }
    }
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
