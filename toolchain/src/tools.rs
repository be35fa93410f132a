//! Finds the programs that build Python and C plugins, and says how to install them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

/// The SDK is written against this release's bindings and its Python.
const COMPONENTIZE_VERSION: &str = "0.25.1";
const CLANG_PACKAGES: &str = "clang lld wasi-libc libclang-rt-dev-wasm32";

/// No toolchain can build a plugin. `fix` gives the command that installs one.
#[derive(Debug)]
pub struct MissingCompiler {
    pub cause: String,
    pub fix: String,
}

/// componentize-py, which packs Python code with an interpreter.
pub struct Componentize {
    program: PathBuf,
    python: PathBuf,
}

/// A clang that has a linker and libraries for WebAssembly.
pub struct Clang(PathBuf);

impl Componentize {
    /// The Python that plugins run on.
    pub const PYTHON_VERSION: &str = "3.14";

    /// Looks where [`install`](Self::install) puts it, and then on the path.
    pub fn find() -> Result<Self, MissingCompiler> {
        let folder = Self::folder();
        let wanted = format!("componentize-py {COMPONENTIZE_VERSION}");
        let found = [folder.join("bin"), PathBuf::new()]
            .map(|bin| Self { program: bin.join("componentize-py"), python: bin.join("python3") })
            .into_iter()
            .find(|it| answer(it.command().arg("--version")).is_some_and(|said| said == wanted));
        found.ok_or_else(|| {
            let has_venv = answer(Command::new("python3").args(["-c", "import ensurepip"]));
            let first = match has_venv {
                Some(_) => "",
                None => "install Python (on Debian: `sudo apt-get install python3-venv`), then ",
            };
            let folder = quoted(&folder);
            let fix = format!(
                "{first}run `python3 -m venv {folder} && {folder}/bin/pip install {}`",
                Self::requirement()
            );
            MissingCompiler { cause: format!("{wanted} is not installed"), fix }
        })
    }

    /// Like [`find`](Self::find), but installs it if need be. pip reports on standard error.
    pub fn install() -> Result<Self, MissingCompiler> {
        Self::find().or_else(|_| {
            let (mut venv, mut pip) =
                (Command::new("python3"), Command::new(Self::folder().join("bin/pip")));
            venv.args(["-m", "venv"]).arg(Self::folder());
            pip.args(["install", "--quiet", "--disable-pip-version-check", &Self::requirement()]);
            for mut installer in [venv, pip] {
                // The next search says what is still missing.
                let _ = installer.stdin(Stdio::null()).stdout(std::io::stderr()).status();
            }
            Self::find()
        })
    }

    pub fn command(&self) -> Command {
        Command::new(&self.program)
    }

    pub fn pip(&self) -> Command {
        let mut command = Command::new(&self.python);
        command.args(["-m", "pip", "--disable-pip-version-check"]);
        command
    }

    fn folder() -> PathBuf {
        install_folder(&format!("componentize-py-{COMPONENTIZE_VERSION}"))
    }

    fn requirement() -> String {
        format!("componentize-py=={COMPONENTIZE_VERSION}")
    }
}

impl Clang {
    /// `WASI_SDK_PATH` decides if it is set. Otherwise it is `clang`, or the latest `clang-N`.
    pub fn find() -> Result<Self, MissingCompiler> {
        let sdk = path_from("WASI_SDK_PATH");
        let versioned = (14..=22).rev().map(|version| format!("clang-{version}").into());
        let programs: Vec<PathBuf> = match &sdk {
            Some(sdk) => vec![sdk.join("bin/clang")],
            None => std::iter::once("clang".into()).chain(versioned).collect(),
        };
        programs.into_iter().map(Self).find(Self::is_complete).ok_or_else(|| match sdk {
            Some(sdk) => MissingCompiler {
                cause: format!("WASI_SDK_PATH names {}, which has no clang", sdk.display()),
                fix: format!("unset it, and run `sudo apt-get install {CLANG_PACKAGES}`"),
            },
            None => MissingCompiler {
                cause: "no clang has a linker and libraries for WebAssembly".into(),
                fix: format!(
                    "run `sudo apt-get install {CLANG_PACKAGES}`; on other systems than Debian, \
                     unpack wasi-sdk and set WASI_SDK_PATH"
                ),
            },
        })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        command.arg("--target=wasm32-wasi");
        command
    }

    fn is_complete(&self) -> bool {
        // For a part that it lacks, clang prints a bare name or a path where nothing is.
        let has = |question| {
            answer(self.command().arg(question))
                .is_some_and(|path| path.starts_with('/') && Path::new(&path).exists())
        };
        ["-print-prog-name=wasm-ld", "-print-libgcc-file-name", "-print-file-name=crt1-reactor.o"]
            .into_iter()
            .all(has)
    }
}

fn answer(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub(crate) fn path_from(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

/// Where a toolchain that only Heddle uses is installed.
pub(crate) fn install_folder(name: &str) -> PathBuf {
    let cache = path_from("XDG_CACHE_HOME")
        .unwrap_or_else(|| env::home_dir().unwrap_or_else(|| "/".into()).join(".cache"));
    cache.join("heddle").join(name)
}

/// A path as one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    if text.chars().all(|it| it.is_alphanumeric() || "/._-".contains(it)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl fmt::Display for MissingCompiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot build plugins from source: {}\nfix: {}", self.cause, self.fix)
    }
}

impl std::error::Error for MissingCompiler {}
