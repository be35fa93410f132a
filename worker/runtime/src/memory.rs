//! How much memory this process may use.

use crate::MIN_BUFFER_BYTES;
use std::fs;
use std::path::Path;

/// A quarter of the memory that this process may use.
pub fn default_buffer_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let installed = machine.totalram * u64::from(machine.mem_unit);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = group_limit(&groups, "/sys/fs/cgroup".as_ref()).unwrap_or(installed);
    (limit.min(installed) / 4).max(MIN_BUFFER_BYTES)
}

/// The least limit of the process's control groups and those above them, in either version.
///
/// A container may have its own group mounted as the root, which the walk up then comes to.
fn group_limit(groups: &str, mounts: &Path) -> Option<u64> {
    let own = |controller: &str| {
        let path = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|it| it == controller).then_some(path)
        });
        Path::new(path.unwrap_or_default().trim_start_matches('/')).ancestors()
    };
    let places = [("", "memory.max"), ("", "memory.high"), ("memory", "memory.limit_in_bytes")];
    let files = places.into_iter().flat_map(|(controller, file)| {
        own(controller).map(move |group| mounts.join(controller).join(group).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounts = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let file = mounts.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        group_limit(groups, mounts.path())
    }

    #[test]
    fn the_least_limit_from_its_own_group_up_to_the_root_holds() {
        let (unit, own) = ("0::/a.slice/b:c.service\n", "a.slice/b:c.service/memory.max");
        assert_eq!(limit_with(unit, &[(own, "7"), ("a.slice/d.service/memory.max", "1")]), Some(7));
        assert_eq!(limit_with(unit, &[(own, "7"), ("a.slice/memory.high", "5")]), Some(5));
        assert_eq!(limit_with(unit, &[(own, "max")]), None);
        assert_eq!(limit_with("", &[("memory.max", "3")]), Some(3));

        let older = "5:cpu,cpuacct:/other\n4:memory:/docker/1\n0::/\n";
        assert_eq!(limit_with(older, &[("memory/docker/1/memory.limit_in_bytes", "8")]), Some(8));
        assert_eq!(limit_with(older, &[("memory/memory.limit_in_bytes", "9")]), Some(9));
    }
}
