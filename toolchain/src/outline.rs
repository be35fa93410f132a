//! What a component's file says about it, read without compiling or running it.

use std::collections::{BTreeMap, BTreeSet};
use wasmparser::{KnownCustom, Parser, Payload};

const PAGE_BYTES: u64 = 64 << 10;

#[derive(Debug, Default)]
pub struct Outline {
    /// Each interface by its full name, with those of its functions that the code refers to.
    pub imports: BTreeMap<String, BTreeSet<String>>,
    pub exports: Vec<String>,
    /// What its memories take before it has run.
    pub memory_bytes: u64,
    /// The compilers that it names, each with its versions.
    pub tools: BTreeMap<String, BTreeSet<String>>,
}

impl Outline {
    pub fn of(component: &[u8]) -> Result<Self, String> {
        if !Parser::is_component(component) {
            return Err("it is not a WebAssembly component".into());
        }
        Self::read(component).map_err(|error| error.to_string())
    }

    fn read(component: &[u8]) -> wasmparser::Result<Self> {
        let (mut this, mut depth) = (Self::default(), 0);
        let mut called = BTreeMap::<&str, BTreeSet<String>>::new();
        for payload in Parser::new(0).parse_all(component) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::ComponentImportSection(section) if depth == 1 => {
                    for import in section {
                        this.imports.entry(import?.name.name.into()).or_default();
                    }
                }
                Payload::ComponentExportSection(section) if depth == 1 => {
                    for export in section {
                        this.exports.push(export?.name.name.into());
                    }
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let import = import?;
                        let functions = called.entry(unversioned(import.module)).or_default();
                        functions.insert(import.name.into());
                    }
                }
                Payload::MemorySection(section) => {
                    for memory in section {
                        let bytes = memory?.initial.saturating_mul(PAGE_BYTES);
                        this.memory_bytes = this.memory_bytes.saturating_add(bytes);
                    }
                }
                Payload::CustomSection(section) => {
                    let KnownCustom::Producers(fields) = section.as_known() else { continue };
                    for field in fields.into_iter().flatten().filter(|it| it.name == "processed-by")
                    {
                        for tool in field.values.into_iter().flatten() {
                            let version = tool.version.split(' ').next().unwrap_or_default();
                            this.tools.entry(tool.name.into()).or_default().insert(version.into());
                        }
                    }
                }
                _ => {}
            }
        }
        for (name, functions) in &mut this.imports {
            *functions = called.remove(unversioned(name)).unwrap_or_default();
        }
        Ok(this)
    }
}

/// Modules may name an earlier version of an interface than their component does.
fn unversioned(interface: &str) -> &str {
    interface.split('@').next().unwrap_or(interface)
}
