//! Seeded records from opaque splits.

use crate::Configured;
use heddle::{Result, Source, Split, text};
use serde::Deserialize;
use std::num::NonZeroU64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Splits {
    tasks: Option<u32>,
    records: u64,
    #[serde(default)]
    hosts: Vec<String>,
}

pub(crate) fn splits(source: &mut Source) -> Result {
    let Splits { tasks, records, hosts } = heddle::config()?;
    let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
    for task in 0..u64::from(tasks.or(source.wanted_tasks()).unwrap_or(1)) {
        let numbers = format!("{} {}", task * records, (task + 1) * records);
        source.add_task_near([Split::opaque(format!("generated {task}"), numbers)], &hosts);
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Records {
    keys: Option<NonZeroU64>,
    value_bytes: Option<usize>,
}

pub(crate) fn records(
    split: &[u8],
    Configured { config, out }: &mut Configured<Records>,
) -> Result {
    let [first, end] = text::fields(split, b' ')?;
    let mut letters = vec![0; config.value_bytes.unwrap_or(0)];
    for number in text::parse_u64(first)?..text::parse_u64(end)? {
        let mut random = fastrand::Rng::with_seed(number);
        let key = format!("{:08}", random.u64(..config.keys.map_or(1000, NonZeroU64::get)));
        if config.value_bytes.is_some() {
            random.fill(&mut letters);
            letters.iter_mut().for_each(|byte| *byte = b'a' + *byte % 26);
            out.emit(key, &letters);
        } else {
            out.emit(key, number);
        }
    }
    Ok(())
}
