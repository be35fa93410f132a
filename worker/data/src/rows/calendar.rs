//! Dates and times: as text in rows, and as nanoseconds since 1970, or since midnight, in Parquet.

use super::{Problem, Token, Typed, excerpt};
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::{DateTimePrinter, Pieces};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment {
    pub(crate) nanoseconds: i128,
    /// Only a timestamp can be.
    pub(crate) is_utc: bool,
}

impl Moment {
    /// As ISO 8601 spells them, which no locale reads in another way.
    pub(crate) fn parse(kind: Typed, text: &[u8]) -> Result<Self, Problem> {
        let parse = || {
            if kind == Typed::Time {
                let text = str::from_utf8(text).ok().filter(|it| it.contains(':'))?;
                let is_plain = text.bytes().all(|it| it.is_ascii_digit() || b":.".contains(&it));
                let time = text.parse::<Time>().ok().filter(|_| is_plain)?;
                return Some((time.duration_since(Time::midnight()).as_nanos(), None));
            }
            let pieces = Pieces::parse(text).ok()?;
            let is_zone_only = pieces.time_zone_annotation().is_some() && pieces.offset().is_none();
            if is_zone_only || (kind == Typed::Date && pieces.time().is_some()) {
                return None;
            }
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            Some((civil.duration_since(EPOCH).as_nanos(), pieces.to_numeric_offset()))
        };
        let (nanoseconds, offset) = parse().ok_or_else(|| {
            let example = match kind {
                Typed::Date => "a date such as 2026-03-01",
                Typed::Time => "a time such as 09:30:00",
                _ => "a timestamp such as 2026-03-01T09:30:00Z",
            };
            format!("{} is not {example}", excerpt(text))
        })?;
        let ahead = offset.map_or(0, |offset| i128::from(offset.seconds()) * SECOND);
        Ok(Self { nanoseconds: nanoseconds - ahead, is_utc: offset.is_some() })
    }

    pub(crate) fn put(self, kind: Typed, out: &mut Vec<u8>) -> Result<(), Problem> {
        let civil = SignedDuration::try_from_nanos_i128(self.nanoseconds)
            .and_then(|since| EPOCH.checked_add(since).ok())
            .filter(|_| kind != Typed::Time || (0..DAY).contains(&self.nanoseconds))
            .ok_or("a date is outside the years -9999 to 9999, or a time outside its day")?;
        let (printer, mut text) = (DateTimePrinter::new(), Vec::with_capacity(32));
        // A vector takes any write.
        _ = match kind {
            Typed::Date => printer.print_date(&civil.date(), &mut text),
            Typed::Time => printer.print_time(&civil.time(), &mut text),
            _ => printer.print_datetime(&civil, &mut text),
        };
        text.extend(self.is_utc.then_some(b'Z'));
        Token::Typed(kind, &text).put(out);
        Ok(())
    }
}
