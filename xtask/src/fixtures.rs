//! `cargo xtask fixtures`: keeps what a release has built, stored and answered, for the tests of
//! later releases. See `docs/compatibility.md`.

mod help;
mod plugins;
mod tour;

use crate::cluster::{Cluster, Host, Layout};
use crate::process::CommandExt;
use crate::project::{Profile, Project};
use crate::{files, step, wait};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FOLDER: &str = "cli/tests/fixtures";
/// The sources of the next release's folder.
const NEXT: &str = "next";
/// A store holds absolute paths. The tests put a folder of the same length in this one's place, so
/// it is long enough for any temporary folder.
const ORIGIN_BYTES: usize = 120;
/// The rest of the scratch folder is the workers' files and the logs.
const MADE: [&str; 4] = ["identities", "origin.txt", "out", "store"];
const A_THOUSAND_YEARS: [&str; 2] = ["--valid-for", "365000d"];

/// The jobs in the store, by the name of their file.
type Jobs = Vec<(&'static str, String)>;

/// Adds the folder of `binary`'s release, or else of a dev build's.
pub(crate) fn run(project: &Project, binary: Option<&str>) -> Result<()> {
    let heddle = project.given_or_built(binary, Profile::Dev)?;
    let version = Command::new(&heddle).arg("--version").read()?;
    let version = version.rsplit(' ').next().unwrap_or_default();
    let release = project.root.join(FOLDER).join(version);
    ensure!(
        !release.exists(),
        "{} exists, and a release's fixtures never change; raise the version in Cargo.toml",
        release.display()
    );

    let draft = project.target.join("fixtures/draft");
    files::recreate(&draft)?;
    copy(&project.root.join(FOLDER).join(NEXT).join("."), &draft)?;
    step("building the plugins");
    plugins::build(project, &heddle, &draft)?;
    files::write(&draft.join("flags.txt"), &help::flags(&heddle)?)?;

    // Not in the checkout, whose path would be stored.
    let name = format!("{:_<1$}", "/tmp/heddle-fixtures-", ORIGIN_BYTES - 6);
    let origin = PathBuf::from(Command::new("mktemp").args(["-d", &(name + "XXXXXX")]).read()?);
    let outcome = serve(project, &heddle, &origin, &draft);
    files::remove(&origin)?;
    outcome?;

    link_copies(&draft, "rust.wasm")?;
    link_copies(&draft, "c.wasm")?;
    require_no_local_paths(project, &draft)?;
    copy(&draft, &release)?;
    println!("{}", release.display());
    Ok(())
}

fn serve(project: &Project, heddle: &Path, origin: &Path, draft: &Path) -> Result<()> {
    copy(&draft.join("."), origin)?;
    files::write(&origin.join("origin.txt"), &format!("{}\n", origin.display()))?;
    let hosts = Host::on_loopback(&["am", "worker"])?;
    let layout = Layout {
        am_flags: &["--http", "0"],
        worker_flags: &["--slots", "8", "--host", "fixture"],
        ..Layout::plain(&hosts[..1], &hosts[1..])
    };
    let cache = project.target.join("fixtures/cache");
    let command = || {
        let mut command = project.command(heddle);
        command.current_dir(origin).env("HEDDLE_CACHE", &cache);
        command.env("HEDDLE_AM", hosts[0].listen.to_string());
        command.env("HEDDLE_IDENTITY", "identities/admin.pem");
        command
    };
    let launcher = |_: &Host| command();
    let mut cluster = Cluster::start(origin, &layout, &launcher)?;

    let mut keep = || {
        step("filling a store");
        let jobs = fill(&cluster, origin)?;
        cluster.stop()?;
        MADE.iter().try_for_each(|name| copy(&origin.join(name), draft))?;

        step("taking the tour");
        cluster.daemons_mut().try_for_each(|daemon| daemon.restart())?;
        cluster.await_workers()?;
        let answers = tour::take(&fs::read_to_string(draft.join("tour.txt"))?, &jobs, &command)?;
        fs::remove_file(draft.join("tour.txt"))?;
        let answers = answers.replace(&*cache.to_string_lossy(), "/cache");
        files::write(&draft.join("answers.jsonl"), &answers)?;
        let ids = jobs.into_iter().map(|(name, id)| (name.to_owned(), id.into()));
        let ids = serde_json::Value::Object(ids.collect());
        files::write(&draft.join("jobs.json"), &format!("{ids}\n"))
    };
    keep().map_err(|error| cluster.explain(error))
}

/// Leaves a job that succeeded, one that failed, and a tenant's suspended stream with a savepoint.
fn fill(cluster: &Cluster, origin: &Path) -> Result<Jobs> {
    let grants = ["--read", "data", "--host", "example.com", "--secret", "TOKEN", "--weight", "2"];
    cluster.add_tenant("acme", &origin.join("out"), &[&grants[..], &A_THOUSAND_YEARS].concat())?;
    let issue = ["acme", "--cluster", "identities", "--role", "read-only"];
    cluster.query("tenant issue", &[&issue[..], &A_THOUSAND_YEARS].concat())?;
    let submit = |identity: &str, name: &str| {
        cluster.client_as(identity, "submit").arg(format!("{name}.toml")).arg("--detach").read()
    };
    let reaches = |id: &str, state: &str| {
        wait::up_to(tour::PATIENCE, &format!("the job's state to be {state}"), || {
            let job = cluster.query("status", &[id])?;
            ensure!(job["ended_at_ms"].is_null() || job["state"] == state, "it ended as {job}");
            Ok((job["state"] == state).then_some(()))
        })
    };
    let ended = submit("admin", "ended")?;
    reaches(&ended, "succeeded")?;
    let failed = submit("admin", "failed")?;
    reaches(&failed, "failed")?;

    let stream = submit("acme", "stream")?;
    wait::until("every output of the stream to have something", || {
        let outputs = origin.join("out/stream");
        let texts = files::names(&outputs).into_iter().map(|name| outputs.join(name));
        let texts = texts.map(|it| files::committed_text(&it)).collect::<Result<Vec<_>>>()?;
        let job = cluster.query("status", &[&stream])?;
        let is_whole = job["outputs"].as_array().is_some_and(|all| all.len() == texts.len());
        Ok((is_whole && texts.iter().all(|text| !text.is_empty())).then_some(()))
    })?;
    cluster.query("suspend", &[&stream])?;
    cluster.client_as("acme", "savepoint create").args([stream.as_str(), "kept"]).read()?;
    Ok(vec![("ended", ended), ("failed", failed), ("stream", stream)])
}

fn copy(source: &Path, target: &Path) -> Result<()> {
    Command::new("cp").arg("-R").args([source, target]).run()
}

/// The store has a copy of a plugin for each tenant, which would be most of the folder's size.
fn link_copies(draft: &Path, name: &str) -> Result<()> {
    let plugin = fs::read(draft.join(name))?;
    for blob in files::below(&draft.join("store/blobs")) {
        if fs::read(&blob)? == plugin {
            let depth = blob.strip_prefix(draft)?.iter().count() - 1;
            fs::remove_file(&blob)?;
            std::os::unix::fs::symlink("../".repeat(depth) + name, &blob)?;
        }
    }
    Ok(())
}

fn require_no_local_paths(project: &Project, folder: &Path) -> Result<()> {
    let home = env::home_dir().context("there is no home folder")?;
    for file in files::below(folder) {
        let text = String::from_utf8_lossy(&fs::read(&file)?).into_owned();
        for path in [&project.root, &project.target, &home] {
            let path = format!("{}/", path.display());
            ensure!(!text.contains(&path), "{} holds the path {path}", file.display());
        }
    }
    Ok(())
}
