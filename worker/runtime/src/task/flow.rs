//! Drives a checkpointed task, once it has read its blocking inputs, as `wit/stream.wit` promises.

mod align;
mod keeper;
mod reading;
mod restoring;
mod saving;
mod splits;
mod valve;

pub(super) use keeper::Keeper;

use super::Mailbox;
use super::gate::{Arrival, Gate};
use super::ports::Ports;
use crate::pipe::Item;
use heddle_proto::Failure;
use heddle_proto::plan::InputPlan;
use heddle_proto::shuffle::Signal;
use heddle_proto::status::Metrics;
use heddle_proto::stream::{Restore, TaskSnapshot, ToStream};
use heddle_sandbox::{Processor, TaskHost, processing_time};
use heddle_state::Clock;
use splits::Splits;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tokio::time::{Instant, Sleep};
use valve::Valve;

/// How long a busy task may keep what it has emitted.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// The clock is looked at again at least this often while a timer waits, in case it has been set.
const LONGEST_ALARM_MS: i64 = 10_000;
/// The task's own input, among the channels in its valve.
const SOURCE: usize = usize::MAX;

type Guest = Processor<Ports>;

pub(super) struct Flow {
    gate: Gate,
    splits: Option<Splits>,
    keeper: Keeper,
    valve: Valve,
    max_drift_ms: Option<u64>,
    /// What the guest is yet to be told, or to be told again.
    advances: VecDeque<(Clock, i64)>,
    /// The latest processing time that it has been told.
    told_ms: i64,
    /// Input has had a turn since timers last had one.
    may_fire: bool,
    source_goes_first: bool,
    source_has_ended: bool,
    is_idle: bool,
    is_ending: bool,
    /// Since when the guest may have held something back.
    unflushed_since: Option<Instant>,
    alarm: Pin<Box<Sleep>>,
}

impl Flow {
    pub(super) fn new(
        input: Option<(&InputPlan, bool)>,
        restore: &Restore,
        gate: Gate,
        keeper: Keeper,
        max_drift_ms: Option<u64>,
        ports: &mut Ports,
    ) -> Result<Self, Failure> {
        let watermark = ports.stream().watermark;
        let mut valve = Valve::starting_at(watermark);
        (0..gate.inlets()).chain(input.map(|_| SOURCE)).for_each(|id| valve.add(id, None));
        let mut splits =
            input.map(|(input, is_source)| Splits::new(input, is_source, restore.more_splits));
        splits.iter_mut().try_for_each(|splits| splits.add(restore.splits.clone()))?;
        Ok(Self {
            gate,
            source_has_ended: splits.is_none(),
            splits,
            keeper,
            valve,
            max_drift_ms,
            advances: watermark.map(|time| (Clock::Event, time)).into_iter().collect(),
            told_ms: i64::MIN,
            may_fire: true,
            source_goes_first: true,
            is_idle: false,
            is_ending: false,
            unflushed_since: Some(Instant::now()),
            alarm: Box::pin(tokio::time::sleep(Duration::ZERO)),
        })
    }

    pub(super) fn hear(&mut self, message: ToStream, ports: &mut Ports) -> Result<(), Failure> {
        match message {
            ToStream::Trigger(barrier) => self.keeper.aligner.begin(barrier),
            ToStream::Aborted(checkpoint) => {
                ports.triage.sieve.aborted(checkpoint);
                self.keeper.abort(checkpoint);
            }
            ToStream::Completed(checkpoint) => {
                self.keeper.completed(checkpoint, self.splits.as_mut(), ports)
            }
            ToStream::Proceed(checkpoint) => self.keeper.proceed(checkpoint),
            ToStream::Splits { splits: found, .. } => {
                return self.splits.as_mut().map_or(Ok(()), |splits| splits.add_found(found));
            }
            ToStream::Stand(_) | ToStream::ReadState { .. } | ToStream::Acknowledge { .. } => {}
        }
        Ok(())
    }

    pub(super) fn is_halted(&self) -> bool {
        self.keeper.halted_at.is_some()
    }

    pub(super) fn is_commit_due(&self) -> bool {
        self.advances.is_empty() && !self.is_ending && self.keeper.aligner.is_aligned()
    }

    /// The guest may have emitted outside of [`step`](Self::step).
    pub(super) fn note_output(&mut self) {
        self.unflushed_since.get_or_insert_with(Instant::now);
    }

