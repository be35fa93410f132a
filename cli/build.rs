//! Builds the stock plugin and gathers the SDKs, which the binary embeds.

use heddle_toolchain::{BuildOptions, Kit, build_plugin};
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

fn main() -> ExitCode {
    match embed() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cannot embed the stock plugin and the SDKs: {error}");
            ExitCode::FAILURE
        }
    }
}

fn embed() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=HEDDLE_WASM_TOOLCHAIN");
    let repository = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..");
    let stock = build_plugin(&repository.join("plugins/stock"), &BuildOptions::default())?;
    let (kit, kit_sources) = Kit::source_code(&repository)?;
    for source in stock.sources.iter().chain(&kit_sources) {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(folder.join("kit.rs"), kit)?;
    Ok(fs::write(folder.join("stock.wasm"), stock.component)?)
}
