//! Builds the image, and runs its containers with buildah.

use crate::process::CommandExt;
use crate::project::Project;
use crate::sample;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

const NAME: &str = "localhost/heddle";
const USER: u32 = 65532;

pub(super) struct Image<'a> {
    project: &'a Project,
    scratch: &'a Path,
    entrypoint: String,
}

/// What to run from the image.
#[derive(Default)]
pub(super) struct Container {
    /// Flags of `buildah run`.
    flags: Vec<OsString>,
    pub(super) arguments: Vec<String>,
}

impl Container {
    pub(super) fn mount(&mut self, source: &Path, target: &str, read_only: bool) {
        let mode = if read_only { "ro" } else { "rw" };
        self.flags.push(format!("--volume={}:{target}:{mode}", source.display()).into());
    }

    pub(super) fn set(&mut self, variable: &str, value: &str) {
        self.flags.push(format!("--env={variable}={value}").into());
    }

    pub(super) fn run_as(&mut self, user: &str) {
        self.flags.push(format!("--user={user}").into());
    }
}

impl<'a> Image<'a> {
    pub(super) fn build(project: &'a Project, scratch: &'a Path) -> Result<Self> {
        let mut image = Self { project, scratch, entrypoint: String::new() };
        let (stage, context) = (project.root.join("deploy/image/stage"), scratch.join("context"));
        project.command(stage).arg(scratch.join("heddle")).arg(&context).run()?;
        let build = ["bud", "--isolation=chroot", "--pull-never", "--tag", NAME];
        image.buildah(project.command("buildah")).args(build).arg(context).read()?;
        let inspect = ["inspect", "--format={{index .OCIv1.Config.Entrypoint 0}}", NAME];
        image.entrypoint = image.buildah(project.command("buildah")).args(inspect).read()?;
        Ok(image)
    }

    pub(super) fn runs_a_job(&self) -> Result<()> {
        let data = self.scratch.join("image-data");
        sample::write(&data)?;
        let arguments = vec!["run".into(), "/data/job.toml".into()];
        let mut container = Container { arguments, ..Container::default() };
        container.mount(&data, "/data", false);
        self.command(self.project.command("buildah"), &container)?.limited("5m").read()?;
        let writer = data.join("out/_SUCCESS").metadata()?.uid();
        ensure!(writer == USER, "the job ran as the user {writer}");
        sample::check(&data)
    }

    /// Makes a new container. `buildah` starts that program, on whatever host.
    pub(super) fn command(&self, buildah: Command, container: &Container) -> Result<Command> {
        let from = ["from", "--pull-never", NAME];
        let name = self.buildah(self.project.command("buildah")).args(from).read()?;
        let mut run = self.buildah(buildah);
        run.args(["run", "--isolation=chroot", "--cap-drop=ALL", "--no-hosts"])
            .args(&container.flags);
        run.args([&name, "--", &self.entrypoint]).args(&container.arguments);
        Ok(run)
    }

    fn buildah(&self, mut command: Command) -> Command {
        command.args(["--storage-driver=vfs", "--root"]).arg(self.scratch.join("images"));
        command.arg("--runroot").arg(self.scratch.join("containers"));
        command
    }
}
