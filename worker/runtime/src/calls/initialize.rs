//! Turns an input's path into a folder and a pattern, and an initializer's splits into tasks.

use super::folder::Folder;
use crate::job::Job;
use heddle_proto::control::{InputEvent, Split, TaskInput};
use heddle_proto::plan::{InputPath, PluginUse};
use heddle_proto::{Code, Failure, VertexId, limits};
use heddle_sandbox::{Event, Storage};
use heddle_storage::{Reach, Root, check_relative};
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

pub(super) async fn run(
    job: &Arc<Job>,
    reach: &Reach,
    vertex: VertexId,
    initializer: &PluginUse,
    slots: u32,
    events: &[InputEvent],
) -> Result<Vec<TaskInput>, Failure> {
    let vertex = job.plan.vertex(vertex);
    let input = vertex.input.as_ref().expect("the AM initializes only vertices with an input");
    let mut facts = vec![
        ("vertex", vertex.name.clone()),
        ("format", input.format.name().into()),
        ("slots", slots.to_string()),
        ("follow", input.source.follow.to_string()),
    ];
    facts.extend(vertex.parallelism.map(|tasks| ("tasks", tasks.to_string())));
    let mut root = None;
    if let Some(path) = &input.path {
        let (folder, pattern) = resolve(reach, path, input.source.follow)?;
        facts.extend([("path", whole(path)), ("pattern", pattern)]);
        root = Some(folder);
    }
    let source = format!("initializer of {}", vertex.name);
    let (plugin, context) = job.load(initializer, source, facts).await?;
    let storage = root.clone().map(|root| Box::new(Folder::read_only(root)) as Box<dyn Storage>);
    let events = events.iter().map(|InputEvent { vertex, task, payload }| Event {
        vertex: job.plan.vertex(*vertex).name.clone(),
        task: *task,
        payload: payload.clone(),
    });
    let events = events.collect();
    let mut tasks = plugin.initialize(&initializer.offer, context, storage, events).await?;
    make_absolute(&mut tasks, root.as_ref())?;
    let replaced = job.plan.outputs.iter().filter(|output| output.overwrite);
    let root = root.as_ref().map(|root| Path::new(root.name()));
    check_not_replaced(&tasks, root, replaced.map(|output| Path::new(&output.path)))?;
    Ok(tasks)
}

/// Into one task at most.
pub(super) fn merged(tasks: Vec<TaskInput>) -> Vec<TaskInput> {
    if tasks.len() <= 1 {
        return tasks;
    }
    let splits = tasks.iter().flat_map(|task| task.splits.iter().cloned()).collect();
    vec![TaskInput { splits, hosts: Vec::new() }]
}

fn whole(path: &InputPath) -> String {
    match path.divide() {
        (fixed, rest) if rest.is_empty() => fixed,
        (fixed, rest) => format!("{}/{rest}", fixed.trim_end_matches('/')),
    }
}

/// A path that exists is never taken for a glob.
fn resolve(reach: &Reach, path: &InputPath, is_followed: bool) -> Result<(Root, String), Failure> {
    let ((fixed, pattern), whole) = (path.divide(), whole(path));
    let root = reach.input(&fixed)?;
    match root.stat(&pattern) {
        Ok(Some(found)) if found.is_folder => Ok((reach.input(&whole)?, String::new())),
        Ok(Some(found)) => {
            if found.size == 0 {
                let fix = "save the data to a file first, since a task may need to read it again";
                root.open(&pattern, "").map_err(|failure| failure.fix(fix))?;
            }
            let name = whole.rsplit('/').next().unwrap_or_default();
            let escaped = name.chars().flat_map(|c| {
                (InputPath::GLOB.contains(&c) || matches!(c, ']' | '}' | '\\'))
                    .then_some('\\')
                    .into_iter()
                    .chain([c])
            });
            Ok((reach.folder_of(&whole)?, escaped.collect()))
        }
        _ if !pattern.is_empty() => Ok((root, pattern)),
        // A bucket has no empty folders.
        Ok(None) if is_followed && root.is_bucket() => Ok((root, pattern)),
        Ok(None) => Err(Failure::new(Code::INPUT, format!("the input {whole} does not exist"))
            .fix("check the path; workers must see it at the same place")
            .fatal()),
        Err(failure) => Err(failure),
    }
}

