//! WASI's clocks and random numbers, by way of a tape.

use super::Tape;
use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, Rng, WasiCtxBuilder, thread_rng};

pub(crate) fn tap(wasi: &mut WasiCtxBuilder, tape: &Arc<Tape>) {
    let clock = |name| Clock { tape: tape.clone(), name, lead_ns: Cell::new(0) };
    let dice = |name| Dice { tape: tape.clone(), name, live: thread_rng() };
    let [high, low] = [dice("seed"), dice("seed")].map(|mut dice| u128::from(dice.next_u64()));
    wasi.wall_clock(clock("wall"))
        .monotonic_clock(Monotonic(clock("monotonic"), Instant::now()))
        .secure_random(dice("random"))
        .insecure_random(dice("insecure"))
        .insecure_random_seed(high << 64 | low);
}

struct Clock {
    tape: Arc<Tape>,
    name: &'static str,
    /// Of the last recorded reading over the real one, so that time goes on from there.
    lead_ns: Cell<u64>,
}

struct Monotonic(Clock, Instant);

struct Dice {
    tape: Arc<Tape>,
    name: &'static str,
    live: Box<dyn Rng + Send>,
}

impl Clock {
    fn read(&self, real: Duration) -> u64 {
        let real_ns = real.as_nanos() as u64;
        let live = || Ok::<_, Infallible>(real_ns.wrapping_add(self.lead_ns.get()));
        let Ok(now_ns) = self.tape.ask(self.name, live);
        self.lead_ns.set(now_ns.wrapping_sub(real_ns));
        now_ns
    }
}

impl HostWallClock for Clock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.read(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }
}

impl HostMonotonicClock for Monotonic {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.read(self.1.elapsed())
    }
}

impl rand_core::TryRng for Dice {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.tape.ask((self.name, 32), || Ok(self.live.next_u32()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        self.tape.ask((self.name, 64), || Ok(self.live.next_u64()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.next_u64().to_le_bytes()[..chunk.len()]);
        }
        Ok(())
    }
}
