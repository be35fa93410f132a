//! Typed reading of TOML values, with errors that point at them.

use crate::error::{At, Problem, Span, quoted};
use crate::params::Params;
use crate::suggest::suggest;
use heddle_proto::limits::{CONFIG_BYTES, NAME_BYTES};
use heddle_proto::units::{parse_duration, parse_size};
use serde_json::Value;
use std::ops::RangeInclusive;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MOST_CONFIG_DEPTH: usize = 32;

/// One key and its value.
#[derive(Clone)]
pub(crate) struct Node<'a> {
    pub(crate) key: &'a str,
    pub(crate) key_span: Span,
    value: &'a Spanned<DeValue<'a>>,
    params: &'a Params,
}

/// A table whose keys are all known.
pub(crate) struct Table<'a> {
    owner: Node<'a>,
    entries: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    pub(crate) fn root(value: &'a Spanned<DeValue<'a>>, params: &'a Params) -> Self {
        Self { key: "", key_span: crate::error::NOWHERE, value, params }
    }

    pub(crate) fn span(&self) -> Span {
        self.value.span()
    }

    pub(crate) fn at<T>(&self, value: T) -> At<T> {
        At { value, span: self.span() }
    }

    pub(crate) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.span(), message)
    }

    pub(crate) fn key_problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.key_span.clone(), message)
    }

    /// Says that this key takes something else.
    pub(crate) fn expected(&self, wanted: &str) -> Problem {
        let found = match self.value.get_ref() {
            DeValue::String(template) => quoted(self.text().unwrap_or(template.to_string())),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(_) => "a date".into(),
            DeValue::Array(_) => "an array".into(),
            DeValue::Table(_) => "a table".into(),
        };
        self.problem(format!("{} must be {wanted}, not {found}", quoted(self.key)))
    }

    /// The key, as the name of something that the job file declares.
    pub(crate) fn name(&self) -> Result<At<String>, Problem> {
        check_name(self.key, &self.key_span)?;
        Ok(At { value: self.key.to_owned(), span: self.key_span.clone() })
    }

    /// The entries of a table with keys of the user's choice. `example` shows how to write one.
    pub(crate) fn entries(&self, example: &str) -> Result<Vec<Self>, Problem> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(self.children(table).collect()),
            _ => Err(self.expected("a table").help(format!("write it like `{example}`"))),
        }
    }

    /// The items of an array. `example` shows how to write one.
    pub(crate) fn items(&self, example: &str) -> Result<Vec<Self>, Problem> {
        match self.value.get_ref() {
            DeValue::Array(items) => {
                Ok(items.iter().map(|value| Self { value, ..self.clone() }).collect())
            }
            _ => Err(self.expected("an array").help(format!("write it like `{example}`"))),
        }
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.value.get_ref(), DeValue::String(_))
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.value.get_ref(), DeValue::Table(_))
    }

    pub(crate) fn table(&self, known: &[&str], example: &str) -> Result<Table<'a>, Problem> {
        let entries = self.entries(example)?;
        if let Some(unknown) = entries.iter().find(|entry| !known.contains(&entry.key)) {
            return Err(unknown
                .key_problem(format!("unknown key {}", quoted(unknown.key)))
                .help(suggest(unknown.key, "keys allowed here", known.iter().copied())));
        }
        Ok(Table { owner: self.clone(), entries })
    }

    fn children(&self, table: &'a DeTable<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let params = self.params;
        table.iter().map(move |(key, value)| Self {
            key: key.get_ref(),
            key_span: key.span(),
            value,
            params,
        })
    }

    /// A string, with parameters filled in.
    pub(crate) fn text(&self) -> Result<String, Problem> {
        match self.value.get_ref() {
            DeValue::String(template) => self.params.substitute(template, &self.span()),
            _ => Err(self.expected("text in quotes")),
        }
    }

    /// A parameter that is empty where it should be a whole name of this path.
    pub(crate) fn empty_name(&self) -> Result<Option<String>, Problem> {
        let template = self.value.get_ref().as_str().unwrap_or_default();
        self.params.empty_name_in(template, &self.span())
    }

    /// Whether this is a string that starts with a parameter given on the command line.
    pub(crate) fn is_from_caller(&self) -> bool {
        let template = self.value.get_ref().as_str();
        template.is_some_and(|template| self.params.starts_with_callers_value(template))
    }

    /// Parses a value of any simple type from its text, so that a parameter can stand for it.
    pub(crate) fn parse<T>(
        &self,
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Problem> {
        let text = match self.value.get_ref() {
            DeValue::String(_) => self.text()?,
            DeValue::Array(_) | DeValue::Table(_) => return Err(self.expected(wanted)),
            _ => self.json(0)?.to_string(),
        };
        parse(&text).ok_or_else(|| self.expected(wanted))
    }

    pub(crate) fn flag(&self) -> Result<bool, Problem> {
        self.parse("true or false", |text| text.parse().ok())
    }

    pub(crate) fn count(&self, range: RangeInclusive<u32>) -> Result<u32, Problem> {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse(&wanted, |text| text.parse().ok().filter(|count| range.contains(count)))
    }

    pub(crate) fn whole_number(&self) -> Result<u32, Problem> {
        self.parse("a whole number, 0 or more", |text| text.parse().ok())
    }

    pub(crate) fn number(&self) -> Result<f32, Problem> {
        self.parse("a number", |text| text.parse().ok().filter(|number: &f32| number.is_finite()))
    }

    pub(crate) fn size(&self) -> Result<u64, Problem> {
        self.parse("a size such as \"256MiB\"", |text| parse_size(text).ok())
    }

    pub(crate) fn duration_ms(&self) -> Result<u64, Problem> {
        self.parse("a duration such as \"500ms\", \"30s\" or \"5m\"", |text| {
            parse_duration(text).ok()?.as_millis().try_into().ok()
        })
    }

    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Problem> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| *name == text);
        chosen.map(|&(_, choice)| choice).ok_or_else(|| {
            let names = choices.iter().map(|(name, _)| *name);
            self.problem(format!("unknown {} {}", self.key, quoted(&text))).help(suggest(
                &text,
                "values allowed here",
                names,
            ))
        })
    }

    /// A parameter's default, which is taken as written.
    pub(crate) fn default_value(&self) -> Result<Value, Problem> {
        match self.value.get_ref() {
            DeValue::String(text) if text.replace("$${", "").contains("${") => Err(self
                .problem("a parameter's default cannot use other parameters")
                .help("join them where they are used, or write `$${` for the characters `${`")),
            DeValue::Array(_) | DeValue::Table(_) => {
                Err(self.expected("text, a number, true or false"))
            }
            _ => self.json(0),
        }
    }

    /// A table as a JSON object.
    pub(crate) fn config(&self) -> Result<String, Problem> {
        self.entries("config = { NAME = VALUE }")?;
        let json = self.json(0)?.to_string();
        if json.len() > CONFIG_BYTES {
            return Err(self
                .key_problem("this config is over 1 MiB")
                .help("put large values in side files, listed under `files`"));
        }
        Ok(json)
    }

    fn json(&self, depth: usize) -> Result<Value, Problem> {
        if depth > MOST_CONFIG_DEPTH {
            return Err(self.problem(format!("a config nests at most {MOST_CONFIG_DEPTH} deep")));
        }
        match self.value.get_ref() {
            DeValue::String(template) => self.params.substitute_typed(template, &self.span()),
            DeValue::Boolean(flag) => Ok(Value::from(*flag)),
            DeValue::Datetime(date) => Ok(Value::from(date.to_string())),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map(Value::from)
                .or_else(|_| u64::from_str_radix(number.as_str(), number.radix()).map(Value::from))
                .map_err(|_| self.problem("this number does not fit in 64 bits")),
            DeValue::Float(number) => (number.as_str().parse::<f64>().ok())
                .filter(|number| number.is_finite())
                .map(Value::from)
                .ok_or_else(|| self.expected("a finite number")),
            DeValue::Array(items) => {
                items.iter().map(|value| Self { value, ..self.clone() }.json(depth + 1)).collect()
            }
            DeValue::Table(table) => {
                self.children(table).map(|entry| Ok((entry.key, entry.json(depth + 1)?))).collect()
            }
        }
    }
}

