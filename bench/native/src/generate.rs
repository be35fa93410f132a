//! Seeded inputs. Integer arithmetic only, so a scale gives the same bytes everywhere.

use crate::{SORT_KEY, THREADS, create, mix, nexmark, parallel};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

const FILES: u64 = 8;
pub const START_MS: u64 = 1_700_000_000_000;

pub struct Rng(u64);

impl Rng {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        ((mix(self.0) as u128 * bound as u128) >> 64) as u64
    }
}

pub fn write_parts(
    dir: &Path,
    parts: u64,
    fill: impl Fn(u64, &mut Rng, &mut BufWriter<File>) + Sync,
) {
    parallel(0..THREADS as u64, |thread| {
        for part in (thread..parts).step_by(THREADS) {
            let mut out = create(dir, part as usize);
            fill(part, &mut Rng(mix(parts << 32 | part)), &mut out);
            out.flush().unwrap();
        }
    });
}

pub fn run(workload: &str, scale: f64, dir: &Path) {
    let scaled = |full: u64| ((full as f64 * scale) as u64).max(1);
    match workload {
        "wordcount" => text(dir, scaled((1 << 30) / FILES)),
        "sort" => records(dir, scaled(10_000_000 / FILES)),
        "join" => tables(dir, scaled(20_000_000 / FILES), scaled(2_000_000 / FILES)),
        "stream" => bids(dir, scaled(20_000_000 / 2), uniform),
        "stream-skewed" => bids(dir, scaled(20_000_000 / 2), skewed),
        "keys" => keys(dir, scaled(12_000_000 / FILES), uniform),
        "keys-skewed" => keys(dir, scaled(12_000_000 / FILES), skewed),
        "nexmark-bids" => nexmark::generate::bids(dir, scaled(130_000)),
        "nexmark-sellers" => nexmark::generate::sellers(dir, scaled(1_250_000)),
        _ => panic!("unknown workload {workload}"),
    }
}

/// Lines of 12 words, Zipf (s = 1) over 2^20 distinct words; frequent words are shorter.
fn text(dir: &Path, bytes_per_file: u64) {
    let (mut words, mut cumulative, mut total) = (Vec::new(), Vec::new(), 0);
    let (mut rng, mut seen) = (Rng(0), std::collections::HashSet::new());
    while words.len() < 1 << 20 {
        let rank = words.len() as u64 + 1;
        let length = 2 + u64::from(rank.ilog2()) / 4 + rng.below(5);
        let word: Vec<u8> = (0..length).map(|_| b'a' + rng.below(26) as u8).collect();
        if seen.insert(word.clone()) {
            total += (1 << 40) / rank;
            cumulative.push(total);
            words.push(word);
        }
    }
    write_parts(dir, FILES, |_, rng, out| {
        let mut written = 0;
        while written < bytes_per_file {
            for separator in b"           \n" {
                let draw = rng.below(total);
                let word = &words[cumulative.partition_point(|&sum| sum <= draw)];
                out.write_all(word).unwrap();
                out.write_all(&[*separator]).unwrap();
                written += word.len() as u64 + 1;
            }
        }
    });
}

const KEYS: u64 = 100_000;

fn uniform(rng: &mut Rng) -> u64 {
    rng.below(KEYS)
}

/// Half of all draws give one key, which has as many digits as most.
fn skewed(rng: &mut Rng) -> u64 {
    if rng.below(2) == 0 { KEYS / 2 } else { uniform(rng) }
}

/// Lines of 12 words, all of one length.
fn keys(dir: &Path, lines_per_file: u64, key: fn(&mut Rng) -> u64) {
    write_parts(dir, FILES, |_, rng, out| {
        for _ in 0..lines_per_file {
            for separator in "           \n".chars() {
                write!(out, "k{:05}{separator}", key(rng)).unwrap();
            }
        }
    });
}

fn records(dir: &Path, lines_per_file: u64) {
    write_parts(dir, FILES, |_, rng, out| {
        let mut line = [b'\n'; 100];
        line[SORT_KEY] = b'\t';
        for _ in 0..lines_per_file {
            line[..SORT_KEY].fill_with(|| b'!' + rng.below(94) as u8);
            line[SORT_KEY + 1..99].fill_with(|| b'a' + rng.below(26) as u8);
            out.write_all(&line).unwrap();
        }
    });
}

fn tables(dir: &Path, orders_per_file: u64, customers_per_file: u64) {
    // Distinct, sparse and unordered, so that an array cannot stand in for the join.
    let id = |customer: u64| (customer as u32).wrapping_mul(0x9e37_79b1);
    write_parts(&dir.join("customers"), FILES, |part, rng, out| {
        for customer in part * customers_per_file..(part + 1) * customers_per_file {
            let [a, b] = [10, 20].map(|letters| char::from(b'A' + rng.below(letters) as u8));
            writeln!(out, "{},{a}{b}", id(customer)).unwrap();
        }
    });
    write_parts(&dir.join("orders"), FILES, |part, rng, out| {
        for order in part * orders_per_file..(part + 1) * orders_per_file {
            let customer = id(rng.below(FILES * customers_per_file));
            writeln!(out, "{order},{customer},{}", 1 + rng.below(100_000)).unwrap();
        }
    });
}

/// Each of two files covers all the event time, 50 bids a millisecond, up to 1 s out of order.
fn bids(dir: &Path, bids_per_file: u64, key: fn(&mut Rng) -> u64) {
    write_parts(dir, 2, |_, rng, out| {
        for number in 0..bids_per_file {
            let auction = key(rng);
            let (bidder, price) = (rng.below(1_000_000), rng.below(1_000_000));
            let ts = START_MS + number / 50 - rng.below(1_001);
            let fields = format_args!(r#""auction":{auction},"bidder":{bidder},"price":{price}"#);
            writeln!(out, r#"{{{fields},"ts":{ts}}}"#).unwrap();
        }
    });
}
