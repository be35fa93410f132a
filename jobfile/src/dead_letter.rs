//! A vertex's `dead_letter` table, which is an output and a budget.

use crate::error::Problem;
use crate::node::Table;

pub(crate) const EXAMPLE: &str = "dead_letter = { path = \"failed\" }";
pub(crate) const KEYS: &[&str] = &[
    "path",
    "max_records",
    "committer",
    "config",
    "overwrite",
    "memory",
    "call_timeout",
    "roll_size",
    "roll_after",
    "kafka",
];
const DEFAULT_MAX_RECORDS: u64 = 1_000;

pub(crate) fn budget(vertex: &Table) -> Result<Option<u64>, Problem> {
    vertex.optional("dead_letter", |node| {
        let budget = node.table(KEYS, EXAMPLE)?.optional("max_records", |node| {
            node.parse("a whole number, or \"unlimited\"", |text| match text {
                "unlimited" => Some(u64::MAX),
                _ => text.parse().ok(),
            })
        });
        Ok(budget?.unwrap_or(DEFAULT_MAX_RECORDS))
    })
}
