//! What is wrong with a job file, and how that is shown.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use heddle_proto::{Code, Failure};
use std::fmt;

/// Byte offsets in the job file. An empty range at 0 is nowhere.
pub(crate) type Span = std::ops::Range<usize>;

pub(crate) const NOWHERE: Span = 0..0;

/// A value with the place in the job file that it came from.
#[derive(Clone, Debug)]
pub(crate) struct At<T> {
    pub(crate) value: T,
    pub(crate) span: Span,
}

/// An [`Error`] whose span has not been looked up yet.
#[derive(Debug)]
pub(crate) struct Problem {
    code: Code,
    message: String,
    help: Option<String>,
    pub(crate) span: Span,
}

/// Why a job file was refused. It displays as several lines, which quote the file.
#[derive(Debug)]
pub struct Error {
    problem: Problem,
    excerpt: Option<Box<Excerpt>>,
}

/// The line of the job file that an error points at.
#[derive(Debug)]
pub(crate) struct Excerpt {
    pub(crate) path: String,
    pub(crate) number: usize,
    pub(crate) line: String,
    pub(crate) marked: Span,
}

impl<T> At<T> {
    pub(crate) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.span.clone(), message)
    }
}

impl Problem {
    pub(crate) fn new(span: Span, message: impl Into<String>) -> Self {
        Self { code: Code::BAD_JOB, message: message.into(), help: None, span }
    }

    pub(crate) fn from_failure(failure: Failure, span: Option<Span>) -> Self {
        let Failure { code, message, fix, .. } = failure;
        Self { code, message, help: fix, span: span.unwrap_or(NOWHERE) }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn shown_at(self, excerpt: Option<Excerpt>) -> Error {
        Error { problem: self, excerpt: excerpt.map(Box::new) }
    }
}

impl Error {
    /// The line that is at fault, counting from 1.
    pub fn line(&self) -> Option<usize> {
        self.excerpt.as_ref().map(|excerpt| excerpt.number)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { code, message, help, .. } = &self.problem;
        // The rest of a long message, such as a compiler's report, reads best unindented.
        let (title, details) = message.split_once('\n').unwrap_or((message, ""));
        let snippet = self.excerpt.as_ref().map(|excerpt| {
            Snippet::source(&excerpt.line)
                .path(&excerpt.path)
                .line_start(excerpt.number)
                .annotation(AnnotationKind::Primary.span(excerpt.marked.clone()))
        });
        let report = Group::with_title(Level::ERROR.primary_title(format!("{code}: {title}")))
            .elements(snippet)
            .elements(help.iter().map(|help| Level::HELP.with_name("fix").message(help)));
        f.write_str(Renderer::plain().render(&[report]).trim_end())?;
        if details.is_empty() { Ok(()) } else { write!(f, "\n{}", details.trim_end()) }
    }
}

impl std::error::Error for Error {}

/// Users' text for a message: in backquotes, on one line, and not too long.
pub(crate) fn quoted(text: impl fmt::Display) -> String {
    const MOST_CHARS: usize = 300;
    let mut quoted = String::from("`");
    for (count, character) in text.to_string().chars().enumerate() {
        if count == MOST_CHARS {
            quoted.push_str("...");
            break;
        } else if character.is_control() {
            quoted.extend(character.escape_default());
        } else {
            quoted.push(character);
        }
    }
    quoted + "`"
}
