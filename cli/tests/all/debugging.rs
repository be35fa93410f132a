//! Failures that explain themselves, records that are set aside, replays and profiles.

mod dead_letters;
mod good_records;
mod replay;
mod reports;

use crate::support::{Project, repository};

/// `testing.PROCESSOR` as the vertex `work`, from the file `in` to `out`.
fn picky(processor: &str, settings: &str, lines: impl AsRef<[u8]>) -> Project {
    let project = Project::with_job(&format!(
        "[vertex.work]\nprocessor = \"testing.{processor}\"\ninput.path = 'in'\n\
         output.path = 'out'\n{settings}"
    ));
    project.file("in", lines);
    project
}

/// `poison.rs:LINE`, of the line of that guest which has `text` in it.
fn source_line(text: &str) -> String {
    let source = std::fs::read_to_string(repository("plugins/testing/src/poison.rs")).unwrap();
    format!("poison.rs:{}", 1 + source.lines().position(|line| line.contains(text)).unwrap())
}

fn letters(lines: Vec<String>) -> Vec<serde_json::Value> {
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}
