//! The format of a checkpoint file: a magic number and a version (4 bytes), then blocks. A block is
//! its length (4), its XXH3 (8) and its bytes. Only an [index](super::index) says what they are.

use super::folder::{Download, Folder, Upload};
use crate::stop_if;
use heddle_proto::stream::{CheckpointId, StoredFile};
use heddle_proto::{Code, Failure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8; 8] = b"HEDDLEst";
pub(super) const VERSION: u32 = 1;
const HEADER: usize = 12;
/// A block ends with the record that takes it past this.
pub(super) const BLOCK_BYTES: usize = 256 << 10;
/// A file ends with the block that takes it past this, so that it can be let go of by itself.
const FILE_BYTES: u64 = 64 << 20;

/// Files by the numbers that extents know them by.
pub(super) type Files = BTreeMap<u32, StoredFile>;

/// Adjacent blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extent {
    pub file: u32,
    pub offset: u64,
    pub length: u64,
    /// The sum of their checksums, which tells them from sound blocks of another file.
    pub sum: u64,
}

fn open_checked(folder: &Folder, stored: &StoredFile) -> Result<Download, Failure> {
    let (mut file, mut header) = (folder.open(stored)?, [0; HEADER]);
    file.seek(0..HEADER as u64);
    file.read(&mut header)?;
    let problem = match u32::from_le_bytes([header[8], header[9], header[10], header[11]]) {
        _ if !header.starts_with(MAGIC) => "is damaged: it does not start as one does".into(),
        VERSION => return Ok(file),
        version => format!("has format version {version}, and this build reads {VERSION}"),
    };
    Err(folder.unusable(&stored.name, problem))
}

pub(super) fn read(
    folder: &Folder,
    files: &Files,
    extents: &[Extent],
    mut each: impl FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (mut header, mut block, mut open) = ([0; HEADER], Vec::new(), None);
    for extent in extents {
        let unlisted =
            || Failure::new(Code::CHECKPOINT, "the checkpoint leaves out a file").fatal();
        let stored = files.get(&extent.file).ok_or_else(unlisted)?;
        let damaged = |why| Err(folder.unusable(&stored.name, format!("is damaged: {why}")));
        let file = match &mut open {
            Some((number, file)) if *number == extent.file => file,
            other => &mut other.insert((extent.file, open_checked(folder, stored)?)).1,
        };
        file.seek(extent.offset..extent.offset.saturating_add(extent.length));
        let (mut left, mut sum) = (extent.length, 0u64);
        while left > 0 {
            file.read(&mut header)?;
            let [a, b, c, d, checksum @ ..] = header;
            let (length, checksum) =
                (u32::from_le_bytes([a, b, c, d]), u64::from_le_bytes(checksum));
            let Some(after) = left.checked_sub(HEADER as u64 + u64::from(length)) else {
                return damaged("a block has the wrong length");
            };
            block.resize(length as usize, 0);
            file.read(&mut block)?;
            (left, sum) = (after, sum.wrapping_add(checksum));
            if xxh3_64(&block) != checksum || (left == 0 && sum != extent.sum) {
                return damaged("a block fails its checksum");
            }
            each(&block)?;
        }
    }
    Ok(())
}

/// The new files of one checkpoint. They are deleted unless it is finished.
pub(super) struct Writer<'a> {
    folder: &'a Folder,
    cancelled: &'a dyn Fn() -> bool,
    checkpoint: CheckpointId,
    open: Option<(u32, Upload)>,
    next_number: u32,
    pub files: Files,
}

impl<'a> Writer<'a> {
    /// Its files are numbered after `old`.
    pub(super) fn new(
        folder: &'a Folder,
        checkpoint: CheckpointId,
        old: &Files,
        cancelled: &'a dyn Fn() -> bool,
    ) -> Self {
        let next_number = old.last_key_value().map_or(0, |(number, _)| number + 1);
        Self { folder, cancelled, checkpoint, open: None, next_number, files: Files::new() }
    }

    /// Writes a block, and adds it to `extents`.
    pub(super) fn push(&mut self, block: &[u8], extents: &mut Vec<Extent>) -> Result<(), Failure> {
        if block.is_empty() {
            return Ok(());
        }
        stop_if(self.cancelled)?;
        let (file, mut upload) = match self.open.take() {
            Some(open) => open,
            None => self.start_file()?,
        };
        let (sum, length) = (xxh3_64(block), (HEADER + block.len()) as u64);
        upload.write(&(block.len() as u32).to_le_bytes())?;
        upload.write(&sum.to_le_bytes())?;
        upload.write(block)?;
        let offset = self.files[&file].size;
        self.files.entry(file).and_modify(|stored| stored.size += length);
        match extents.last_mut() {
            Some(last) if (last.file, last.offset + last.length) == (file, offset) => {
                (last.length, last.sum) = (last.length + length, last.sum.wrapping_add(sum));
            }
            _ => extents.push(Extent { file, offset, length, sum }),
        }
        if offset + length >= FILE_BYTES {
            return upload.finish();
        }
        self.open = Some((file, upload));
        Ok(())
    }

    fn start_file(&mut self) -> Result<(u32, Upload), Failure> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| {
            Failure::new(Code::INTERNAL, format!("the system has no random numbers: {error}"))
        })?;
        let name = format!("{}-{:032x}", self.checkpoint, u128::from_le_bytes(random));
        let (number, mut upload) = (self.next_number, self.folder.create(&name)?);
        self.next_number += 1;
        self.files.insert(number, StoredFile { name, size: HEADER as u64 });
        upload.write(MAGIC)?;
        upload.write(&VERSION.to_le_bytes())?;
        Ok((number, upload))
    }

    /// Makes the files durable.
    pub(super) fn finish(mut self) -> Result<Files, Failure> {
        if let Some((_, upload)) = self.open.take() {
            upload.finish()?;
        }
        if !self.files.is_empty() {
            self.folder.sync()?;
        }
        Ok(std::mem::take(&mut self.files))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        self.files.values().for_each(|file| self.folder.discard(&file.name));
    }
}
