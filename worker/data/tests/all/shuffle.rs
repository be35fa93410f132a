use heddle_data::shuffle::*;
use heddle_proto::batch::{BatchBuf, Encoding, Encodings};
use heddle_proto::control::{KeyRange, KeySample};
use heddle_proto::plan::Route;
use heddle_proto::shuffle::Part;
use std::collections::BTreeMap;
use tempfile::TempDir;

type Record = (Vec<u8>, Vec<u8>);
/// Each key's sorted values on each of two sides.
type Grouped = Vec<(Vec<u8>, [Vec<Vec<u8>>; 2])>;

const ENCODINGS: Encodings = (Encoding::Bytes, Encoding::Bytes);

fn spool(budget_bytes: u64) -> (TempDir, Spool) {
    let dir = tempfile::tempdir().unwrap();
    let spool = Spool::new(Buffers::new(dir.path().into(), budget_bytes, 1), Default::default());
    (dir, spool)
}

/// Keys that share long prefixes, end in zeros, repeat and are prefixes of each other.
fn records(seed: u64, count: usize) -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(seed);
    let record = |number: usize| {
        let mut key = vec![7; [0, 0, 0, 6, 13, 30, 300][random.usize(..7)]];
        key.extend(
            (0..random.usize(..5)).map(|_| [0, 1, 7, 255, random.u8(..)][random.usize(..5)]),
        );
        (key, number.to_string().repeat(random.usize(..9)).into_bytes())
    };
    (0..count).map(record).collect()
}

fn write(
    records: &[Record],
    (route, sorted, partitions): (Route, bool, u32),
    spool: &mut Spool,
) -> (EdgeOutput, Vec<KeySample>) {
    let writer = writer_of(records, ENCODINGS, settings(route, sorted, partitions), spool);
    writer.finish(spool).unwrap()
}

fn settings(route: Route, sorted: bool, partitions: u32) -> EdgeSettings {
    let (memory_bytes, key_groups) = (300 << 10, None);
    EdgeSettings { route, sorted, partitions, key_groups, task: 1, memory_bytes, samples: 64 }
}

fn batch_of(records: &[Record], encodings: Encodings) -> BatchBuf {
    let mut batch = BatchBuf::new(encodings);
    records.iter().for_each(|(key, value)| batch.push(key, value));
    batch
}

fn writer_of(
    records: &[Record],
    encodings: Encodings,
    settings: EdgeSettings,
    spool: &mut Spool,
) -> EdgeWriter {
    let mut writer = EdgeWriter::new(settings);
    for some in records.chunks(777) {
        writer.write(batch_of(some, encodings).view(), None, spool).unwrap();
    }
    writer
}

fn read(output: &EdgeOutput, partition: u32) -> Vec<Record> {
    let blocks = output.runs(&Part::Partitions(partition..partition + 1)).concat();
    let blocks: Vec<_> = blocks.iter().map(|block| block.read().unwrap()).collect();
    let records = blocks.iter().flat_map(|block| block.view().records());
    records.map(|(key, value)| (key.to_vec(), value.to_vec())).collect()
}

fn cogroup(sides: [&EdgeOutput; 2], part: &Part, spool: &mut Spool) -> Cogroup {
    let keys = if let Part::Keys(keys) = part { keys.clone() } else { KeyRange::default() };
    let mergers = sides.map(|output| {
        let runs = output.runs(part).into_iter().map(|blocks| Run { producer: None, blocks });
        let mut narrowing = Narrowing::new(runs.collect(), ENCODINGS, keys.clone(), 256 << 10);
        std::iter::repeat_with(|| narrowing.step(spool).unwrap()).flatten().next().unwrap()
    });
    Cogroup::new((0..).zip(mergers).collect(), Encoding::Bytes)
}

fn drain(mut cogroup: Cogroup, read_on: bool) -> Grouped {
    let (mut groups, mut all) = (cogroup.groups(), Grouped::new());
    while cogroup.next(&mut groups).unwrap() {
        for (index, key) in groups.keys.view().cells().enumerate() {
            let values = [0, 1].map(|side| {
                let side = &groups.sides[side];
                let start = index.checked_sub(1).map_or(0, |before| side.ends[before]);
                let cell = |at| side.values.view().cell(at as usize).to_vec();
                let mut values: Vec<_> = (start..side.ends[index]).map(cell).collect();
                let mut unfinished = read_on && side.unfinished && index + 1 == groups.keys.len();
                while unfinished {
                    let more = cogroup.more_values(side.input).unwrap().unwrap();
                    values.extend(more.cells().map(<[u8]>::to_vec));
                    unfinished = !more.is_empty();
                }
                values.sort();
                values
            });
            all.push((key.to_vec(), values));
        }
    }
    all
}

fn expected(sides: [&[Record]; 2]) -> Grouped {
    let mut groups = BTreeMap::<_, [Vec<_>; 2]>::new();
    for (side, records) in sides.into_iter().enumerate() {
        for (key, value) in records {
            groups.entry(key.clone()).or_default()[side].push(value.clone());
        }
    }
    groups.values_mut().flatten().for_each(|values| values.sort());
    groups.into_iter().collect()
}

