//! Samples where guests spend their time.

use crate::Sandbox;
use crate::explain::frame;
use heddle_proto::evidence::Frame;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use wasmtime::WasmBacktrace;

const SAMPLE_PERIOD_MS: u64 = 1;
/// Past this many, a sample with a new stack keeps only its innermost frame.
const STACKS: usize = 200_000;

/// The samples of every instance whose context has it, which must all be of one component.
#[derive(Default)]
pub struct Profile(Mutex<Samples>);

#[derive(Default)]
struct Samples {
    frames: HashMap<u32, Frame>,
    /// Offsets, innermost first.
    counts: HashMap<Vec<u32>, u64>,
}

impl Profile {
    pub(crate) fn sample(&self, trace: &WasmBacktrace) {
        let Samples { frames, counts } = &mut *self.0.lock();
        let offsets = trace.frames().iter().filter_map(|info| {
            let offset = info.module_offset()? as u32;
            frames.entry(offset).or_insert_with(|| frame(info));
            Some(offset)
        });
        let mut stack: Vec<_> = offsets.collect();
        if counts.len() >= STACKS && !counts.contains_key(&stack) {
            stack.truncate(1);
        }
        if !stack.is_empty() {
            *counts.entry(stack).or_default() += 1;
        }
    }
}

impl Sandbox {
    /// From now on [`profile`](Self::profile) gives one.
    pub fn start_profiling(&self) {
        self.0.profiles.lock().get_or_insert_default();
        self.0.tick_ms.store(SAMPLE_PERIOD_MS, Relaxed);
    }

    pub fn profile(&self, name: &str) -> Option<Arc<Profile>> {
        Some(self.0.profiles.lock().as_mut()?.entry(name.into()).or_default().clone())
    }

    /// Takes a profile's samples as folded stacks: `outer;inner COUNT` on each line.
    pub async fn take_profile(&self, name: &str, component: &[u8]) -> String {
        let samples = self.profile(name).map(|profile| std::mem::take(&mut *profile.0.lock()));
        let Samples { frames, counts } = samples.unwrap_or_default();
        let sources = self.sources(component, frames.values()).await;
        let path = |frame| {
            let inlined = sources.expand(frame).into_iter().rev();
            let is_separator = |it: char| it == ';' || it.is_control();
            Vec::from_iter(inlined.map(|it| it.function.replace(is_separator, ","))).join(";")
        };
        let paths: HashMap<_, _> = frames.iter().map(|(at, frame)| (at, path(frame))).collect();
        let mut folded = BTreeMap::<String, u64>::new();
        for (stack, count) in counts {
            let stack: Vec<_> = stack.iter().rev().map(|at| paths[at].as_str()).collect();
            *folded.entry(stack.join(";")).or_default() += count;
        }
        folded.iter().map(|(stack, count)| format!("{stack} {count}\n")).collect()
    }
}
