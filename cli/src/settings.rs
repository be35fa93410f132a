//! Gives every flag of a server a variable and a key in its config file.
//!
//! What those say is added to the command line as flags, so clap's rules hold for all three.

use crate::error::{Error, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use std::any::TypeId;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use toml::Value;

const SERVERS: [&str; 2] = ["am", "worker"];
const CONFIG: &str = "config";
const LOG_FORMAT: &str = "log-format";
/// These also take `HEDDLE_FLAG`, without the command's name.
const SHARED: [&str; 3] = ["cache", "log", LOG_FORMAT];
const MAX_FILE_BYTES: u64 = 1 << 20;

type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// A flag's values from somewhere other than the command line.
struct Setting {
    /// For messages, such as `HEDDLE_AM_LEASE`.
    source: String,
    values: Vec<OsString>,
}

/// The process's arguments, with a server's other settings added.
pub(crate) fn arguments(program: fn() -> Command) -> Result<Vec<OsString>> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if let Some(server) = server_in(&arguments, program) {
        let more = missing_flags(&server, &arguments[1..], &|name| std::env::var_os(name))?;
        // In front, where a last flag that lacks its value cannot take one of them for it.
        arguments.splice(2..2, more);
    }
    Ok(arguments)
}

/// Whether this is a server that was told to log JSON, however faulty its other settings are.
pub(crate) fn asks_for_json_log(program: fn() -> Command) -> bool {
    let arguments: Vec<_> = std::env::args_os().collect();
    let Some(server) = server_in(&arguments, program) else { return false };
    // Clap would stop at the first faulty flag.
    let given = |flag: &str| -> Option<OsString> {
        let typed = arguments.iter().enumerate().find_map(|(at, word)| {
            match word.to_str()?.strip_prefix("--")?.strip_prefix(flag)? {
                "" => arguments.get(at + 1).cloned(),
                rest => rest.strip_prefix('=').map(Into::into),
            }
        });
        typed.or_else(|| in_variable(&server, flag, &|name| std::env::var_os(name))?.values.pop())
    };
    let filed = || {
        let table = read_table(given(CONFIG)?.as_ref()).ok()?;
        let (_, format) = table.iter().find(|(key, _)| key.replace('_', "-") == LOG_FORMAT)?;
        format.as_str().map(Into::into)
    };
    given(LOG_FORMAT).or_else(filed).is_some_and(|format| format == "json")
}

fn server_in(arguments: &[OsString], program: fn() -> Command) -> Option<Command> {
    let name = arguments.get(1).filter(|name| SERVERS.iter().any(|server| name == server))?;
    program().find_subcommand(name).cloned()
}

fn missing_flags(
    server: &Command,
    typed: &[OsString],
    variables: Variables,
) -> Result<Vec<OsString>> {
    // What is left as an error here is a request for help.
    let Ok(typed) = server.clone().ignore_errors(true).try_get_matches_from(typed) else {
        return Ok(Vec::new());
    };
    let file = (typed.get_one::<PathBuf>(CONFIG).cloned())
        .or_else(|| Some(in_variable(server, CONFIG, variables)?.values.pop()?.into()));
    let mut filed = file.map(|file| in_file(server, &file)).transpose()?.unwrap_or_default();

    let mut flags = Vec::new();
    for (name, arg) in flags_of(server) {
        if typed.value_source(arg.get_id().as_str()) != Some(ValueSource::CommandLine)
            && let Some(setting) = in_variable(server, name, variables).or(filed.remove(name))
        {
            for value in &setting.values {
                flags.extend(as_flag(name, arg, value).map_err(|problem| {
                    let (source, value) = (&setting.source, value.display());
                    Error::usage(format!("invalid value '{value}' for {source}: {problem}"))
                })?);
            }
        }
    }
    Ok(flags)
}

fn flags_of(server: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    server.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)))
}

fn keys_of(server: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    flags_of(server).filter(|&(name, _)| name != CONFIG)
}

/// An empty variable counts as unset.
fn in_variable(server: &Command, flag: &str, variables: Variables) -> Option<Setting> {
    let own = format!("HEDDLE_{}_{flag}", server.get_name());
    let shared = SHARED.contains(&flag).then(|| format!("HEDDLE_{flag}"));
    [Some(own), shared].into_iter().flatten().find_map(|name| {
        let source = name.to_uppercase().replace('-', "_");
        let value = variables(&source).filter(|value| !value.is_empty())?;
        Some(Setting { source, values: vec![value] })
    })
}

fn in_file<'a>(server: &'a Command, path: &Path) -> Result<BTreeMap<&'a str, Setting>> {
    let file = path.display();
    let table = read_table(path).map_err(|problem| {
        Error::usage(format!("cannot read the config file {file}: {}", problem.trim_end()))
    })?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let source = format!("`{key}` in {file}");
        let flag = key.replace('_', "-");
        let Some((name, arg)) = keys_of(server).find(|&(name, _)| name == flag) else {
            return Err(unknown(server, &source, &flag, &value));
        };
        let texts = texts(arg, value).map_err(|rule| Error::usage(format!("{source} {rule}")))?;
        let is_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let anchor = |text: String| match path.parent() {
            Some(folder) if is_path && !text.is_empty() && !text.contains("://") => {
                folder.join(text).into()
            }
            _ => text.into(),
        };
        let setting = Setting { source, values: texts.into_iter().map(anchor).collect() };
        if let Some(Setting { source, .. }) = settings.insert(name, setting) {
            return Err(Error::usage(format!("{source} is set again as `{key}`")));
        }
    }
    Ok(settings)
}

