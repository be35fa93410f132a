//! A temporary folder with a job in it.

use super::{Outcome, Process, one_vertex_job, raw_plugin, shared_folder, testing_plugin};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Commands run in the project's folder, and paths are relative to it.
pub(crate) struct Project {
    folder: TempDir,
    /// The commands' temporary folder.
    temporary: TempDir,
}

impl Project {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), temporary: TempDir::new().unwrap() }
    }

    /// A project whose folder's path is this long.
    pub(crate) fn of_length(bytes: usize) -> Self {
        const RANDOM: usize = 6;
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let padding = bytes.checked_sub(parent.as_os_str().len() + 1 + RANDOM);
        let prefix = "p".repeat(padding.expect("TMPDIR is too long"));
        let folder = tempfile::Builder::new().prefix(&prefix).rand_bytes(RANDOM).tempdir_in(parent);
        Self { folder: folder.unwrap(), temporary: TempDir::new().unwrap() }
    }

    /// A project with this `job.toml`; see [`job`](Self::job).
    pub(crate) fn with_job(text: &str) -> Self {
        let project = Self::new();
        project.job(text);
        project
    }

    /// A [`one_vertex_job`] whose input is the lines `warp`, `weft` and `reed`.
    pub(crate) fn sample(processor: &str, config: &str) -> Self {
        let project = Self::with_job(&one_vertex_job(processor, config));
        project.file("data/lines.txt", "warp\nweft\nreed\n");
        project
    }

    /// Writes `job.toml`. The plugins `testing` and `raw` are declared if the text refers to them.
    pub(crate) fn job(&self, text: &str) -> &Self {
        let guests: [(_, fn() -> _); 2] = [("testing", testing_plugin), ("raw", raw_plugin)];
        let used = guests.into_iter().filter(|(name, _)| text.contains(&format!("\"{name}.")));
        let declared: String =
            used.map(|(name, path)| format!("plugins.{name} = {:?}\n", path())).collect();
        self.file("job.toml", declared + text)
    }

    /// Writes a file, and any folders above it.
    pub(crate) fn file(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(path)
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_heddle"));
        command.args(args).current_dir(&self.folder);
        command.env("HEDDLE_CACHE", shared_folder().join("cache"));
        command.env("TMPDIR", self.temporary.path());
        command.env_remove("HEDDLE_AM").env_remove("HEDDLE_IDENTITY").env_remove("HEDDLE_LOG");
        command
    }

    /// Starts `heddle ARGS`.
    pub(crate) fn start(&self, args: &[&str]) -> Process {
        Process::start(&mut self.command(args))
    }

    /// Runs `heddle ARGS` to its end.
    #[track_caller]
    pub(crate) fn heddle(&self, args: &[&str]) -> Outcome {
        self.start(args).finish()
    }

    /// Runs `heddle run job.toml FLAGS` to its end.
    #[track_caller]
    pub(crate) fn run(&self, flags: &[&str]) -> Outcome {
        self.heddle(&[&["run", "job.toml"], flags].concat())
    }

    /// Every file below a folder, hidden ones too, relative to it and in name order.
    pub(crate) fn files(&self, folder: &str) -> Vec<String> {
        let mut files = Vec::new();
        list_files(&self.path(folder), "", &mut files);
        files.sort();
        files
    }

    /// The committed files of a finished output, joined in name order.
    #[track_caller]
    pub(crate) fn output_bytes(&self, folder: &str) -> Vec<u8> {
        let files = self.files(folder);
        assert!(files.iter().any(|file| file == "_SUCCESS"), "no _SUCCESS in {folder}: {files:?}");
        self.committed_bytes(folder)
    }

    fn committed_bytes(&self, folder: &str) -> Vec<u8> {
        (self.files(folder).iter())
            .filter(|file| !file.split('/').any(|name| name.starts_with(['_', '.'])))
            .flat_map(|file| fs::read(self.path(folder).join(file)).unwrap())
            .collect()
    }

    /// The lines of a finished output, in the order of its files.
    #[track_caller]
    pub(crate) fn output(&self, folder: &str) -> Vec<String> {
        let text = String::from_utf8(self.output_bytes(folder)).unwrap();
        text.split_terminator('\n').map(str::to_owned).collect()
    }

    /// The lines that a job which may still run has committed so far, sorted.
    pub(crate) fn committed(&self, folder: &str) -> Vec<String> {
        let text = String::from_utf8(self.committed_bytes(folder)).unwrap();
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    pub(crate) fn append(&self, path: &str, text: &str) {
        let mut file = fs::File::options().append(true).open(self.path(path)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub(crate) fn sorted_output(&self, folder: &str) -> Vec<String> {
        let mut lines = self.output(folder);
        lines.sort();
        lines
    }

    /// What commands have left in their temporary folder.
    pub(crate) fn leftovers(&self) -> Vec<PathBuf> {
        self.temporary.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

fn list_files(folder: &Path, prefix: &str, files: &mut Vec<String>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.path().is_dir() {
            list_files(&entry.path(), &format!("{name}/"), files);
        } else {
            files.push(name);
        }
    }
}
