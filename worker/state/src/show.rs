//! One key's entries as JSON, for `heddle state get`.

mod cells;

pub use cells::parse as parse_cell;

use crate::{Table, TaskState, key};
use heddle_proto::limits::STATE_KEY_BYTES;
use heddle_proto::{Code, Failure};
use serde_json::{Map, Value};

/// The entries shown of one table, and the stored bytes shown of all.
const MOST_ENTRIES: usize = 1_000;
const MOST_BYTES: usize = 1 << 20;
/// Stands for what is left out.
const MORE: &str = "...";

impl TaskState {
    /// A JSON object with a field for each table that has the key, or `None` if it is another
    /// task's. Tables with different types of key may leave several tasks with a part each.
    pub fn show(&self, key: &str, now: i64) -> Result<Option<String>, Failure> {
        let (mut fields, mut room) = (Map::new(), MOST_BYTES);
        let mut parsed = self.tables.is_empty();
        let mut owned = parsed && self.owned(key.as_bytes()).is_some();
        for (number, table) in self.tables.iter().enumerate() {
            let cell = cells::parse(table.keys, key).filter(|cell| cell.len() <= STATE_KEY_BYTES);
            let Some(cell) = cell else { continue };
            parsed = true;
            let Some(group) = self.owned(&cell) else { continue };
            owned = true;
            let prefix = key::entry(number as u8, &cell, &[]);
            let (mut entries, mut more) = (Vec::new(), false);
            self.live.scan(group, &prefix, &prefix, |entry| {
                if entry.expires_at > now {
                    more = room == 0 || entries.len() == MOST_ENTRIES;
                    if !more {
                        let subkey = &entry.key[prefix.len()..];
                        room =
                            room.saturating_sub(subkey.len() + entry.value.len().min(cells::MOST));
                        let value = cells::json(table.values, entry.value);
                        entries.push((cells::json(table.subkeys, subkey), value));
                    }
                }
                !more
            })?;
            entries.extend(more.then(|| (MORE.into(), MORE.into())));
            if !entries.is_empty() {
                fields.insert(table.name.clone(), shape(table, entries));
            }
        }
        if !parsed {
            let message = format!("that is not a key of type {}", self.tables[0].keys.name());
            return Err(Failure::new(Code::BAD_JOB, message)
                .fix("give a number or a string as it is, and a tuple as a JSON array"));
        }
        Ok(owned.then(|| Value::Object(fields).to_string()))
    }
}

fn shape(table: &Table, mut entries: Vec<(Value, Value)>) -> Value {
    match table.kind.as_str() {
        "value" if entries.len() == 1 => entries.remove(0).1,
        "list" => entries.into_iter().map(|(_, value)| value).collect(),
        _ => entries.into_iter().map(|(subkey, value)| (cells::field(subkey), value)).collect(),
    }
}
