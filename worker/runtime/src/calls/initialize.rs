//! Turns an input's path into a folder and a pattern, and an initializer's splits into tasks.

use super::folder::{Folder, below};
use crate::job::Job;
use heddle_proto::control::{InputEvent, Split, TaskInput};
use heddle_proto::plan::InputPath;
use heddle_proto::{Code, Failure, VertexId, limits};
use heddle_sandbox::{Event, Storage};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const GLOB: [char; 4] = ['*', '?', '[', '{'];

pub(super) async fn run(
    job: &Arc<Job>,
    vertex: VertexId,
    slots: u32,
    events: &[InputEvent],
) -> Result<Vec<TaskInput>, Failure> {
    let vertex = job.plan.vertex(vertex);
    let input = vertex.input.as_ref().expect("the AM initializes only vertices with an input");
    let mut facts = vec![
        ("vertex", vertex.name.clone()),
        ("format", input.format.name().into()),
        ("slots", slots.to_string()),
    ];
    facts.extend(vertex.parallelism.map(|tasks| ("tasks", tasks.to_string())));
    let mut root = None;
    if let Some(path) = &input.path {
        let (folder, pattern) = resolve(path)?;
        facts.extend([("path", whole(path).display().to_string()), ("pattern", pattern)]);
        root = Some(folder);
    }
    let source = format!("initializer of {}", vertex.name);
    let (plugin, context) = job.load(&input.initializer, source, facts).await?;
    let storage = root.clone().map(|root| Box::new(Folder::read_only(root)) as Box<dyn Storage>);
    let events = events.iter().map(|InputEvent { vertex, task, payload }| Event {
        vertex: job.plan.vertex(*vertex).name.clone(),
        task: *task,
        payload: payload.clone(),
    });
    let events = events.collect();
    let mut tasks = plugin.initialize(&input.initializer.offer, context, storage, events).await?;
    make_absolute(&mut tasks, root.as_deref())?;
    if input.limit.is_some() && tasks.len() > 1 {
        let splits = tasks.iter().flat_map(|task| task.splits.iter().cloned()).collect();
        tasks = vec![TaskInput { splits, hosts: Vec::new() }];
    }
    Ok(tasks)
}

fn whole(path: &InputPath) -> PathBuf {
    Path::new(&path.base).join(&path.written).components().collect()
}

/// A path that exists is never taken for a glob.
fn resolve(path: &InputPath) -> Result<(PathBuf, String), Failure> {
    let whole = whole(path);
    let problem = |what: &str| {
        Failure::new(Code::INPUT, format!("the input {} {what}", whole.display())).fatal()
    };
    match whole.metadata() {
        Ok(found) if found.is_dir() => Ok((whole, String::new())),
        Ok(found) if found.is_file() => {
            let name = whole.file_name().unwrap_or_default().to_string_lossy();
            let escaped = name.chars().flat_map(|c| {
                (GLOB.contains(&c) || matches!(c, ']' | '}' | '\\'))
                    .then_some('\\')
                    .into_iter()
                    .chain([c])
            });
            Ok((whole.parent().unwrap_or(&whole).into(), escaped.collect()))
        }
        Ok(_) => Err(problem("is neither a file nor a folder")
            .fix("save the data to a file first, since a task may need to read it again")),
        Err(_) if path.written.contains(GLOB) => {
            let plain = |part: &Component| !part.as_os_str().to_string_lossy().contains(GLOB);
            let parts = Path::new(&path.written).components();
            let folder: PathBuf = parts.clone().take_while(plain).collect();
            let pattern: PathBuf = parts.skip_while(plain).collect();
            Ok((Path::new(&path.base).join(folder), pattern.to_string_lossy().into_owned()))
        }
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err(problem("does not exist")
                .fix("check the path; workers must see it at the same place"))
        }
        Err(error) => Err(problem(&format!("cannot be read: {error}"))),
    }
}

fn make_absolute(tasks: &mut [TaskInput], root: Option<&Path>) -> Result<(), Failure> {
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
                    *path = below(root, path).map_err(invalid)?.to_string_lossy().into_owned();
                    path.len() + version.len() + 24
                }
                Split::Opaque { label, bytes } => label.len() + bytes.len() + 8,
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
            resolve(&InputPath { base: base.to_str().unwrap().into(), written: written.into() })
        };
        assert_eq!(resolved("in/"), Ok((base.join("in"), String::new())));
        assert_eq!(resolved("in/a[1].txt"), Ok((base.join("in"), r"a\[1\].txt".into())));
        assert_eq!(resolved("./in/*/b?.txt"), Ok((base.join("in"), "*/b?.txt".into())));
        assert!(resolved("inn").unwrap_err().message.ends_with("/[2026]/inn does not exist"));
    }
}
