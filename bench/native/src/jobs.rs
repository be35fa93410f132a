//! The workloads by hand on two threads: in memory, with no spilling, scheduling or recovery.

use crate::nexmark::queries;
use crate::{SORT_KEY, THREADS, create, each_line, files, mix, parallel};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

pub fn run(workload: &str, input: &Path, output: &Path) {
    match workload {
        "wordcount" => wordcount(input, output),
        "sort" => sort(input, output),
        "join" => join(input, output),
        "stream" => stream(input, output),
        "q1" => queries::q1(input, output),
        "q3" => queries::q3(input, output),
        "q5" => queries::q5(input, output),
        "q8" => queries::q8(input, output),
        _ => panic!("unknown workload {workload}"),
    }
}

/// Folds the lines of `dir` into one state per thread.
pub fn fold_lines<S: Clone + Send>(
    dir: &Path,
    empty: S,
    f: impl Fn(&mut S, &[u8]) + Sync,
) -> Vec<S> {
    let paths = files(dir);
    parallel(vec![empty; THREADS].into_iter().enumerate(), |(thread, mut state)| {
        for path in paths.iter().skip(thread).step_by(THREADS) {
            each_line(path, |line| f(&mut state, line));
        }
        state
    })
}

/// Words are packed into the table's keys (the generator's longest has 11 bytes) and looked up in
/// batches, so that the cache misses overlap.
#[derive(Clone, Default)]
struct Counter {
    text: Vec<u8>,
    batch: Vec<[u64; 2]>,
    counts: HashMap<[u64; 2], u64>,
}

impl Counter {
    fn drain(&mut self) {
        const ONES: u128 = u128::MAX / 255;
        self.text.extend([b' '; 15]);
        let mut rest = &self.text[..];
        while let Some(&bytes) = rest.first_chunk() {
            let bytes = u128::from_le_bytes(bytes);
            let blanks = bytes.wrapping_sub(ONES * 0x21) & !bytes & (ONES * 0x80);
            assert!(blanks != 0, "word longer than 15 bytes");
            let length = blanks.trailing_zeros() as usize / 8;
            if length > 0 {
                let word = bytes & ((1 << (8 * length)) - 1);
                self.batch.push([word as u64, (word >> 64) as u64]);
            }
            rest = &rest[length + 1..];
        }
        self.text.clear();
        for word in self.batch.drain(..) {
            *self.counts.entry(word).or_default() += 1;
        }
    }
}

fn wordcount(input: &Path, output: &Path) {
    let mut counters = fold_lines(input, Counter::default(), |counter, line| {
        counter.text.extend_from_slice(line);
        counter.text.push(b'\n');
        if counter.text.len() > 4096 {
            counter.drain();
        }
    });
    counters.iter_mut().for_each(Counter::drain);
    let mut total = counters.pop().unwrap().counts;
    for (word, count) in counters.into_iter().flat_map(|counter| counter.counts) {
        *total.entry(word).or_default() += count;
    }
    let mut out = create(output, 0);
    for ([low, high], count) in total {
        let word = u128::from(high) << 64 | u128::from(low);
        out.write_all(&word.to_le_bytes()[..16 - word.leading_zeros() as usize / 8]).unwrap();
        writeln!(out, "\t{count}").unwrap();
    }
    out.flush().unwrap();
}

fn sort(input: &Path, output: &Path) {
    // Range partitioning by the first byte, which is even because the keys are uniform.
    let scattered = fold_lines(input, vec![Vec::<[u8; 99]>::new(); 94], |buckets, line| {
        buckets[usize::from(line[0] - b'!')].push(line.try_into().unwrap());
    });
    parallel(0..THREADS, |thread| {
        let mut out = create(output, thread);
        for bucket in thread * 94 / THREADS..(thread + 1) * 94 / THREADS {
            let lines: Vec<_> = scattered.iter().flat_map(|buckets| &buckets[bucket]).collect();
            let mut order: Vec<u128> = (lines.iter().zip(0..))
                .map(|(line, index)| {
                    let payload_bits = 8 * (16 - SORT_KEY);
                    let key = u128::from_be_bytes(*line.first_chunk().unwrap()) >> payload_bits;
                    key << 32 | index
                })
                .collect();
            order.sort_unstable();
            for entry in order {
                out.write_all(lines[entry as u32 as usize]).unwrap();
                out.write_all(b"\n").unwrap();
            }
        }
        out.flush().unwrap();
    });
}

fn join(input: &Path, output: &Path) {
    const PARTITIONS: usize = 64;
    fn number(field: Option<&[u8]>) -> u64 {
        field.unwrap().iter().fold(0, |n, digit| n * 10 + u64::from(digit - b'0'))
    }
    let customers =
        fold_lines(&input.join("customers"), vec![vec![]; PARTITIONS], |parts, line| {
            let mut fields = line.split(|&byte| byte == b',');
            let id = number(fields.next());
            let country: [u8; 2] = fields.next().unwrap().try_into().unwrap();
            parts[mix(id) as usize % PARTITIONS].push((id, country));
        });
    let orders = fold_lines(&input.join("orders"), vec![vec![]; PARTITIONS], |parts, line| {
        let mut fields = line.split(|&byte| byte == b',').skip(1);
        let id = number(fields.next());
        parts[mix(id) as usize % PARTITIONS].push((id, number(fields.next())));
    });
    let partial_sums = parallel(0..THREADS, |thread| {
        let mut sums = HashMap::<[u8; 2], u64>::default();
        for part in (thread..PARTITIONS).step_by(THREADS) {
            let countries: HashMap<_, _> =
                customers.iter().flat_map(|parts| &parts[part]).copied().collect();
            for (id, amount) in orders.iter().flat_map(|parts| &parts[part]) {
                if let Some(country) = countries.get(id) {
                    *sums.entry(*country).or_default() += amount;
                }
            }
        }
        sums
    });
    let mut total = BTreeMap::<_, u64>::new();
    for (country, sum) in partial_sums.into_iter().flatten() {
        *total.entry(country).or_default() += sum;
    }
    let mut out = create(output, 0);
    for (country, sum) in total {
        writeln!(out, "{}\t{sum}", country.escape_ascii()).unwrap();
    }
    out.flush().unwrap();
}

/// Holds every window until the input ends, and so needs no watermarks.
fn stream(input: &Path, output: &Path) {
    #[derive(serde::Deserialize)]
    struct Bid {
        auction: u64,
        price: u64,
        ts: u64,
    }
    type Window = HashMap<u64, (u64, u64)>;
    fn add(window: &mut Window, auction: u64, (count, price): (u64, u64)) {
        let total = window.entry(auction).or_default();
        *total = (total.0 + count, total.1.max(price));
    }
    let mut parts = fold_lines(input, BTreeMap::<u64, Window>::new(), |windows, line| {
        let Bid { auction, price, ts } = serde_json::from_slice(line).unwrap();
        add(windows.entry(ts - ts % 10_000).or_default(), auction, (1, price));
    });
    let mut windows = parts.pop().unwrap();
    for (start, part) in parts.into_iter().flatten() {
        let window = windows.entry(start).or_default();
        part.into_iter().for_each(|(auction, total)| add(window, auction, total));
    }
    let mut out = create(output, 0);
    for (start, window) in windows {
        for (auction, (count, price)) in window {
            writeln!(out, "{start}\t{auction}\t{count}\t{price}").unwrap();
        }
    }
    out.flush().unwrap();
}