fn read_table(path: &Path) -> std::result::Result<toml::Table, String> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is over 1 MiB".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text")?;
    text.parse().map_err(|error: toml::de::Error| error.to_string())
}

fn unknown(server: &Command, source: &str, flag: &str, value: &Value) -> Error {
    let command = format!("heddle {}", server.get_name());
    let distances = keys_of(server).map(|(name, _)| (strsim::osa_distance(flag, name), name));
    let fix = match distances.min() {
        _ if value.is_table() => "write each setting at the top of the file, in no [table]".into(),
        Some((..=2, name)) => format!("did you mean `{}`?", name.replace('-', "_")),
        _ => format!("the keys are the flags that `{command} --help` lists"),
    };
    Error::usage(format!("{source} is not a setting of `{command}`\n  fix: {fix}"))
}

fn texts(arg: &Arg, value: Value) -> std::result::Result<Vec<String>, &'static str> {
    let values = match value {
        Value::Array(values) if matches!(arg.get_action(), ArgAction::Append) => values,
        Value::Array(_) => return Err("takes one value, not a list"),
        single => vec![single],
    };
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Array(_) | Value::Table(_) => Err("takes text, a number, true or false"),
        plain => Ok(plain.to_string()),
    };
    values.into_iter().map(text).collect()
}

/// Tries the value by itself, since clap would blame a flag that the user never typed.
fn as_flag(
    name: &str,
    arg: &Arg,
    value: &OsString,
) -> std::result::Result<Option<OsString>, String> {
    let mut flag = OsString::from(format!("--{name}"));
    if !arg.get_action().takes_values() {
        return match value.to_str() {
            Some("true" | "1") => Ok(Some(flag)),
            Some("false" | "0") => Ok(None),
            _ => Err("write true or false".into()),
        };
    }
    let alone = Arg::new("value").long("value").value_parser(arg.get_value_parser().clone());
    let trial = Command::new("").no_binary_name(true);
    let trial = trial.arg(alone.value_delimiter(arg.get_value_delimiter()));
    let assign = |flag: &mut OsString| flag.extend(["=".as_ref(), value.as_os_str()]);
    let mut tried = OsString::from("--value");
    assign(&mut tried);
    trial.try_get_matches_from([tried]).map_err(|error| {
        let choices = arg.get_possible_values();
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        match error.source() {
            Some(cause) => cause.to_string(),
            None if choices.is_empty() => "it is empty, or not UTF-8 text".into(),
            None => format!("write {}", choices.join(" or ")),
        }
    })?;
    assign(&mut flag);
    Ok(Some(flag))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{CommandFactory, Parser};

    #[derive(Parser, Debug, PartialEq)]
    #[command(name = "toy")]
    struct Toy {
        #[arg(long)]
        config: Option<PathBuf>,
        #[arg(long)]
        port: u16,
        #[arg(long, requires = "port")]
        key_file: Option<PathBuf>,
        #[arg(long, value_delimiter = ',')]
        peer: Vec<String>,
        #[arg(long, default_value_t = 9)]
        level: i32,
        #[arg(long)]
        quiet: bool,
    }

    fn parse(folder: &Path, file: &str, variables: &[(&str, &str)], flags: &[&str]) -> Toy {
        let config = folder.join("toy.toml");
        std::fs::write(&config, file).unwrap();
        let mut typed = vec!["toy".into(), "--config".into(), config.into_os_string()];
        typed.extend(flags.iter().map(OsString::from));
        let variables = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.into());
        let more = missing_flags(&Toy::command(), &typed, &variables).unwrap();
        Toy { config: None, ..Toy::try_parse_from([typed, more].concat()).unwrap() }
    }

    #[test]
    fn every_kind_of_flag_is_taken_from_the_line_then_a_variable_then_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let file = "port = 1\nkey_file = 'k'\npeer = ['a', 'b']\nlevel = -1\nquiet = true";
        let toy = |port, key_file: PathBuf, peer: &[&str], level, quiet| {
            let peer = peer.iter().map(|&peer| peer.into()).collect();
            Toy { config: None, port, key_file: Some(key_file), peer, level, quiet }
        };
        let unset = [("HEDDLE_TOY_PORT", "")];
        assert_eq!(
            parse(folder, file, &unset, &[]),
            toy(1, folder.join("k"), &["a", "b"], -1, true)
        );

        let variables = [
            ("HEDDLE_TOY_PORT", "2"),
            ("HEDDLE_TOY_KEY_FILE", "v"),
            ("HEDDLE_TOY_PEER", "c,d"),
            ("HEDDLE_TOY_QUIET", "false"),
        ];
        assert_eq!(
            parse(folder, file, &variables, &[]),
            toy(2, "v".into(), &["c", "d"], -1, false)
        );

        let flags = ["--key-file", "f", "--peer", "e", "--level", "9", "--quiet"];
        assert_eq!(parse(folder, file, &variables, &flags), toy(2, "f".into(), &["e"], 9, true));
    }
}
