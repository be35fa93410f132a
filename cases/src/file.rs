//! A file of cases, as it is written.

use heddle_proto::{Code, Failure};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::Value;

const FILE_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    /// Relative to this file.
    #[serde(default = "job_above")]
    pub job: PathBuf,
    #[serde(rename = "case")]
    pub cases: Vec<Case>,
}

/// Tables whose keys are the names of vertices.
pub(crate) type ByVertex<T> = BTreeMap<String, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// That of its file.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    #[serde(default)]
    set: BTreeMap<String, Value>,
    #[serde(default)]
    pub(crate) secrets: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) input: ByVertex<Input>,
    #[serde(default)]
    pub(crate) records: ByVertex<Vec<Record>>,
    #[serde(default, rename = "step")]
    pub(crate) steps: Vec<Step>,
    #[serde(default)]
    pub(crate) expect: ByVertex<Expected>,
    #[serde(default)]
    pub(crate) counters: ByVertex<BTreeMap<String, i64>>,
    pub(crate) error: Option<String>,
    #[serde(default)]
    pub(crate) ordered: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    #[serde(default)]
    pub input: ByVertex<Input>,
    #[serde(default)]
    pub records: ByVertex<Vec<Record>>,
    pub watermark: Option<Time>,
    #[serde(default)]
    pub expect: ByVertex<Expected>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    pub key: Option<Value>,
    pub value: Option<Value>,
    pub time: Option<Time>,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Lines(pub Vec<String>);

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum Input {
    Lines(Lines),
    File(PathBuf),
}

/// For each output that is named, or for the vertex's usual one.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Expected(pub Vec<(Option<String>, Lines)>);

/// In milliseconds since 1970.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Time(pub i64);

fn job_above() -> PathBuf {
    "../job.toml".into()
}

pub(crate) fn faulty(message: impl Into<String>) -> Failure {
    Failure::new(Code::BAD_CASE, message)
}

impl CaseFile {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let (mut text, shown) = (String::new(), path.display());
        let read =
            File::open(path).and_then(|it| it.take(FILE_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|error| faulty(format!("cannot read `{shown}`: {error}")))? as u64
            > FILE_BYTES
        {
            return Err(faulty(format!(
                "`{shown}` is over the limit of 16 MiB for a file of cases"
            )));
        }
        let mut file: Self = toml::from_str(&text).map_err(|error| {
            faulty(format!("`{shown}` is not a file of cases: {}", error.to_string().trim_end()))
        })?;
        let folder = path.with_file_name("");
        file.cases.iter_mut().for_each(|case| case.folder.clone_from(&folder));
        Ok(Self { job: folder.join(file.job), ..file })
    }
}

impl Case {
    /// The job's parameters, as `--set` would give them.
    pub fn params(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.set.iter().map(|(name, value)| (name.clone(), text(value))).collect()
    }
}

impl TryFrom<Value> for Lines {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text.lines().map(str::to_owned).collect())),
            list => list.try_into().map(Self).map_err(|_| "write a list of lines, or one text"),
        }
    }
}

impl TryFrom<Value> for Input {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match (value.get("file").and_then(Value::as_str), value.as_table()) {
            (Some(path), Some(table)) if table.len() == 1 => Ok(Self::File(path.into())),
            _ => <Lines as TryFrom<Value>>::try_from(value)
                .map(Self::Lines)
                .map_err(|_| "write a list of lines, one text, or `{ file = \"PATH\" }`"),
        }
    }
}

impl TryFrom<Value> for Expected {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let outputs: Vec<_> = match value {
            Value::Table(named) => named.into_iter().map(|(name, it)| (Some(name), it)).collect(),
            lines => vec![(None, lines)],
        };
        let read = |(name, lines)| Ok((name, <Lines as TryFrom<Value>>::try_from(lines)?));
        outputs.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl TryFrom<Value> for Time {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let ms = match value {
            Value::Integer(ms) => Some(ms),
            Value::Datetime(time) => {
                time.to_string().parse().ok().map(jiff::Timestamp::as_millisecond)
            }
            _ => None,
        };
        ms.map(Self).ok_or("write milliseconds since 1970, or a time such as 2026-03-01T12:00:00Z")
    }
}
