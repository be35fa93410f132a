//! Random calls, checkpoints, failed writes, standbys, rollbacks and rescales, against plain maps.

use super::*;
use fastrand::Rng;
use heddle_proto::stream::owner_of;
use heddle_state::{Clock, Frozen, NEVER, key_group};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

/// A table, a key and a subkey.
type Place = (usize, Vec<u8>, Vec<u8>);

const TABLES: [&str; 3] = ["a", "b", "c"];
const KEYS: u32 = 150;
const CLOCKS: [Clock; 2] = [Clock::Event, Clock::Processing];

type Timer = (Clock, i64, Vec<u8>, Vec<u8>);

#[derive(Clone, Default)]
struct Model {
    /// By table, key and subkey.
    entries: BTreeMap<Place, (Vec<u8>, i64)>,
    timers: BTreeSet<Timer>,
}

struct Task {
    state: TaskState,
    tables: [u32; 3],
    /// Frozen, and never to be written.
    abandoned: Vec<Frozen>,
    listed: BTreeSet<String>,
}

struct World {
    rig: Rig,
    random: Rng,
    now: i64,
    tasks: Vec<Task>,
    model: Model,
    saved: (Model, Vec<Arc<TaskSnapshot>>),
    saved_by: u64,
    /// They follow some of the checkpoints.
    standbys: Vec<TaskState>,
}

fn key(number: u32) -> Vec<u8> {
    number.to_string().repeat(number as usize % 5 * 3 + 1).into()
}

impl World {
    fn owner(&self, key: &[u8]) -> usize {
        let groups = self.rig.key_groups;
        owner_of(key_group(key, groups), groups, self.tasks.len() as u32) as usize
    }

    fn restore(&mut self, tasks: u32) {
        let (same, all) = (tasks as usize == self.saved.1.len(), &self.saved.1);
        self.model = self.saved.0.clone();
        let (actives, mut copies) = (self.tasks.drain(..), std::mem::take(&mut self.standbys));
        copies.extend(actives.map(|task| task.state));
        self.random.shuffle(&mut copies);
        for index in 0..tasks {
            let snapshots = if same { &all[index as usize..][..1] } else { all };
            let groups = KeyGroups::of_task(index, self.rig.key_groups, tasks);
            let (folder, store) = (&self.rig.folder, &self.rig.store);
            let mut fitting = copies.extract_if(.., |copy| *copy.groups() == groups);
            let mut copy = || fitting.next().unwrap_or_else(|| store.fresh(folder, groups.clone()));
            let (mut state, mut order, mut tables) = (copy(), [0, 1, 2], [0; 3]);
            self.standbys.push(copy());
            if self.random.u8(..3) == 0 {
                let (shelf, rest) =
                    (self.rig.root.path().join("shelf"), store.fresh(folder, groups.clone()));
                state.put_away(self.saved_by, Vec::new(), &shelf).unwrap();
                state =
                    store.take_kept(&shelf).pop().map_or(rest, |it| it.open(&|| false).unwrap());
            }
            let blocks = Cell::new(self.random.i64(0..20));
            let is_cut_short = || blocks.replace(blocks.get() - 1) <= 0;
            if state.catch_up(folder, self.saved_by, snapshots, &is_cut_short).is_err() {
                state.catch_up(folder, self.saved_by, snapshots, &|| false).unwrap();
            }
            if self.random.u8(..4) > 0 {
                state.keep_undo();
            }
            self.random.shuffle(&mut order);
            for which in order {
                tables[which] = state.open(table(TABLES[which])).unwrap().unwrap();
            }
            let listed = snapshots.iter().flat_map(|it| &it.files).map(|it| it.name.clone());
            self.tasks.push(Task {
                state,
                tables,
                abandoned: Vec::new(),
                listed: listed.collect(),
            });
        }
    }

