//! One change to a key group, as logs and checkpoint files hold it: the length of the key (2 bytes),
//! four times the length of the value plus a kind (4), any expiry time (8), the key and the value.

use crate::NEVER;

const REMOVED: u32 = 0;
const LASTING: u32 = 1;
const EXPIRING: u32 = 2;

/// The expiry time of a removal.
pub(crate) const GONE: i64 = 0;

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub expires_at: i64,
}

impl<'a> Record<'a> {
    #[inline]
    pub(crate) fn removal(key: &'a [u8]) -> Self {
        Self { key, value: &[], expires_at: GONE }
    }

    #[inline]
    pub(crate) fn timer(key: &'a [u8]) -> Self {
        Self { key, value: &[], expires_at: NEVER }
    }

    #[inline]
    fn kind(self) -> u32 {
        match self.expires_at {
            GONE => REMOVED,
            NEVER => LASTING,
            _ => EXPIRING,
        }
    }

    #[inline]
    pub(crate) fn size(self) -> u64 {
        (self.key.len() + self.value.len() + if self.kind() == EXPIRING { 14 } else { 6 }) as u64
    }

    #[inline]
    pub(crate) fn append_to(self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&(self.key.len() as u16).to_le_bytes());
        bytes.extend_from_slice(&((self.value.len() as u32) << 2 | self.kind()).to_le_bytes());
        if self.kind() == EXPIRING {
            bytes.extend_from_slice(&self.expires_at.to_le_bytes());
        }
        bytes.extend_from_slice(self.key);
        bytes.extend_from_slice(self.value);
    }
}

/// The records in bytes that this module wrote, and that have passed any checksum.
pub(crate) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    std::iter::from_fn(move || {
        let key = u16::from_le_bytes(take(&mut bytes)?);
        let head = u32::from_le_bytes(take(&mut bytes)?);
        let expires_at = match head & 3 {
            REMOVED => GONE,
            LASTING => NEVER,
            _ => i64::from_le_bytes(take(&mut bytes)?),
        };
        let key = bytes.split_off(..key.into())?;
        Some(Record { key, value: bytes.split_off(..(head >> 2) as usize)?, expires_at })
    })
}
