//! The limits and patience of the core.

/// Jobs that have not ended.
pub const LIVE_JOBS: usize = 10_000;
/// Over all of a job's vertices.
pub const TASKS_PER_JOB: u32 = 2_000_000;
/// A worker that offers more is given this many.
pub const SLOTS_PER_WORKER: u32 = 4_096;
/// Locality hints of one task. Later ones are ignored.
pub const HOSTS_PER_TASK: usize = 16;
pub const STAGED_FILES_PER_ATTEMPT: usize = 4 * heddle_proto::limits::STAGED_FILES;
/// The list of one output's staged files, which must fit in a frame beside what `prepare` returned.
pub const STAGED_LIST_BYTES: usize = 44 << 20;
/// Range bounds are chosen from this much of the start of each sampled key.
pub const SAMPLE_KEY_BYTES: usize = 1_024;

/// A task or call fails when this many workers have been lost under it, or could not run the call.
pub const WORKER_LOSSES: u32 = 10;
/// An output that cannot be reached, on a worker that lives, is given up when this many tasks have
/// complained of it,
pub const COMPLAINING_TASKS: usize = 3;
/// or after this many complaints in all,
pub const COMPLAINTS: u32 = 8;
/// or at a complaint that comes this long after the first.
pub const COMPLAINT_PATIENCE_MS: u64 = 10_000;
/// How long a retry waits for a worker on which its task has not failed.
pub const RETRY_PATIENCE_MS: u64 = 30_000;
/// The waits before a commit that failed is tried again: about five minutes in all.
pub const COMMIT_DELAYS_MS: [u64; 10] =
    [100, 400, 1_600, 5_000, 10_000, 30_000, 60_000, 60_000, 60_000, 60_000];
/// How many of those an error gets that says trying again cannot help.
pub const FATAL_COMMIT_REPEATS: usize = 3;
/// How long an abort waits for a worker, a kill for its answer, and a job in error for its attempts.
pub const CLEANUP_PATIENCE_MS: u64 = 30_000;
/// A followed input fails its job when this many listings of it have failed in a row.
pub const FAILED_LISTINGS: u32 = 10;
/// A job with no restart strategy fails when failed checkpoints have failed it over this many times
/// with none completed in between.
pub const CHECKPOINT_FAILOVERS: u32 = 3;
/// The longest wait, after a failed checkpoint, before one that something waits for.
pub const CHECKPOINT_RETRY_MS: u64 = 1_000;
/// How long checkpointed regions keep their slots while another of their job finds none.
pub const REGROUP_MS: u64 = 10_000;
/// Checkpoints that a job's status shows.
pub const CHECKPOINTS_SHOWN: usize = 20;
/// Why an attempt or a checkpoint did not succeed, as its status shows that.
pub const REASON_BYTES: usize = 1_024;
/// Distinct causes of failed attempts that a job's status shows.
pub const CAUSES: usize = 16;

/// How long a tenant goes without its share before lent slots are taken back.
pub const PREEMPT_AFTER_MS: u64 = 2_000;
/// How often that is looked into, while tenants compete.
pub const REBALANCE_MS: u64 = 250;
/// Each task of a tenant's quota also allows its job this much of splits.
pub const SPLIT_BYTES_PER_TASK: u64 = 256;
/// And this much of each of three more things: winners' reports, failures and retained checkpoints.
pub const KEPT_BYTES_PER_TASK: u64 = 2 << 10;
/// Of each of those, however low the quota.
pub const LEAST_KEPT_BYTES: u64 = 32 << 20;
/// What all the managers of a tenant's job keep between calls.
pub const MANAGERS_STATE_BYTES: usize = 16 << 20;
/// A tenant's oldest ended jobs are forgotten while their statuses and checkpoints take more.
pub const ENDED_JOBS_BYTES: usize = 256 << 20;

/// How often running attempts are checked for stalls, stragglers and starved producers.
pub const INSPECTION_MS: u64 = 200;
/// How long news of finished producers is gathered when many workers wait for it.
pub const ANNOUNCE_MS: u64 = 50;
/// An attempt is not copied before it has worked this long, nor to save less than this.
pub const SPECULATION_MS: u64 = 400;

/// How many of a job's slots load their state on another worker at a time, to move there.
pub const WARM_UPS: usize = 4;
/// A copy has caught up if it is of a checkpoint that was the latest this long ago.
pub const ACCEPTED_LAG_MS: u64 = 1_000;
/// The first and the longest wait, after a move, before the next that is only for balance.
pub const CALM_MS: (u64, u64) = (1_000, 600_000);
/// A cautious guess at how fast a checkpoint is read.
pub const RESTORED_BYTES_PER_MS: u64 = 20_000;
/// How long a new plan runs before its first checkpoint, unless its interval is shorter.
pub const TRIAL_MS: u64 = 10_000;
/// How long slots that are ready to move wait for others that are not.
pub const MOVE_PATIENCE_MS: u64 = 10_000;
/// How soon, at the earliest, a job acts on a change in what other jobs hold.
pub const REVIEW_MS: u64 = 200;
