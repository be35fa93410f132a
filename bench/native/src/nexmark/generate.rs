//! An auction site with 10,000 events a second. They come in rounds of 50: a person, 3 auctions and
//! 46 bids. Each stream has two files, which take the rounds in turn.

use crate::generate::{Rng, START_MS, write_parts};
use std::io::Write;
use std::path::Path;

const AUCTIONS: u64 = 3;
const BIDS: u64 = 46;
const ROUND_MS: u64 = 5;
const FIRST_NAMES: [&str; 8] = ["Ada", "Bruno", "Chen", "Dolores", "Emeka", "Freya", "Gil", "Hana"];
const LAST_NAMES: [&str; 6] = ["Weaver", "Dyer", "Fuller", "Reed", "Webster", "Tucker"];
const PLACES: [(&str, &str); 6] = [
    ("Tucson", "AZ"),
    ("Fresno", "CA"),
    ("Pocatello", "ID"),
    ("Eugene", "OR"),
    ("Tacoma", "WA"),
    ("Laramie", "WY"),
];

pub fn sellers(dir: &Path, rounds: u64) {
    stream(&dir.join("persons"), rounds, 1, |id, _, rng, out| {
        let (first, last) = (rng.pick(&FIRST_NAMES), rng.pick(&LAST_NAMES));
        let ((city, state), card) = (rng.pick(&PLACES), rng.below(10_u64.pow(16)));
        let email = letters(rng, 8);
        write!(out, r#""id":{id},"name":"{first} {last}","email":"{email}@example.com","#)?;
        write!(out, r#""card":"{card:016}","city":"{city}","state":"{state}""#)
    });
    stream(&dir.join("auctions"), rounds, AUCTIONS, |id, round, rng, out| {
        let (item, description) = (letters(rng, 12), letters(rng, 60));
        let (initial, seller, category) = (price(rng), person(rng, round), 10 + rng.below(5));
        let reserve = initial + price(rng);
        let expires = START_MS + round * ROUND_MS + rng.below(60_000);
        write!(out, r#""id":{id},"item":"{item}","description":"{description}","#)?;
        write!(out, r#""initial_bid":{initial},"reserve":{reserve},"expires":{expires},"#)?;
        write!(out, r#""seller":{seller},"category":{category}"#)
    });
}

pub fn bids(dir: &Path, rounds: u64) {
    stream(&dir.join("bids"), rounds, BIDS, |_, round, rng, out| {
        let is_hot = rng.below(2) == 0;
        let auction = recent(rng, (round + 1) * AUCTIONS - 1, 100, is_hot);
        let (bidder, price, extra) = (person(rng, round), price(rng), letters(rng, 24));
        write!(out, r#""auction":{auction},"bidder":{bidder},"price":{price},"extra":"{extra}""#)
    });
}

/// `fields` gets an event's number in its stream, and its round. Times are up to 1 s out of order.
fn stream(
    dir: &Path,
    rounds: u64,
    per_round: u64,
    fields: impl Fn(u64, u64, &mut Rng, &mut dyn Write) -> std::io::Result<()> + Sync,
) {
    write_parts(dir, 2, |part, rng, out| {
        for round in (part..rounds).step_by(2) {
            for number in round * per_round..(round + 1) * per_round {
                out.write_all(b"{").unwrap();
                fields(number, round, rng, out).unwrap();
                let ts = START_MS + round * ROUND_MS - rng.below(1_001);
                writeln!(out, r#","ts":{ts}}}"#).unwrap();
            }
        }
    });
}

fn person(rng: &mut Rng, round: u64) -> u64 {
    let is_hot = rng.below(4) > 0;
    recent(rng, round, 1_000, is_hot)
}

/// The first id of the current hundred is the hot one. Any other is one of the last `active`, or of
/// the next ten, which are yet to come.
fn recent(rng: &mut Rng, latest: u64, active: u64, is_hot: bool) -> u64 {
    if is_hot { latest / 100 * 100 } else { (latest + 10).saturating_sub(rng.below(active + 10)) }
}

/// In cents, of any magnitude up to a million dollars.
fn price(rng: &mut Rng) -> u64 {
    let digits = 3 + rng.below(6) as u32;
    100 + rng.below(10_u64.pow(digits))
}

fn letters(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| char::from(b'a' + rng.below(26) as u8)).collect()
}