    fn checkpoint(&mut self) {
        let (Freeze { checkpoint, now, .. }, mut snapshots) = (self.rig.next(self.now), Vec::new());
        let faulty = self.random.u8(..3) == 0;
        for task in &mut self.tasks {
            let frozen =
                task.state.freeze(Freeze { checkpoint, now, ..Freeze::default() }).unwrap();
            if faulty && self.random.bool() {
                task.abandoned.extend(self.random.bool().then_some(frozen));
                continue;
            }
            let blocks = Cell::new(if faulty { self.random.i64(0..8) } else { i64::MAX });
            let written = frozen.write(&|| blocks.replace(blocks.get() - 1) <= 0);
            let Ok(written) = written.map_err(|error| assert!(faulty, "{error}")) else { continue };
            for file in &written.files {
                let new = StoredFile::checkpoint_in(&file.name) == Some(checkpoint);
                assert!(new || task.listed.contains(&file.name), "a file came back");
            }
            task.listed = written.files.iter().map(|file| file.name.clone()).collect();
            assert!(task.abandoned.drain(..).all(|late| late.write(&|| false).is_err()));
            snapshots.push(snapshot(written));
        }
        if snapshots.len() == self.tasks.len() {
            self.rig.sweep(&snapshots);
            for (at, standby) in self.standbys.iter_mut().enumerate() {
                if self.random.bool() {
                    self.tasks[at].state.completed(checkpoint);
                }
                if self.random.bool() {
                    let own = &snapshots[at..=at];
                    standby.catch_up(&self.rig.folder, checkpoint, own, &|| false).unwrap();
                }
            }
            (self.saved, self.saved_by) = ((self.model.clone(), snapshots), checkpoint);
        }
    }

    fn change(&mut self) {
        let (which, key) = (self.random.usize(..3), key(self.random.u32(..KEYS)));
        let (owner, now, count) = (self.owner(&key), self.now, self.random.usize(..24));
        let (Task { state, tables, .. }, random) = (&mut self.tasks[owner], &mut self.random);
        let subkeys: Vec<_> = (0..count).map(|_| vec![random.u8(..4); random.usize(..4)]).collect();
        let (keys, tags) = (column(vec![&key; count]), column(&subkeys));
        match random.u8(..10) {
            0 => {
                state.clear(tables[which], column([&key]).view()).unwrap();
                self.model.entries.retain(|at, _| (at.0, &at.1) != (which, &key));
            }
            1..6 => {
                let values: Vec<_> =
                    (0..count).map(|_| vec![random.u8(..); random.usize(..70)]).collect();
                let expiry = |_| [0, now + random.i64(-5..300), NEVER, NEVER][random.usize(..4)];
                let (times, cells) = ((0..count).map(expiry).collect::<Vec<_>>(), column(&values));
                state
                    .put(tables[which], keys.view(), tags.view(), cells.view(), &times, now)
                    .unwrap();
                for ((subkey, value), at) in subkeys.into_iter().zip(values).zip(times) {
                    self.model.entries.insert((which, key.clone(), subkey), (value, at));
                }
            }
            action => {
                let clock = CLOCKS[random.usize(..2)];
                let times: Vec<_> = (0..count).map(|_| random.i64(-6..6)).collect();
                let timers =
                    times.iter().zip(subkeys).map(|(&at, tag)| (clock, at, key.clone(), tag));
                if action < 9 {
                    state.set_timers(clock, keys.view(), tags.view(), &times).unwrap();
                    self.model.timers.extend(timers);
                } else {
                    state.cancel_timers(clock, keys.view(), tags.view(), &times).unwrap();
                    timers.for_each(|timer| _ = self.model.timers.remove(&timer));
                }
            }
        }
    }

