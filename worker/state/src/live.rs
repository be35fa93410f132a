//! A task's entries and timers as they are now, with a log of changes for the next checkpoint.
//!
//! They start in B-trees, and move to an LSM tree for good when the worker's budget runs out.
//! Groups are numbered from the first that the task owns.

mod disk;
mod group;
mod log;
mod undo;

pub(crate) use disk::Cursor;
pub(crate) use group::Group;
pub(crate) use log::Log;
pub(crate) use undo::Undo;

use crate::key::{self, Bytes, Kind};
use crate::record::{GONE, Record};
use crate::store::Charge;
use crate::{Clock, NEVER, Store, stop_if};
use disk::Disk;
use group::Entry;
use heddle_proto::Failure;
use heddle_proto::limits::STATE_TABLES;
use heddle_proto::tenancy::Holding;
use log::Spill;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::path::Path;
use std::sync::Weak;
use tempfile::TempDir;

/// How many of a group's timers are read from disk at a time.
const TIMERS_READ: usize = 64;
/// Each group in memory is rid of expired entries once in this many checkpoints.
const SWEEPS: usize = 8;

pub(crate) struct Live {
    pub groups: Vec<Group>,
    pub undo: Undo,
    disk: Option<Disk>,
    /// For each clock, the earliest timer of each group that has one.
    agenda: [BTreeSet<(i64, usize)>; 2],
    /// Timers whose place in the agenda may be out of date.
    unlisted: Vec<(Clock, usize)>,
    /// The entries in each table: exact in memory, and an upper bound on disk.
    counts: Box<[u64; STATE_TABLES]>,
    /// What the groups' entries and timers take.
    memory: u64,
    charge: Charge,
    pub meter: Weak<Holding>,
    spill: Option<Spill>,
    next_swept: usize,
    /// The latest processing time that was told.
    pub now: i64,
    pub store: Store,
}

/// What is needed besides its folder to go on with state that is on disk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Remains {
    next_write: u64,
    counts: Vec<u64>,
    sizes: Vec<u64>,
}

/// All of a key group at one moment.
pub(crate) enum Image {
    Records(Vec<u8>),
    Cursor(Cursor),
}

impl Live {
    pub(crate) fn new(store: Store, groups: usize) -> Self {
        Self {
            groups: (0..groups).map(|_| Group::new()).collect(),
            undo: Undo::new(groups),
            disk: None,
            agenda: Default::default(),
            unlisted: Vec::new(),
            counts: Box::new([0; STATE_TABLES]),
            memory: 0,
            charge: Charge::new(store.clone()),
            meter: Weak::new(),
            spill: None,
            next_swept: 0,
            now: 0,
            store,
        }
    }

    pub(crate) fn on_disk(&self) -> bool {
        self.disk.is_some()
    }

    pub(crate) fn is_empty(&self, table: u8) -> bool {
        self.counts[usize::from(table)] == 0
    }

    /// Hands `read` the expiry time, which is [`GONE`] if there is no entry, and the value.
    #[inline]
    pub(crate) fn get<T>(
        &self,
        group: usize,
        key: &Bytes,
        read: impl FnOnce(i64, &[u8]) -> T,
    ) -> Result<T, Failure> {
        if let Some(disk) = &self.disk {
            return disk.get(group, key, read);
        }
        Ok(match self.groups[group].entries.get(key) {
            Some(entry) => read(entry.expires_at, &entry.value),
            None => read(GONE, &[]),
        })
    }

    /// Visits the entries that start with `prefix`, from `start` on, while `visit` says `true`.
    pub(crate) fn scan(
        &self,
        group: usize,
        prefix: &[u8],
        start: &Bytes,
        mut visit: impl FnMut(Record) -> bool,
    ) -> Result<(), Failure> {
        if let Some(disk) = &self.disk {
            let mut cursor = disk.cursor(group, prefix, start);
            while cursor.advance()?.is_some_and(&mut visit) {}
        } else {
            let mut entries = self.groups[group].entries.range(start..);
            entries.all(|(key, entry)| key.starts_with(prefix) && visit(entry.record(key)));
        }
        Ok(())
    }

