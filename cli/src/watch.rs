//! `heddle run --watch`: runs a job again whenever one of the files that make it is saved.

use crate::args::RunArgs;
use crate::commands::run::run_once;
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::{job, terminal};
use heddle_jobfile::{JobFile, PluginSource};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The files are few, and looking works on every file system and with every editor's way to save.
const LOOK_PERIOD: Duration = Duration::from_millis(50);

type Stamps = BTreeMap<PathBuf, (u64, SystemTime)>;

#[derive(Default)]
struct Watched {
    files: Vec<PathBuf>,
    plugin_folders: Vec<PathBuf>,
}

pub(crate) async fn watch(args: RunArgs, stop: Interrupt) -> Result {
    let (mut watched, mut own_outputs) = (Watched::default(), BTreeSet::new());
    let job_file = &args.job.file;
    let job_file = if job_file.is_dir() { job_file.join("job.toml") } else { job_file.clone() };
    loop {
        let (mut args, began) = (args.clone(), SystemTime::now());
        let job_stamp = stamps([job_file.clone()]);
        // A job file that is faulty for now leaves the other files watched.
        match job::read_file(args.job.clone(), args.commit, args.limit) {
            Ok(file) => {
                watched = Watched::of(&file);
                // An output that was absent when this watch met it holds nothing but its results.
                let outputs: Vec<_> = file.output_folders().map(PathBuf::from).collect();
                own_outputs.extend(outputs.iter().filter(|it| !it.exists()).cloned());
                args.commit.overwrite |= outputs.iter().any(|it| it.exists())
                    && outputs.iter().all(|it| own_outputs.contains(it));
            }
            Err(error) if job_stamp.is_empty() && watched.files.is_empty() => return Err(error),
            Err(_) => {}
        }
        watched.files.push(job_file.clone());
        let mut before = watched.stamps();
        before.extend(job_stamp);

        let this_run = stop.part();
        let running = async {
            if let Err(error) = run_once(args, this_run.clone()).await {
                error.report();
            }
            if !this_run.is_requested() {
                terminal::note("Waiting for a change. Press Ctrl-C to stop.");
            }
        };
        let changing = async {
            let changed = tokio::select! {
                changed = watched.change(&before, began) => Some(changed),
                () = stop.requested() => None,
            };
            this_run.request();
            changed
        };
        match tokio::join!(running, changing).1 {
            Some(file) if !stop.is_requested() => {
                terminal::note(&format!("\n{} has changed.", file.display()));
            }
            _ => return Ok(()),
        }
    }
}

impl Watched {
    fn of(file: &JobFile) -> Self {
        let mut this = Self::default();
        this.files.extend(file.side_files().map(|(_, path)| path.to_owned()));
        for (_, source) in file.plugins() {
            match source {
                PluginSource::Stock => {}
                PluginSource::Component(path) => this.files.push(path.clone()),
                PluginSource::Folder(path) => this.plugin_folders.push(path.clone()),
            }
        }
        this
    }

    fn stamps(&self) -> Stamps {
        let sources = self.plugin_folders.iter().flat_map(|it| heddle_toolchain::edited_files(it));
        stamps(sources.chain(self.files.iter().cloned()))
    }

    /// Waits until a file has changed, and all have then stood still for a moment.
    async fn change(&self, before: &Stamps, began: SystemTime) -> PathBuf {
        let mut last = before.clone();
        loop {
            tokio::time::sleep(LOOK_PERIOD).await;
            let now = self.stamps();
            // A build makes known the files of path dependencies, which are new but not changed.
            let edited = now.iter().find(|&(path, stamp)| match before.get(path) {
                Some(earlier) => earlier != stamp,
                None => stamp.1 >= began || self.is_in_source_folder(path),
            });
            let removed = || before.keys().find(|path| !path.exists());
            match edited.map(|(path, _)| path).or_else(removed) {
                Some(path) if now == last => return path.clone(),
                _ => last = now,
            }
        }
    }

    fn is_in_source_folder(&self, path: &Path) -> bool {
        self.plugin_folders.iter().any(|folder| path.starts_with(folder.join("src")))
    }
}

fn stamps(paths: impl IntoIterator<Item = PathBuf>) -> Stamps {
    let stamp = |path: PathBuf| {
        let found = path.metadata().ok()?;
        Some((path, (found.len(), found.modified().ok()?)))
    };
    paths.into_iter().filter_map(stamp).collect()
}
