//! The languages that plugins are built from.

use crate::{Clang, Compiler, Componentize, MissingCompiler};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    C,
}

impl Language {
    pub const ALL: [Self; 3] = [Self::Rust, Self::Python, Self::C];

    /// That of the plugin in `folder`.
    pub fn of(folder: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|language| folder.join(language.marker()).is_file())
    }

    /// As `--lang` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::C => "c",
        }
    }

    /// The file by which a plugin's folder is known.
    pub(crate) fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "src/plugin.py",
            Self::C => "src/plugin.c",
        }
    }

    /// Whether the plugin in `folder` could be built on this machine.
    pub fn check_toolchain(self, folder: &Path) -> Result<(), MissingCompiler> {
        match self {
            Self::Rust => Compiler::find(folder).map(drop),
            Self::Python => Componentize::find().map(drop),
            Self::C => Clang::find().map(drop),
        }
    }
}
