//! Tells a file that has only grown from one that was truncated or replaced.

use heddle_proto::{Code, Failure};
use heddle_storage::Source;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const SAMPLE_BYTES: usize = 1 << 10;

/// Samples of the first and the latest bytes that were read. Checkpoints store it.
///
/// It holds no inode, since workers on other hosts, and a restored backup, have others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint([Option<Sample>; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Sample {
    offset: u64,
    length: u16,
    hash: u64,
}

impl Fingerprint {
    /// `read` are the file's bytes from `offset` on.
    pub(super) fn extend(&mut self, offset: u64, read: &[u8]) {
        let sample = |start: usize| {
            let bytes = &read[start..read.len().min(start + SAMPLE_BYTES)];
            Sample {
                offset: offset + start as u64,
                length: bytes.len() as u16,
                hash: xxh3_64(bytes),
            }
        };
        let [first, latest] = &mut self.0;
        first.get_or_insert_with(|| sample(0));
        *latest = Some(sample(read.len().saturating_sub(SAMPLE_BYTES)));
    }

    pub(super) fn check(&self, file: &Source) -> Result<(), Failure> {
        for Sample { offset, length, hash } in self.0.into_iter().flatten().rev() {
            let mut bytes = vec![0; length.into()];
            let what = match file.read_at(&mut bytes, offset)? {
                count if count < bytes.len() => "truncated",
                _ if xxh3_64(&bytes) == hash => continue,
                _ => "replaced or rewritten",
            };
            let message = format!("the followed file was {what} after part of it had been read");
            let fix = "a followed file may only grow. Put the old one back, or rename this one so \
                       that it is read as new; then go on from the job's last checkpoint";
            return Err(Failure::new(Code::INPUT, message).fix(fix).fatal());
        }
        Ok(())
    }
}
