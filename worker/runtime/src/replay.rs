//! Runs a failed attempt again from its bundle, with no cluster and no input.

use crate::task::letters::{Cell, Subject};
use heddle_proto::batch::Column;
use heddle_proto::stream::Wish;
use heddle_proto::{BlobHash, Failure};
use heddle_sandbox::{
    Bundle, Emitted, Given, LogSink, Port, Processor, Replayed, Sandbox, Setting, StreamContext,
    TaskHost, Tries,
};
use heddle_state::{KeyGroups, Store};
use serde::Serialize;
use std::path::Path;
use std::pin::Pin;

/// How a replay went. It is also the `--json` output.
#[derive(Serialize)]
pub struct Replay {
    /// How many calls into the plugin the bundle holds, and how many of them returned.
    pub calls: usize,
    pub calls_returned: usize,
    /// The bundle leaves out some of the attempt's calls or answers.
    pub partial: bool,
    pub records_out: u64,
    /// It failed in the same call, with the same code and message.
    pub reproduced: bool,
    pub failure: Option<Failure>,
    pub recorded_failure: Failure,
}

/// Takes what the guest emits, and answers what the bundle does not as an empty task would.
struct Stage {
    setting: Setting,
    stream: StreamContext,
    records_out: u64,
    /// Before the last call, an async record that fails was tried again or set aside.
    is_last_call: bool,
}

/// `component` takes the place of the bundle's own. Keyed state may spill into `scratch`.
pub async fn replay(
    sandbox: &Sandbox,
    bundle: Bundle,
    component: Option<&[u8]>,
    scratch: &Path,
    log: LogSink,
) -> Result<Replay, Failure> {
    let component = component.unwrap_or(bundle.component()).to_owned();
    let plugin = sandbox.load(BlobHash::of(&component), async { Ok(&component) }).await?;
    let store = Store::new(scratch.into(), crate::DEFAULT_STATE_BYTES);
    let stream = StreamContext::new(store.fresh("", KeyGroups::of_task(0, 1, 1)));
    let (setting, recorded) = (bundle.setting.clone(), bundle.failure.clone());
    let (calls, partial) = (bundle.calls(), bundle.has_gaps);
    let stage = Stage { setting: setting.clone(), stream, records_out: 0, is_last_call: false };
    let before_last = |stage: &mut Stage| stage.is_last_call = true;
    let Replayed { mut processor, calls: calls_returned, mut failure, given } =
        Processor::replay(&plugin, bundle, (stage, log), before_last).await?;

    let mut reproduced = false;
    if let Some(failure) = &mut failure {
        sandbox.add_source_lines(failure, async |_| Ok(&component)).await;
        if let Some((given, processor)) = given.zip(processor.as_mut()) {
            accuse(&given, processor.blamed(), &setting, failure);
        }
        reproduced = calls_returned + 1 == calls
            && failure.code == recorded.code
            && is_alike(&failure.message, &recorded.message);
        let known = recorded.evidence.as_ref().and_then(|evidence| evidence.record.clone());
        // That one knows its place.
        if reproduced && known.is_some() {
            failure.evidence.get_or_insert_default().record = known;
        }
    }
    let records_out = processor.as_mut().map_or(0, |processor| processor.host().records_out);
    let recorded_failure = recorded;
    Ok(Replay {
        calls,
        calls_returned,
        partial,
        records_out,
        reproduced,
        failure,
        recorded_failure,
    })
}

/// Up to the first secret, which the recorded one names and the replayed one has as stars.
fn is_alike(replayed: &str, recorded: &str) -> bool {
    recorded.split_once("[secret ").map_or(replayed == recorded, |it| replayed.starts_with(it.0))
}

fn accuse(given: &Given, blamed: Option<usize>, setting: &Setting, failure: &mut Failure) {
    let name = |port: u32| setting.inputs.get(port as usize).map_or("", |port| &port.name);
    let among = |count| blamed.or((count == 1).then_some(0)).filter(|&index| index < count);
    let subject = match given {
        Given::Records(port, records) => {
            among(records.len()).map(|index| Subject::of(name(*port), records.view(), index))
        }
        Given::Groups(groups) => among(groups.keys.len()).map(|index| Subject {
            input: groups.sides.first().map_or("", |side| name(side.input)),
            key: Cell::of(groups.keys.view(), index),
            value: Cell::NONE,
            time: None,
        }),
    };
    subject.into_iter().for_each(|subject| subject.accuse(failure));
}

impl TaskHost for Stage {
    fn inputs(&self) -> &[Port] {
        &self.setting.inputs
    }

    fn outputs(&self) -> &[Port] {
        &self.setting.outputs
    }

    fn emit(&mut self, output: u32, emitted: Emitted<'_>) -> Result<(), Failure> {
        if output as usize >= self.setting.outputs.len() {
            return Err(crate::task::no_such_output(output as usize, self.setting.outputs.len()));
        }
        self.records_out += emitted.records.len() as u64;
        Ok(())
    }

    fn overdrawn(&mut self) -> Option<Pin<Box<dyn Future<Output = ()> + Send + '_>>> {
        None
    }

    /// The attempt did not read this far.
    fn more_values(&mut self, _: u32) -> Result<Column<'_>, Failure> {
        Ok(Column::unit(0))
    }

    fn stream(&mut self) -> &mut StreamContext {
        &mut self.stream
    }

    fn tries(&mut self) -> Option<&mut dyn Tries> {
        self.setting.is_async.then_some(self)
    }
}

impl Tries for Stage {
    fn enter(&mut self, _: u64) -> Result<(), Failure> {
        Ok(())
    }

    fn complete(&mut self, _: u64, outcome: Result<(), Failure>) -> Result<(), Failure> {
        if self.is_last_call { outcome } else { Ok(()) }
    }

    fn ask(&mut self, _: Wish) -> Result<(), Failure> {
        Ok(())
    }

    fn separate_keys(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    fn saw_time(&mut self, _: i64) -> bool {
        false
    }
}
