//! The queries, plainly. Each sees all its input at once, and so needs no watermarks.

use crate::jobs::fold_lines;
use crate::{create, each_line, files, parallel};
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use std::io::Write;
use std::path::Path;

const WINDOW_MS: u64 = 10_000;
const SLIDE_MS: u64 = 2_000;

#[derive(Deserialize)]
struct Person<'a> {
    id: u64,
    name: &'a str,
    city: &'a str,
    state: &'a str,
    ts: u64,
}

#[derive(Deserialize)]
struct Auction {
    id: u64,
    seller: u64,
    category: u64,
    ts: u64,
}

#[derive(Deserialize)]
struct Bid {
    auction: u64,
    bidder: u64,
    price: u64,
    ts: u64,
}

fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> T {
    serde_json::from_slice(line).unwrap()
}

/// Writes the line that `f` gives, if any, for each line of `dir`.
fn filter_map(dir: &Path, output: &Path, f: impl Fn(&[u8]) -> Option<String> + Sync) {
    parallel(files(dir).iter().enumerate(), |(part, path)| {
        let mut out = create(output, part);
        each_line(path, |line| f(line).into_iter().for_each(|it| writeln!(out, "{it}").unwrap()));
        out.flush().unwrap();
    });
}

pub fn q1(input: &Path, output: &Path) {
    filter_map(&input.join("bids"), output, |line| {
        let Bid { auction, bidder, price, ts } = parse(line);
        Some(format!("{auction}\t{bidder}\t{}\t{ts}", price * 908 / 1000))
    });
}

pub fn q3(input: &Path, output: &Path) {
    let locals = fold_lines(&input.join("persons"), Vec::new(), |locals, line| {
        let Person { id, name, city, state, .. } = parse(line);
        if matches!(state, "OR" | "ID" | "CA") {
            locals.push((id, format!("{name}\t{city}\t{state}")));
        }
    });
    let locals: HashMap<_, _> = locals.into_iter().flatten().collect();
    filter_map(&input.join("auctions"), output, |line| {
        let auction = Some(parse::<Auction>(line)).filter(|auction| auction.category == 10)?;
        Some(format!("{}\t{}", locals.get(&auction.seller)?, auction.id))
    });
}

pub fn q5(input: &Path, output: &Path) {
    let slides = fold_lines(&input.join("bids"), HashMap::default(), |slides, line| {
        let Bid { auction, ts, .. } = parse(line);
        *slides.entry((ts - ts % SLIDE_MS, auction)).or_insert(0) += 1;
    });
    let mut windows = HashMap::<u64, HashMap<u64, u64>>::default();
    for ((slide, auction), bids) in slides.into_iter().flatten() {
        for earlier in 0..WINDOW_MS / SLIDE_MS {
            let window = windows.entry(slide - earlier * SLIDE_MS).or_default();
            *window.entry(auction).or_default() += bids;
        }
    }
    let mut out = create(output, 0);
    for (start, counts) in windows {
        let most = counts.values().max();
        for (auction, bids) in counts.iter().filter(|(_, bids)| Some(*bids) == most) {
            writeln!(out, "{start}\t{auction}\t{bids}").unwrap();
        }
    }
    out.flush().unwrap();
}

pub fn q8(input: &Path, output: &Path) {
    let sellers = fold_lines(&input.join("auctions"), HashSet::default(), |sellers, line| {
        let Auction { seller, ts, .. } = parse(line);
        sellers.insert((seller, ts - ts % WINDOW_MS));
    });
    filter_map(&input.join("persons"), output, |line| {
        let Person { id, name, ts, .. } = parse(line);
        let start = ts - ts % WINDOW_MS;
        let sells = sellers.iter().any(|sellers| sellers.contains(&(id, start)));
        sells.then(|| format!("{id}\t{name}\t{start}"))
    });
}
