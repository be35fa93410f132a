//! New users: a join of two streams within tumbling windows.

use heddle::{Input, Output, Raw, Record, Result, Task, Window, WindowProcessor, Windows, json};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(crate) fn person_name(line: &[u8], out: &mut Output) -> Result {
    let [id, name, ts] = json::fields(line, ["id", "name", "ts"])?;
    out.emit_at(ts.i64()?, id.u64()?, name.read::<String>()?);
    Ok(())
}

pub(crate) fn auction_seller(line: &[u8], out: &mut Output) -> Result {
    let [seller, ts] = json::fields(line, ["seller", "ts"])?;
    out.emit_at(ts.i64()?, seller.u64()?, ());
    Ok(())
}

pub(crate) struct NewSellers {
    persons: Input,
    out: Output,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// Set if the person joined in this window.
    name: Option<String>,
    sells: bool,
}

impl WindowProcessor for NewSellers {
    type Total = Seen;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        let this = Self { persons: task.input("persons")?, out: task.output() };
        Ok((this, Windows::Tumbling(Duration::from_secs(10))))
    }

    fn add(&self, seen: &mut Seen, record: Record) -> Result {
        if record.input() == self.persons {
            seen.name = Some(record.value()?);
        } else {
            seen.sells = true;
        }
        Ok(())
    }

    fn complete(&mut self, id: Raw, window: Window, seen: Seen) -> Result {
        if let Seen { name: Some(name), sells: true } = seen {
            self.out.emit((id.decode::<u64>()?, name), window.start);
        }
        Ok(())
    }
}
