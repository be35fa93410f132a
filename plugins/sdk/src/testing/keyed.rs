//! The contract's streaming imports in a native build.

use super::imports::{Sent, with_host};
use super::stream::Table;
use crate::encoding::Sink;
use crate::host::{Batch, Column, Due, Entries};
use crate::{Encoding, Raw};

pub(crate) fn now() -> i64 {
    with_host(|host| host.kept.now.max(1))
}

pub(crate) fn observe(name: &str, numbers: &[i64]) {
    with_host(|host| host.observed.entry(name.into()).or_default().extend(numbers));
}

fn column<'a>(encoding: u8, cells: impl IntoIterator<Item = &'a [u8]>) -> Column {
    let (encoding, mut column) = (Encoding(encoding), Column::of(Encoding(encoding)));
    cells.into_iter().for_each(|bytes| _ = column.put(Raw { encoding, bytes }));
    column
}

fn owned(column: &Column, index: usize) -> Vec<u8> {
    column.cell(index).bytes.into()
}

pub(crate) mod streams {
    use super::{Batch, Sent, with_host};

    pub(crate) fn emit_at(output: u32, batch: &Batch, times: &[i64], partitions: &[u32]) {
        let sent = Sent {
            output,
            batch: batch.clone(),
            partitions: partitions.into(),
            times: times.into(),
        };
        with_host(|host| host.emitted.push(sent));
    }

    /// A harness is given its watermarks.
    pub(crate) fn saw_time(_: i64) {}

    pub(crate) fn watermark() -> i64 {
        with_host(|host| host.kept.watermark.unwrap_or(i64::MIN))
    }

    pub(crate) fn restored_tasks() -> Option<u32> {
        let tasks = crate::services::number_fact("parallelism").unwrap_or(1);
        with_host(|host| host.kept.saved.as_ref().map(|_| tasks))
    }

    pub(crate) fn restored_state(_task: u32) -> Option<Vec<u8>> {
        with_host(|host| host.kept.saved.clone())
    }
}

pub(crate) mod state {
    use super::{Column, Encoding, Entries, Table, column, now, owned, with_host};

    pub(crate) fn open(
        name: &str,
        _kind: &str,
        _keys: u8,
        subkeys: u8,
        _values: u8,
    ) -> Result<u32, String> {
        with_host(|host| {
            let tables = &mut host.kept.tables;
            if tables.iter().all(|table| table.name != name) {
                tables.push(Table { name: name.into(), subkeys, entries: Default::default() });
            }
            Ok(tables.iter().take_while(|table| table.name != name).count() as u32)
        })
    }

    fn with_table<T>(table: u32, work: impl FnOnce(&mut Table) -> T) -> T {
        with_host(|host| work(&mut host.kept.tables[table as usize]))
    }

    fn answer(table: &Table, found: &[(&[u8], &[u8], i64)]) -> Entries {
        Entries {
            subkeys: column(table.subkeys, found.iter().map(|entry| entry.0)),
            values: column(Encoding::MSGPACK.0, found.iter().map(|entry| entry.1)),
            expires_at: found.iter().map(|entry| entry.2).collect(),
        }
    }

    pub(crate) fn is_empty(table: u32) -> bool {
        with_table(table, |table| table.entries.is_empty())
    }

    pub(crate) fn get(table: u32, keys: &Column, subkeys: &Column) -> Entries {
        let now = now();
        with_table(table, |table| {
            let found = (0..keys.len as usize).map(|at| {
                let entry = table
                    .entries
                    .get(&(owned(keys, at), owned(subkeys, at)))
                    .filter(|it| it.1 > now);
                entry.map_or((&[][..], &[][..], 0), |(value, expires_at)| (&[], value, *expires_at))
            });
            answer(table, &found.collect::<Vec<_>>())
        })
    }

    pub(crate) fn scan(table: u32, key: &[u8], start: &[u8], limit: u32) -> Entries {
        let now = now();
        with_table(table, |table| {
            let of_key = table
                .entries
                .range((key.to_vec(), start.to_vec())..)
                .take_while(|(at, _)| at.0 == key);
            let found = of_key.filter(|(_, entry)| entry.1 > now).take(limit as usize);
            answer(
                table,
                &Vec::from_iter(found.map(|(at, entry)| (&at.1[..], &entry.0[..], entry.1))),
            )
        })
    }

    pub(crate) fn put(
        table: u32,
        keys: &Column,
        subkeys: &Column,
        values: &Column,
        expires_at: &[i64],
    ) {
        with_table(table, |table| {
            for (index, &expires_at) in expires_at.iter().enumerate() {
                let at = (owned(keys, index), owned(subkeys, index));
                match expires_at {
                    0 => table.entries.remove(&at),
                    _ => table.entries.insert(at, (owned(values, index), expires_at)),
                };
            }
        });
    }
}

pub(crate) mod timers {
    use super::{Column, Due, Encoding, column, owned, with_host};

    fn listed(
        clock: u8,
        keys: &Column,
        tags: &Column,
        times: &[i64],
    ) -> Vec<(u8, i64, Vec<u8>, Vec<u8>)> {
        times
            .iter()
            .enumerate()
            .map(|(at, &time)| (clock, time, owned(keys, at), owned(tags, at)))
            .collect()
    }

    pub(crate) fn set(clock: u8, keys: &Column, tags: &Column, times: &[i64]) {
        with_host(|host| {
            host.kept.timer_keys = keys.encoding;
            host.kept.timers.extend(listed(clock, keys, tags, times));
        });
    }

    pub(crate) fn cancel(clock: u8, keys: &Column, tags: &Column, times: &[i64]) {
        with_host(|host| {
            listed(clock, keys, tags, times).iter().for_each(|it| _ = host.kept.timers.remove(it))
        });
    }

    pub(crate) fn take_due(clock: u8, until: i64, limit: u32) -> Due {
        with_host(|host| {
            let due = host.kept.timers.extract_if(.., |timer| timer.0 == clock && timer.1 <= until);
            let due: Vec<_> = due.take(limit as usize).collect();
            Due {
                keys: column(host.kept.timer_keys, due.iter().map(|timer| &timer.2[..])),
                tags: column(Encoding::BYTES.0, due.iter().map(|timer| &timer.3[..])),
                times: due.iter().map(|timer| timer.1).collect(),
            }
        })
    }
}
