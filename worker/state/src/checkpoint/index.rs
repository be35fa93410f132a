//! What one task's checkpoint holds, and where. A small index is the manifest itself, so a task with
//! next to no state writes no file. A larger one is stored, and the manifest points to it.

use super::blocks::{self, BLOCK_BYTES, Extent, Files, VERSION, Writer};
use super::folder::Folder;
use super::soundness::are_within;
use super::{Mark, Marks};
use crate::{KeyGroups, NEVER, Table};
use heddle_proto::batch::Encoding;
use heddle_proto::stream::{StoredFile, TaskSnapshot};
use heddle_proto::{Code, Failure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

const INLINE_INDEX_BYTES: usize = 1 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
    pub schema: Schema,
    /// By key group. An empty group has none.
    pub chains: BTreeMap<u32, Chain>,
    pub own_state: Option<OwnState>,
    pub tails: Vec<SavedTail>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Schema {
    pub key_groups: u32,
    pub owned: Range<u32>,
    /// Name, kind and encodings, in the order that the keys of entries number them.
    tables: Vec<(String, String, [u8; 3])>,
    timer_keys: Option<u8>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Chain {
    /// Records, to be applied in order.
    pub extents: Vec<Extent>,
    /// Of all its blocks, in order.
    pub digest: u64,
    pub shape: Shape,
}

/// What tells when a chain is worth rebasing.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    pub bytes: u64,
    pub base_bytes: u64,
    pub base_records: u64,
    pub removals: u64,
    /// When a third of the base will have expired.
    pub stale_at: i64,
    #[serde(skip)]
    pub extents: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum OwnState {
    Inline(Vec<u8>),
    Stored { hash: u128, extents: Vec<Extent> },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedTail {
    pub name: String,
    pub metadata: Vec<u8>,
    pub length: u64,
    pub extents: Vec<Extent>,
}

/// Follows the version. It knows the snapshot's files by these numbers, in the snapshot's order.
#[derive(Serialize, Deserialize)]
struct Manifest {
    numbers: Vec<u32>,
    /// Where the index is, if it does not follow.
    stored: Vec<Extent>,
}

impl Default for Shape {
    fn default() -> Self {
        Self { bytes: 0, base_bytes: 0, base_records: 0, removals: 0, stale_at: NEVER, extents: 0 }
    }
}

impl Shape {
    /// About how much so many removals make dead.
    pub(super) fn weigh(&self, removals: u64) -> u64 {
        removals.saturating_mul(self.base_bytes / self.base_records.max(1)).min(1 << 48)
    }
}

fn unreadable(problem: impl std::fmt::Display) -> Failure {
    Failure::new(Code::CHECKPOINT, format!("the checkpoint's manifest {problem}")).fatal()
}

impl Schema {
    pub(super) fn new(groups: &KeyGroups, tables: &[Table], timer_keys: Option<Encoding>) -> Self {
        let tables = tables.iter().map(|table| {
            let encodings = [table.keys, table.subkeys, table.values].map(|it| it as u8);
            (table.name.clone(), table.kind.clone(), encodings)
        });
        Self {
            key_groups: groups.count,
            owned: groups.owned.clone(),
            tables: tables.collect(),
            timer_keys: timer_keys.map(|encoding| encoding as u8),
        }
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = Result<Table, Failure>> {
        self.tables.iter().cloned().map(|(name, kind, encodings)| {
            let [keys, subkeys, values] = encodings.map(decode);
            Ok(Table { name, kind, keys: keys?, subkeys: subkeys?, values: values? })
        })
    }

    pub(super) fn timer_keys(&self) -> Result<Option<Encoding>, Failure> {
        self.timer_keys.map(decode).transpose()
    }
}

fn decode(encoding: u8) -> Result<Encoding, Failure> {
    Encoding::from_code(encoding).map_err(|error| unreadable(format!("is damaged: {error}")))
}

impl Index {
    pub(super) fn shapes(&self) -> Vec<Shape> {
        let shape = |chain: &Chain| Shape { extents: chain.extents.len(), ..chain.shape };
        let owned = self.schema.owned.clone();
        owned.map(|group| self.chains.get(&group).map(shape).unwrap_or_default()).collect()
    }

    pub(super) fn marks(&self) -> Marks {
        let owned = self.schema.owned.clone();
        owned
            .map(|group| Some(self.chains.get(&group).map(Mark::at_end).unwrap_or_default()))
            .collect()
    }

    /// Every list of extents.
    pub(super) fn lists(&mut self) -> impl Iterator<Item = &mut Vec<Extent>> {
        let own = match &mut self.own_state {
            Some(OwnState::Stored { extents, .. }) => Some(extents),
            _ => None,
        };
        let tails = self.tails.iter_mut().map(|tail| &mut tail.extents);
        self.chains.values_mut().map(|chain| &mut chain.extents).chain(own).chain(tails)
    }

    /// Finishes a checkpoint. Returns its manifest and files, and the size of those that are new.
    pub(super) fn save(
        &mut self,
        mut writer: Writer,
        old: &Files,
    ) -> Result<(Vec<u8>, Files, u64), Failure> {
        let encoded = postcard::to_stdvec(self).expect("an index can be encoded");
        let (mut inline, mut stored) = (&encoded[..], Vec::new());
        if encoded.len() > INLINE_INDEX_BYTES {
            encoded.chunks(BLOCK_BYTES).try_for_each(|block| writer.push(block, &mut stored))?;
            inline = &[];
        }
        let mut files = writer.finish()?;
        let written = files.values().map(|file| file.size).sum();
        for extent in self.lists().flatten() {
            files.entry(extent.file).or_insert_with(|| old[&extent.file].clone());
        }
        let manifest = Manifest { numbers: files.keys().copied().collect(), stored };
        let manifest = postcard::to_stdvec(&manifest).expect("a manifest can be encoded");
        Ok(([&VERSION.to_le_bytes(), &manifest[..], inline].concat(), files, written))
    }

    pub(super) fn load(folder: &Folder, snapshot: &TaskSnapshot) -> Result<(Self, Files), Failure> {
        if snapshot.manifest.is_empty() {
            return Ok(Default::default());
        }
        let (version, rest) =
            snapshot.manifest.split_first_chunk().ok_or_else(|| unreadable("is damaged"))?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            let problem = format!("has format version {version}, and this build reads {VERSION}");
            return Err(unreadable(problem));
        }
        let (manifest, inline) =
            postcard::take_from_bytes::<Manifest>(rest).map_err(|_| unreadable("is damaged"))?;
        let named = |file: &StoredFile| StoredFile::checkpoint_in(&file.name).is_some();
        if manifest.numbers.len() != snapshot.files.len() || !snapshot.files.iter().all(named) {
            return Err(unreadable("does not match its files"));
        }
        let files = manifest.numbers.into_iter().zip(snapshot.files.iter().cloned()).collect();
        if !are_within(manifest.stored.iter(), &files) {
            return Err(unreadable("does not match its files"));
        }
        let mut encoded = inline.to_vec();
        blocks::read(folder, &files, &manifest.stored, |block| {
            encoded.extend_from_slice(block);
            Ok(())
        })?;
        let mut index: Self =
            postcard::from_bytes(&encoded).map_err(|_| unreadable("is damaged"))?;
        if index.is_sound(&files) { Ok((index, files)) } else { Err(unreadable("is damaged")) }
    }
}
