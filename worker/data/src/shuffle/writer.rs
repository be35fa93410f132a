//! Routes what an attempt emits on one edge to its consumers' partitions.

use super::compact::{CompactBuffer, are_compact};
use super::output::{EdgeOutput, Indexed, index_key};
use super::route::{check_emitted, owners, share_of};
use super::samples::Sampler;
use super::sort::SortBuffer;
use super::{BLOCK_BYTES, Spool};
use heddle_proto::batch::{Batch, BatchBuf, Encoding, Encodings};
use heddle_proto::control::KeySample;
use heddle_proto::plan::Route;
use heddle_proto::{Code, Failure, limits};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// A larger buffer misses the cache more than its fewer runs save in the merge.
const MOST_BUFFER_BYTES: usize = 64 << 20;
/// Up to this many partitions, unsorted records go straight into a block for each.
const OPEN_BLOCKS: usize = 256;

#[derive(Clone, Copy)]
pub struct EdgeSettings {
    pub route: Route,
    pub sorted: bool,
    /// At least 1.
    pub partitions: u32,
    /// Present if the consumer is checkpointed. A hash edge then sends a key where its state is.
    pub key_groups: Option<u32>,
    /// The producing task's index.
    pub task: u32,
    pub memory_bytes: usize,
    /// How many keys to sample on a range edge.
    pub samples: usize,
}

pub struct EdgeWriter {
    settings: EdgeSettings,
    output: EdgeOutput,
    next_in_turn: u32,
    /// Present with key groups.
    owners: Option<Arc<[u32]>>,
    /// One for each partition, or none where records go through `buffer`.
    open: Vec<BatchBuf>,
    buffer: SortBuffer,
    /// Takes the place of `buffer`, until a record comes that it cannot hold.
    compact: Option<CompactBuffer>,
    runs: u32,
    sampler: Sampler,
    bytes: u64,
    checksum: u64,
}

impl EdgeWriter {
    pub fn new(mut settings: EdgeSettings) -> Self {
        settings.memory_bytes = settings.memory_bytes.clamp(BLOCK_BYTES, MOST_BUFFER_BYTES);
        Self {
            settings,
            output: EdgeOutput { encodings: None, index: Vec::new() },
            next_in_turn: settings.task % settings.partitions,
            owners: settings.key_groups.map(|it| owners(Some(it), settings.partitions).into()),
            compact: None,
            open: Vec::new(),
            buffer: SortBuffer::default(),
            runs: 0,
            sampler: Sampler::new(settings.samples),
            bytes: 0,
            checksum: 0,
        }
    }

    /// The bytes of keys and values written so far.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Covers the records written so far and their partitions, whatever their order or batches.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    /// `chosen` names each record's partition, on an edge that the plugin routes.
    pub fn write(
        &mut self,
        records: Batch<'_>,
        chosen: Option<&[u32]>,
        spool: &mut Spool,
    ) -> Result<(), Failure> {
        self.check(records, chosen)?;
        if records.is_empty() {
            return Ok(());
        }
        if self.output.encodings.is_none() {
            self.start(records.encodings());
        }
        if let Some(mut compact) = self.compact.take_if(|_| !are_compact(records)) {
            write_compact(&mut compact, &mut self.runs, &mut self.output, spool)?;
        }
        self.bytes += records.bytes() as u64;
        self.buffer.expect_size(self.settings.memory_bytes);
        let count = self.settings.partitions;
        match (self.settings.route, chosen) {
            (_, Some(chosen)) => self.route(&records, spool, |index, _| chosen[index]),
            (Route::Hash, None) => match self.owners.clone() {
                None => self.route(&records, spool, |_, hash| share_of(hash, count)),
                Some(owners) => self.route(&records, spool, |_, hash| {
                    owners[share_of(hash, owners.len() as u32) as usize]
                }),
            },
            _ if count == 1 => self.route(&records, spool, |_, _| 0),
            (_, None) => {
                let first = self.next_in_turn;
                self.next_in_turn = (first + records.len() as u32) % count;
                self.route(&records, spool, |index, _| (first + index as u32) % count)
            }
        }
    }

    pub fn finish(mut self, spool: &mut Spool) -> Result<(EdgeOutput, Vec<KeySample>), Failure> {
        self.write_run(spool)?;
        for partition in 0..self.open.len() {
            self.write_open_block(partition, spool)?;
        }
        self.output.index.sort_by_key(|entry| entry.partition);
        Ok((self.output, self.sampler.finish()))
    }

    fn check(&self, records: Batch<'_>, chosen: Option<&[u32]>) -> Result<(), Failure> {
        let EdgeSettings { route, partitions, sorted, .. } = self.settings;
        check_emitted((route, partitions), self.output.encodings, records, chosen)?;
        let keys = records.keys();
        if route == Route::Range && keys.encoding() == Encoding::Unit && !records.is_empty() {
            let message = "a `range` edge sorts by key, but these records have no key";
            let fix = "emit a key; to sort lines, read them with `stock.key`";
            return Err(Failure::new(Code::BROKEN_CONTRACT, message).fix(fix).fatal());
        }
        if sorted
            && keys.data().len() > limits::SORT_KEY_BYTES
            && let Some(long) = keys.cells().find(|key| key.len() > limits::SORT_KEY_BYTES)
        {
            let message = format!(
                "a key of {} bytes is over the limit of 64 KiB for keys that are sorted",
                long.len()
            );
            let fix = "key by a hash or by the start of the text, and put the rest in the value";
            return Err(Failure::new(Code::LIMIT, message).fix(fix).fatal());
        }
        Ok(())
    }