    /// Makes at most one call of the guest that emits.
    pub(super) async fn step(
        &mut self,
        guest: &mut Guest,
        mailbox: &mut Mailbox,
    ) -> Result<(), Failure> {
        if let Some(pool) = &mut guest.host().pool {
            pool.is_held &= !self.advances.is_empty();
            for (split, time) in pool.seen_times.drain(..) {
                self.splits.iter_mut().for_each(|splits| splits.saw_time(split, time));
            }
        }
        // A barrier does not wait for room, so that back pressure delays a checkpoint no further.
        if self.is_commit_due() {
            if !guest.host().is_empty() {
                guest.host().await_records(mailbox);
            } else if let Some(aligned) = self.keeper.aligner.take_aligned() {
                self.gate.count(&mut guest.host().read);
                self.keeper.take(aligned, self.splits.as_mut(), guest).await?;
            }
            return Ok(());
        }
        if !guest.host().has_room(mailbox) {
            if self.max_drift_ms.is_some() {
                guest.host().outputs.outlets().for_each(|outlet| outlet.flush_watermark());
            }
            return Ok(());
        }
        if self.advances.is_empty() && !self.is_ending {
            self.look_at_clocks(guest).await?;
        }
        if let Some(&(clock, time)) = self.advances.front() {
            return self.advance(clock, time, guest).await;
        }
        if self.is_ending {
            mailbox.postbox().finish();
            return Ok(());
        }
        let period = if guest.host().pace.is_some() { Duration::ZERO } else { FLUSH_PERIOD };
        if self.unflushed_since.is_some_and(|since| since.elapsed() >= period) {
            return self.flush(guest).await;
        }
        let ports = guest.host();
        if ports.appetite() == 0 || ports.pool.as_ref().is_some_and(|pool| pool.is_held) {
            // Records that wait in the pool are input too, and get their turn first.
            self.may_fire |= !ports.pool.as_ref().is_some_and(|pool| pool.is_quiet());
            ports.await_records(mailbox);
            return Ok(());
        }
        self.may_fire = true;
        if self.read(guest).await? {
            self.unflushed_since.get_or_insert_with(Instant::now);
            return Ok(());
        }
        if self.unflushed_since.is_some() {
            return self.flush(guest).await;
        }
        self.wait(guest, mailbox).await
    }

    /// Queues what the guest must be told next, and tells consumers whether this task is idle.
    async fn look_at_clocks(&mut self, guest: &mut Guest) -> Result<(), Failure> {
        if let Some(splits) = self.splits.as_mut().filter(|_| !self.source_has_ended) {
            self.source_has_ended = splits.has_ended();
            self.valve.set_idle(SOURCE, false);
            splits.watermark().into_iter().for_each(|time| self.valve.advance(SOURCE, time));
            self.valve.set_idle(SOURCE, splits.is_idle());
            if self.source_has_ended {
                self.valve.end(SOURCE);
                self.end_input(0, guest).await?;
            }
        }
        if self.source_has_ended && self.gate.has_ended() && guest.host().is_empty() {
            self.is_ending = true;
            self.advances.extend([Clock::Event, Clock::Processing].map(|clock| (clock, i64::MAX)));
            return Ok(());
        }
        let watermark = match &mut guest.host().pool {
            Some(pool) => pool.delay(self.valve.watermark()),
            None => self.valve.watermark(),
        };
        let stream = guest.host().stream();
        let earliest = stream.state.earliest_timer(Clock::Event);
        let is_overdue = earliest.is_some() && earliest <= watermark;
        let event =
            watermark.filter(|_| watermark > stream.watermark || (self.may_fire && is_overdue));
        let is_alarm =
            self.may_fire && self.alarm_ms(guest).is_some_and(|at_ms| at_ms <= processing_time());
        if let Some(pool) = &mut guest.host().pool {
            pool.is_held = is_alarm || (is_overdue && event.is_some());
            if pool.is_held && !pool.is_quiet() {
                return Ok(());
            }
        }
        self.advances.extend(event.map(|time| (Clock::Event, time)));
        if is_alarm {
            self.told_ms = processing_time();
            self.advances.push_back((Clock::Processing, self.told_ms));
        }
        // An idle task's last watermark goes before the news, and a woken one's first after it.
        let is_settled = self.advances.is_empty() && guest.host().is_empty();
        if self.is_idle != self.valve.is_idle() && (self.is_idle || is_settled) {
            self.set_idle(!self.is_idle, guest).await?;
        }
        Ok(())
    }

    async fn set_idle(&mut self, is_idle: bool, guest: &mut Guest) -> Result<(), Failure> {
        if is_idle {
            self.flush(guest).await?;
        }
        self.is_idle = is_idle;
        guest.host().outputs.signal(if is_idle { Signal::Idle } else { Signal::Active });
        Ok(())
    }

    fn alarm_ms(&self, guest: &mut Guest) -> Option<i64> {
        let earliest = guest.host().stream().state.earliest_timer(Clock::Processing)?;
        Some(earliest.max(self.told_ms.saturating_add(1)))
    }

    async fn advance(&mut self, clock: Clock, time: i64, guest: &mut Guest) -> Result<(), Failure> {
        if clock == Clock::Event {
            guest.host().stream().watermark = Some(time);
        }
        self.may_fire = false;
        self.unflushed_since.get_or_insert_with(Instant::now);
        if !guest.advance(clock, time).await? {
            self.advances.pop_front();
            // The end of a channel says the rest, and leaves the consumer's clock to its other inputs.
            if clock == Clock::Event && !self.is_ending {
                guest.host().outputs.outlets().for_each(|outlet| outlet.set_watermark(time));
            }
        }
        Ok(())
    }

