//! Runs the core: a thread for each lane, back pressure on inputs, and a halt if it panics.

use crate::halt::Halt;
use heddle_am_core::{Core, Effect, Fact, Input, Lane, Lanes};
use heddle_proto::{Code, Failure};
use parking_lot::{Condvar, Mutex};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};
use tokio::sync::Notify;

/// Once a lane has been given this many inputs without catching up, peers wait until it has.
const MAX_BACKLOG: usize = 10_000;

pub(crate) struct Engine {
    core: Core,
    /// By [`Lane::index`].
    bells: Vec<Bell>,
    caught_up: Notify,
    draining: AtomicBool,
    halt: Arc<Halt>,
    pub(crate) latency: heddle_http::Histogram,
}

/// Wakes the thread of one lane.
#[derive(Default)]
struct Bell {
    state: Mutex<BellState>,
    sound: Condvar,
}

#[derive(Default)]
struct BellState {
    /// When it first rang since the lane last woke.
    rung: Option<Instant>,
    /// Inputs since the lane was last empty.
    backlog: usize,
}

impl Engine {
    pub(crate) fn new(halt: Arc<Halt>, recover: impl FnOnce() -> Core) -> Result<Self, Failure> {
        let core = catch_panic(recover)?;
        Ok(Self {
            bells: core.lanes().map(|_| Bell::default()).collect(),
            core,
            caught_up: Notify::new(),
            draining: AtomicBool::new(false),
            halt,
            latency: heddle_http::histogram(
                "heddle_am_dispatch_seconds",
                "From waking a lane until it has handled its turn.",
            ),
        })
    }

    pub(crate) fn lanes(&self) -> Lanes {
        self.core.lanes()
    }

    pub(crate) fn backlogs(&self) -> impl Iterator<Item = usize> {
        self.bells.iter().map(|bell| bell.state.lock().backlog)
    }

    pub(crate) fn halt(&self) -> &Halt {
        &self.halt
    }

    /// The one way to call the core, so that a panic in it always ends the AM.
    pub(crate) fn with_core<T>(&self, call: impl FnOnce(&Core) -> T) -> Result<T, Failure> {
        catch_panic(|| call(&self.core)).inspect_err(|failure| self.fail(failure.clone()))
    }

    /// For inputs that the AM's own work bounds, such as timers and journal receipts.
    pub(crate) fn push(&self, input: Input) {
        for lane in self.with_core(|core| core.push(input)).unwrap_or_default() {
            self.bells[lane.index()].ring(1);
        }
    }

    /// For inputs from peers, which must wait while the core is behind.
    pub(crate) async fn push_when_ready(&self, input: Input) {
        loop {
            let caught_up = self.caught_up.notified();
            if self.bells.iter().all(|bell| bell.state.lock().backlog < MAX_BACKLOG) {
                return self.push(input);
            }
            caught_up.await;
        }
    }

    /// The body of a lane's thread. It returns once the engine has halted.
    pub(crate) fn run_lane(&self, lane: Lane, mut carry_out: impl FnMut(Effect)) {
        let bell = &self.bells[lane.index()];
        let mut rung = None::<Instant>;
        while !self.halt.is_halted() {
            // Effects are inside the guard too: a lane that died of one would hang its jobs.
            let _halts_on_panic = self.with_core(|core| {
                let turn = core.run(lane, now_ms);
                turn.effects.into_iter().for_each(&mut carry_out);
                let mut has_more = false;
                for woken in turn.wake {
                    has_more |= woken == lane;
                    self.bells[woken.index()].ring(0);
                }
                if !has_more && std::mem::take(&mut bell.state.lock().backlog) >= MAX_BACKLOG {
                    self.caught_up.notify_waiters();
                }
                if self.draining.load(Ordering::SeqCst) && core.is_idle() {
                    self.stop();
                }
            });
            rung.inspect(|rung| self.latency.observe(rung.elapsed().as_secs_f64()));
            rung = bell.wait();
        }
    }

    /// Drops inputs from now on, and halts once the queued events have run.
    pub(crate) fn drain(&self) {
        if self.with_core(Core::drain).is_ok() {
            self.draining.store(true, Ordering::SeqCst);
            self.ring_all();
        }
    }

    /// Halts at once. The first failure stands.
    pub(crate) fn fail(&self, failure: Failure) {
        self.halt.fail(failure);
        self.ring_all();
    }

    /// After a panic, the fact that keeps the job at fault from ending the next AM too.
    pub(crate) fn quarantine(&self) -> Option<Fact> {
        self.core.quarantine()
    }

    /// Halts at once.
    pub(crate) fn stop(&self) {
        self.halt.stop();
        self.ring_all();
    }

    fn ring_all(&self) {
        self.bells.iter().for_each(|bell| bell.ring(0));
    }
}

impl Bell {
    fn ring(&self, inputs: usize) {
        let mut state = self.state.lock();
        state.rung.get_or_insert_with(Instant::now);
        state.backlog += inputs;
        drop(state);
        self.sound.notify_one();
    }

    fn wait(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        self.sound.wait_while(&mut state, |state| state.rung.is_none());
        state.rung.take()
    }
}

fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Failure::new(Code::INTERNAL, format!("the AM's core panicked: {text}"))
            .fix("this is a fault in Heddle: report it, and start the AM again")
            .fatal()
    })
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use heddle_am_core::{Config, RequestId};
    use heddle_proto::JobId;

    fn engine() -> Engine {
        let config = Config { job_lanes: 3, ..Config::default() };
        Engine::new(Arc::default(), || Core::new(config, [])).unwrap()
    }

    /// An input that is answered by exactly one effect.
    fn cancel(number: u64) -> Input {
        Input::Cancel { request: RequestId(number), job: JobId(number) }
    }

    /// Runs every lane until the engine halts.
    fn run_lanes(engine: &Engine, carry_out: impl Fn(Effect) + Sync) {
        std::thread::scope(|scope| {
            for lane in engine.lanes() {
                let carry_out = &carry_out;
                scope.spawn(move || engine.run_lane(lane, carry_out));
            }
        });
    }

    #[test]
    fn a_panic_halts_every_lane_and_is_reported() {
        let engine = engine();
        engine.push(cancel(1));
        assert_eq!(engine.halt().failure().now_or_never(), None);
        run_lanes(&engine, |_| panic!("out of {}", "order"));
        engine.halt().announce();
        let failure = engine.halt().failure().now_or_never().unwrap();
        assert_eq!(failure.message, "the AM's core panicked: out of order");
    }

    #[test]
    fn draining_runs_queued_inputs_and_drops_later_ones() {
        let engine = engine();
        (0..3_000).for_each(|number| engine.push(cancel(number)));
        engine.drain();
        engine.push(cancel(3_000));
        let effects = Mutex::new(0);
        run_lanes(&engine, |_| *effects.lock() += 1);
        assert_eq!(effects.into_inner(), 3_000);
        engine.halt().announce();
        assert_eq!(engine.halt().failure().now_or_never(), None);
    }

    #[test]
    fn peers_wait_while_a_lane_is_behind() {
        let engine = engine();
        (0..MAX_BACKLOG).for_each(|_| engine.push(cancel(1)));
        let mut waiting = Box::pin(engine.push_when_ready(cancel(1)));
        assert_eq!((&mut waiting).now_or_never(), None);
        engine.drain();
        run_lanes(&engine, drop);
        assert_eq!(waiting.now_or_never(), Some(()));
    }
}
