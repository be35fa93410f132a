//! Gathers what a task emits on a pipelined edge into a parcel for each consumer.

use super::route::{check_emitted, owners, share_of};
use super::{BLOCK_BYTES, Packer, unpack};
use heddle_proto::Failure;
use heddle_proto::batch::{Batch, BatchBuf, Column, Encoding, Encodings};
use heddle_proto::plan::Route;
use xxhash_rust::xxh3::xxh3_64;

/// What all of an edge's open parcels hold at most, unless that makes each smaller than the least.
const OPEN_BYTES: usize = 2 << 20;
const LEAST_PARCEL_BYTES: usize = 4 << 10;

#[derive(Clone, Debug, Default)]
pub struct Parcel {
    pub records: BatchBuf,
    /// One for each record, or none at all.
    pub times: Vec<i64>,
}

pub struct Parceller {
    route: Route,
    owners: Vec<u32>,
    /// One for each consumer, or one for all of a broadcast.
    open: Vec<Parcel>,
    full_bytes: usize,
    encodings: Option<Encodings>,
    timed: bool,
    next_in_turn: u32,
}

impl Parcel {
    /// The memory that it takes, which is the same after a trip over the network.
    #[inline]
    pub fn size(&self) -> usize {
        self.records.size() + size_of_val(&*self.times)
    }

    /// Returns the frames of its records and of its times.
    pub fn pack(&self, packers: &mut [Packer; 2]) -> [Vec<u8>; 2] {
        let mut frames = [Vec::new(), Vec::new()];
        packers[0].pack(self.records.view(), &mut frames[0]);
        if !self.times.is_empty() {
            let (len, data) = (self.times.len(), bytemuck::cast_slice(&self.times));
            let times = Column::new(Encoding::I64, len, data, &[]);
            let times = times.and_then(|times| Batch::new(Column::unit(len), times));
            packers[1].pack(times.expect("each time has 8 bytes"), &mut frames[1]);
        }
        frames
    }

    pub fn unpack([records, times]: [&[u8]; 2]) -> Result<Self, &'static str> {
        let mut parcel = Self { records: unpack(records)?, times: Vec::new() };
        if !times.is_empty() {
            let times = unpack(times)?;
            let times = times.view().values().data().as_chunks().0;
            parcel.times = times.iter().map(|&time| i64::from_le_bytes(time)).collect();
            if parcel.times.len() != parcel.records.len() {
                return Err("a block has other times than records");
            }
        }
        Ok(parcel)
    }
}

impl Parceller {
    /// With `key_groups`, a hash edge sends each key to the task that holds its state.
    pub fn new(route: Route, consumers: u32, key_groups: Option<u32>, task: u32) -> Self {
        let lanes = if route == Route::Broadcast { 1 } else { consumers };
        Self {
            route,
            owners: owners(key_groups, consumers),
            open: vec![Parcel::default(); lanes as usize],
            full_bytes: (OPEN_BYTES / lanes as usize).clamp(LEAST_PARCEL_BYTES, BLOCK_BYTES),
            encodings: None,
            timed: false,
            next_in_turn: task % lanes,
        }
    }

    /// Gives `send` each parcel that fills, with its consumer, which is 0 for a broadcast.
    pub fn write(
        &mut self,
        records: Batch<'_>,
        chosen: Option<&[u32]>,
        times: Option<&[i64]>,
        send: &mut impl FnMut(usize, Parcel),
    ) -> Result<(), Failure> {
        let lanes = self.open.len() as u32;
        check_emitted((self.route, lanes), self.encodings, records, chosen)?;
        if records.is_empty() {
            return Ok(());
        }
        if self.encodings.replace(records.encodings()).is_none() {
            self.open.fill(Parcel { records: BatchBuf::new(records.encodings()), times: vec![] });
        }
        if std::mem::replace(&mut self.timed, times.is_some()) != self.timed {
            self.flush(send);
        }
        let (first, owners) = (self.next_in_turn, std::mem::take(&mut self.owners));
        match (self.route, chosen) {
            _ if lanes == 1 => self.route(records, times, send, |_, _| 0),
            (_, Some(chosen)) => self.route(records, times, send, |index, _| chosen[index]),
            (Route::Hash, None) => self.route(records, times, send, |_, key| {
                owners[share_of(xxh3_64(key), owners.len() as u32) as usize]
            }),
            (_, None) => {
                self.next_in_turn = (first + records.len() as u32) % lanes;
                self.route(records, times, send, |index, _| (first + index as u32) % lanes);
            }
        }
        self.owners = owners;
        Ok(())
    }

    /// Sends every parcel that holds anything.
    pub fn flush(&mut self, send: &mut impl FnMut(usize, Parcel)) {
        for (lane, parcel) in self.open.iter_mut().enumerate() {
            if !parcel.records.is_empty() {
                send(lane, take(parcel));
            }
        }
    }

    fn route(
        &mut self,
        records: Batch<'_>,
        times: Option<&[i64]>,
        send: &mut impl FnMut(usize, Parcel),
        lane_of: impl Fn(usize, &[u8]) -> u32,
    ) {
        let (keys, values) = (records.keys(), records.values());
        for index in 0..records.len() {
            let key = keys.span(index);
            let lane = lane_of(index, &keys.data()[key.clone()]) as usize;
            let parcel = &mut self.open[lane];
            parcel.records.push_from((keys.data(), key), (values.data(), values.span(index)));
            if let Some(times) = times {
                parcel.times.push(times[index]);
            }
            if parcel.size() >= self.full_bytes {
                send(lane, take(parcel));
            }
        }
    }
}

/// Copies, so that the open parcel keeps its room and a queued one takes no more than its size.
fn take(open: &mut Parcel) -> Parcel {
    if open.size() > 2 * BLOCK_BYTES {
        let records = BatchBuf::new(open.records.view().encodings());
        return std::mem::replace(open, Parcel { records, times: Vec::new() });
    }
    let parcel = open.clone();
    open.records.clear();
    open.times.clear();
    parcel
}