    fn check_key(&mut self, which: usize, key: &[u8]) {
        let Task { state, tables, .. } = &self.tasks[self.owner(key)];
        let entries = self.model.entries.range((which, key.to_vec(), vec![])..);
        let expected: Vec<_> = entries
            .take_while(|(at, _)| (at.0, &at.1[..]) == (which, key))
            .filter(|(_, entry)| entry.1 > self.now)
            .map(|(at, (value, expires_at))| (at.2.clone(), value.clone(), *expires_at))
            .collect();
        let (mut found, mut start) = (Vec::new(), Vec::new());
        loop {
            let page = state.scan(tables[which], key, &start, 5, self.now).unwrap();
            let (subkeys, values) = (page.subkeys.view(), page.values.view());
            let Some(last) = subkeys.cells().last() else { break };
            start = [last, &[0]].concat();
            let cells = subkeys.cells().zip(values.cells()).zip(&page.expires_at);
            found.extend(cells.map(|((subkey, value), &at)| (subkey.to_vec(), value.to_vec(), at)));
        }
        assert_eq!(found, expected);
        assert!(expected.is_empty() || !state.is_empty(tables[which]).unwrap());

        let subkey = vec![self.random.u8(..4); self.random.usize(..4)];
        let got =
            state.get(tables[which], column([key]).view(), column([&subkey]).view(), self.now);
        let (got, entry) = (got.unwrap(), expected.iter().find(|entry| entry.0 == subkey));
        let expected = entry.map_or((&[][..], 0), |entry| (&entry.1, entry.2));
        assert_eq!((got.values.view().data(), got.expires_at[0]), expected);
    }

    fn fire(&mut self, task: usize, clock: Clock, until: i64, limit: u32) {
        let mine = self.model.timers.iter().filter(|it| it.0 == clock && self.owner(&it.2) == task);
        let times: Vec<_> = mine.map(|timer| timer.1).collect();
        let state = &mut self.tasks[task].state;
        assert_eq!(state.earliest_timer(clock), times.first().copied());
        let due = state.take_due(clock, until, limit).unwrap();
        let expected = times.iter().filter(|&&time| time <= until).take(limit as usize);
        assert!(due.times.iter().eq(expected));
        for ((key, tag), &time) in
            due.keys.view().cells().zip(due.tags.view().cells()).zip(&due.times)
        {
            assert!(self.model.timers.remove(&(clock, time, key.into(), tag.into())));
        }
    }
}

/// Says whether any state went to the local disk.
fn run(seed: u64, budget: u64) -> bool {
    let mut random = Rng::with_seed(seed);
    let rig = Rig::new(budget, [4, 7, 32][random.usize(..3)]);
    let (tasks, model, saved, standbys) = Default::default();
    let mut world = World { rig, random, now: 1_000, tasks, model, saved, saved_by: 0, standbys };
    world.restore(3);
    for _ in 0..2_500 {
        world.now += world.random.i64(0..2);
        let (which, number) = (world.random.usize(..3), world.random.u32(..KEYS));
        match world.random.u32(..300) {
            0 => world.restore(1 + number % 4),
            1..3 => world.restore(world.tasks.len() as u32),
            3..8 => world.checkpoint(),
            8..16 => {
                let (task, until) =
                    (world.random.usize(..world.tasks.len()), world.random.i64(-7..7));
                world.fire(task, CLOCKS[which % 2], until, number);
            }
            16..60 => world.check_key(which, &key(number)),
            _ => world.change(),
        }
    }
    world.restore(2);
    for number in 0..KEYS {
        (0..3).for_each(|which| world.check_key(which, &key(number)));
    }
    for clock in CLOCKS {
        (0..2).for_each(|task| world.fire(task, clock, i64::MAX, u32::MAX));
    }
    assert!(world.model.timers.is_empty());
    world.rig.local().exists()
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("HEDDLE_SEEDS").map_or(4, |count| count.parse().unwrap())
}

#[test]
fn state_that_fits_in_memory_matches_the_model_and_touches_no_local_disk() {
    seeds().for_each(|seed| assert!(!run(seed, ROOMY), "seed {seed}"));
}

#[test]
fn state_larger_than_memory_matches_the_model() {
    seeds().for_each(|seed| assert!(run(seed, 200 << 10), "seed {seed}"));
}
