//! The arguments of the commands for writing plugins.

use super::Format;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use heddle_toolchain::Language;
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct NewArgs {
    /// The folder to make, which names the project
    #[arg(value_name = "NAME")]
    pub(crate) folder: PathBuf,
    /// The plugin's language
    #[arg(long, default_value = "rust", value_parser = language())]
    pub(crate) lang: Language,
}

#[derive(Args)]
pub(crate) struct BuildArgs {
    /// The plugin's source folder
    #[arg(default_value = ".")]
    pub(crate) folder: PathBuf,
    /// Where to write the component [default: FOLDER/target/NAME.wasm]
    #[arg(long, short, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct TestArgs {
    /// A project, for all the .toml files in its `tests` folder, or one such file
    #[arg(default_value = ".")]
    pub(crate) path: PathBuf,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    pub(crate) case: Option<String>,
    #[command(flatten)]
    pub(crate) format: Format,
}

#[derive(Args)]
pub(crate) struct InspectArgs {
    /// A component, or a source folder to build one from
    #[arg(value_name = "FILE.wasm", default_value = ".")]
    pub(crate) path: PathBuf,
    #[command(flatten)]
    pub(crate) format: Format,
}

fn language() -> impl TypedValueParser<Value = Language> {
    PossibleValuesParser::new(Language::ALL.map(Language::name)).try_map(|name| {
        Language::ALL.into_iter().find(|it| it.name() == name).ok_or("there is no such language")
    })
}
