use crate::{Entry, Reach, Reserved, Root, S3Settings};
use heddle_proto::Code;
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

struct Site(tempfile::TempDir);

impl Site {
    fn with(files: &[&str]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        for file in files {
            fs::create_dir_all(site.path(file).parent().unwrap()).unwrap();
            fs::write(site.path(file), file).unwrap();
        }
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().trim_end_matches('/').into()
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(name)).unwrap();
    }

    fn tenant(&self, read: &[&str], write: &[&str]) -> Reach {
        let mut reserved = Reserved::default();
        reserved.add(self.path("cluster/store"));
        reserved.add_keys(self.path("cluster/worker.pem"));
        let [read, write] = [read, write].map(|it| it.iter().map(|name| self.text(name)).collect());
        Reach::new(read, write, true, Some(Arc::new(reserved)), || {
            S3Settings::from_variables(|_| None)
        })
    }

    fn input(&self, name: &str) -> Root {
        self.tenant(&[name], &[]).input(&self.text(name)).unwrap()
    }

    fn output(&self, name: &str) -> Root {
        self.tenant(&[], &[name]).output(&self.text(name), Code::OUTPUT).unwrap()
    }
}

fn contents(root: &Root, path: &str) -> Result<String, Code> {
    let file = root.open(path, "").map_err(|failure| failure.code)?.unwrap();
    Ok(String::from_utf8(file.read(0..u64::MAX).unwrap().into()).unwrap())
}

#[test]
fn the_folder_of_a_column_is_listed_though_it_starts_like_a_marker() {
    let site = Site::with(&["in/_day=mon/a", "in/_SUCCESS", "in/_temporary/a", "in/.day=mon/a"]);
    let listed = site.input("in").list("", false).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.name)), ["_day=mon"]);
}

