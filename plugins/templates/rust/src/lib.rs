//! Counts words. `job.toml` joins the two processors.

use heddle::{Combiner, Output, Processor, Record, Result, Task, Values};
use serde::Deserialize;

heddle::plugin! { processor split = Split, reduce count }

#[derive(Deserialize)]
struct Config {
    min_length: usize,
}

struct Split {
    config: Config,
    counts: Combiner<u64>,
}

impl Processor for Split {
    fn open(task: &Task) -> Result<Self> {
        Ok(Self { config: heddle::config()?, counts: task.combiner() })
    }

    fn record(&mut self, line: Record) -> Result {
        for word in line.value::<&str>()?.split_whitespace() {
            if word.chars().count() >= self.config.min_length {
                self.counts.add(word, 1);
            } else {
                heddle::count("short words", 1);
            }
        }
        Ok(())
    }
}

fn count(word: &str, counts: Values<u64>, out: &mut Output) -> Result {
    out.emit(word, counts.sum::<u64>());
    Ok(())
}

/// `cargo test` runs these natively, so a debugger works on them.
#[cfg(test)]
mod tests {
    use super::*;
    use heddle::testing::Harness;

    #[test]
    fn a_line_is_split_into_words() -> Result {
        let task = Harness::new(PLUGIN).config(r#"{ "min_length": 2 }"#);
        let mut task = task.lines("input", "a warp warp");
        task.process("split")?;
        assert_eq!(task.emitted::<&str, u64>("output")?, [("warp", 2)]);
        Ok(())
    }
}
