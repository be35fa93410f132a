//! A checkpointed task's own input: which split to read next, and the watermark of them all.

use super::super::ports::Ports;
use super::reading::{Cursor, Manner, Yield};
use super::valve::Valve;
use heddle_proto::Failure;
use heddle_proto::control::Split;
use heddle_proto::plan::{InputPlan, SourcePolicy};
use heddle_proto::status::Holder;
use heddle_proto::status::Level;
use heddle_proto::stream::{CheckpointId, SavedSplit};
use heddle_sandbox::{Processor, TaskHost};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// How many files are open at once.
const OPEN_FILES: usize = 16;
/// How many batches a split with a watermark is read for, before another may have a turn.
const BATCHES_PER_TURN: u32 = 8;
const QUICKEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_HOLD: Duration = Duration::from_secs(5);

struct Entry {
    cursor: Cursor,
    watermark: Option<i64>,
    /// When it last had records, or was given to the task.
    flowed_at: Instant,
    /// When its latest rest was to end.
    rests_until: Instant,
}

pub(super) struct Splits {
    manner: Manner,
    policy: SourcePolicy,
    /// By a number that rises.
    entries: BTreeMap<usize, Entry>,
    entered: usize,
    /// Each entry is `current`, `ready` or `resting`. The first has a number of batches left.
    current: Option<(usize, u32)>,
    /// The one that is furthest behind comes first, so that windows close early. Then by turn.
    ready: BTreeSet<(Option<i64>, usize, usize)>,
    resting: BTreeSet<(Instant, usize)>,
    /// The entries whose rest is cut short, because they have something.
    woken: (mpsc::UnboundedSender<usize>, mpsc::UnboundedReceiver<usize>),
    turns: usize,
    open: VecDeque<usize>,
    /// Each with the last checkpoint that the task had taken when it finished the split.
    done: Vec<(CheckpointId, SavedSplit)>,
    latest_checkpoint: CheckpointId,
    done_bytes: u64,
    valve: Valve,
    /// Until then the watermark stays, for other tasks to be given files that came at the same time.
    held_until: Option<Instant>,
    more_to_come: bool,
}

impl Splits {
    pub(super) fn new(input: &InputPlan, is_source: bool, more_to_come: bool) -> Self {
        Self {
            manner: Manner::new(input, is_source),
            policy: input.source,
            entries: BTreeMap::new(),
            entered: 0,
            current: None,
            ready: BTreeSet::new(),
            resting: BTreeSet::new(),
            woken: mpsc::unbounded_channel(),
            turns: 0,
            open: VecDeque::new(),
            done: Vec::new(),
            latest_checkpoint: 0,
            done_bytes: 0,
            valve: Valve::default(),
            held_until: None,
            more_to_come,
        }
    }

    /// For those that were found while the task ran.
    pub(super) fn add_found(&mut self, splits: Vec<SavedSplit>) -> Result<(), Failure> {
        if self.is_idle() {
            let hold = Duration::from_millis(self.policy.idle_ms.min(2 * self.policy.discover_ms));
            self.held_until = Some(Instant::now() + hold.min(LONGEST_HOLD));
        }
        self.add(splits)
    }

    pub(super) fn add(&mut self, splits: Vec<SavedSplit>) -> Result<(), Failure> {
        for saved in splits {
            let (id, watermark) = (self.entered, saved.watermark);
            self.entered += 1;
            let (woken, now) = (self.woken.0.clone(), Instant::now());
            let cursor = Cursor::new(saved, Arc::new(move || _ = woken.send(id)))?;
            self.entries.insert(id, Entry { cursor, watermark, flowed_at: now, rests_until: now });
            self.valve.add(id, watermark);
            self.line_up(id);
        }
        Ok(())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.entries.is_empty() && !self.more_to_come
    }

    pub(super) fn is_idle(&self) -> bool {
        self.valve.is_idle() && self.held_until.is_none()
    }

    pub(super) fn watermark(&mut self) -> Option<i64> {
        self.held_until.is_none().then(|| self.valve.watermark()).flatten()
    }

    pub(super) fn holder(&self) -> Option<Holder> {
        let (id, highest) = self.valve.extremes()?;
        let Entry { cursor, watermark, flowed_at, .. } = self.entries.get(&id)?;
        let quiet_ms = flowed_at.elapsed().as_millis() as u64;
        Some(Holder { split: cursor.label(), watermark: *watermark, quiet_ms, highest })
    }

    pub(super) fn lag(&self) -> Option<u64> {
        self.entries.values().filter_map(|entry| entry.cursor.lag()).reduce(u64::saturating_add)
    }

    /// When it next has something to do, if it has nothing now.
    pub(super) fn wakes_at(&self) -> Option<Instant> {
        self.resting.first().map(|&(at, _)| at).into_iter().chain(self.held_until).min()
    }

    pub(super) fn poll_woken(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.woken.1.poll_recv(context).map(|id| id.into_iter().for_each(|id| self.rouse(id)))
    }

    fn rouse(&mut self, id: usize) {
        if self.entries.get(&id).is_some_and(|it| self.resting.remove(&(it.rests_until, id))) {
            self.line_up(id);
        }
    }

    /// A record of the split with this number had this event time.
    pub(super) fn saw_time(&mut self, id: usize, time: i64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let time = time.saturating_sub_unsigned(self.policy.max_delay_ms);
        entry.watermark = entry.watermark.max(Some(time));
        self.valve.advance(id, time);
    }

