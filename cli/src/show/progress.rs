//! A running job on stderr: a bar for each vertex on a terminal, plain lines anywhere else.

use super::{tasks, words};
use crate::terminal::{self, BARS, escape};
use heddle_proto::status::{JobStatus, State, VertexStatus};
use indicatif::{ProgressBar, ProgressStyle};
use std::time::{Duration, Instant};

const BAR_STEPS: u64 = 1000;
const MOST_NAME_COLUMNS: usize = 24;
/// The least time between plain lines about a vertex whose state has not changed.
const LINE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) enum Progress {
    Bars(Bars),
    Lines(Lines),
}

/// One for each vertex, then one for the job.
#[derive(Default)]
pub(crate) struct Bars(Vec<ProgressBar>);

#[derive(Default)]
pub(crate) struct Lines {
    /// For each vertex, the last line about it.
    said: Vec<Option<Said>>,
    said_of_job: Option<String>,
}

struct Said {
    state: State,
    line: String,
    at: Instant,
}

impl Progress {
    pub(crate) fn new() -> Self {
        if BARS.is_hidden() { Self::Lines(Lines::default()) } else { Self::Bars(Bars::default()) }
    }

    pub(crate) fn show(&mut self, job: &JobStatus) {
        match self {
            Self::Bars(bars) => bars.show(job),
            Self::Lines(lines) => {
                lines.news(job, Instant::now()).iter().for_each(|line| terminal::note(line));
            }
        }
    }
}

impl Bars {
    fn show(&mut self, job: &JobStatus) {
        // An upgrade can change the vertices.
        let names = job.vertices.iter().map(|vertex| escape(&vertex.name)).chain([String::new()]);
        if !names.eq(self.0.iter().map(ProgressBar::prefix)) {
            *self = Self::default();
            self.add(job);
        }
        for (bar, vertex) in self.0.iter().zip(&job.vertices) {
            bar.set_position((vertex.progress * BAR_STEPS as f32) as u64);
            bar.set_message(about_vertex(vertex));
        }
        if let Some(bar) = self.0.last() {
            bar.set_message(about_job(job).unwrap_or_default());
        }
    }

    fn add(&mut self, job: &JobStatus) {
        let names = job.vertices.iter().map(|vertex| escape(&vertex.name));
        let widest = names.clone().map(|name| name.chars().count()).max().unwrap_or_default();
        let width = widest.min(MOST_NAME_COLUMNS);
        let add = |template: &str, name: String| {
            let style = ProgressStyle::with_template(template).expect("the templates are valid");
            let bar = BARS.add(ProgressBar::new(BAR_STEPS));
            bar.with_style(style.progress_chars("=> ")).with_prefix(name)
        };
        let template = format!("{{prefix:{width}!}} [{{bar:20}}] {{percent:>3}}% {{wide_msg}}");
        self.0.extend(names.map(|name| add(&template, name)));
        self.0.push(add("{wide_msg}", String::new()));
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.0.iter().for_each(ProgressBar::finish_and_clear);
    }
}

impl Lines {
    fn news(&mut self, job: &JobStatus, now: Instant) -> Vec<String> {
        let mut news = Vec::new();
        self.said.resize_with(job.vertices.len(), || None);
        for (said, vertex) in self.said.iter_mut().zip(&job.vertices) {
            let (name, percent) = (escape(&vertex.name), (vertex.progress * 100.0) as u32);
            let line = format!("{name}: {percent}%, {}", about_vertex(vertex));
            let due = match said {
                None => vertex.state != State::Initializing,
                Some(said) if said.state != vertex.state => true,
                Some(said) => said.line != line && now.duration_since(said.at) >= LINE_INTERVAL,
            };
            if due {
                news.push(line.clone());
                *said = Some(Said { state: vertex.state, line, at: now });
            }
        }
        if let Some(line) = about_job(job).filter(|line| Some(line) != self.said_of_job.as_ref()) {
            news.push(line.clone());
            self.said_of_job = Some(line);
        }
        news
    }
}

fn about_vertex(vertex: &VertexStatus) -> String {
    let mut text = vertex.state.name().to_owned();
    if vertex.parallelism.is_some() {
        let records = words::count(vertex.metrics.records_in);
        text += &format!(", {} tasks, {records} records in", tasks(vertex));
    }
    if vertex.failed_attempts > 0 {
        text += &format!(", {} failed", vertex.failed_attempts);
    }
    if vertex.speculative_attempts > 0 {
        text += &format!(", {} speculative", vertex.speculative_attempts);
    }
    text
}

fn about_job(job: &JobStatus) -> Option<String> {
    match (&job.waiting_for, job.state) {
        (Some(need), _) => Some(format!("Waiting for {}", escape(need))),
        (None, State::Restarting) => Some("Restarting".into()),
        (None, State::Committing) => Some("Committing".into()),
        (None, State::Stopping) => Some("Stopping".into()),
        (None, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use heddle_proto::JobId;

    fn job(state: State, progress: f32) -> JobStatus {
        let vertex = VertexStatus {
            input_lag_records: None,
            name: "split".into(),
            state,
            parallelism: Some(2),
            running_tasks: 0,
            succeeded_tasks: 0,
            failed_attempts: 0,
            killed_attempts: 0,
            speculative_attempts: 0,
            progress,
            started_at_ms: None,
            ended_at_ms: None,
            metrics: Default::default(),
        };
        JobStatus {
            id: JobId(1),
            name: "words".into(),
            tenant: None,
            state: State::Running,
            submitted_at_ms: 0,
            ended_at_ms: None,
            waiting_for: None,
            failure: None,
            vertices: vec![vertex],
            outputs: Vec::new(),
            priority: 0,
            version: 0,
            restarts: 0,
            entered_at_ms: Default::default(),
            causes: Vec::new(),
            blacklisted: Vec::new(),
            stream: None,
        }
    }

    #[test]
    fn bars_follow_the_vertices_of_an_upgrade() {
        let (mut bars, mut status) = (Bars::default(), job(State::Running, 0.0));
        bars.show(&status);
        let added = VertexStatus { name: "count".into(), ..status.vertices[0].clone() };
        status.vertices.insert(0, added);
        bars.show(&status);
        assert_eq!(Vec::from_iter(bars.0.iter().map(ProgressBar::prefix)), ["count", "split", ""]);
    }

    #[test]
    fn plain_lines_tell_new_states_at_once_and_progress_now_and_then() {
        let (mut lines, start) = (Lines::default(), Instant::now());
        let later = start + LINE_INTERVAL;
        let steps = [
            (State::Initializing, 0.0, start, None),
            (State::Running, 0.0, start, Some("split: 0%, running, 0/2 tasks, 0 records in")),
            (State::Running, 0.25, start, None),
            (State::Running, 0.5, later, Some("split: 50%, running, 0/2 tasks, 0 records in")),
            (State::Running, 0.5, later + LINE_INTERVAL, None),
            (State::Failed, 0.5, later, Some("split: 50%, failed, 0/2 tasks, 0 records in")),
        ];
        for (state, progress, now, expected) in steps {
            assert_eq!(lines.news(&job(state, progress), now), Vec::from_iter(expected));
        }
    }
}
