//! Adds up the cloth woven in one hall, from a table of looms and one log file for each loom.
//!
//! Which logs matter is known only once the table has been read. So the first vertex sends the
//! hall's looms as events, and the initializer of the second skips every other file. A manager then
//! fits the last vertex to what was read.

use heddle::{Combiner, Edge, FromTask, Result, Source, Split, Task, Vertex, text};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64};

heddle::plugin! { map pick, initializer picked_logs, map metres, manager paced }

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    hall: String,
}

impl FromTask for Wanted {
    fn from_task(_: &Task) -> Result<Self> {
        heddle::config()
    }
}

/// Sends the loom of each `LOOM,HALL` line that is in the hall.
fn pick(line: &[u8], wanted: &mut Wanted) -> Result {
    if line.trim_ascii().is_empty() {
        return Ok(());
    }
    let [loom, hall] = text::fields(line, b',')?.map(<[u8]>::trim_ascii);
    if hall == wanted.hall.as_bytes() {
        heddle::send_event(str::from_utf8(loom)?)?;
    }
    Ok(())
}

/// Makes a task of each `LOOM.log` that was picked. Other files are never opened.
fn picked_logs(source: &mut Source) -> Result {
    let events = source.events();
    let looms: BTreeSet<&str> = events.iter().map(|event| event.value()).collect::<Result<_>>()?;
    let mut files = source.storage().list("")?;
    let all = files.len();
    files.retain(|file| file.name().strip_suffix(".log").is_some_and(|loom| looms.contains(loom)));
    heddle::info!("reading {} of {all} files", files.len());
    for file in &files {
        source.add_task([Split::file(file)]);
    }
    Ok(())
}

fn metres(line: &[u8], totals: &mut Combiner<u64>) -> Result {
    let line = line.trim_ascii();
    if !line.is_empty() {
        let [cloth, metres] = text::fields(line, b' ')?;
        totals.add(cloth, text::parse_u64(metres.trim_ascii())?);
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pace {
    task_bytes: NonZeroU64,
    at_once: NonZeroU32,
}

/// Waits for all the input, gives each task about `task_bytes` of it, and runs only `at_once` tasks
/// at a time, as a shared disk might need. The vertex tells it all that it needs, so it keeps no state.
fn paced(vertex: &mut Vertex, (): &mut ()) -> Result {
    let Pace { task_bytes, at_once } = heddle::config()?;
    if !vertex.edges().iter().all(Edge::is_complete) {
        return Ok(());
    }
    if vertex.is_resizable() {
        let bytes: u64 = vertex.edges().iter().map(Edge::bytes).sum();
        let tasks = bytes.div_ceil(task_bytes.get()).clamp(1, vertex.parallelism().into());
        vertex.set_parallelism(tasks.try_into()?);
    }
    vertex.release(0..vertex.succeeded().saturating_add(at_once.get()).min(vertex.parallelism()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle::testing::Harness;

    #[test]
    fn the_looms_of_the_hall_are_sent() -> Result {
        let task = Harness::new(PLUGIN).config(r#"{ "hall": "north" }"#);
        let mut task = task.lines("input", "alder, north\nbirch,south\n\n");
        task.process("pick")?;
        assert_eq!(task.sent_events::<&str>()?, ["alder"]);
        Ok(())
    }

    #[test]
    fn a_log_is_read_once_if_picked_and_otherwise_never() -> Result {
        let input = Harness::new(PLUGIN).file("alder.log", "twill 1").file("birch.log", "twill 2");
        let mut input = input.event("pick", 0, "alder").event("pick", 1, "alder");
        assert_eq!(input.initialize("picked_logs")?, [["alder.log 0..7"]]);
        Ok(())
    }

    #[test]
    fn tasks_are_sized_to_the_input_and_start_as_others_finish() -> Result {
        let vertex = Harness::new(PLUGIN).config(r#"{ "task_bytes": 100, "at_once": 2 }"#);
        let mut vertex = vertex.tasks(32).edge("read", "hash", 2);
        vertex.finish_producer("read", 150);
        vertex.manage("paced")?;
        assert!(vertex.released().is_empty());

        vertex.finish_producer("read", 200);
        vertex.manage("paced")?;
        assert_eq!((vertex.parallelism(), vertex.released()), (4, vec![0, 1]));

        vertex.finish_task();
        vertex.manage("paced")?;
        assert_eq!(vertex.released(), [0, 1, 2]);
        Ok(())
    }

    #[test]
    fn blank_lines_and_stray_spaces_in_a_log_change_nothing() -> Result {
        let mut task = Harness::new(PLUGIN).lines("input", "a 1\n  \n a  2 \n\n");
        task.process("metres")?;
        assert_eq!(task.emitted::<&str, u64>("output")?, [("a", 3)]);
        Ok(())
    }
}
