//! The processors that take one record at a time: `pass`, `filter` and `key`.

use crate::csv;
use heddle::{Error, FromTask, Output, Raw, Result, Task, text};
use memchr::memmem::Finder;
use serde::Deserialize;
use std::borrow::Cow;
use std::num::NonZeroUsize;

pub(crate) struct Pass(Output);

impl FromTask for Pass {
    const STREAMS: bool = true;

    fn from_task(task: &Task) -> Result<Self> {
        crate::refuse_config()?;
        Ok(Self(task.output()))
    }
}

pub(crate) fn pass(key: Raw, value: Raw, Pass(out): &mut Pass) -> Result {
    out.emit(key, value);
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilterConfig {
    contains: Option<String>,
    prefix: Option<String>,
    suffix: Option<String>,
    #[serde(default)]
    invert: bool,
    #[serde(default)]
    on: Part,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Part {
    Key,
    #[default]
    Value,
}

pub(crate) struct Filter {
    config: FilterConfig,
    contains: Option<Finder<'static>>,
    out: Output,
}

impl FromTask for Filter {
    const STREAMS: bool = true;

    fn from_task(task: &Task) -> Result<Self> {
        let config: FilterConfig = heddle::config()?;
        if config.contains.is_none() && config.prefix.is_none() && config.suffix.is_none() {
            return Err(Error::fatal(
                "`filter` needs `contains`, `prefix` or `suffix` in its `config`",
            ));
        }
        let contains = config.contains.as_ref().map(|text| Finder::new(text).into_owned());
        Ok(Self { config, contains, out: task.output() })
    }
}

pub(crate) fn filter(key: Raw, value: Raw, filter: &mut Filter) -> Result {
    let FilterConfig { prefix, suffix, invert, on, .. } = &filter.config;
    let text: &[u8] = match on {
        Part::Key => key.decode()?,
        Part::Value => value.decode()?,
    };
    let matches = prefix.as_ref().is_none_or(|prefix| text.starts_with(prefix.as_bytes()))
        && suffix.as_ref().is_none_or(|suffix| text.ends_with(suffix.as_bytes()))
        && filter.contains.as_ref().is_none_or(|finder| finder.find(text).is_some());
    if matches != *invert {
        filter.out.emit(key, value);
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyConfig {
    /// Fields count from 1. Without one, the whole line is taken.
    field: Option<NonZeroUsize>,
    value: Option<NonZeroUsize>,
    /// Without one, fields are divided by runs of whitespace.
    separator: Option<char>,
    /// Whether a field can be in double quotes. By default it can, unless tabs or spaces divide them.
    quotes: Option<bool>,
}

pub(crate) struct Key {
    config: KeyConfig,
    separator: Option<u8>,
    quotes: bool,
    out: Output,
}

impl FromTask for Key {
    const STREAMS: bool = true;

    fn from_task(task: &Task) -> Result<Self> {
        let config: KeyConfig = heddle::config()?;
        if config.separator.is_some_and(|separator| !separator.is_ascii()) {
            return Err(Error::fatal("the `separator` of `key` must be one ASCII character"));
        }
        let separator = config.separator.map(|separator| separator as u8);
        let is_csv = separator.is_some_and(|it| it != b'"' && !it.is_ascii_whitespace());
        let quotes = config.quotes.unwrap_or(is_csv);
        if quotes && separator.is_none_or(|separator| separator == b'"') {
            return Err(Error::fatal("`quotes` needs a `separator`, other than a double quote"));
        }
        Ok(Self { config, separator, quotes, out: task.output() })
    }
}

impl Key {
    /// A row of empty fields is not blank.
    fn is_blank(&self, line: &[u8]) -> bool {
        line.iter().all(|&byte| byte.is_ascii_whitespace() && Some(byte) != self.separator)
    }

    fn pick<'a>(&self, line: &'a [u8], field: Option<NonZeroUsize>) -> Result<Cow<'a, [u8]>> {
        let Some(field) = field else { return Ok(line.into()) };
        let index = field.get() - 1;
        let found = match self.separator {
            Some(separator) if self.quotes && memchr::memchr(b'"', line).is_some() => {
                csv::field(line, separator, index)?
            }
            Some(separator) => text::split(line, separator).nth(index).map(Cow::from),
            None => text::words(line).nth(index).map(Cow::from),
        };
        found.ok_or_else(|| {
            Error::fatal(format_args!(
                "the line has no field {field}; check `separator` in `config`"
            ))
        })
    }
}

pub(crate) fn key(line: &[u8], task: &mut Key) -> Result {
    match (task.config.field, task.config.value) {
        (None, None) => task.out.emit(line, ()),
        _ if task.is_blank(line) => heddle::count("blank lines skipped", 1),
        (key, value) => {
            let (key, value) = (task.pick(line, key)?, task.pick(line, value)?);
            task.out.emit(&*key, &*value);
        }
    }
    Ok(())
}
