//! The guest's calls: each is checked whole, and only then carried out.

use crate::checkpoint::Checkpoints;
use crate::key::{self, Bytes};
use crate::live::Live;
use crate::record::GONE;
use crate::{Clock, Due, Entries, Freeze, Frozen, KeyGroups, NEVER, Table, invalid, key_group};
use heddle_proto::batch::{Column, ColumnBuf, Encoding};
use heddle_proto::limits::{NAME_BYTES, RECORD_BYTES, STATE_KEY_BYTES, STATE_TABLES};
use heddle_proto::stream::CheckpointId;
use heddle_proto::tenancy::Holding;
use heddle_proto::{Code, Failure};
use std::sync::Arc;

/// An answer stops early after this much.
const ANSWER_BYTES: usize = 16 << 20;
/// How many changes are made between looks at the budget.
const STRIDE: usize = 4096;

/// One task's tables and timers.
pub struct TaskState {
    pub(crate) groups: KeyGroups,
    pub(crate) tables: Vec<Table>,
    pub(crate) timer_keys: Option<Encoding>,
    /// How many of the tables were restored, and whether the timers' encoding was.
    pub(crate) inherited: (usize, bool),
    pub(crate) live: Live,
    pub(crate) checkpoints: Checkpoints,
}

impl Table {
    pub(crate) fn describe(&self) -> String {
        let [keys, subkeys, values] = [self.keys, self.subkeys, self.values].map(Encoding::name);
        format!("a `{}` with {keys} keys, {subkeys} subkeys and {values} values", self.kind)
    }
}

impl Entries {
    fn of(table: &Table) -> Self {
        let [subkeys, values] = [table.subkeys, table.values].map(ColumnBuf::new);
        Self { subkeys, values, expires_at: Vec::new() }
    }

    fn has_room(&self) -> bool {
        self.subkeys.size() + self.values.size() + 8 * self.expires_at.len() < ANSWER_BYTES
    }
}

fn check_column(what: &str, column: Column, encoding: Encoding, len: usize) -> Result<(), Failure> {
    if column.len() != len {
        return Err(invalid(format!("gave state {len} keys but {} {what}", column.len())));
    }
    if len > 0 && column.encoding() != encoding {
        let (given, expected) = (column.encoding().name(), encoding.name());
        return Err(invalid(format!("gave state {given} {what} where it holds {expected} ones")));
    }
    Ok(())
}

fn check_times(keys: Column, times: &[i64]) -> Result<(), Failure> {
    check_column("times", Column::unit(times.len()), Encoding::Unit, keys.len())
}

/// Positions in `groups`, one group after another, so that each group's tree stays in the processor's
/// cache while it is changed. Those of one key keep their order.
fn by_group(groups: &[u16]) -> impl Iterator<Item = usize> {
    let mut order: Vec<_> = (0..groups.len() as u32).collect();
    order.sort_by_key(|&index| groups[index as usize]);
    order.into_iter().map(|index| index as usize)
}

impl TaskState {
    pub(crate) fn new(groups: KeyGroups, live: Live, checkpoints: Checkpoints) -> Self {
        Self {
            groups,
            tables: Vec::new(),
            timer_keys: None,
            inherited: (0, false),
            live,
            checkpoints,
        }
    }

    /// The inner error is for the guest: the table was made otherwise.
    pub fn open(&mut self, table: Table) -> Result<Result<u32, String>, Failure> {
        if table.name.len().max(table.kind.len()) > NAME_BYTES {
            return Err(invalid(format!("gave a table a name or kind over {NAME_BYTES} bytes")));
        }
        let Some(index) = self.tables.iter().position(|known| known.name == table.name) else {
            if self.tables.len() == STATE_TABLES {
                return Err(invalid(format!("opened more than {STATE_TABLES} tables of state")));
            }
            self.tables.push(table);
            return Ok(Ok(self.tables.len() as u32 - 1));
        };
        if self.tables[index] == table {
            return Ok(Ok(index as u32));
        }
        let how = if index < self.inherited.0 { "saved" } else { "first opened" };
        let (then, now) = (self.tables[index].describe(), table.describe());
        Ok(Err(format!("the table `{}` was {how} as {then}, but is opened as {now}", table.name)))
    }

    fn table(&self, table: u32) -> Result<&Table, Failure> {
        let unknown = || invalid(format!("used the table {table}, which it has not opened"));
        self.tables.get(table as usize).ok_or_else(unknown)
    }

    /// The position of a key's group among those owned.
    #[inline]
    pub(crate) fn owned(&self, key: &[u8]) -> Option<usize> {
        let group = key_group(key, self.groups.count);
        self.groups.owned.contains(&group).then(|| (group - self.groups.owned.start) as usize)
    }

