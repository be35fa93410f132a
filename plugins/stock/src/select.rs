//! The processors that take one record at a time: `pass`, `filter` and `key`.

use heddle::{Error, FromTask, Output, Raw, Result, Task, text};
use memchr::memmem::Finder;
use serde::Deserialize;
use std::num::NonZeroUsize;

pub(crate) fn pass(key: Raw, value: Raw, out: &mut Output) -> Result {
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
}

pub(crate) struct Key {
    config: KeyConfig,
    out: Output,
}

impl FromTask for Key {
    fn from_task(task: &Task) -> Result<Self> {
        let config: KeyConfig = heddle::config()?;
        if config.separator.is_some_and(|separator| !separator.is_ascii()) {
            return Err(Error::fatal("the `separator` of `key` must be one ASCII character"));
        }
        Ok(Self { config, out: task.output() })
    }
}

pub(crate) fn key(line: &[u8], Key { config, out }: &mut Key) -> Result {
    let pick = |field: NonZeroUsize| {
        let found = match config.separator {
            Some(separator) => text::split(line, separator as u8).nth(field.get() - 1),
            None => text::words(line).nth(field.get() - 1),
        };
        found.ok_or_else(|| {
            Error::fatal(format_args!(
                "the line has no field {field}; check `separator` in `config`"
            ))
        })
    };
    match (config.field, config.value) {
        (None, None) => out.emit(line, ()),
        _ if line.trim_ascii().is_empty() => heddle::count("blank lines skipped", 1),
        (key, value) => out.emit(key.map_or(Ok(line), pick)?, value.map_or(Ok(line), pick)?),
    }
    Ok(())
}
