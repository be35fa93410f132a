//! Reads identity files.

use crate::error::Result;
use heddle_net::Identity;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub(crate) fn load(path: &Path) -> Result<Identity> {
    let identity = Identity::load(path)?;
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o006 != 0) {
        let path = path.display();
        crate::terminal::note(&format!(
            "warning: every user has access to {path}; run `chmod 600` on it"
        ));
    }
    Ok(identity)
}
