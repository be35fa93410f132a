//! Seeded inputs, and their results worked out with none of Heddle's code.

use super::Workload;
use fastrand::Rng;
use std::collections::BTreeMap;

const COUNTRIES: usize = 200;

pub(super) struct Data {
    /// Each file's path and text.
    pub(super) inputs: Vec<(&'static str, String)>,
    /// The output's lines, in any order.
    pub(super) expected: Vec<String>,
}

impl Data {
    /// An input of about `bytes`.
    pub(super) fn generate(workload: Workload, bytes: usize, seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        match workload {
            Workload::WordCount => words(random, bytes / 64),
            Workload::Sort | Workload::RandomPartitions => keyed_lines(random, bytes / 100),
            Workload::Join => orders(random, bytes / 20),
        }
    }
}

fn words(random: &mut Rng, lines: usize) -> Data {
    let mut counts = vec![0_u64; lines];
    let mut text = String::new();
    for _ in 0..lines {
        for separator in "       \n".chars() {
            // A few words are common, and many are rare.
            let rarest = random.usize(..lines);
            let word = random.usize(..=rarest);
            counts[word] += 1;
            text += &format!("w{word:06}{separator}");
        }
    }
    let seen = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let expected = seen.map(|(word, count)| format!("w{word:06}\t{count}\n")).collect();
    Data { inputs: vec![("input/text", text)], expected }
}

/// Keys are distinct, so there is one right order.
fn keyed_lines(random: &mut Rng, count: usize) -> Data {
    let line = |number| {
        let (key, first, second) = (random.u32(..), random.u128(..), random.u128(..));
        format!("{key:08x}{number:08x}\t{first:041}{second:041}\n")
    };
    let lines: Vec<_> = (0..count).map(line).collect();
    Data { inputs: vec![("input/lines", lines.concat())], expected: lines }
}

fn orders(random: &mut Rng, count: usize) -> Data {
    let countries: Vec<_> = (0..count / 10).map(|_| random.usize(..COUNTRIES)).collect();
    let customers = countries.iter().enumerate().map(|(id, country)| format!("{id},c{country}\n"));
    let (mut orders, mut totals) = (String::new(), BTreeMap::new());
    for order in 0..count {
        // Some orders have no customer.
        let (customer, cents) = (random.usize(..=count / 9), random.i64(-10_000..1_000_000));
        orders += &format!("{order},{customer},{cents}\n");
        if let Some(country) = countries.get(customer) {
            *totals.entry(country).or_insert(0) += cents;
        }
    }
    Data {
        inputs: vec![("input/orders", orders), ("customers", customers.collect())],
        expected: totals.iter().map(|(country, cents)| format!("c{country}\t{cents}\n")).collect(),
    }
}
