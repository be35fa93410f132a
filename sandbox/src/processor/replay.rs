//! Makes a bundle's calls again.

use super::Processor;
use crate::bundle::damaged;
use crate::tape::{Call, Entry};
use crate::{Bundle, Context, LogSink, Plugin, TaskHost};
use heddle_proto::Failure;
use heddle_proto::batch::{BatchBuf, Groups, Malformed, Side};
use heddle_state::Clock;

/// How far a replay got.
pub struct Replayed<H> {
    /// Absent if it did not open.
    pub processor: Option<Processor<H>>,
    /// How many calls returned.
    pub calls: usize,
    pub failure: Option<Failure>,
    /// What the last call was given.
    pub given: Option<Given>,
}

pub enum Given {
    Records(u32, BatchBuf),
    Groups(Groups),
}

impl<H: TaskHost> Processor<H> {
    /// `before_last` is called before the call that failed the attempt.
    pub async fn replay(
        plugin: &Plugin,
        bundle: Bundle,
        (host, log): (H, LogSink),
        before_last: impl Fn(&mut H),
    ) -> Result<Replayed<H>, Failure> {
        let context = Context { log, ..bundle.context() };
        let (tape, mut entries) = (context.tape.clone(), bundle.entries.into_iter());
        let Some(Entry { call: Call::Open, answers }) = entries.next() else {
            return Err(damaged());
        };
        tape.cue(answers);
        let mut replayed = Replayed { processor: None, calls: 0, failure: None, given: None };
        let processor = match Self::open(plugin, &bundle.setting.offer, context, host).await {
            Ok(processor) => replayed.processor.insert(processor),
            Err(failure) => return Ok(Replayed { failure: Some(failure), ..replayed }),
        };
        replayed.calls = 1;
        while let Some(Entry { call, answers }) = entries.next() {
            tape.cue(answers);
            if entries.len() == 0 {
                before_last(processor.host());
            }
            replayed.given = None;
            let made = processor.repeat(call, &mut replayed.given).await;
            if let Err(failure) = made.map_err(|_| damaged())? {
                replayed.failure = Some(failure);
                break;
            }
            replayed.calls += 1;
        }
        Ok(replayed)
    }

    async fn repeat(
        &mut self,
        call: Call,
        given: &mut Option<Given>,
    ) -> Result<Result<(), Failure>, Malformed> {
        Ok(match call {
            Call::Open => Err(damaged()),
            Call::Process { input, records, times } => {
                let records = records.check()?;
                let outcome = match &times[..] {
                    [] => self.process(input, records.view()).await,
                    times => self.process_at(input, records.view(), times).await,
                };
                *given = Some(Given::Records(input, records));
                outcome
            }
            Call::Groups { keys, sides } => {
                let sides = sides.into_iter().map(|(input, values, ends, unfinished)| {
                    Ok(Side { input, values: values.check()?, ends, unfinished })
                });
                let groups =
                    Groups { keys: keys.check()?, sides: sides.collect::<Result<_, _>>()? };
                let outcome = self.process_groups(&groups).await;
                *given = Some(Given::Groups(groups));
                outcome
            }
            Call::EndInput(input) => self.end_input(input).await,
            Call::Close => self.close().await,
            Call::Advance { clock, time } => match Clock::from_code(clock) {
                Ok(clock) => self.advance(clock, time).await.map(drop),
                Err(_) => Err(damaged()),
            },
            Call::Flush(state) => self.flush(state).await,
            Call::Snapshot => self.snapshot().await.map(drop),
            Call::ReadSplit { label, payload, position } => {
                let position = position.as_ref().map(|position| &position.0[..]);
                self.read_split(&label, &payload.0, position).await.map(drop)
            }
            Call::Start { input, tries, records, times } => {
                self.start(input, &tries, records.check()?.view(), &times).await
            }
            Call::Resume(tickets) => self.resume_with(&tickets).await,
            Call::Abandon(tries) => self.abandon(&tries).await,
            Call::Window => self.window().await,
        })
    }
}
