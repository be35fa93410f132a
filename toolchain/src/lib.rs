//! Starts plugin projects, and builds a folder of Rust, Python or C into a WebAssembly component.
//!
//! `build_plugin` may be called from a build script, and from many processes at once.
//! When no source has changed, it returns the last component without starting a compiler.

#[cfg(feature = "build")]
mod build;
mod compiler;
#[cfg(feature = "build")]
mod kit;
#[cfg(feature = "build")]
mod language;
#[cfg(feature = "build")]
mod outline;
#[cfg(feature = "build")]
mod scaffold;
mod tools;

pub use compiler::Compiler;
pub use tools::{Clang, Componentize, MissingCompiler, quoted};
#[cfg(feature = "build")]
pub use {
    build::{BuildError, BuildOptions, Built, build_plugin, edited_files},
    kit::Kit,
    language::Language,
    outline::Outline,
    scaffold::{ScaffoldError, new_project},
};