    /// Reads a batch. Returns whether anything has changed, or there may be more to do at once.
    pub(super) async fn read(&mut self, guest: &mut Processor<Ports>) -> Result<bool, Failure> {
        let now = Instant::now();
        while let Some(&(_, id)) = self.resting.first().filter(|(at, _)| *at <= now) {
            self.resting.pop_first();
            self.line_up(id);
        }
        while let Ok(id) = self.woken.1.try_recv() {
            self.rouse(id);
        }
        let is_released = self.held_until.take_if(|until| *until <= now).is_some();
        let next = || self.ready.pop_first().map(|(.., id)| (id, BATCHES_PER_TURN));
        let Some((id, batches_left)) = self.current.take().or_else(next) else {
            return Ok(is_released);
        };
        let Some(entry) = self.entries.get_mut(&id) else { return Ok(true) };

        guest.host().stream().latest_time = None;
        guest.host().origin = (!self.manner.has_own_times).then_some(id);
        let read = entry.cursor.read(&self.manner, guest).await?;
        guest.host().origin = None;
        let latest = guest.host().stream().latest_time.take();
        let had_watermark = entry.watermark.is_some();
        if matches!(read, Yield::Behind(_)) {
            // It may have a backlog by now, which must not be late.
            self.valve.end(id);
            self.valve.add(id, entry.watermark);
        }
        if latest.is_some() || matches!(read, Yield::Records | Yield::Paced(_) | Yield::Behind(_)) {
            entry.flowed_at = now;
            self.valve.set_idle(id, false);
        }
        let (dry_for, holds_a_file) = (now - entry.flowed_at, entry.cursor.holds_a_file());
        latest.into_iter().for_each(|time| self.saw_time(id, time));
        self.limit_open_files(id, holds_a_file);
        match read {
            Yield::Records if had_watermark && batches_left > 1 => {
                self.current = Some((id, batches_left - 1))
            }
            Yield::Records => self.line_up(id),
            Yield::Paced(wait) | Yield::Behind(wait) => self.rest_until(id, now + wait),
            Yield::Dry(wait) => self.rest(id, wait, dry_for),
            Yield::Spent => self.rest(id, None, Duration::MAX),
            Yield::Done => self.finish(id),
            Yield::Vanished(bytes) => {
                let split = self.entries.get(&id).map(|entry| entry.cursor.split());
                if let Some(Split::File { path, .. }) = split {
                    guest.log(
                        Level::Warning,
                        &format!("{path} is gone, so its last {bytes} bytes are skipped"),
                    );
                }
                self.finish(id);
            }
        }
        Ok(true)
    }

    fn line_up(&mut self, id: usize) {
        let Some(entry) = self.entries.get(&id) else { return };
        // Where no time says otherwise, a bounded input is read in order.
        let in_order = !self.policy.follow && matches!(entry.cursor.split(), Split::File { .. });
        self.turns += 1;
        self.ready.insert((entry.watermark, if in_order { 0 } else { self.turns }, id));
    }

    fn rest(&mut self, id: usize, asked: Option<Duration>, dry_for: Duration) {
        let slowest = Duration::from_millis(self.policy.discover_ms).max(QUICKEST_POLL);
        let wait = asked.unwrap_or((dry_for / 4).clamp(QUICKEST_POLL, slowest));
        self.valve.set_idle(id, dry_for >= Duration::from_millis(self.policy.idle_ms));
        self.rest_until(id, Instant::now() + wait);
    }

    fn rest_until(&mut self, id: usize, until: Instant) {
        self.entries.entry(id).and_modify(|entry| entry.rests_until = until);
        self.resting.insert((until, id));
    }

    fn finish(&mut self, id: usize) {
        let Some(Entry { cursor, watermark, .. }) = self.entries.remove(&id) else { return };
        self.done_bytes += cursor.extent().1;
        self.done.push((self.latest_checkpoint, cursor.save(watermark, true)));
        self.valve.end(id);
    }

    fn limit_open_files(&mut self, id: usize, holds_a_file: bool) {
        self.open.retain(|&open| open != id);
        self.open.extend(holds_a_file.then_some(id));
        if self.open.len() > OPEN_FILES
            && let Some(entry) =
                self.open.pop_front().and_then(|oldest| self.entries.get_mut(&oldest))
        {
            entry.cursor.close_file();
        }
    }

    pub(super) fn snapshot(&mut self, checkpoint: CheckpointId) -> Vec<SavedSplit> {
        self.latest_checkpoint = checkpoint;
        let open = self.entries.values().map(|entry| entry.cursor.save(entry.watermark, false));
        self.done.iter().map(|(_, saved)| saved.clone()).chain(open).collect()
    }

    /// For a checkpoint that this attempt took.
    pub(super) fn committed(&mut self, checkpoint: CheckpointId) {
        self.done.retain(|(done_after, _)| *done_after >= checkpoint);
    }

    pub(super) fn fraction(&self) -> f32 {
        if self.more_to_come {
            return 0.0;
        }
        let add = |(read, size), (more_read, more_size)| {
            (read + more_read as f64, size + more_size as f64)
        };
        let done = self.done_bytes as f64;
        let (read, size) =
            self.entries.values().map(|it| it.cursor.extent()).fold((done, done), add);
        (read / f64::max(size, 1.0)) as f32
    }
}
