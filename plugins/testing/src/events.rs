//! Both ends of an event.

use heddle::{Output, Processor, Raw, Record, Result, Source, Split, Task, bail, send_event};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    padding: usize,
    attempts: u32,
}

pub(crate) struct Announce {
    padding: String,
    doomed: bool,
    out: Output,
}

impl Processor for Announce {
    fn open(task: &Task) -> Result<Self> {
        let Config { padding, attempts } = heddle::config()?;
        let doomed = task.attempt() < attempts;
        Ok(Self { padding: " ".repeat(padding), doomed, out: task.output() })
    }

    fn record(&mut self, record: Record) -> Result {
        self.out.emit(record.key::<Raw>()?, record.value::<Raw>()?);
        send_event((record.value::<&str>()?, &self.padding))
    }

    fn close(&mut self) -> Result {
        if self.doomed {
            send_event(("doomed", ""))?;
            bail!("failing as asked");
        }
        Ok(())
    }
}

pub(crate) fn listen(source: &mut Source) -> Result {
    let mut splits = Vec::new();
    for event in source.events() {
        let (line, _padding): (&str, &str) = event.value()?;
        splits.push(Split::opaque("event", format!("{} {} {line}", event.vertex(), event.task())));
    }
    if !splits.is_empty() {
        source.add_task(splits);
    }
    Ok(())
}
