//! Local item suggestion: a join of two streams, with no window.

use heddle::{FromTask, Input, Output, Record, Result, StreamProcessor, Task, ValueState, json};
use serde::{Deserialize, Serialize};

const STATES: [&str; 3] = ["OR", "ID", "CA"];
const CATEGORY: u64 = 10;

pub(crate) fn local_person(line: &[u8], out: &mut Output) -> Result {
    let [id, name, city, state] = json::fields(line, ["id", "name", "city", "state"])?;
    let state: &str = state.read()?;
    if STATES.contains(&state) {
        out.emit(id.u64()?, (name.read::<String>()?, city.read::<String>()?, state));
    }
    Ok(())
}

pub(crate) fn wanted_auction(line: &[u8], out: &mut Output) -> Result {
    let [id, seller, category] = json::fields(line, ["id", "seller", "category"])?;
    if category.u64()? == CATEGORY {
        out.emit(seller.u64()?, id.u64()?);
    }
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Suggest;

#[derive(Default, Serialize, Deserialize)]
struct Seller {
    /// Name, city and state.
    person: Option<(String, String, String)>,
    /// The auctions that came before the person.
    waiting: Vec<u64>,
}

pub(crate) struct Join {
    persons: Input,
    sellers: ValueState<Seller>,
    out: Output,
}

impl FromTask for Join {
    fn from_task(task: &Task) -> Result<Self> {
        let (persons, sellers) = (task.input("persons")?, task.value_state("sellers")?);
        Ok(Self { persons, sellers, out: task.output() })
    }
}

impl StreamProcessor for Suggest {
    type Tools = Join;

    fn record(&mut self, record: Record, Join { persons, sellers, out }: &mut Join) -> Result {
        let id: u64 = record.key()?;
        if record.input() == *persons {
            let person = record.value()?;
            sellers.update(id, |seller| {
                for auction in std::mem::take(&mut seller.waiting) {
                    out.emit(&person, auction);
                }
                seller.person = Some(person);
            })
        } else {
            let auction: u64 = record.value()?;
            sellers.update(id, |seller| match &seller.person {
                Some(person) => out.emit(person, auction),
                None => seller.waiting.push(auction),
            })
        }
    }
}
