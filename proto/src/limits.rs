//! Limits that more than one crate enforces. `docs/limits.md` lists them for users.

/// One message on a connection.
pub const FRAME_BYTES: usize = 64 << 20;
/// One plugin or side file.
pub const BLOB_BYTES: u64 = 1 << 30;
/// One record's key and value together, and so one line of a file.
pub const RECORD_BYTES: usize = 64 << 20;
/// One key on a sorted edge.
pub const SORT_KEY_BYTES: usize = 64 << 10;
/// One batch that a guest emits.
pub const BATCH_BYTES: usize = 256 << 20;

pub const VERTICES: usize = 1_000;
/// The inputs, and the outputs, of one vertex.
pub const PORTS: usize = 64;
pub const TASKS_PER_VERTEX: u32 = 1_000_000;
/// All that one initializer returns, which must fit in a frame.
pub const SPLIT_BYTES: usize = 48 << 20;
/// The uncommitted files of one attempt, for one output.
pub const STAGED_FILES: usize = 20_000;
/// What a committer's `prepare` returns.
pub const PREPARED_BYTES: usize = 16 << 20;
/// The name of a job, vertex, edge, plugin, side file or counter.
pub const NAME_BYTES: usize = 128;
/// The path of an input or an output, or one below it.
pub const PATH_BYTES: usize = 4_096;
/// One `config` table, as JSON.
pub const CONFIG_BYTES: usize = 1 << 20;
/// Counter names in one attempt, and in one vertex.
pub const COUNTERS: usize = 256;
/// One line of a job's log, or one message from a plugin.
pub const LOG_LINE_BYTES: usize = 8 << 10;
/// What each event counts for besides its payload.
pub const EVENT_OVERHEAD_BYTES: usize = 16;
/// The events that one attempt sends.
pub const ATTEMPT_EVENT_BYTES: usize = 1 << 20;
/// The events that one initializer is given.
pub const INPUT_EVENT_BYTES: usize = 32 << 20;
/// What a vertex manager keeps between calls.
pub const MANAGER_STATE_BYTES: usize = 1 << 20;
/// Accumulator names in one attempt, and in one vertex.
pub const ACCUMULATORS: usize = 64;
/// The tasks of a vertex that has a pipelined edge or is checkpointed, and a job's key groups.
pub const STREAM_TASKS: u32 = 4_096;
/// The splits that one checkpointed vertex knows of at one time.
pub const STREAM_SPLITS: usize = 100_000;
/// Where a plugin's own source is in one split.
pub const POSITION_BYTES: usize = 64 << 10;
/// What a processor's `snapshot` returns.
pub const TASK_STATE_BYTES: usize = 256 << 20;
/// The key and subkey of an entry of keyed state, or the key and tag of a timer.
pub const STATE_KEY_BYTES: usize = 60 << 10;
/// The tables of keyed state in one vertex.
pub const STATE_TABLES: usize = 256;
/// The body of an HTTP request or response.
pub const BODY_BYTES: usize = 256 << 20;
/// A failed attempt's bundle, packed or not.
pub const BUNDLE_BYTES: u64 = 256 << 20;