    /// Sets or removes an entry or a timer. Call [`settle`](Self::settle) after a run of these.
    #[inline]
    pub(crate) fn write(&mut self, group: usize, key: Bytes, value: &[u8], expires_at: i64) {
        if self.undo.is_logging(group) {
            self.remember(group, &key);
        }
        let value = if expires_at == GONE { &[] } else { value };
        let change = Record { key: &key, value, expires_at };
        if let Some(disk) = &mut self.disk {
            disk.write(group, change);
            self.groups[group].live += change.size();
            self.groups[group].note(change);
        }
        match key::kind(&key) {
            Kind::Timer(clock) => self.write_timer(group, clock, key, expires_at != GONE),
            Kind::Entry { table } if self.disk.is_some() => {
                self.counts[usize::from(table)] += u64::from(expires_at != GONE);
            }
            Kind::Entry { table } if expires_at == GONE => self.remove_entry(group, table, &key),
            Kind::Entry { table } => {
                let group = &mut self.groups[group];
                group.live += change.size();
                group.note(change);
                group.first_expiry = group.first_expiry.min(expires_at);
                let new = Entry { value: Bytes::join([value]), expires_at };
                self.memory += new.value.memory();
                match group.entries.entry(key) {
                    Vacant(place) => {
                        self.counts[usize::from(table)] += 1;
                        self.memory += place.key().memory();
                        place.insert(new);
                    }
                    Occupied(mut place) => {
                        let old = place.insert(new);
                        group.live -= old.record(place.key()).size();
                        self.memory -= old.value.memory();
                    }
                }
            }
        }
    }

    fn remove_entry(&mut self, group: usize, table: u8, key: &Bytes) {
        let group = &mut self.groups[group];
        let Some(old) = group.entries.remove(key) else { return };
        group.live -= old.record(key).size();
        group.note(Record::removal(key));
        self.counts[usize::from(table)] -= 1;
        self.memory -= key.memory() + old.value.memory();
    }

    fn write_timer(&mut self, index: usize, clock: Clock, key: Bytes, set: bool) {
        let (group, on_disk) = (&mut self.groups[index], self.disk.is_some());
        let timers = &mut group.timers[clock as usize];
        if timers.rest.as_ref().is_some_and(|rest| key >= *rest) {
            return;
        }
        let changed =
            if set { timers.first.insert(key.clone()) } else { timers.first.remove(&key) };
        if !changed {
            return;
        }
        let time = key::time_of(&key);
        if timers.listed.is_none_or(|listed| if set { time < listed } else { time == listed }) {
            self.unlisted.push((clock, index));
        }
        self.memory = if set { self.memory + key.memory() } else { self.memory - key.memory() };
        if on_disk {
            if timers.first.len() > 2 * TIMERS_READ {
                self.memory -= timers.trim(TIMERS_READ);
            }
        } else if set {
            group.live += Record::timer(&key).size();
            group.note(Record::timer(&key));
        } else {
            group.live -= Record::timer(&key).size();
            group.note(Record::removal(&key));
        }
    }

    #[inline]
    pub(crate) fn earliest(&self, clock: Clock) -> Option<i64> {
        self.agenda[clock as usize].first().map(|&(time, _)| time)
    }

