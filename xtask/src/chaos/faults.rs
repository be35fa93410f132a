//! Starts and ends faults, and keeps a diary of them.

use super::plan::{AMS, CLIENT, Fault, HOSTS, Kind, Target, WORKERS};
use super::tally::Tally;
use crate::cluster::{Cluster, Daemon, Host};
use crate::files;
use crate::network::{Filter, Network, Packets};
use anyhow::{Result, bail, ensure};
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Instant, SystemTime};

const LOSS_PERCENT: u8 = 5;
/// That none of so many packets is dropped has a chance below one in a billion.
const PACKETS_FOR_CERTAIN_LOSS: u64 = 500;

pub(super) struct Faults<'a> {
    network: &'a Network,
    active: Vec<Active>,
    started: usize,
    diary: File,
    folder: PathBuf,
    /// The id and the job file of a streaming job, once it has been submitted.
    pub(super) upgradable: Option<Vec<OsString>>,
    pub(super) tally: Tally,
}

struct Active {
    ends: Instant,
    met_the_job: bool,
    damage: Damage,
}

enum Damage {
    Killed(Host),
    Frozen(Host),
    Partition(Vec<Filter>),
    Loss(Vec<Filter>),
    /// With the command that drains it, if no signal does.
    Leaving(Host, Option<Box<Daemon>>),
    Upgrade(Box<Daemon>),
}

impl<'a> Faults<'a> {
    pub(super) fn new(network: &'a Network, folder: &Path) -> Result<Self> {
        let diary = File::create(folder.join("faults.log"))?;
        let (active, upgradable, tally) = Default::default();
        Ok(Self { network, active, started: 0, diary, folder: folder.into(), upgradable, tally })
    }

