//! The child's side: a component on stdin becomes native code on stdout.

use crate::limits;
use std::io::{Read, Write};
use std::process::ExitCode;
use wasmparser::{ElementItems, Instance, Parser, Payload};

/// The exit code for a valid component that is refused.
pub(super) const OVER_LIMIT: u8 = 3;
/// Each takes the host some 30 bytes in every instance, which the memory limit does not see.
const INSTANCE_ENTRIES: u64 = 4_000_000;

pub fn compile_main() -> ExitCode {
    compile_stdin().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

fn compile_stdin() -> wasmtime::Result<ExitCode> {
    let mut component = Vec::new();
    std::io::stdin().read_to_end(&mut component)?;
    if let [super::lines::TAG, request @ ..] = &component[..] {
        return print(&super::lines::answer(request)?);
    }
    let code = crate::engine::new()?.precompile_component(&component)?;
    if instance_entries(&component)? > INSTANCE_ENTRIES {
        eprintln!(
            "its instances may hold more than 4,000,000 imports, exports, globals and segment items"
        );
        return Ok(OVER_LIMIT.into());
    }
    print(&code)
}

fn print(bytes: &[u8]) -> wasmtime::Result<ExitCode> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// An upper bound: every instance is taken to be of the largest module.
fn instance_entries(component: &[u8]) -> wasmparser::Result<u64> {
    let (mut depth, mut instances, mut entries, mut largest) = (0, 0, 0, 0);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => (depth, entries) = (depth + 1, 0),
            Payload::End(_) => (depth, largest) = (depth - 1, largest.max(entries)),
            Payload::InstanceSection(section) => {
                // A nested component may be instantiated any number of times.
                let weight = if depth == 1 { 1 } else { limits::INSTANCES as u64 };
                for instance in section {
                    let is_new = matches!(instance?, Instance::Instantiate { .. });
                    instances += weight * u64::from(is_new);
                }
            }
            Payload::ImportSection(section) => entries += section.into_imports().count() as u64,
            Payload::ExportSection(section) => entries += u64::from(section.count()),
            Payload::GlobalSection(section) => entries += u64::from(section.count()),
            Payload::DataSection(section) => entries += u64::from(section.count()),
            Payload::ElementSection(section) => {
                for element in section {
                    entries += 1 + u64::from(match element?.items {
                        ElementItems::Functions(items) => items.count(),
                        ElementItems::Expressions(_, items) => items.count(),
                    });
                }
            }
            _ => {}
        }
    }
    Ok(largest * instances.min(limits::INSTANCES as u64))
}
