//! `heddle new` and `heddle build`.

use crate::args::{BuildArgs, NewArgs};
use crate::error::{Error, Exit, Result};
use crate::interrupt::Interrupt;
use crate::plugin::{self, KIT};
use crate::{sandbox, terminal};
use heddle_jobfile::PluginSource;
use heddle_proto::BlobHash;
use heddle_toolchain::{new_project, quoted};
use serde_json::json;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(crate) fn new(NewArgs { folder, lang }: NewArgs) -> Result {
    new_project(&folder, lang, KIT).map_err(Error::usage)?;
    let (path, language) = (quoted(&folder), lang.name());
    let mut text = format!("Made {path}, a job with a plugin in {language}.\n\n");
    if let Err(missing) = lang.check_toolchain(&folder) {
        text += &format!("It cannot be built yet, since {}.\n", missing.cause);
        text += &format!("First {}\n\n", missing.fix);
    }
    terminal::result(&format!("{text}To run it:\n  cd {path}\n  heddle run"))
}

pub(crate) async fn build(BuildArgs { folder, output, format }: BuildArgs) -> Result {
    let (name, sandbox) = (plugin::name_at(&folder), sandbox::open()?);
    let building = async {
        let source = PluginSource::Folder(folder.clone());
        let component = plugin::component(&name, &source).await.map_err(Error::usage)?;
        let described = sandbox.describe(&component).await;
        described.map_err(|failure| Error::usage(plugin::unusable(&name, failure)))?;
        Ok(component)
    };
    let component = Interrupt::listen()?.unless_requested(building).await?;
    let usual = || folder.join(format!("target/{name}.wasm"));
    let path = output.unwrap_or_else(usual);
    let path = path.strip_prefix(".").unwrap_or(&path);
    write_whole(path, &component).map_err(|error| {
        Error::new(Exit::Failed, format!("cannot write `{}`: {error}", path.display()))
    })?;
    if format.json {
        let (file, hash) = (path.to_string_lossy(), BlobHash::of(&component).to_string());
        terminal::json(&json!({ "file": file, "bytes": component.len(), "hash": hash }))
    } else {
        terminal::result(&path.to_string_lossy())
    }
}

/// A job that is being submitted meanwhile reads the old file or the new one.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path.exists() && !path.symlink_metadata()?.is_file() {
        return fs::write(path, bytes);
    }
    let folder = std::path::absolute(path)?.with_file_name("");
    fs::create_dir_all(&folder)?;
    let readable = Permissions::from_mode(0o666);
    let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    draft.write_all(bytes)?;
    Ok(draft.persist(path).map(drop)?)
}
