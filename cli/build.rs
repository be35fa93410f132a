//! Builds the stock plugin, which the binary embeds.

use heddle_toolchain::{BuildOptions, build_plugin};
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

fn main() -> ExitCode {
    match build_stock() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cannot build the stock plugin: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build_stock() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=HEDDLE_WASM_TOOLCHAIN");
    let folder = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../plugins/stock");
    let built = build_plugin(&folder, &BuildOptions::default())?;
    for source in &built.sources {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("stock.wasm"), built.component)?)
}