#[test]
fn no_path_leads_out_of_the_root_and_an_input_cannot_be_written() {
    let site = Site::with(&[]);
    let root = site.output("root");
    for path in ["../x", "a/../../x", "./x", "a//x", &site.text("x")] {
        assert!(root.write(path, b"").is_err() && root.stat(path).is_err(), "{path}");
    }
    assert!(root.remove("").is_err());
    assert!(site.input("").write("x", b"").is_err());
    assert_eq!(site.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_root_must_lie_in_a_grant_once_its_links_are_followed() {
    let site = Site::with(&["acme/in/a", "acme-2/a", "other/a"]);
    site.link("acme/away", "../other");
    site.link("acme/near", "in");
    let reach = site.tenant(&["acme"], &[]);
    for path in ["acme-2", "acme/../other", "acme/away", "acme/away/new", ""] {
        assert_eq!(reach.input(&site.text(path)).err().unwrap().code, Code::NOT_GRANTED, "{path}");
    }
    for path in ["acme/near", "other/../acme/in"] {
        assert_eq!(contents(&reach.input(&site.text(path)).unwrap(), "a").unwrap(), "acme/in/a");
    }
    assert!(reach.output(&site.text("acme/out"), Code::OUTPUT).is_err());
}

#[test]
fn a_link_in_an_input_leads_only_to_what_is_granted_and_tells_nothing_of_the_rest() {
    let site = Site::with(&["in/a", "shared/b", "other/c"]);
    site.link("in/relative", "a");
    site.link("in/absolute", site.path("shared/b"));
    site.link("in/outside", "../other/c");
    site.link("in/nothing", "../other/d");
    site.link("in/folder", "../other");
    let root = site.tenant(&["in", "shared"], &[]).input(&site.text("in")).unwrap();
    assert_eq!(contents(&root, "relative").unwrap(), "in/a");
    assert_eq!(contents(&root, "absolute").unwrap(), "shared/b");
    let refusals = ["outside", "nothing", "folder/c", "folder/d"]
        .map(|path| root.open(path, "").err().unwrap().message.replace(&root.whole(path), ""));
    assert!(refusals.iter().all(|it| *it == refusals[0]), "{refusals:?}");
    assert!(root.list("folder", true).is_err());
    let sizes = root.list("", false).unwrap().into_iter().map(|entry| entry.size);
    assert_eq!(Vec::from_iter(sizes), [4, 8, 0, 0, 0, 4]);
}

#[test]
fn a_link_that_takes_a_folders_place_later_is_not_followed() {
    let site = Site::with(&["acme/in/a", "acme/out/a", "other/a"]);
    let reach = site.tenant(&["acme"], &["acme/out"]);
    let input = reach.input(&site.text("acme/in")).unwrap();
    let output = reach.output(&site.text("acme/out"), Code::OUTPUT).unwrap();
    for folder in ["acme/in", "acme/out"] {
        fs::remove_dir_all(site.path(folder)).unwrap();
        site.link(folder, "../other");
    }
    assert_eq!(contents(&input, "a"), Err(Code::NOT_GRANTED));
    assert!(output.write("a", b"").is_err() && output.remove("a").is_err());
    // The link is inside another grant, so it does not move this one.
    assert!(reach.output(&site.text("acme/out"), Code::OUTPUT).is_err());
    assert_eq!(fs::read(site.path("other/a")).unwrap(), b"other/a");
}

#[test]
fn the_grant_of_one_file_gives_none_of_its_neighbours() {
    let site = Site::with(&["in/a", "in/b"]);
    let root = site.tenant(&["in/a"], &[]).folder_of(&site.text("in/a")).unwrap();
    assert_eq!(contents(&root, "a").unwrap(), "in/a");
    assert_eq!(contents(&root, "b"), Err(Code::NOT_GRANTED));
    assert!(root.stat("").unwrap().unwrap().is_folder && root.list("", false).is_err());
}

#[test]
fn what_is_reserved_is_out_of_reach_under_any_grant() {
    let kept = ["cluster/store/journal", "cluster/worker.pem", "cluster/ca.key"];
    let site = Site::with(&[&kept[..], &["cluster/notes", "data/a.pem"]].concat());
    site.link("data/key", "../cluster/ca.key");
    let (input, output) = (site.input(""), site.output(""));
    for path in kept {
        assert_eq!(
            [&input, &output].map(|it| contents(it, path)),
            [0; 2].map(|_| Err(Code::NOT_GRANTED))
        );
        let moves = [(path, "moved"), ("data/a.pem", path)].map(|(a, b)| [(a.into(), b.into())]);
        assert!(moves.iter().all(|it| output.rename_all(it).is_err()), "{path}");
        assert!(output.write(path, b"").is_err() && output.append(path, b"x").is_err());
        assert!(output.remove(path).is_err());
    }
    assert_eq!(contents(&input, "data/key"), Err(Code::NOT_GRANTED));
    assert!(output.remove("cluster").is_err() && output.create("cluster/new.pem").is_err());
    assert!(input.list("cluster/store", true).is_err());
    assert!(contents(&input, "cluster/notes").is_ok() && contents(&input, "data/a.pem").is_ok());
    assert!(kept.iter().all(|path| fs::read(site.path(path)).unwrap() == path.as_bytes()));
    assert!(Reserved::default().holds(Path::new("/proc/self/environ")));
}

#[test]
fn a_link_in_an_output_is_removed_without_touching_its_target() {
    let site = Site::with(&["out/part", "out/elsewhere/kept"]);
    site.link("out/link", "elsewhere");
    let root = site.output("out");
    assert!(!root.stat("link").unwrap().unwrap().is_folder);
    assert!(root.remove("link/kept").is_err() && root.open("link/kept", "").is_err());
    root.remove("link").unwrap();
    assert!(site.path("out/elsewhere/kept").exists() && !site.path("out/link").exists());
}

#[test]
fn a_tenant_makes_and_removes_no_folder_above_its_grant() {
    let site = Site::with(&[]);
    assert!(site.output("above/out").make("_staging", false).is_err());
    fs::create_dir(site.path("above")).unwrap();
    let root = site.output("above/out");
    assert_eq!(root.make("_staging", true).unwrap(), 1);
    root.remove("_staging").unwrap();
    root.unmake(9);
    assert!(site.path("above").exists() && !site.path("above/out").exists());
}

#[test]
fn an_input_that_links_back_to_itself_is_refused() {
    let site = Site::with(&["in/a"]);
    site.link("in/again", site.path("in"));
    let root = site.input("in");
    assert!(root.list("", false).unwrap()[1].is_folder);
    assert!(root.list("again", false).unwrap_err().message.contains("links back"));
}

#[test]
fn a_bad_entry_of_an_input_fails_only_when_its_path_is_used() {
    let site = Site::with(&[]);
    let path = |name: &[u8]| site.0.path().join(OsStr::from_bytes(name));
    site.link("broken", "nowhere");
    site.link("circle", "circle");
    fs::write(path(b"file\xff"), "x").unwrap();
    fs::create_dir(path(b"folder\xff")).unwrap();
    let root = site.input("");
    let listed = root.list("", false).unwrap();
    let causes = ["leads nowhere", "leads nowhere", "not UTF-8", "not UTF-8"];
    assert_eq!(listed.len(), causes.len());
    for (Entry { name, size, .. }, cause) in listed.iter().zip(causes) {
        let errors = [
            root.stat(name).unwrap_err(),
            root.stat(&format!("{name}/below")).unwrap_err(),
            root.list(name, false).unwrap_err(),
        ];
        assert!(*size == 0 && errors.iter().all(|it| it.message.contains(cause)), "{errors:?}");
    }
    assert!(root.stat("absent/\u{fffd}").unwrap().is_none());
    fs::write(path("file\u{fffd}".as_bytes()), "").unwrap();
    assert!(root.list("", false).unwrap_err().message.contains("not UTF-8"));
}

/// Permissions do not hold back root, but attributes do.
fn protect(folder: &Path, on: bool) {
    if rustix::process::geteuid().is_root() {
        let folder = File::open(folder).unwrap();
        let mut flags = ioctl_getflags(&folder).unwrap();
        flags.set(IFlags::IMMUTABLE, on);
        ioctl_setflags(&folder, flags).unwrap();
    } else {
        let mode = if on { 0o555 } else { 0o755 };
        fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
    }
}

#[test]
fn what_cannot_be_removed_is_found_without_removing_anything() {
    let site = Site::with(&["out/old/part"]);
    let old = site.path("out/old");
    fs::create_dir(old.join("empty")).unwrap();
    site.link("out/old/link", "empty");
    let root = site.output("out");
    let check = || {
        ["old/empty", "old/part", "old/link", "absent"].map(|it| root.check_removable(it).is_ok())
    };
    protect(&old, true);
    let while_protected = check();
    protect(&old, false);
    assert_eq!((while_protected, check()), ([false, false, false, true], [true; 4]));
    assert_eq!(old.read_dir().unwrap().count(), 3);
}

#[test]
fn folders_that_were_nested_deeper_than_a_stack_goes_are_removed() {
    let site = Site::with(&["out/tree/file", "out/kept"]);
    let (root, deep) = (site.output("out"), "d/".repeat(500));
    for _ in 0..6 {
        let moves = [("tree".into(), format!("next/{deep}tree")), ("next".into(), "tree".into())];
        root.rename_all(&moves).unwrap();
    }
    let removing = std::thread::Builder::new().stack_size(64 << 10);
    removing.spawn(move || root.remove("tree")).unwrap().join().unwrap().unwrap();
    assert!(!site.path("out/tree").exists() && site.path("out/kept").exists());
}