    #[inline]
    fn group_of(&self, key: &[u8], subkey: &[u8]) -> Result<usize, Failure> {
        let size = key.len() + subkey.len();
        if size > STATE_KEY_BYTES {
            return Err(invalid(format!(
                "used a key of state that has {size} bytes with its subkey or tag, over the limit \
                 of 60 KiB"
            )));
        }
        self.owned(key).ok_or_else(|| {
            let key = key[..key.len().min(64)].escape_ascii();
            invalid(format!("used state for the key `{key}`, which belongs to another task"))
                .fix("feed the vertex by `hash` edges, and keep state under the keys they carry")
        })
    }

    fn groups_of(&self, keys: Column, subkeys: Column) -> Result<Vec<u16>, Failure> {
        let pairs = keys.cells().zip(subkeys.cells());
        pairs.map(|(key, subkey)| Ok(self.group_of(key, subkey)? as u16)).collect()
    }

    /// Makes one change for each of `groups`.
    fn write_all<'a>(
        &mut self,
        groups: &[u16],
        change: impl Fn(usize) -> (Bytes, &'a [u8], i64),
    ) -> Result<(), Failure> {
        let mut unsettled = 0;
        for index in by_group(groups) {
            let (key, value, expires_at) = change(index);
            unsettled += 1 + (key.len() + value.len()) / 256;
            self.live.write(groups[index].into(), key, value, expires_at);
            if unsettled >= STRIDE {
                unsettled = 0;
                self.live.settle()?;
            }
        }
        self.live.settle()
    }

    pub fn is_empty(&self, table: u32) -> Result<bool, Failure> {
        self.table(table)?;
        Ok(self.live.is_empty(table as u8))
    }

    pub fn get(
        &self,
        table: u32,
        keys: Column,
        subkeys: Column,
        now: i64,
    ) -> Result<Entries, Failure> {
        let made = self.table(table)?;
        check_column("keys", keys, made.keys, keys.len())?;
        check_column("subkeys", subkeys, made.subkeys, keys.len())?;
        let (mut found, nothing) = (Entries::of(made), &[0; 8][..made.values.width().unwrap_or(0)]);
        for (key, subkey) in keys.cells().zip(subkeys.cells()) {
            let group = self.group_of(key, subkey)?;
            self.live.get(group, &key::entry(table as u8, key, subkey), |expires_at, value| {
                let lives = expires_at > now.max(GONE);
                found.values.push(if lives { value } else { nothing });
                found.expires_at.push(if lives { expires_at } else { GONE });
            })?;
            if !found.has_room() {
                break;
            }
        }
        Ok(found)
    }

    pub fn scan(
        &self,
        table: u32,
        key: &[u8],
        start: &[u8],
        limit: u32,
        now: i64,
    ) -> Result<Entries, Failure> {
        let mut found = Entries::of(self.table(table)?);
        // A start just past the longest subkey is a byte longer than that.
        let group = self.group_of(key, start.get(1..).unwrap_or_default())?;
        if limit == 0 {
            return Ok(found);
        }
        let prefix = key::entry(table as u8, key, &[]);
        self.live.scan(group, &prefix, &key::entry(table as u8, key, start), |entry| {
            if entry.expires_at > now {
                found.subkeys.push(&entry.key[prefix.len()..]);
                found.values.push(entry.value);
                found.expires_at.push(entry.expires_at);
            }
            found.expires_at.len() < limit as usize && found.has_room()
        })?;
        Ok(found)
    }

    pub fn put(
        &mut self,
        table: u32,
        keys: Column,
        subkeys: Column,
        values: Column,
        expires_at: &[i64],
        now: i64,
    ) -> Result<(), Failure> {
        let made = self.table(table)?;
        check_times(keys, expires_at)?;
        check_column("keys", keys, made.keys, keys.len())?;
        check_column("subkeys", subkeys, made.subkeys, keys.len())?;
        check_column("values", values, made.values, keys.len())?;
        if values.data().len() > RECORD_BYTES
            && let Some(size) = values.cells().map(<[u8]>::len).find(|&size| size > RECORD_BYTES)
        {
            return Err(invalid(format!("gave state a value of {size} bytes, over 64 MiB"))
                .fix("keep it in parts, in a list or a map"));
        }
        let groups = self.groups_of(keys, subkeys)?;
        self.live.now = now;
        self.write_all(&groups, |index| {
            let key = key::entry(table as u8, keys.cell(index), subkeys.cell(index));
            let at = expires_at[index];
            (key, values.cell(index), if at > now.max(GONE) { at } else { GONE })
        })
    }

