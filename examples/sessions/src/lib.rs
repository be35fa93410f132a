//! Joins two streams by customer and time, and then gathers the result into sessions.

use heddle::{Clock, FromTask, Input, MapState, Output, Raw, Record, Result, StreamProcessor};
use heddle::{Task, Timer, Timers, Window, WindowProcessor, Windows, json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

heddle::plugin! { map click, map order, stream attribute = Attribute, windows sessions = Sessions }

/// An order is put down to a click that came up to this long before it.
const CLICK_COUNTS_MS: i64 = 60 * 60_000;
const SESSION_GAP: Duration = Duration::from_secs(30 * 60);

/// Tags of timers.
const ORDERS_DUE: &[u8] = b"orders";
const CLICK_EXPIRED: &[u8] = b"click";

fn click(line: &[u8], out: &mut Output) -> Result {
    if !line.trim_ascii().is_empty() {
        let [ts, customer, campaign] = json::fields(line, ["ts", "customer", "campaign"])?;
        out.emit_at(ts.i64()?, customer.read::<String>()?, campaign.read::<String>()?);
    }
    Ok(())
}

fn order(line: &[u8], out: &mut Output) -> Result {
    if !line.trim_ascii().is_empty() {
        let [ts, customer, cents] = json::fields(line, ["ts", "customer", "cents"])?;
        out.emit_at(ts.i64()?, customer.read::<String>()?, cents.u64()?);
    }
    Ok(())
}

/// Holds each order until the watermark has passed it, since an earlier click may still come.
#[derive(Default, Serialize, Deserialize)]
struct Attribute;

struct Join {
    click_input: Input,
    /// Each by customer and time.
    clicks: MapState<i64, String>,
    orders: MapState<i64, Vec<u64>>,
    timers: Timers,
    out: Output,
}

impl FromTask for Join {
    fn from_task(task: &Task) -> Result<Self> {
        Ok(Self {
            click_input: task.input("clicks")?,
            clicks: task.map_state("clicks")?,
            orders: task.map_state("orders")?,
            timers: task.timers(),
            out: task.output(),
        })
    }
}

impl StreamProcessor for Attribute {
    type Tools = Join;

    fn record(&mut self, record: Record, join: &mut Join) -> Result {
        let (customer, time): (&str, _) = (record.key()?, record.time()?);
        if record.input() == join.click_input {
            // Of two clicks at one time, the same must win whichever comes first.
            let campaign: String = record.value()?;
            join.clicks.update(customer, &time, |held| *held = campaign.max(held.clone()))?;
            // After the last order that it can count for.
            let expiry = time.saturating_add(CLICK_COUNTS_MS + 2);
            join.timers.set(Clock::Event, customer, expiry, CLICK_EXPIRED)
        } else {
            let cents = record.value()?;
            join.orders.update(customer, &time, |orders| orders.push(cents))?;
            join.timers.set(Clock::Event, customer, time.saturating_add(1), ORDERS_DUE)
        }
    }

    fn timer(&mut self, timer: Timer, join: &mut Join) -> Result {
        let customer: &str = timer.key()?;
        if timer.tag() == CLICK_EXPIRED {
            return join.clicks.take(customer, &(timer.time() - CLICK_COUNTS_MS - 2)).map(drop);
        }
        let (time, mut campaign) = (timer.time() - 1, None);
        for click in join.clicks.entries_from(customer, &time.saturating_sub(CLICK_COUNTS_MS))? {
            match click? {
                (clicked, name) if clicked <= time => campaign = Some(name),
                _ => break,
            }
        }
        for cents in join.orders.take(customer, &time)?.unwrap_or_default() {
            join.out.emit_at(time, customer, (cents, &campaign));
        }
        Ok(())
    }
}

struct Sessions(Output);

#[derive(Default, Serialize, Deserialize)]
struct Basket {
    orders: u64,
    cents: u64,
    campaigns: BTreeSet<String>,
}

impl WindowProcessor for Sessions {
    type Total = Basket;

    fn open(task: &Task) -> Result<(Self, Windows)> {
        Ok((Self(task.output()), Windows::Sessions(SESSION_GAP)))
    }

    fn add(&self, basket: &mut Basket, order: Record) -> Result {
        let (cents, campaign): (u64, Option<String>) = order.value()?;
        self.merge(basket, Basket { orders: 1, cents, campaigns: campaign.into_iter().collect() })
    }

    fn merge(&self, basket: &mut Basket, later: Basket) -> Result {
        basket.orders += later.orders;
        basket.cents += later.cents;
        basket.campaigns.extend(later.campaigns);
        Ok(())
    }

    fn complete(&mut self, customer: Raw, session: Window, basket: Basket) -> Result {
        let last_order = session.end - SESSION_GAP.as_millis() as i64;
        let key =
            (customer.decode::<&str>()?, session.start, last_order, basket.orders, basket.cents);
        self.0.emit(key, Vec::from_iter(basket.campaigns).join(","));
        Ok(())
    }
}
