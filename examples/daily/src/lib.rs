//! Adds up the metres that each loom wove, from one log file a day.
//!
//! It has its own initializer, which picks days by their file names, and its own committer, which
//! adds each run to the output as a new numbered report.

use heddle::text;
use heddle::{Combiner, Committer, Destination, Entry, Error, Result, Source, Split, StagedFile};
use serde::Deserialize;

heddle::plugin! { initializer days, map metres, committer reports = Reports }

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Days {
    from: String,
    to: String,
}

/// Makes a task of each `YYYY-MM-DD.log` in the range. Other files are never opened.
fn days(source: &mut Source) -> Result {
    let Days { from, to } = heddle::config()?;
    let mut files = source.storage().list("")?;
    files.retain(|file| {
        file.name().strip_suffix(".log").is_some_and(|day| *from <= *day && *day <= *to)
    });
    if files.is_empty() {
        heddle::bail!("`{}` has no log from {from} to {to}", source.path());
    }
    for file in &files {
        source.add_task([Split::file(file)]);
    }
    Ok(())
}

fn metres(line: &[u8], totals: &mut Combiner<u64>) -> Result {
    let line = line.trim_ascii();
    if !line.is_empty() {
        let [loom, metres] = text::fields(line, b' ')?;
        totals.add(loom, text::parse_u64(metres.trim_ascii())?);
    }
    Ok(())
}

/// Publishes `report-N.tsv`, a single file with a header. Overwriting removes earlier reports.
struct Reports;

impl Committer for Reports {
    /// The new report's number. Were `commit` to choose it, a repeat would publish a second report.
    type Prepared = u32;

    fn setup(output: &Destination) -> Result {
        match output.storage().list("")?.iter().find(|entry| report_number(entry).is_none()) {
            Some(other) => Err(Error::fatal(format_args!(
                "`{}` holds `{}`, which is not a report; choose another output",
                output.path(),
                other.name()
            ))),
            None => Ok(()),
        }
    }

    fn prepare(output: &Destination, _: &[StagedFile]) -> Result<u32> {
        Ok(output.storage().list("")?.iter().filter_map(report_number).max().unwrap_or(0) + 1)
    }

    fn commit(output: &Destination, files: &[StagedFile], number: u32) -> Result {
        let (storage, report) = (output.storage(), format!("report-{number}.tsv"));
        if !storage.exists(&report)? {
            // Written out of sight and then renamed, so that readers see all of it or none.
            let draft = format!("{}/{report}", output.staging());
            storage.write(&draft, "loom\tmetres\n")?;
            for file in files {
                storage.append(&draft, storage.read(file.path())?)?;
            }
            storage.sync()?;
            storage.rename(&draft, &report)?;
            storage.sync()?;
        }
        if output.overwrite() {
            for entry in storage.list("")? {
                if report_number(&entry).is_some_and(|earlier| earlier < number) {
                    storage.remove(entry.path())?;
                }
            }
        }
        storage.remove(&output.staging())?;
        storage.write("_SUCCESS", "")
    }
}

fn report_number(entry: &Entry) -> Option<u32> {
    entry.name().strip_prefix("report-")?.strip_suffix(".tsv")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle::testing::Harness;

    #[test]
    fn only_the_chosen_days_are_read() -> Result {
        let mut input = Harness::new(PLUGIN)
            .config(r#"{ "from": "2026-03-02", "to": "2026-03-31" }"#)
            .file("2026-03-01.log", "a 1")
            .file("2026-03-02.log", "a 2");
        assert_eq!(input.initialize("days")?, [["2026-03-02.log 0..3"]]);
        Ok(())
    }

    #[test]
    fn an_interrupted_commit_still_adds_one_whole_report() -> Result {
        for changes in 0..10 {
            let mut output =
                Harness::new(PLUGIN).file("report-1.tsv", "").staged("a\t1\n").staged("b\t2\n");
            output.prepare("reports")?;
            output.interrupt_after(changes);
            output.commit("reports").ok();
            output.commit("reports")?;
            assert!(output.files().keys().eq(["_SUCCESS", "report-1.tsv", "report-2.tsv"]));
            assert_eq!(output.files()["report-2.tsv"], b"loom\tmetres\na\t1\nb\t2\n");
        }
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
