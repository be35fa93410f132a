//! Follows pages of the manual as a reader would, in an empty folder.
//!
//! A block whose fence says `file=PATH` or `append=PATH` is written there. In a `console` block,
//! each `$` line is run, and each line after it must be part of what that printed, in order.

use crate::support::{Process, Project, repository, shared_folder};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

struct Reader {
    project: Project,
    folder: String,
}

fn follow(page: &str) {
    // The same folder each time, so that cargo finds the dependencies built.
    let folder = shared_folder().join(page);
    let _turn = fs::File::create(folder.with_extension("lock")).inspect(|it| it.lock().unwrap());
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    let mut reader = Reader { project: Project::new(), folder: folder.to_str().unwrap().into() };

    let text = fs::read_to_string(repository(&format!("docs/{page}.md"))).unwrap();
    let mut commands = 0;
    for block in text.split("\n```").skip(1).step_by(2) {
        let (fence, body) = block.split_once('\n').unwrap();
        let path = |name| format!("{}/{name}", reader.folder);
        if let Some((_, name)) = fence.split_once(" file=") {
            reader.project.file(&path(name), format!("{body}\n"));
        } else if let Some((_, name)) = fence.split_once(" append=") {
            reader.project.append(&path(name), &format!("\n{body}\n"));
        } else if fence == "console" {
            for exchange in format!("\n{body}").split("\n$ ").skip(1) {
                let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
                reader.run(command, shown);
                commands += 1;
            }
        }
    }
    assert!(commands > 3, "{page} has lost its commands");
}

impl Reader {
    fn run(&mut self, line: &str, shown: &str) {
        if let Some(name) = line.strip_prefix("cd ") {
            self.folder = format!("{}/{name}", self.folder);
            return;
        }
        let heddle = self.project.command(&[]);
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{line} 2>&1")]).current_dir(&self.folder);
        shell.envs(heddle.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let bin = Path::new(heddle.get_program()).parent().unwrap().display();
        shell.env("PATH", format!("{bin}:{}", env::var("PATH").unwrap()));
        shell.env("CARGO_TARGET_DIR", shared_folder().join("manual-target"));
        let outcome = Process::start(&mut shell).finish();

        let fails = shown.lines().any(|it| it.starts_with("error") || it.starts_with("FAILED"));
        assert_eq!(outcome.code != Some(0), fails, "$ {line}\n{}", outcome.stdout);
        // Columns are as wide as times make them.
        let squeezed = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        let printed = squeezed(&outcome.stdout);
        let mut rest = printed.as_str();
        for piece in shown.lines().flat_map(|line| line.split("...")).map(squeezed) {
            let found = rest.split_once(&piece);
            rest =
                found.unwrap_or_else(|| panic!("$ {line}\nno `{piece}` in:\n{}", outcome.stdout)).1;
        }
    }
}

#[test]
fn the_guide_works_as_written() {
    follow("guide");
}

#[test]
fn the_page_on_python_works_as_written() {
    follow("python");
}

#[test]
fn the_page_on_c_works_as_written() {
    follow("c");
}