    fn start(&mut self, encodings: Encodings) {
        self.output.encodings = Some(encodings);
        self.checksum = xxh3_64(&[encodings.0 as u8, encodings.1 as u8]);
        let partitions = self.settings.partitions as usize;
        let room = (self.settings.memory_bytes / BLOCK_BYTES).min(OPEN_BLOCKS);
        let EdgeSettings { sorted, route, memory_bytes, .. } = self.settings;
        if partitions <= room && !sorted {
            self.open = vec![BatchBuf::new(encodings); partitions];
        } else if partitions <= room && route != Route::Range {
            self.compact = Some(CompactBuffer::new(encodings, partitions, memory_bytes));
        }
    }

    fn route(
        &mut self,
        records: &Batch<'_>,
        spool: &mut Spool,
        partition_of: impl Fn(usize, u64) -> u32,
    ) -> Result<(), Failure> {
        let (keys, values) = (records.keys(), records.values());
        if let Some(compact) = &mut self.compact {
            let (values, no_value_hash) = (values.data().as_chunks::<8>().0, xxh3_64(&[]));
            let (mut checksum, mut start) = (self.checksum, 0);
            for (index, end) in keys.ends().iter().map(|&end| end as usize).enumerate() {
                let (key, value) = (std::mem::replace(&mut start, end)..end, values.get(index));
                let key_hash = xxh3_64(&keys.data()[key.clone()]);
                let partition = partition_of(index, key_hash);
                let value_hash = value.map_or(no_value_hash, |value| xxh3_64(value));
                checksum = checksum.wrapping_add(mix(key_hash, value_hash, partition));
                if compact.push(partition, (keys.data(), key), value.copied().unwrap_or_default()) {
                    write_compact(compact, &mut self.runs, &mut self.output, spool)?;
                }
            }
            self.checksum = checksum;
            return Ok(());
        }
        for index in 0..records.len() {
            let (key, value) = (keys.span(index), values.span(index));
            let key_hash = xxh3_64(&keys.data()[key.clone()]);
            let partition = partition_of(index, key_hash);
            let record_hash = mix(key_hash, xxh3_64(&values.data()[value.clone()]), partition);
            self.checksum = self.checksum.wrapping_add(record_hash);
            if let Some(block) = self.open.get_mut(partition as usize) {
                block.push_from((keys.data(), key), (values.data(), value));
                if block.size() >= BLOCK_BYTES {
                    self.write_open_block(partition as usize, spool)?;
                }
            } else {
                self.buffer.push(partition, (keys.data(), key), (values.data(), value));
                if self.buffer.size() >= self.settings.memory_bytes {
                    self.write_run(spool)?;
                }
            }
        }
        Ok(())
    }

    fn write_open_block(&mut self, partition: usize, spool: &mut Spool) -> Result<(), Failure> {
        let records = &mut self.open[partition];
        if records.is_empty() {
            return Ok(());
        }
        let (partition, block) = (partition as u32, spool.put(records)?);
        self.output.index.push(Indexed { partition, run: 0, first_key: Box::default(), block });
        if records.size() > 2 * BLOCK_BYTES {
            // Every partition would otherwise keep room for its largest record.
            *records = BatchBuf::new(records.view().encodings());
        }
        records.clear();
        Ok(())
    }

    fn write_run(&mut self, spool: &mut Spool) -> Result<(), Failure> {
        let Some(encodings) = self.output.encodings else { return Ok(()) };
        if let Some(compact) = &mut self.compact {
            return write_compact(compact, &mut self.runs, &mut self.output, spool);
        }
        let by_range = self.settings.route == Route::Range;
        self.buffer.sort();
        if by_range {
            self.sampler.add(&self.buffer);
        }
        let mut records = BatchBuf::new(encodings);
        let mut next = 0;
        while next < self.buffer.len() {
            let partition = self.buffer.partition(next);
            let first_key = if by_range { index_key(self.buffer.key(next)) } else { &[] }.into();
            next = self.buffer.gather(next, &mut records);
            let block = spool.put(&records)?;
            self.output.index.push(Indexed { partition, run: self.runs, first_key, block });
            records.clear();
        }
        self.runs += 1;
        self.buffer.clear();
        Ok(())
    }
}

#[inline(never)]
fn write_compact(
    compact: &mut CompactBuffer,
    runs: &mut u32,
    output: &mut EdgeOutput,
    spool: &mut Spool,
) -> Result<(), Failure> {
    let run = std::mem::replace(runs, *runs + 1);
    compact.drain(|partition, records| {
        let block = spool.put(records)?;
        output.index.push(Indexed { partition, run, first_key: Box::default(), block });
        Ok(())
    })
}

/// Not linear in any argument, so records that swap values or partitions change the sum.
#[inline(always)]
fn mix(key_hash: u64, value_hash: u64, partition: u32) -> u64 {
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    let placed = key_hash ^ SPREAD.wrapping_mul(u64::from(partition) + 1);
    let product = u128::from(placed) * u128::from(value_hash);
    product as u64 ^ (product >> 64) as u64
}