impl<'a> Table<'a> {
    pub(crate) fn entries(&self) -> &[Node<'a>] {
        &self.entries
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// Reads a key that may be absent.
    pub(crate) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).map(read).transpose()
    }

    /// The entries of a table that may be absent.
    pub(crate) fn entries_of(&self, key: &str, example: &str) -> Result<Vec<Node<'a>>, Problem> {
        Ok(self.optional(key, |node| node.entries(example))?.unwrap_or_default())
    }

    /// Places a message at the first key that it names in backquotes, or else at the table's own.
    pub(crate) fn blame(&self, message: &str) -> Problem {
        match message.split('`').skip(1).step_by(2).find_map(|key| self.get(key)) {
            Some(named) => named.problem(message),
            None => self.owner.key_problem(message),
        }
    }

    pub(crate) fn required(&self, key: &str, example: &str) -> Result<&Node<'a>, Problem> {
        self.get(key).ok_or_else(|| {
            self.owner
                .key_problem(format!("{} has no `{key}`", quoted(self.owner.key)))
                .help(format!("add one, such as `{key} = \"{example}\"`"))
        })
    }
}

/// Names appear in references such as `PLUGIN.NAME` and `VERTEX/TASK`, so they have no punctuation.
pub(crate) fn check_name(name: &str, span: &Span) -> Result<(), Problem> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-');
    if plain && (1..=NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Problem::new(span.clone(), format!("{} cannot be a name", quoted(name)))
        .help(format!("use letters, digits, `_` and `-`, up to {NAME_BYTES} bytes")))
}

/// Checks a name that is only ever shown or looked up, and so can be any text.
pub(crate) fn check_label(label: &str, span: &Span) -> Result<(), Problem> {
    if (1..=NAME_BYTES).contains(&label.len()) && !label.contains(char::is_control) {
        return Ok(());
    }
    Err(Problem::new(span.clone(), format!("{} cannot be a name", quoted(label)))
        .help(format!("use 1 to {NAME_BYTES} bytes, without control characters")))
}
