//! A vertex's `async` table.

use crate::error::Problem;
use crate::node::Node;
use heddle_proto::plan::AsyncPolicy;

const KEYS: &[&str] =
    &["max_concurrency", "ordered", "timeout", "retries", "backoff", "max_backoff", "window"];

pub(crate) fn read(node: &Node) -> Result<AsyncPolicy, Problem> {
    let table = node.table(KEYS, "async = { max_concurrency = 64 }")?;
    let default = AsyncPolicy::default();
    let time = |key| table.optional(key, Node::duration_ms);
    let concurrency = |node: &Node| node.count(1..=AsyncPolicy::MAX_CONCURRENCY);
    // Of the two backoffs, one that is left out gives way to the one that is written.
    let longest = time("max_backoff")?;
    let backoff_ms =
        time("backoff")?.unwrap_or(default.backoff_ms.min(longest.unwrap_or(u64::MAX)));
    let policy = AsyncPolicy {
        max_concurrency: (table.optional("max_concurrency", concurrency)?)
            .unwrap_or(default.max_concurrency),
        ordered: table.optional("ordered", Node::flag)?.unwrap_or(default.ordered),
        timeout_ms: time("timeout")?.unwrap_or(default.timeout_ms),
        retries: table.optional("retries", Node::whole_number)?.unwrap_or(default.retries),
        backoff_ms,
        max_backoff_ms: longest.unwrap_or(default.max_backoff_ms.max(backoff_ms)),
        window_ms: time("window")?,
    };
    policy.check().map_err(|problem| table.blame(&problem))?;
    Ok(policy)
}
