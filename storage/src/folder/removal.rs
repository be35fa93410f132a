//! Removes a folder of any depth with two handles and no recursion. By moving folders into each
//! other, a plugin can nest them deeper than a thread's stack, or a process's handles, would go.

use super::{names_in, unless_missing};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;

fn enter(folder: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, Mode::empty())?)
}

/// Removes a file, a link, or a folder with all that it holds.
pub(super) fn remove_tree(start: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let identity = |folder: &OwnedFd| fs::fstat(folder).map(|found| (found.st_dev, found.st_ino));
    let (mut folder, mut names, mut above) = (start.try_clone()?, vec![name.to_owned()], vec![]);
    loop {
        if let Some(name) = names.pop() {
            match fs::unlinkat(&folder, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => {
                    let below = enter(&folder, &name)?;
                    let others = std::mem::replace(&mut names, names_in(below.try_clone()?)?);
                    above.push((identity(&folder)?, name, others));
                    folder = below;
                }
                removed => _ = unless_missing(removed)?,
            }
        } else if let Some((expected, name, others)) = above.pop() {
            (folder, names) = (enter(&folder, "..".as_ref())?, others);
            // Otherwise the way up could lead out of the grant.
            if identity(&folder)? != expected {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            fs::unlinkat(&folder, &name, AtFlags::REMOVEDIR)?;
        } else {
            return Ok(());
        }
    }
}
