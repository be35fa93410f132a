//! `cargo xtask cluster`: AMs and workers on loopback, until Ctrl-C.

use crate::cluster::{Cluster, Host, Layout};
use crate::project::{Profile, Project};
use crate::{files, flags, step, wait};
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) const USAGE: &str = "\
usage: cargo xtask cluster [OPTION...]

  --ams N         how many AMs, from 1 to 8 (default 2)
  --workers N     how many workers, of two slots each, from 1 to 64 (default 2)
  --heddle FILE   run this binary instead of a dev build

Each start empties `cluster` in the target directory, which holds the keys, the store and the logs.";

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

pub(crate) struct Options<'a> {
    ams: usize,
    workers: usize,
    binary: Option<&'a str>,
}

impl<'a> Options<'a> {
    pub(crate) fn parse(arguments: &[&'a str]) -> Result<Self> {
        let mut options = Self { ams: 2, workers: 2, binary: None };
        let mut words = flags::words(arguments);
        while let Some(word) = words.next() {
            let mut value = || words.next().with_context(|| format!("{word} needs a value"));
            match word {
                "--ams" => options.ams = flags::number(word, value()?, 1..=8)?,
                "--workers" => options.workers = flags::number(word, value()?, 1..=64)?,
                "--heddle" => options.binary = Some(value()?),
                _ => bail!("{word:?} is not an option"),
            }
        }
        Ok(options)
    }
}

pub(crate) fn run(project: &Project, options: &Options) -> Result<()> {
    let heddle = project.given_or_built(options.binary, Profile::Dev)?;
    let folder = project.target.join("cluster");
    let lock = File::create(folder.with_extension("lock"))?;
    lock.try_lock().ok().context("another `cargo xtask cluster` is running in this checkout")?;
    files::recreate(&folder)?;

    let named = |kind, count| (1..=count).map(move |number| &*format!("{kind}-{number}").leak());
    let names: Vec<_> = named("am", options.ams).chain(named("worker", options.workers)).collect();
    let hosts = Host::on_loopback(&names)?;
    let (ams, workers) = hosts.split_at(options.ams);
    let layout = Layout {
        am_flags: &["--http", "0"],
        worker_flags: &["--slots", "2", "--buffer-memory", "256MiB", "--drain-timeout", "2s"],
        ..Layout::plain(ams, workers)
    };
    let launcher = |host: &Host| {
        let mut command = project.command(&heddle);
        command.env("HEDDLE_WORKER_HOST", host.name);
        command
    };
    catch_stop_signals();
    step("starting the cluster");
    let mut cluster = Cluster::start(&folder, &layout, &launcher)?;

    for daemon in cluster.ams.iter().chain(&cluster.workers) {
        let (Host { name, listen }, id) = (daemon.host, daemon.process_id().unwrap_or_default());
        eprintln!("{name:10} {listen}  process {id}  {}/{name}.log", folder.display());
    }
    eprintln!(
        "\nCtrl-C stops it. In another shell, set these; `heddle ui` then links to the UI.\n"
    );
    println!("export PATH=\"{}:$PATH\"", heddle.parent().unwrap_or(&heddle).display());
    println!("export HEDDLE_AM={}", cluster.am_addresses);
    println!("export HEDDLE_IDENTITY=\"{}/identities/admin.pem\"", folder.display());

    while !IS_STOPPING.load(Ordering::Relaxed) {
        // Killing one is a way to watch a failover, so the others go on.
        for daemon in cluster.daemons_mut() {
            if let Some(status) = daemon.reap()? {
                eprintln!("{} ended with {status}", daemon.host.name);
            }
        }
        std::thread::sleep(5 * wait::POLL_INTERVAL);
    }
    cluster.stop()
}

fn catch_stop_signals() {
    extern "C" fn note(_signal: libc::c_int) {
        IS_STOPPING.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic, which is safe at any moment.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}
