//! A call into a processor, as a bundle stores it.

use heddle_proto::batch::{Batch, BatchBuf, Column, ColumnBuf, Encoding, Groups, Malformed, Side};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// With the instance's start-up.
    Open,
    /// `process-at`, if there are times.
    Process {
        input: u32,
        records: Rows,
        times: Vec<i64>,
    },
    Groups {
        keys: Cells,
        sides: Vec<(u32, Cells, Vec<u32>, bool)>,
    },
    EndInput(u32),
    Close,
    Advance {
        clock: u8,
        time: i64,
    },
    Flush(bool),
    Snapshot,
    ReadSplit {
        label: String,
        payload: Raw,
        position: Option<Raw>,
    },
    Start {
        input: u32,
        tries: Vec<u64>,
        records: Rows,
        times: Vec<i64>,
    },
    Resume(Vec<u64>),
    Abandon(Vec<u64>),
    Window,
}

/// Bytes that are encoded in one piece.
#[derive(Default)]
pub(crate) struct Raw(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Cells {
    encoding: u8,
    len: u32,
    data: Raw,
    /// Lengths are shorter to store than ends, and compress.
    lengths: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rows(Cells, Cells);

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.into()))
    }
}

impl From<Column<'_>> for Cells {
    fn from(column: Column<'_>) -> Self {
        let (ends, starts) = (column.ends().iter(), [0].iter().chain(column.ends()));
        Self {
            encoding: column.encoding() as u8,
            len: column.len() as u32,
            data: Raw(column.data().into()),
            lengths: ends.zip(starts).map(|(end, start)| end - start).collect(),
        }
    }
}

impl Cells {
    pub(crate) fn check(self) -> Result<ColumnBuf, Malformed> {
        let (Self { encoding, len, data, lengths: mut ends }, mut end) = (self, 0_u32);
        for length in &mut ends {
            end = end.wrapping_add(*length);
            *length = end;
        }
        ColumnBuf::from_parts(Encoding::from_code(encoding)?, len as usize, data.0, ends)
    }

    fn size(&self) -> usize {
        self.data.0.len() + size_of_val(&self.lengths[..])
    }
}

impl From<Batch<'_>> for Rows {
    fn from(records: Batch<'_>) -> Self {
        Self(records.keys().into(), records.values().into())
    }
}

impl Rows {
    pub(crate) fn check(self) -> Result<BatchBuf, Malformed> {
        BatchBuf::from_columns(self.0.check()?, self.1.check()?)
    }
}

impl From<&Groups> for Call {
    fn from(groups: &Groups) -> Self {
        let side = |it: &Side| (it.input, it.values.view().into(), it.ends.clone(), it.unfinished);
        Self::Groups {
            keys: groups.keys.view().into(),
            sides: groups.sides.iter().map(side).collect(),
        }
    }
}

impl Call {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Process { records: Rows(keys, values), times, .. }
            | Self::Start { records: Rows(keys, values), times, .. } => {
                keys.size() + values.size() + 8 * times.len()
            }
            Self::Groups { keys, sides } => {
                let sides = sides.iter().map(|(_, values, ends, _)| values.size() + 4 * ends.len());
                keys.size() + sides.sum::<usize>()
            }
            Self::ReadSplit { label, payload, position } => {
                label.len() + payload.0.len() + position.as_ref().map_or(0, |it| it.0.len())
            }
            Self::Resume(ids) | Self::Abandon(ids) => 8 * ids.len(),
            _ => 0,
        }
    }

    /// All of the job's data that it holds.
    pub(crate) fn data_mut(&mut self) -> Vec<&mut Raw> {
        match self {
            Self::Process { records: Rows(keys, values), .. }
            | Self::Start { records: Rows(keys, values), .. } => {
                vec![&mut keys.data, &mut values.data]
            }
            Self::Groups { keys, sides } => {
                sides.iter_mut().map(|side| &mut side.1.data).chain([&mut keys.data]).collect()
            }
            Self::ReadSplit { payload, position, .. } => {
                position.iter_mut().chain([payload]).collect()
            }
            _ => Vec::new(),
        }
    }
}
