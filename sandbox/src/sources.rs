//! Turns the frames of compiled code into those of its source.
//!
//! A plugin's DWARF is as hostile as the rest of it, so it is read in the limited child.

use crate::Sandbox;
use heddle_proto::Failure;
use heddle_proto::evidence::Frame;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

const KEPT_FRAMES: usize = 48;
/// Including the wait for a turn.
const PATIENCE: Duration = Duration::from_secs(20);
/// How the names start of functions that only carry out a panic or a call.
const RUNTIME: [&str; 9] =
    ["core::", "std::", "alloc::", "<core::", "<std::", "<alloc::", "__rust", "rust_", "abort"];

/// For each offset, the functions that are inlined there, innermost first.
pub(crate) struct Sources(HashMap<u32, Vec<Frame>>);

impl Sources {
    pub(crate) fn expand(&self, frame: &Frame) -> Vec<Frame> {
        let mut frames = frame.offset.and_then(|at| self.0.get(&at)).cloned().unwrap_or_default();
        let outermost = frames.pop().unwrap_or_default();
        // The name section has the function's whole path, where DWARF may have only its end.
        frames.push(Frame { file: outermost.file, line: outermost.line, ..frame.clone() });
        frames
    }
}

impl Sandbox {
    /// Gives a backtrace its files and lines, where the component has them. `fetch` gets that.
    pub async fn add_source_lines<B: AsRef<[u8]>, F: Future<Output = Result<B, Failure>>>(
        &self,
        failure: &mut Failure,
        fetch: impl FnOnce(heddle_proto::BlobHash) -> F,
    ) {
        let Some(evidence) = &mut failure.evidence else { return };
        let Some(hash) = evidence.component.take() else { return };
        let finding = async {
            let component = fetch(hash).await.ok()?;
            Some(self.sources(component.as_ref(), evidence.backtrace.iter()).await)
        };
        if let Ok(Some(sources)) = tokio::time::timeout(PATIENCE, finding).await {
            evidence.backtrace =
                evidence.backtrace.iter().flat_map(|frame| sources.expand(frame)).collect();
        }
        if !evidence.backtrace.iter().all(is_runtime) {
            evidence.backtrace.retain(|frame| !is_runtime(frame));
        }
        drop_c_sdk(&mut evidence.backtrace);
        let outer = sdk_callers(&evidence.backtrace);
        evidence.backtrace.truncate(outer.unwrap_or(KEPT_FRAMES).min(KEPT_FRAMES));
    }

    /// Finds none if the component has no DWARF, or DWARF that cannot be read.
    pub(crate) async fn sources<'a>(
        &self,
        component: &[u8],
        frames: impl Iterator<Item = &'a Frame>,
    ) -> Sources {
        let offsets = Vec::from_iter(BTreeSet::from_iter(frames.filter_map(|frame| frame.offset)));
        let mut found = Vec::new();
        if memchr::memmem::find(component, b".debug_line").is_some() {
            let finding = || self.0.compiler.find_lines(component, &offsets);
            found = self.0.lanes.run(finding).await.unwrap_or_default();
        }
        Sources(offsets.into_iter().zip(found).collect())
    }
}

/// Where the frames start by which the Rust SDK calls the plugin's own code.
fn sdk_callers(frames: &[Frame]) -> Option<usize> {
    let export = frames.iter().position(|frame| frame.function.contains("heddle::exports::"))?;
    let sdk = folder(&frames[export])?;
    (0..export).rfind(|&at| folder(&frames[at]) != Some(sdk)).map(|own| own + 1)
}

/// Leaves out the C SDK's frames, on both sides of the plugin's, unless there are no others.
fn drop_c_sdk(frames: &mut Vec<Frame>) {
    let Some(export) = frames.iter().rposition(|it| it.function.starts_with("heddle__")) else {
        return;
    };
    let Some(sdk) = folder(&frames[export]) else { return };
    let own = frames[..export].iter().filter(|frame| folder(frame) != Some(sdk));
    let own: Vec<_> = own.cloned().collect();
    if !own.is_empty() {
        *frames = own;
    }
}

fn folder(frame: &Frame) -> Option<&str> {
    Some(frame.file.as_ref()?.rsplit_once('/')?.0)
}

fn is_runtime(Frame { function, file, .. }: &Frame) -> bool {
    match file {
        Some(file) if file.starts_with("/rustc/") || file.starts_with("/rust/deps/") => true,
        _ => RUNTIME.iter().any(|start| function.starts_with(start)) && file.is_none(),
    }
}
