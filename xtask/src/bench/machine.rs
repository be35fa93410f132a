//! Puts the machine in the same state for every run.

use anyhow::{Result, ensure};
use std::fs::{self, File};
use std::io;
use std::mem::{size_of_val, zeroed};
use std::os::fd::AsRawFd;
use std::path::Path;

/// The peers are set to this many threads.
const CPUS: usize = 2;
const GIB: f64 = (1u64 << 30) as f64;

/// Confines this process, and all it starts from now on, to two CPUs.
pub(super) fn confine() -> Result<()> {
    // SAFETY: a `cpu_set_t` is a plain bit set. Each call gets its true size, and each index is
    // below `CPU_SETSIZE`.
    let confined = unsafe {
        let (mut allowed, mut chosen): (libc::cpu_set_t, libc::cpu_set_t) = zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed) == 0 && {
            let cpus =
                (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed));
            cpus.take(CPUS).for_each(|cpu| libc::CPU_SET(cpu, &mut chosen));
            libc::sched_setaffinity(0, size_of_val(&chosen), &chosen) == 0
        }
    };
    ensure!(confined, "cannot set the CPU affinity: {}", io::Error::last_os_error());
    Ok(())
}

pub(super) fn require_disk(folder: &Path, bytes: u64) -> Result<()> {
    let handle = File::open(folder)?;
    // SAFETY: all zeros is a valid `statvfs`, and the descriptor is open for the whole call.
    let (status, disk) = unsafe {
        let mut disk = zeroed();
        (libc::fstatvfs(handle.as_raw_fd(), &mut disk), disk)
    };
    ensure!(status == 0, "cannot measure the free disk: {}", io::Error::last_os_error());
    let (needed, free) = (bytes as f64 / GIB, disk.f_bavail as f64 * disk.f_frsize as f64 / GIB);
    ensure!(
        needed <= free,
        "this needs about {needed:.1} GiB in {}, and {free:.1} GiB is free; \
         lower --scale or --runs, or set HEDDLE_BENCH_DIR",
        folder.display()
    );
    Ok(())
}

/// Reads `input` into the page cache, and writes out what earlier runs left unwritten.
pub(super) fn settle(input: &Path) -> Result<()> {
    read_all(input)?;
    let handle = File::open(input)?;
    // SAFETY: the descriptor is open for the whole call.
    let status = unsafe { libc::syncfs(handle.as_raw_fd()) };
    ensure!(status == 0, "cannot sync the disk: {}", io::Error::last_os_error());
    Ok(())
}

pub(super) fn read_all(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| read_all(&entry?.path()))
    } else {
        io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(path)?), &mut io::sink())
            .map(drop)
    }
}

/// The processor and memory, for the table's caption.
pub(super) fn describe() -> Result<String> {
    let processor =
        field("/proc/cpuinfo", "model name")?.unwrap_or_else(|| "unnamed processor".into());
    let memory_gib = kib_field("/proc/meminfo", "MemTotal")? as f64 * 1024.0 / GIB;
    let cpus = std::thread::available_parallelism()?;
    Ok(format!("{cpus} CPUs ({processor}), {memory_gib:.0} GiB"))
}

/// A size from a /proc file of `NAME: N kB` lines.
pub(super) fn kib_field(file: &str, name: &str) -> Result<u64> {
    Ok(field(file, name)?.unwrap_or_default().trim_end_matches(" kB").parse()?)
}

fn field(file: &str, name: &str) -> Result<Option<String>> {
    let text = fs::read_to_string(file)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    Ok(fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned()))
}