    pub fn clear(&mut self, table: u32, keys: Column) -> Result<(), Failure> {
        let made = self.table(table)?;
        check_column("keys", keys, made.keys, keys.len())?;
        // A column of unit keys may claim any length, though it names one key.
        let keys = if made.keys == Encoding::Unit { Column::unit(keys.len().min(1)) } else { keys };
        let groups = self.groups_of(keys, Column::unit(keys.len()))?;
        let prefix = |index| key::entry(table as u8, keys.cell(index), &[]);
        if made.subkeys == Encoding::Unit {
            return self.write_all(&groups, |index| (prefix(index), &[], GONE));
        }
        for (index, group) in groups.into_iter().map(usize::from).enumerate() {
            let prefix = prefix(index);
            let mut start = Some(prefix.clone());
            while let Some(from) = start.take() {
                let mut doomed = Vec::new();
                self.live.scan(group, &prefix, &from, |entry| {
                    doomed.push(Bytes::join([entry.key]));
                    doomed.len() <= STRIDE
                })?;
                if doomed.len() > STRIDE {
                    start = doomed.pop();
                }
                doomed.into_iter().for_each(|key| self.live.write(group, key, &[], GONE));
                if start.is_some() || index % 64 == 63 {
                    self.live.settle()?;
                }
            }
        }
        self.live.settle()
    }

    pub fn set_timers(
        &mut self,
        clock: Clock,
        keys: Column,
        tags: Column,
        times: &[i64],
    ) -> Result<(), Failure> {
        self.write_timers(clock, keys, tags, times, NEVER)
    }

    pub fn cancel_timers(
        &mut self,
        clock: Clock,
        keys: Column,
        tags: Column,
        times: &[i64],
    ) -> Result<(), Failure> {
        self.write_timers(clock, keys, tags, times, GONE)
    }

    fn write_timers(
        &mut self,
        clock: Clock,
        keys: Column,
        tags: Column,
        times: &[i64],
        expires_at: i64,
    ) -> Result<(), Failure> {
        check_times(keys, times)?;
        check_column("tags", tags, Encoding::Bytes, keys.len())?;
        if keys.is_empty() {
            return Ok(());
        }
        let encoding = self.timer_keys.unwrap_or(keys.encoding());
        if self.inherited.1 && encoding != keys.encoding() {
            let (then, now) = (encoding.name(), keys.encoding().name());
            let message = format!("the saved timers have {then} keys, but the plugin's are {now}");
            return Err(Failure::new(Code::STATE_MISMATCH, message)
                .fix("go back to the earlier type of key, or rename the vertex and drop its state")
                .fatal());
        }
        check_column("keys", keys, encoding, keys.len())?;
        let groups = self.groups_of(keys, tags)?;
        self.timer_keys = Some(encoding);
        self.write_all(&groups, |index| {
            (key::timer(clock, times[index], keys.cell(index), tags.cell(index)), &[], expires_at)
        })
    }

    pub fn take_due(&mut self, clock: Clock, until: i64, limit: u32) -> Result<Due, Failure> {
        let keys = ColumnBuf::new(self.timer_keys.unwrap_or(Encoding::Bytes));
        let mut due = Due { keys, tags: ColumnBuf::new(Encoding::Bytes), times: Vec::new() };
        if limit > 0 && self.live.earliest(clock).is_some_and(|time| time <= until) {
            self.live.take_due(clock, until, |timer| {
                let (key, tag) = key::key_and_tag(timer);
                due.keys.push(key);
                due.tags.push(tag);
                due.times.push(key::time_of(timer));
                due.times.len() < limit as usize && due.keys.size() + due.tags.size() < ANSWER_BYTES
            })?;
        }
        Ok(due)
    }

    #[inline]
    pub fn earliest_timer(&self, clock: Clock) -> Option<i64> {
        self.live.earliest(clock)
    }

    /// From now on changes can be undone, at the cost of a read for each. Otherwise going back to a
    /// checkpoint reloads each key group that has changed since.
    pub fn keep_undo(&mut self) {
        self.live.undo.is_kept = true;
    }

    /// From its next change on, `meter` follows the memory and disk that it takes.
    pub fn meter(&mut self, meter: &Arc<Holding>) {
        self.live.meter = Arc::downgrade(meter);
    }

    /// No restore will go back further than this checkpoint.
    pub fn completed(&mut self, checkpoint: CheckpointId) {
        self.live.undo.forget_through(self.checkpoints.forget_before(checkpoint));
    }

    pub fn groups(&self) -> &KeyGroups {
        &self.groups
    }

    /// Fixes what a checkpoint holds. It copies no more than about twice what has changed.
    pub fn freeze(&mut self, freeze: Freeze) -> Result<Frozen, Failure> {
        self.live.now = freeze.now;
        self.live.sweep()?;
        let (live, groups) = (&mut self.live, &self.groups);
        Ok(self.checkpoints.freeze(live, groups, &self.tables, self.timer_keys, freeze))
    }
}