    /// Removes the timers that are due, earliest first, until `take` says `false` of one it took.
    pub(crate) fn take_due(
        &mut self,
        clock: Clock,
        until: i64,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Failure> {
        let mut wanted = true;
        while wanted
            && let Some(&(time, index)) = self.agenda[clock as usize].first()
            && time <= until
        {
            while wanted
                && let Some(first) = self.groups[index].timers[clock as usize].first.first()
                && key::time_of(first) == time
            {
                if self.undo.is_logging(index) {
                    self.remember(index, &first.clone());
                }
                let group = &mut self.groups[index];
                let Some(timer) = group.timers[clock as usize].first.pop_first() else { break };
                wanted = take(&timer);
                self.memory -= timer.memory();
                match &mut self.disk {
                    Some(disk) => disk.write(index, Record::removal(&timer)),
                    None => group.live -= Record::timer(&timer).size(),
                }
                group.note(Record::removal(&timer));
            }
            self.list(clock, index)?;
        }
        self.settle()
    }

    /// Gives a group its place in the agenda, reading more of its timers if it has run out.
    fn list(&mut self, clock: Clock, group: usize) -> Result<(), Failure> {
        let timers = &mut self.groups[group].timers[clock as usize];
        if let Some(disk) = &self.disk
            && timers.first.is_empty()
            && let Some(rest) = timers.rest.take()
        {
            let mut cursor = disk.cursor(group, &key::timers(clock), &rest);
            while let Some(record) = cursor.advance()? {
                let timer = Bytes::join([record.key]);
                if timers.first.len() == TIMERS_READ {
                    timers.rest = Some(timer);
                    break;
                }
                self.memory += timer.memory();
                timers.first.insert(timer);
            }
        }
        let earliest = timers.first.first().map(|timer| key::time_of(timer));
        let (before, agenda) = (timers.listed, &mut self.agenda[clock as usize]);
        if before != earliest {
            timers.listed = earliest;
            if let Some(time) = before {
                agenda.remove(&(time, group));
            }
            agenda.extend(earliest.map(|time| (time, group)));
        }
        Ok(())
    }

    /// Brings the agenda up to date, and moves to disk what the budget has no room for.
    pub(crate) fn settle(&mut self) -> Result<(), Failure> {
        while let Some((clock, group)) = self.unlisted.pop() {
            self.list(clock, group)?;
        }
        let logs = self.groups.iter().flat_map(|group| &group.log).map(Log::memory).sum::<u64>();
        let logs = logs + self.undo.logs().map(|log| log.memory()).sum::<u64>();
        let unflushed = self.disk.as_ref().map_or(0, |disk| disk.unflushed);
        // The few timers that stay in memory beside a disk cannot be given up, so do not count.
        let data = if self.on_disk() { unflushed } else { self.memory };
        if let Some(meter) = self.meter.upgrade() {
            let stored = self.disk.as_ref().map_or(0, Disk::stored_bytes);
            meter.set(data + logs + stored + self.spill.as_ref().map_or(0, |spill| spill.length));
        }
        let over = self.charge.set(data + logs);
        if over && logs > data / 2 {
            self.spill_logs()?;
            self.charge.set(data);
        } else if let Some(disk) = &mut self.disk {
            if over || unflushed > disk.table_size() {
                disk.flush()?;
                self.charge.set(logs);
            }
        } else if over {
            (0..self.groups.len()).for_each(|group| self.drop_expired(group));
            if self.memory > data / 4 * 3 {
                self.move_to_disk()?;
            }
            self.charge.set(self.memory + logs);
        }
        self.disk.as_mut().map_or(Ok(()), |disk| disk.tend(self.now))
    }

    fn spill_logs(&mut self) -> Result<(), Failure> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill::create(&self.store)?),
        };
        let logs = self.groups.iter_mut().flat_map(|group| &mut group.log);
        logs.chain(self.undo.logs()).try_for_each(|log| log.spill(spill))
    }

    fn move_to_disk(&mut self) -> Result<(), Failure> {
        let groups = self.groups.iter().enumerate();
        let records = groups.flat_map(|(index, group)| group.records().map(move |it| (index, it)));
        self.disk = Some(Disk::create(&self.store, records)?);
        self.memory = 0;
        for group in &mut self.groups {
            (group.entries, group.first_expiry) = (Default::default(), NEVER);
            for timers in &mut group.timers {
                timers.trim(TIMERS_READ);
                self.memory += timers.first.iter().map(Bytes::memory).sum::<u64>();
            }
        }
        Ok(())
    }

    fn drop_expired(&mut self, index: usize) {
        let group = &mut self.groups[index];
        if group.first_expiry > self.now {
            return;
        }
        let (mut expired, mut first) = (Vec::new(), NEVER);
        for (key, entry) in &group.entries {
            if entry.expires_at <= self.now {
                expired.push(key.clone());
            } else {
                first = first.min(entry.expires_at);
            }
        }
        group.first_expiry = first;
        expired.into_iter().for_each(|key| self.write(index, key, &[], GONE));
    }

    /// Takes back space that dead entries hold. Called before each checkpoint.
    pub(crate) fn sweep(&mut self) -> Result<(), Failure> {
        for _ in 0..self.groups.len().div_ceil(SWEEPS) {
            self.next_swept = (self.next_swept + 1) % self.groups.len();
            self.drop_expired(self.next_swept);
        }
        self.settle()?;
        self.spill = None;
        let live = self.groups.iter().map(|group| group.live).sum();
        self.disk.as_mut().map_or(Ok(()), |disk| disk.shrink(live, self.now))
    }

    /// Moves its folder to `to`, unless it has none.
    pub(crate) fn put_away(mut self, to: &Path) -> Result<Option<Remains>, Failure> {
        let Some(disk) = self.disk.take() else { return Ok(None) };
        let sizes = self.groups.iter().map(|group| group.live).collect();
        Ok(Some(Remains { next_write: disk.put_away(to)?, counts: self.counts.to_vec(), sizes }))
    }

    /// It reads all of the folder, so that damage shows now and not under a task.
    pub(crate) fn reopen(
        store: &Store,
        folder: TempDir,
        Remains { next_write, counts, sizes }: Remains,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Self, Failure> {
        let (mut live, disk) =
            (Self::new(store.clone(), sizes.len()), Disk::open(store, folder, next_write)?);
        live.counts.iter_mut().zip(counts).for_each(|(count, kept)| *count = kept);
        for (index, (group, size)) in live.groups.iter_mut().zip(sizes).enumerate() {
            let mut cursor = disk.cursor(index, &[], &[]);
            while cursor.advance()?.is_some() {
                stop_if(cancelled)?;
            }
            group.live = size;
            for clock in [Clock::Event, Clock::Processing] {
                group.timers[clock as usize].rest = Some(Bytes::join([&key::timers(clock)]));
                live.unlisted.push((clock, index));
            }
        }
        live.disk = Some(disk);
        live.settle().map(|()| live)
    }

    pub(crate) fn image(&self, group: usize) -> Image {
        if let Some(disk) = &self.disk {
            return Image::Cursor(disk.cursor(group, &[], &[]));
        }
        let mut bytes = Vec::with_capacity(self.groups[group].live as usize);
        self.groups[group].records().for_each(|record| record.append_to(&mut bytes));
        Image::Records(bytes)
    }
}
