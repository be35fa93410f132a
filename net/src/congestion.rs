//! Cubic with a floor under its window.
//!
//! Cubic takes every loss for congestion, so random loss shrinks its window to a few packets, too
//! few even to draw a prompt acknowledgement. The floor keeps data moving. Links inside a cluster
//! can always take that much, and persistent congestion lifts the floor until packets arrive again.

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;
use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

const FLOOR_BYTES: u64 = 256 << 10;

pub(crate) struct FlooredCubicFactory;

struct FlooredCubic {
    cubic: Box<dyn Controller>,
    is_choked: bool,
}

impl ControllerFactory for FlooredCubicFactory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut config = CubicConfig::default();
        config.initial_window(FLOOR_BYTES);
        Box::new(FlooredCubic { cubic: Arc::new(config).build(now, mtu), is_choked: false })
    }
}

impl Controller for FlooredCubic {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.is_choked = false;
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.is_choked |= persistent;
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window().max(if self.is_choked { 0 } else { FLOOR_BYTES })
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), is_choked: self.is_choked })
    }

    fn initial_window(&self) -> u64 {
        FLOOR_BYTES
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn only_persistent_congestion_takes_the_window_below_the_floor() {
        let start = Instant::now();
        let mut controller = Arc::new(FlooredCubicFactory).build(start, 1200);
        for (round, is_persistent) in (1..).zip([false; 50].into_iter().chain([true])) {
            let now = start + Duration::from_millis(round);
            controller.on_congestion_event(now, now, is_persistent, 1200);
            assert_eq!(controller.window() < FLOOR_BYTES, is_persistent, "round {round}");
        }
    }
}