fn make_absolute(tasks: &mut [TaskInput], root: Option<&Root>) -> Result<(), Failure> {
    let invalid = |cause: String| {
        let message = format!("the initializer made a split that cannot be read: {cause}");
        Failure::new(Code::BROKEN_CONTRACT, message).fatal()
    };
    let mut bytes = 0;
    for task in tasks {
        bytes += task.hosts.iter().map(|host| host.len() + 2).sum::<usize>();
        for split in Arc::make_mut(&mut task.splits) {
            bytes += match split {
                Split::File { path, start, end, version } => {
                    let root = root.ok_or_else(|| invalid("the input has no `path`".into()))?;
                    if start > end || *start > i64::MAX as u64 {
                        return Err(invalid(format!("its range is {start}..{end}")));
                    }
                    check_relative(path).map_err(invalid)?;
                    *path = root.whole(path);
                    path.len() + version.len() + 24
                }
                Split::Opaque { label, bytes } => label.len() + bytes.len() + 8,
                Split::Partition(partition) => partition.topic.len() + 24,
            };
            if bytes > limits::SPLIT_BYTES {
                let message = "the input's splits take more than 48 MiB to describe";
                return Err(Failure::new(Code::LIMIT, message)
                    .fix("read fewer, larger files")
                    .fatal());
            }
        }
    }
    Ok(())
}

/// The job file's own check sees only how paths are spelled, not where links and braces lead.
fn check_not_replaced<'a>(
    tasks: &[TaskInput],
    root: Option<&Path>,
    outputs: impl Iterator<Item = &'a Path>,
) -> Result<(), Failure> {
    let outputs: Vec<_> = outputs.filter_map(|output| output.canonicalize().ok()).collect();
    if outputs.is_empty() {
        return Ok(());
    }
    let files = tasks.iter().flat_map(|task| task.splits.iter()).filter_map(|split| match split {
        Split::File { path, .. } => Some(Path::new(path)),
        Split::Opaque { .. } | Split::Partition(_) => None,
    });
    // The folders on the way count too, since the output may hold a link to the data.
    let mut seen = HashSet::new();
    for input in files.chain(root) {
        let is_of_input = |path: &&Path| root.is_some_and(|root| path.starts_with(root));
        let way = input.ancestors().take_while(is_of_input).take_while(|path| seen.insert(*path));
        for real in way.filter_map(|path| path.canonicalize().ok()) {
            if let Some(output) = outputs.iter().find(|output| real.starts_with(output)) {
                let (output, input) = (output.display(), input.display());
                let message = format!("overwriting {output} would delete the input {input}");
                return Err(Failure::new(Code::OUTPUT, message)
                    .fix("give the output a folder that no input, or link in one, leads into")
                    .fatal());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_written_part_of_a_missing_path_can_be_a_glob() {
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().join("[2026]");
        std::fs::create_dir_all(base.join("in")).unwrap();
        std::fs::write(base.join("in/a[1].txt"), "").unwrap();
        let resolved = |written: &str| {
            let path = InputPath { base: base.to_str().unwrap().into(), written: written.into() };
            let found = resolve(&Reach::of_cluster(), &path, false);
            found.map(|(root, pattern)| (Path::new(root.name()).to_owned(), pattern))
        };
        assert_eq!(resolved("in/"), Ok((base.join("in"), String::new())));
        assert_eq!(resolved("in/a[1].txt"), Ok((base.join("in"), r"a\[1\].txt".into())));
        assert_eq!(resolved("./in/*/b?.txt"), Ok((base.join("in"), "*/b?.txt".into())));
        assert!(resolved("inn").unwrap_err().message.ends_with("/[2026]/inn does not exist"));
    }

    #[test]
    fn an_input_that_leads_into_a_replaced_output_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        for file in ["out/part", "out-2/part", "in/own"] {
            std::fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            std::fs::write(path(file), "").unwrap();
        }
        let links = [("out/part", "in/file"), ("out", "in/folder"), ("in/own", "out/back")];
        for (target, link) in links {
            std::os::unix::fs::symlink(path(target), path(link)).unwrap();
        }
        let is_refused = |file: &str| {
            let file = path(file).to_str().unwrap().into();
            let split = Split::File { path: file, start: 0, end: 1, version: String::new() };
            let tasks = [TaskInput { splits: [split].into(), hosts: Vec::new() }];
            check_not_replaced(&tasks, Some(dir.path()), [&*path("out")].into_iter()).is_err()
        };
        assert_eq!(
            ["out/part", "in/file", "in/folder/part", "out/back"].map(is_refused),
            [true; 4]
        );
        assert_eq!(["out-2/part", "in/own"].map(is_refused), [false; 2]);
    }
}
