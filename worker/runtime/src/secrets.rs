//! Finds the values of a job's secrets on this worker.

use heddle_proto::plan::JobPlan;
use heddle_proto::{Code, Failure};
use heddle_sandbox::Secrets;
use std::io::{ErrorKind, Read};
use std::path::Path;

const VARIABLE_PREFIX: &str = "HEDDLE_SECRET_";
const SECRET_BYTES: usize = 64 << 10;

pub(crate) fn resolve(plan: &JobPlan, folder: Option<&Path>) -> Result<Secrets, Failure> {
    let mut secrets = Secrets::default();
    for name in plan.all_secrets() {
        let value = look_up(name, folder).map_err(|problem| {
            Failure::new(Code::SECRET, format!("the secret {name} {problem}")).fix(format!(
                "give each worker, or `heddle run`, the variable {VARIABLE_PREFIX}{name}, \
                 or a file {name} in its `--secrets` folder"
            ))
        })?;
        secrets.add(name, value, plan.secrets.contains(name));
    }
    Ok(secrets)
}

fn look_up(name: &str, folder: Option<&Path>) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = folder.map(|folder| {
        std::fs::File::open(folder.join(name))?
            .take(SECRET_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    match read {
        Some(Ok(_)) => {}
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            return Err(format!("cannot be read: {error}"));
        }
        _ => {
            let value = std::env::var_os(format!("{VARIABLE_PREFIX}{name}"));
            bytes = value.ok_or("is not set on this worker")?.into_encoded_bytes();
        }
    }
    if bytes.len() > SECRET_BYTES {
        return Err("is over 64 KiB".into());
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("is not UTF-8 text")?;
    // Editors add these.
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']) {
        "" => Err("is empty".into()),
        value => Ok(value.into()),
    }
}