    async fn flush(&mut self, guest: &mut Guest) -> Result<(), Failure> {
        self.unflushed_since = None;
        guest.flush(false).await?;
        guest.host().outputs.outlets().for_each(|outlet| outlet.flush());
        Ok(())
    }

    /// The source and the channels take turns. Returns whether either had anything.
    async fn read(&mut self, guest: &mut Guest) -> Result<bool, Failure> {
        self.source_goes_first ^= true;
        for from_source in [self.source_goes_first, !self.source_goes_first] {
            if !from_source {
                let polled = self.poll_gate(&mut Context::from_waker(Waker::noop()));
                if let Poll::Ready(arrival) = polled {
                    return self.receive(arrival, guest).await.map(|()| true);
                }
            } else if let Some(splits) = &mut self.splits
                && !guest.host().is_shut_down()
                && splits.read(guest).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn poll_gate(&mut self, context: &mut Context<'_>) -> Poll<Arrival> {
        let aligner = &self.keeper.aligner;
        // A barrier may be behind the records of a channel that is ahead.
        let drift_ms = self.max_drift_ms.filter(|_| !aligner.has_begun());
        let is_ahead = |inlet| drift_ms.is_some_and(|ms| self.valve.is_ahead(inlet, ms));
        self.gate.poll(context, |inlet| aligner.is_open(inlet) && !is_ahead(inlet))
    }

    async fn wait(&mut self, guest: &mut Guest, mailbox: &mut Mailbox) -> Result<(), Failure> {
        let timer = self.alarm_ms(guest).map(|at_ms| {
            let left_ms = at_ms.saturating_sub(processing_time()).clamp(0, LONGEST_ALARM_MS);
            Instant::now() + Duration::from_millis(left_ms as u64)
        });
        let splits = self.splits.as_ref().filter(|_| !guest.host().is_shut_down());
        let wakes_at = timer.into_iter().chain(splits.and_then(Splits::wakes_at)).min();
        let woken = mailbox.poll_input(|context| {
            if self.splits.as_mut().is_some_and(|splits| splits.poll_woken(context).is_ready()) {
                return Poll::Ready(None);
            }
            if let Some(at) = wakes_at {
                self.alarm.as_mut().reset(at);
                if self.alarm.as_mut().poll(context).is_ready() {
                    return Poll::Ready(None);
                }
            }
            self.poll_gate(context).map(Some)
        });
        let Some(Some(arrival)) = woken else { return Ok(()) };
        self.unflushed_since = Some(Instant::now());
        self.receive(arrival, guest).await
    }

    async fn receive(
        &mut self,
        Arrival { inlet, port, item }: Arrival,
        guest: &mut Guest,
    ) -> Result<(), Failure> {
        match item {
            Item::Records(parcel) => return Ports::process_parcel(guest, port, &parcel).await,
            Item::Signal(Signal::Watermark(time)) => self.valve.advance(inlet, time),
            Item::Signal(Signal::Idle) => self.valve.set_idle(inlet, true),
            Item::Signal(Signal::Active) => self.valve.set_idle(inlet, false),
            Item::Signal(Signal::Barrier(barrier)) => self.keeper.aligner.arrive(inlet, barrier),
            Item::Signal(Signal::End) => {
                self.valve.end(inlet);
                self.keeper.aligner.end();
                if self.gate.port_has_ended(port) {
                    self.end_input(port, guest).await?;
                }
            }
        }
        Ok(())
    }

    /// Once only, though a restored task's producers end again.
    async fn end_input(&mut self, port: u32, guest: &mut Guest) -> Result<(), Failure> {
        let name = guest.host().inputs()[port as usize].name.clone();
        if self.keeper.ended_inputs.insert(name) {
            Ports::end_input(guest, port).await
        } else {
            Ok(())
        }
    }

    pub(super) fn fraction(&self) -> f32 {
        self.splits.as_ref().map_or(0.0, Splits::fraction)
    }

    pub(super) fn holder(&self) -> Option<heddle_proto::status::Holder> {
        self.splits.as_ref()?.holder()
    }

    pub(super) fn lag(&self) -> Option<u64> {
        self.splits.as_ref()?.lag()
    }

    pub(super) fn gate(&mut self) -> &mut Gate {
        &mut self.gate
    }

    /// After the guest has closed.
    pub(super) async fn last_snapshot(
        &mut self,
        metrics: Metrics,
        ports: &mut Ports,
    ) -> Result<Box<TaskSnapshot>, Failure> {
        self.keeper.take_last(self.splits.as_mut(), metrics, ports).await
    }
}