    /// Stamps the line with the time of day in UTC, as Heddle's logs do.
    pub(super) fn note(&mut self, what: impl Display) {
        let ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() % 86_400_000;
        let (hours, minutes, seconds) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60);
        let _ =
            writeln!(self.diary, "{hours:02}:{minutes:02}:{seconds:02}.{:03} {what}", ms % 1000);
    }

    /// Does nothing if the fault would repeat one that has not ended.
    pub(super) fn start(
        &mut self,
        cluster: &mut Cluster,
        fault: &Fault,
        meets_the_job: bool,
    ) -> Result<()> {
        let leader = cluster.leader();
        let resolve = |target| match target {
            Target::Leader => leader.unwrap_or(AMS[0]),
            Target::Standby => AMS[usize::from(leader != Some(AMS[1]))],
            Target::Worker(index) => WORKERS[index],
            Target::Client => CLIENT,
        };
        let host = resolve(fault.target);
        let others = |host: Host| HOSTS.into_iter().filter(move |other| *other != host);
        if self.active.iter().any(|active| active.damage.rules_out(fault.kind, host)) {
            return Ok(());
        }

        self.started += 1;
        let (network, number, name) = (self.network, self.started, host.name);
        let deafen = |host, to: &[Host], percent| network.drop_packets(number, host, to, percent);
        let damage = match fault.kind {
            Kind::Kill => {
                cluster.daemon(&host)?.kill();
                self.note(format_args!("killed {name}"));
                Damage::Killed(host)
            }
            Kind::Freeze => {
                cluster.daemon(&host)?.freeze();
                self.note(format_args!("froze {name}"));
                Damage::Frozen(host)
            }
            Kind::Isolate => {
                let mut filters = vec![deafen(host, &others(host).collect::<Vec<_>>(), 100)?];
                for other in others(host) {
                    filters.push(deafen(other, &[host], 100)?);
                }
                self.note(format_args!("{name} is cut off"));
                Damage::Partition(filters)
            }
            Kind::Cut { from, one_way } => {
                let peer = resolve(from);
                let mut filters = vec![deafen(host, &[peer], 100)?];
                filters.extend((!one_way).then(|| deafen(peer, &[host], 100)).transpose()?);
                let back = if one_way { "" } else { ", nor be heard" };
                self.note(format_args!("{name} cannot hear {}{back}", peer.name));
                Damage::Partition(filters)
            }
            Kind::Loss => {
                let lossy = |host| deafen(host, &others(host).collect::<Vec<_>>(), LOSS_PERCENT);
                let filters = HOSTS.into_iter().map(lossy).collect::<Result<_>>()?;
                self.note(format_args!("every link loses {LOSS_PERCENT}%"));
                Damage::Loss(filters)
            }
            // It has yet to catch the signal.
            Kind::Terminate if !cluster.daemon(&host)?.latest_run().contains("listening") => {
                return Ok(());
            }
            Kind::Terminate => {
                cluster.daemon(&host)?.terminate();
                self.note(format_args!("sent {name} SIGTERM"));
                self.tally.count("workers sent SIGTERM", 1);
                Damage::Leaving(host, None)
            }
            Kind::Drain => {
                let mut command = cluster.client("drain");
                command.arg(host.listen.to_string());
                self.note(format_args!("draining {name}"));
                Damage::Leaving(host, Some(self.start_client(command)?))
            }
            Kind::Upgrade { tasks, fails } => {
                let Some(job) = &self.upgradable else { return Ok(()) };
                let mut command = cluster.client("upgrade");
                command.args(with_setting(job, "parallelism", tasks.to_string().as_ref()));
                if fails {
                    let taken = self.folder.join("taken");
                    files::write(&taken.join("someone-elses"), "data")?;
                    command = cluster.client("upgrade");
                    command.args(with_setting(job, "output", taken.as_os_str()));
                }
                self.note(format_args!("upgrading to {:?}", fault.kind));
                Damage::Upgrade(self.start_client(command)?)
            }
        };
        if meets_the_job && matches!(damage, Damage::Killed(_) | Damage::Frozen(_)) {
            let whom = match leader {
                _ if WORKERS.contains(&host) => "a worker",
                Some(leader) if leader == host => "the leading AM",
                _ => "another AM",
            };
            let how = if fault.kind == Kind::Kill { "killed" } else { "froze" };
            self.tally.land(&format!("{how} {whom}"));
        }
        let ends = Instant::now() + fault.lasts;
        self.active.push(Active { ends, met_the_job: meets_the_job, damage });
        Ok(())
    }

    fn start_client(&self, command: Command) -> Result<Box<Daemon>> {
        let folder = self.folder.join(format!("change-{}", self.started));
        files::recreate(&folder)?;
        Daemon::start(CLIENT, command, &folder).map(Box::new)
    }

    pub(super) fn end_due(&mut self, cluster: &mut Cluster) -> Result<()> {
        let now = Instant::now();
        let due: Vec<_> = self.active.extract_if(.., |active| active.ends <= now).collect();
        due.into_iter().try_for_each(|active| self.end(cluster, active))
    }

    pub(super) fn all_ended(&self) -> bool {
        self.active.is_empty()
    }

    fn end(&mut self, cluster: &mut Cluster, active: Active) -> Result<()> {
        match active.damage {
            Damage::Killed(host) => {
                cluster.daemon(&host)?.restart()?;
                self.note(format_args!("started {}", host.name));
            }
            Damage::Leaving(host, client) => {
                if let Some(mut client) = client {
                    let is_done = client.reap()?.is_some_and(|status| status.success());
                    self.tally.count(if is_done { "drains done" } else { "drains cut short" }, 1);
                }
                cluster.daemon(&host)?.restart()?;
                self.note(format_args!("started {} again", host.name));
            }
            Damage::Upgrade(mut client) => {
                let outcome = match client.reap()? {
                    None => "upgrades not waited for",
                    Some(status) if status.success() => "upgrades done",
                    Some(_) if client.latest_run().contains("gone back") => "upgrades undone",
                    Some(_) if client.latest_run().contains("H0107") => "upgrades with no room",
                    Some(_) if client.latest_run().contains("H0110") => "upgrades during another",
                    Some(status) if status.code() == Some(3) => "upgrades that found no AM",
                    Some(_) => bail!("an upgrade failed: {}", client.latest_run()),
                };
                self.tally.count(outcome, 1);
            }
            Damage::Frozen(host) => {
                cluster.daemon(&host)?.wake();
                self.note(format_args!("woke {}", host.name));
            }
            Damage::Partition(filters) => {
                self.remove("partition", filters, active.met_the_job)?;
            }
            Damage::Loss(filters) => {
                let Packets { seen, dropped } = self.remove("loss", filters, active.met_the_job)?;
                ensure!(
                    dropped > 0 || seen < PACKETS_FOR_CERTAIN_LOSS,
                    "nft dropped none of {seen} packets, so loss cannot be tested here"
                );
                self.tally.count("packets sent under loss", seen);
                self.tally.count("packets sent under loss and dropped", dropped);
            }
        }
        Ok(())
    }

    fn remove(&mut self, fault: &str, filters: Vec<Filter>, met_the_job: bool) -> Result<Packets> {
        let mut packets = Packets::default();
        for filter in filters {
            packets += self.network.remove(filter)?;
        }
        let Packets { seen, dropped } = packets;
        self.note(format_args!("ended a {fault} that dropped {dropped} of {seen} packets"));
        if met_the_job && dropped > 0 {
            self.tally.land(fault);
        }
        Ok(packets)
    }
}

fn with_setting(arguments: &[OsString], name: &str, value: &OsStr) -> Vec<OsString> {
    let start = format!("{name}=");
    let replace = |argument: &OsString| match argument.to_string_lossy().starts_with(&start) {
        true => [start.as_ref(), value].into_iter().collect(),
        false => argument.clone(),
    };
    arguments.iter().map(replace).collect()
}

impl Damage {
    fn rules_out(&self, kind: Kind, target: Host) -> bool {
        match self {
            Self::Killed(host) | Self::Frozen(host) | Self::Leaving(host, _) => {
                let is_for_a_process =
                    matches!(kind, Kind::Kill | Kind::Freeze | Kind::Terminate | Kind::Drain);
                *host == target && is_for_a_process
            }
            Self::Loss(_) => kind == Kind::Loss,
            Self::Partition(_) | Self::Upgrade(_) => false,
        }
    }
}
