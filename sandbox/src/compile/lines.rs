//! The child's other task: finding instructions' source lines in a component's DWARF.

use crate::explain::readable;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use heddle_proto::evidence::Frame;
use std::collections::HashMap;
use std::ops::Range;
use wasmparser::{Parser, Payload};

/// Starts such a request, as no component does. The offsets follow, and then the component.
pub(super) const TAG: u8 = 1;
/// The functions that are inlined at one instruction.
const DEPTH: usize = 48;
const PATH_BYTES: usize = 512;

type Sections<'a> = HashMap<&'a str, &'a [u8]>;

pub(super) fn answer(request: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let (offsets, component): (Vec<u32>, _) = postcard::take_from_bytes(request)?;
    let mut found = vec![Vec::new(); offsets.len()];
    for (code, sections) in modules(component)? {
        let load = |id: addr2line::gimli::SectionId| {
            let bytes = sections.get(id.name()).copied().unwrap_or_default();
            Ok::<_, addr2line::gimli::Error>(EndianSlice::new(bytes, LittleEndian))
        };
        let Ok(context) = Dwarf::load(load).and_then(addr2line::Context::from_dwarf) else {
            continue;
        };
        for (&offset, frames) in offsets.iter().zip(&mut found) {
            if code.contains(&(offset as usize)) {
                look_up(&context, offset as usize - code.start, frames);
            }
        }
    }
    Ok(postcard::to_stdvec(&found)?)
}

/// Each core module's code section, which DWARF's addresses count from, and its custom sections.
fn modules(component: &[u8]) -> wasmparser::Result<Vec<(Range<usize>, Sections<'_>)>> {
    let (mut modules, mut code, mut sections) = (Vec::new(), None, Sections::new());
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::CodeSectionStart { range, .. } => code = Some(range),
            Payload::CustomSection(section) => _ = sections.insert(section.name(), section.data()),
            Payload::End(_) => {
                let sections = std::mem::take(&mut sections);
                modules.extend(code.take().map(|code| (code, sections)));
            }
            _ => {}
        }
    }
    Ok(modules)
}

fn without_generics(name: &str) -> &str {
    name.split('<').next().filter(|start| !start.is_empty()).unwrap_or(name)
}

fn look_up(
    context: &addr2line::Context<EndianSlice<'_, LittleEndian>>,
    address: usize,
    frames: &mut Vec<Frame>,
) {
    let Ok(mut inlined) = context.find_frames(address as u64).skip_all_loads() else { return };
    while let Ok(Some(frame)) = inlined.next()
        && frames.len() < DEPTH
    {
        let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let (file, line) = frame.location.map_or((None, None), |it| (it.file, it.line));
        frames.push(Frame {
            function: name
                .as_deref()
                .map_or_else(|| "?".into(), |it| readable(without_generics(it))),
            file: file.map(|file| file[..file.floor_char_boundary(PATH_BYTES)].into()),
            line,
            offset: None,
        });
    }
}
