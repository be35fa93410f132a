//! Parameters, and their substitution for `${name}`.

use crate::error::{NOWHERE, Problem, Span, quoted};
use crate::suggest::suggest;
use serde_json::Value;
use std::cell::Cell;
use std::collections::BTreeMap;

/// All that substitution may add to one job, since a short file can repeat a long value often.
const MOST_SUBSTITUTED_BYTES: usize = 16 << 20;

#[derive(Debug, Default)]
pub(crate) struct Params {
    by_name: BTreeMap<String, Param>,
    substituted_bytes: Cell<usize>,
}

#[derive(Debug)]
struct Param {
    /// A string, number or boolean.
    value: Value,
    set_by_caller: bool,
}

impl Params {
    pub(crate) fn declare(&mut self, name: String, default: Value) {
        self.by_name.insert(name, Param { value: default, set_by_caller: false });
    }

    /// Replaces a default with text from the command line, read as the default's type.
    pub(crate) fn set(&mut self, name: &str, text: &str, declared: Span) -> Result<(), Problem> {
        let Some(param) = self.by_name.get_mut(name) else {
            let message = format!("--set names {}, which is not a parameter", quoted(name));
            return Err(Problem::new(declared, message).help(self.advice(name)));
        };
        let (value, wanted) = match &param.value {
            Value::Bool(_) => (text.parse::<bool>().ok().map(Value::from), "true or false"),
            Value::Number(number) if number.is_f64() => {
                let finite = text.parse::<f64>().ok().filter(|number| number.is_finite());
                (finite.map(Value::from), "a number")
            }
            Value::Number(_) => (text.parse::<i64>().ok().map(Value::from), "a whole number"),
            _ => (Some(Value::from(text)), "text"),
        };
        let value = value.ok_or_else(|| {
            let message = format!("--set gives {} the value {}", quoted(name), quoted(text));
            Problem::new(declared, format!("{message}, which is not {wanted}"))
                .help(format!("give {wanted}: a parameter has the type of its default"))
        })?;
        *param = Param { value, set_by_caller: true };
        Ok(())
    }

    /// Replaces each `${name}` with its value and each `$${` with `${`. Values are not searched.
    pub(crate) fn substitute(&self, template: &str, span: &Span) -> Result<String, Problem> {
        self.expand(template, span, |_, _| {})
    }

    /// A parameter that is empty where it should be a whole name of this path.
    pub(crate) fn empty_name_in(
        &self,
        template: &str,
        span: &Span,
    ) -> Result<Option<String>, Problem> {
        let mut empty = Vec::new();
        let path = self.expand(template, span, |name, at| empty.push((name.to_owned(), at)))?;
        let is_edge = |letter: Option<char>| letter.is_none_or(|letter| letter == '/');
        let mut whole_names = empty.into_iter().filter(|&(_, at)| {
            is_edge(path[..at].chars().next_back()) && is_edge(path[at..].chars().next())
        });
        Ok(whole_names.next().map(|(name, _)| name))
    }

    /// `on_empty` is given the name of each empty parameter, and its offset in the result.
    fn expand(
        &self,
        template: &str,
        span: &Span,
        mut on_empty: impl FnMut(&str, usize),
    ) -> Result<String, Problem> {
        let mut text = String::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').ok_or_else(|| {
                Problem::new(span.clone(), "`${` has no closing `}`")
                    .help("close it, or write `$${` for the characters `${`")
            })?;
            let value = self.text_of(name, span)?;
            text.extend([before, &value]);
            if value.is_empty() {
                on_empty(name, text.len());
            }
            rest = after;
        }
        Ok(text + rest)
    }

    /// Like [`substitute`](Self::substitute), but a lone `${name}` keeps its parameter's type.
    pub(crate) fn substitute_typed(&self, template: &str, span: &Span) -> Result<Value, Problem> {
        match self.leading(template) {
            Some((param, "")) if !param.value.is_string() => Ok(param.value.clone()),
            _ => self.substitute(template, span).map(Value::from),
        }
    }

    pub(crate) fn starts_with_callers_value(&self, template: &str) -> bool {
        self.leading(template).is_some_and(|(param, _)| param.set_by_caller)
    }

    /// The parameter that a template starts with, and what follows it.
    fn leading<'t>(&self, template: &'t str) -> Option<(&Param, &'t str)> {
        let (name, rest) = template.strip_prefix("${")?.split_once('}')?;
        Some((self.by_name.get(name)?, rest))
    }

    fn text_of(&self, name: &str, span: &Span) -> Result<String, Problem> {
        let param = self.by_name.get(name).ok_or_else(|| {
            Problem::new(span.clone(), format!("unknown parameter {}", quoted(name)))
                .help(self.advice(name))
        })?;
        let text = match &param.value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        self.substituted_bytes.update(|bytes| bytes + text.len());
        if self.substituted_bytes.get() > MOST_SUBSTITUTED_BYTES {
            return Err(Problem::new(NOWHERE, "parameters add over 16 MiB to the job")
                .help("put large values in side files, listed under `files`"));
        }
        Ok(text)
    }

    fn advice(&self, name: &str) -> String {
        if self.by_name.is_empty() {
            return "declare it with a default, as in `params = { NAME = \"VALUE\" }`".into();
        }
        suggest(name, "parameters", self.by_name.keys().map(String::as_str))
    }
}