#[test]
fn sorted_hash_edges_give_each_key_once_and_in_order_whether_or_not_they_spill() {
    for budget_bytes in [0, 1 << 20, 1 << 30] {
        let (_dir, mut spool) = spool(budget_bytes);
        let sides = [records(budget_bytes, 30_000), records(1, 900)];
        let outputs = [0, 1].map(|side| write(&sides[side], (Route::Hash, true, 3), &mut spool).0);
        assert_eq!(spool.spilled_bytes() > 0, budget_bytes < 1 << 30);
        let mut all = Grouped::new();
        for partition in 0..3 {
            let part = Part::Partitions(partition..partition + 1);
            let groups = drain(cogroup(outputs.each_ref(), &part, &mut spool), true);
            assert!(!groups.is_empty() && groups.is_sorted_by(|a, b| a.0 < b.0));
            all.extend(groups);
        }
        all.sort();
        assert!(all == expected([&sides[0], &sides[1]]));
        let merged = cogroup(outputs.each_ref(), &Part::Partitions(0..3), &mut spool);
        assert!(drain(merged, true) == all);
    }
}

#[test]
fn key_ranges_divide_a_range_edge_exactly_wherever_the_bounds_fall() {
    let (_dir, mut spool) = spool(1 << 20);
    let (left, right) = (records(2, 20_000), records(3, 5_000));
    let (output, samples) = write(&left, (Route::Range, true, 1), &mut spool);
    let other = write(&right, (Route::Range, true, 1), &mut spool).0;
    assert!((32..=64).contains(&samples.len()) && samples.is_sorted_by_key(|sample| &sample.key));
    let mut bounds: Vec<_> = samples.iter().step_by(9).map(|sample| sample.key.clone()).collect();
    bounds.extend(left[..12].iter().map(|(key, _)| key.clone()));
    bounds.push(Vec::new());
    bounds.sort();
    let mut all = Grouped::new();
    for (index, start) in bounds.iter().enumerate() {
        let keys = KeyRange { start: start.clone(), end: bounds.get(index + 1).cloned() };
        all.extend(drain(cogroup([&output, &other], &Part::Keys(keys), &mut spool), true));
    }
    assert!(all == expected([&left, &right]));
}

#[test]
fn samples_fall_evenly_among_the_keys() {
    let (_dir, mut spool) = spool(1 << 30);
    let records: Vec<_> = (0..200_000u32).map(|n| (n.to_be_bytes().to_vec(), Vec::new())).collect();
    let samples = write(&records, (Route::Range, true, 1), &mut spool).1;
    let total: u64 = samples.iter().map(|sample| sample.weight).sum();
    let low = samples.iter().filter(|sample| sample.key < records[50_000].0);
    let percent = 100 * low.map(|sample| sample.weight).sum::<u64>() / total;
    assert!((22..=28).contains(&percent), "{percent}");
}

#[test]
fn a_huge_group_comes_in_pieces_and_what_is_left_unread_is_skipped() {
    let (_dir, mut spool) = spool(1 << 20);
    let mut left = records(4, 500);
    left.extend((0..90_000).map(|number| (b"hot".to_vec(), format!("{number:09}").into_bytes())));
    let output = write(&left, (Route::Forward, true, 1), &mut spool).0;
    let whole = expected([&left, &left]);
    let mut groups =
        |read_on| drain(cogroup([&output; 2], &Part::Partitions(0..1), &mut spool), read_on);
    assert!(groups(true) == whole);
    let skimmed = groups(false);
    assert_eq!(skimmed.len(), whole.len());
    assert!(skimmed.iter().zip(&whole).all(|(a, b)| a.0 == b.0 && (a == b) != (a.0 == b"hot")));
}

#[test]
fn unsorted_edges_keep_every_record_for_few_partitions_and_for_many() {
    let mut records = records(5, 12_000);
    records.sort();
    for (route, partitions) in [(Route::Hash, 3), (Route::RoundRobin, 4), (Route::RoundRobin, 1000)]
    {
        let (_dir, mut spool) = spool(1 << 20);
        let output = write(&records, (route, false, partitions), &mut spool).0;
        let parts: Vec<_> = (0..partitions).map(|partition| read(&output, partition)).collect();
        if route == Route::RoundRobin {
            assert!(parts.iter().all(|part| part.len() == 12_000 / partitions as usize));
        }
        let mut all = parts.concat();
        all.sort();
        assert!(all == records);
    }
}

