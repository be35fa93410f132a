//! Keeps blocks in memory while the budget lasts, and in one file after that.

use super::buffers::{Buffers, Reservation};
use super::frame::{Packer, unpack, unpacked_size};
use heddle_proto::batch::BatchBuf;
use heddle_proto::tenancy::{Gauge, Holding};
use heddle_proto::{Code, Failure};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use tempfile::TempPath;

/// What it costs to keep a block in memory, beyond its records.
const OVERHEAD_BYTES: usize = 320;

pub struct Spool {
    buffers: Arc<Buffers>,
    on_disk: Gauge,
    file: Option<(File, Arc<SpillFile>)>,
    spilled_bytes: u64,
    packer: Packer,
    frame: Vec<u8>,
}

struct SpillFile {
    path: TempPath,
    size: Holding,
}

/// Some records. Their memory or file is freed when the last block that needs it is dropped.
#[derive(Clone)]
pub struct Block(Place);

#[derive(Clone)]
enum Place {
    Records(Arc<(Arc<BatchBuf>, Reservation)>),
    Frame(Arc<(Vec<u8>, Reservation)>),
    /// The file is opened for each read, so that a worker can hold any number of them.
    Disk {
        file: Arc<SpillFile>,
        offset: u64,
        size: u32,
        unpacked_size: u32,
    },
}

impl Spool {
    /// `on_disk` counts its file for as long as that exists.
    pub fn new(buffers: Arc<Buffers>, on_disk: Gauge) -> Self {
        Self {
            buffers,
            on_disk,
            file: None,
            spilled_bytes: 0,
            packer: Packer::default(),
            frame: Vec::new(),
        }
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes
    }

    pub(super) fn put(&mut self, records: &BatchBuf) -> Result<Block, Failure> {
        if let Some(memory) = self.buffers.reserve(records.size() + OVERHEAD_BYTES) {
            return Ok(Block(Place::Records(Arc::new((Arc::new(records.clone()), memory)))));
        }
        let mut frame = std::mem::take(&mut self.frame);
        frame.clear();
        self.packer.pack(records.view(), &mut frame);
        let block = self.spill(&frame);
        self.frame = frame;
        block
    }

    /// Keeps a frame from another worker, which is checked when it is read.
    pub fn put_frame(&mut self, frame: Vec<u8>) -> Result<Block, Failure> {
        match self.buffers.reserve(frame.capacity() + OVERHEAD_BYTES) {
            Some(memory) => Ok(Block(Place::Frame(Arc::new((frame, memory))))),
            None => self.spill(&frame),
        }
    }

    fn spill(&mut self, frame: &[u8]) -> Result<Block, Failure> {
        let file = self.append(frame).map_err(|error| {
            let dir = self.buffers.dir().display();
            Failure::new(Code::WORKER_DISK, format!("cannot spill to {dir}: {error}"))
                .fix("give the worker a `--dir` that it can write, with more room")
        })?;
        let offset = self.spilled_bytes;
        self.spilled_bytes += frame.len() as u64;
        file.size.set(self.spilled_bytes);
        let (size, unpacked_size) = (frame.len() as u32, unpacked_size(frame) as u32);
        Ok(Block(Place::Disk { file, offset, size, unpacked_size }))
    }

    fn append(&mut self, frame: &[u8]) -> io::Result<Arc<SpillFile>> {
        let (file, shared) = match &mut self.file {
            Some(open) => open,
            none => {
                let named =
                    tempfile::Builder::new().prefix("spill-").tempfile_in(self.buffers.dir());
                let (file, path) = named?.into_parts();
                none.insert((file, Arc::new(SpillFile { path, size: self.on_disk.holding() })))
            }
        };
        file.write_all(frame)?;
        Ok(shared.clone())
    }
}

impl Block {
    pub fn read(&self) -> Result<Arc<BatchBuf>, Failure> {
        let unpacked = match &self.0 {
            Place::Records(held) => return Ok(held.0.clone()),
            Place::Frame(held) => unpack(&held.0),
            Place::Disk { .. } => {
                let mut frame = Vec::new();
                self.pack(&mut Packer::default(), &mut frame)?;
                unpack(&frame)
            }
        };
        unpacked.map(Arc::new).map_err(damaged)
    }

    /// Appends the block to `frames` as a frame.
    pub fn pack(&self, packer: &mut Packer, frames: &mut Vec<u8>) -> Result<(), Failure> {
        match &self.0 {
            Place::Records(held) => packer.pack(held.0.view(), frames),
            Place::Frame(held) => frames.extend_from_slice(&held.0),
            Place::Disk { file, offset, size, .. } => {
                let (start, path) = (frames.len(), &file.path);
                frames.resize(start + *size as usize, 0);
                File::open(path)
                    .and_then(|file| file.read_exact_at(&mut frames[start..], *offset))
                    .map_err(|error| {
                        damaged(&format!("cannot read {}: {error}", path.display()))
                    })?;
            }
        }
        Ok(())
    }

    /// The memory that the records take once read.
    pub fn size(&self) -> usize {
        match &self.0 {
            Place::Records(held) => held.0.size(),
            Place::Frame(held) => unpacked_size(&held.0),
            Place::Disk { unpacked_size, .. } => *unpacked_size as usize,
        }
    }
}

pub(super) fn damaged(cause: &str) -> Failure {
    Failure::new(Code::SHUFFLE, format!("shuffle data is lost or damaged: {cause}"))
}
