//! Builds a folder of Rust source into a WebAssembly component.
//!
//! `build_plugin` may be called from a build script, and from many processes at once.
//! When no source has changed, it returns the last component without starting cargo.

#[cfg(feature = "build")]
mod build;
mod compiler;

#[cfg(feature = "build")]
pub use build::{BuildError, BuildOptions, Built, build_plugin};
pub use compiler::{Compiler, MissingCompiler};