#[test]
fn small_records_come_in_sorted_runs_and_as_an_unsorted_edge_routes_and_sums_them() {
    let mut random = fastrand::Rng::with_seed(3);
    // In the last case, longer keys begin partway.
    let cases =
        [(Encoding::I64, 300 << 10, 7), (Encoding::Unit, 2 << 20, 7), (Encoding::U64, 1 << 20, 8)];
    for (values, memory_bytes, longest) in cases {
        let record = |number: u64| {
            let length = random.usize(..=if number < 70_000 { 7 } else { longest });
            let key = (0..length).map(|_| [0, 0, 255, random.u8(..)][random.usize(..4)]);
            (key.collect(), number.to_le_bytes()[..values.width().unwrap()].to_vec())
        };
        let records = Vec::from_iter((0..120_000).map(record));
        let (_dir, mut spool) = spool(1 << 20);
        let [(sum, sorted), (plain_sum, plain)] = [true, false].map(|sorted| {
            let settings = EdgeSettings { memory_bytes, ..settings(Route::Hash, sorted, 3) };
            let writer = writer_of(&records, (Encoding::Bytes, values), settings, &mut spool);
            (writer.checksum(), writer.finish(&mut spool).unwrap().0)
        });
        assert_eq!(sum, plain_sum);
        for partition in 0..3 {
            let runs = sorted.runs(&Part::Partitions(partition..partition + 1));
            assert!(runs.len() > 1);
            for run in runs {
                let blocks = Vec::from_iter(run.iter().map(|block| block.read().unwrap()));
                assert!(blocks.iter().flat_map(|block| block.view().keys().cells()).is_sorted());
            }
            let [mut found, mut expected] = [&sorted, &plain].map(|it| read(it, partition));
            found.sort_by(|a, b| a.0.cmp(&b.0));
            expected.sort_by(|a, b| a.0.cmp(&b.0));
            assert!(found == expected);
        }
    }
}

#[test]
fn blocking_and_pipelined_edges_send_a_key_to_the_same_task_of_a_checkpointed_vertex() {
    let (records, (_dir, mut spool)) = (records(8, 5_000), spool(1 << 20));
    for (tasks, key_groups) in [(3, Some(128)), (5, Some(7)), (3, None)] {
        let settings = EdgeSettings { key_groups, ..settings(Route::Hash, false, tasks) };
        let writer = writer_of(&records, ENCODINGS, settings, &mut spool);
        let blocking = writer.finish(&mut spool).unwrap().0;

        let mut pipelined = vec![Vec::<Record>::new(); tasks as usize];
        let mut send = |task: usize, parcel: Parcel| {
            let records = parcel.records.view().records();
            pipelined[task].extend(records.map(|(key, value)| (key.to_vec(), value.to_vec())));
        };
        let mut parceller = Parceller::new(Route::Hash, tasks, key_groups, 0);
        parceller.write(batch_of(&records, ENCODINGS).view(), None, None, &mut send).unwrap();
        parceller.flush(&mut send);
        for (task, mut expected) in (0..).zip(pipelined) {
            let mut found = read(&blocking, task);
            found.sort();
            expected.sort();
            assert!(found == expected, "task {task} of {tasks}");
        }
    }
}

#[test]
fn the_hash_that_routes_keys_never_changes() {
    // XXH3-64 of no bytes is 0x2d06800538d394c2, which is 0.17588 of the way through its range.
    let (_dir, mut spool) = spool(1 << 20);
    let output = write(&[Record::default()], (Route::Hash, false, 10_000), &mut spool).0;
    assert_eq!(read(&output, 1_758).len(), 1);
}

#[test]
fn a_damaged_spill_file_is_noticed_and_files_go_with_their_last_block() {
    let (dir, mut spool) = spool(0);
    let output = write(&records(6, 100), (Route::Forward, false, 1), &mut spool).0;
    drop(spool);
    let path = dir.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[40] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    let failure = output.runs(&Part::Partitions(0..1))[0][0].read().unwrap_err();
    assert!(failure.message.contains("checksum"), "{failure}");
    drop(output);
    assert!(!path.exists());
}

#[test]
fn a_checksum_ignores_order_and_notices_any_other_difference() {
    let checksum = |records: &[(&str, &str, u32)]| {
        let settings = EdgeSettings { memory_bytes: 0, ..settings(Route::Plugin, false, 2) };
        let (mut writer, (_dir, mut spool)) = (EdgeWriter::new(settings), spool(1 << 20));
        for (key, value, partition) in records {
            let mut batch = BatchBuf::new(ENCODINGS);
            batch.push(key.as_bytes(), value.as_bytes());
            writer.write(batch.view(), Some(&[*partition]), &mut spool).unwrap();
        }
        writer.checksum()
    };
    let original = checksum(&[("a", "1", 0), ("b", "2", 1)]);
    assert_eq!(checksum(&[("b", "2", 1), ("a", "1", 0)]), original);
    let others: [&[_]; 5] = [
        &[("a", "1", 1), ("b", "2", 0)],
        &[("a", "2", 0), ("b", "1", 1)],
        &[("1", "a", 0), ("b", "2", 1)],
        &[("a1", "", 0), ("b", "2", 1)],
        &[("a", "1", 0), ("b", "2", 1), ("", "", 0), ("", "", 0)],
    ];
    assert!(others.into_iter().all(|other| checksum(other) != original));
}
