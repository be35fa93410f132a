//! Gathers the page views in a web server's access logs into visits.

mod log;

use heddle::{Output, Raw, Record, Result, Task, Window, WindowProcessor, Windows};
use jiff::Timestamp;
use log::Request;
use serde::{Deserialize, Serialize};
use std::time::Duration;

heddle::plugin! { map views, windows visits = Visits }

const ASSETS: [&str; 12] =
    ["css", "js", "map", "png", "jpg", "jpeg", "gif", "svg", "webp", "ico", "woff", "woff2"];
const ROBOTS: [&str; 3] = ["bot", "crawl", "spider"];

/// Ordered by time and then by the rest, so that the order of arrival settles no tie.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct View {
    at_ms: i64,
    page: String,
    referrer: Option<String>,
}

fn views(line: &[u8], out: &mut Output) -> Result {
    let line = String::from_utf8_lossy(line);
    let Some(request) = Request::parse(&line) else {
        heddle::count("malformed lines", (!line.trim().is_empty()).into());
        return Ok(());
    };
    let (at_ms, agent) = (request.time.as_millisecond(), request.agent.unwrap_or_default());
    if let Some(kind) = other_kind(&request) {
        // Visits must end even while only robots come.
        heddle::saw_time(at_ms);
        heddle::count(kind, 1);
        return Ok(());
    }
    let referrer = request.referrer.map(Into::into);
    out.emit_at(
        at_ms,
        (request.address, agent),
        View { at_ms, page: request.path.into(), referrer },
    );
    Ok(())
}

/// What a request is, unless it is a person's view of a page.
fn other_kind(request: &Request) -> Option<&'static str> {
    let agent = request.agent.unwrap_or_default().to_ascii_lowercase();
    let extension = request.path.rsplit_once('.').unwrap_or_default().1;
    if ROBOTS.iter().any(|word| agent.contains(word)) {
        Some("requests of robots")
    } else if ASSETS.iter().any(|asset| extension.eq_ignore_ascii_case(asset)) {
        Some("requests for assets")
    } else if request.method != "GET" || !matches!(request.status, 200..300 | 304) {
        Some("other requests")
    } else {
        None
    }
}

#[derive(Deserialize)]
struct Config {
    gap_minutes: u32,
}

struct Visits(Output);

#[derive(Default, Serialize, Deserialize)]
struct Visit {
    pages: u64,
    first: Option<View>,
    last: Option<View>,
}

#[derive(Serialize)]
struct Summary {
    address: String,
    agent: String,
    start: String,
    seconds: i64,
    pages: u64,
    entry: String,
    exit: String,
    referrer: Option<String>,
}

impl WindowProcessor for Visits {
    type Total = Visit;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        let Config { gap_minutes } = heddle::config()?;
        Ok((Self(task.output()), Windows::Sessions(Duration::from_secs(60) * gap_minutes)))
    }

    fn add(&self, visit: &mut Visit, record: Record) -> Result {
        let view: View = record.value()?;
        self.merge(visit, Visit { pages: 1, first: Some(view.clone()), last: Some(view) })
    }

    fn merge(&self, visit: &mut Visit, other: Visit) -> Result {
        visit.pages += other.pages;
        visit.first = visit.first.take().into_iter().chain(other.first).min();
        visit.last = visit.last.take().max(other.last);
        Ok(())
    }

    fn complete(&mut self, visitor: Raw, _: Window, Visit { pages, first, last }: Visit) -> Result {
        let Some((first, last)) = first.zip(last) else { return Ok(()) };
        let (address, agent) = visitor.decode()?;
        let summary = Summary {
            address,
            agent,
            start: Timestamp::from_millisecond(first.at_ms)?.to_string(),
            seconds: (last.at_ms - first.at_ms) / 1000,
            pages,
            entry: first.page,
            exit: last.page,
            referrer: first.referrer,
        };
        self.0.emit((), summary);
        Ok(())
    }
}
