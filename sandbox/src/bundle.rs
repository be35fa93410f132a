//! All that it takes to run a failed attempt again, and the file that holds it.
//!
//! The file is `HEDLBNDL`, a little-endian `u32` version, an LZ4 block of postcard after its `u32`
//! size, and the XXH3 of all that.

use crate::tape::{Entry, Raw};
use crate::{Context, Port, Secrets, Tape};
use heddle_proto::limits::BUNDLE_BYTES;
use heddle_proto::plan::GuestLimits;
use heddle_proto::{Code, Failure};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8] = b"HEDLBNDL";
const VERSION: u32 = 1;

/// How an attempt's processor was opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    pub offer: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub is_async: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Bundle {
    pub setting: Setting,
    pub failure: Failure,
    /// Calls or answers were left out.
    pub has_gaps: bool,
    config: String,
    facts: Vec<(String, String)>,
    limits: GuestLimits,
    has_dead_letters: bool,
    /// The name and length of each that a plugin may read.
    secrets: Vec<(String, u16)>,
    component: Raw,
    pub(crate) entries: Vec<Entry>,
}

impl Bundle {
    /// Takes what the context's tape holds, if anything, with its secrets masked.
    pub fn take(context: &Context, setting: Setting, failure: &Failure) -> Option<Self> {
        let ((mut entries, has_gaps), secrets) = (context.tape.take(), &context.secrets);
        secrets.mask(entries.iter_mut().flat_map(|Entry { call, answers }| {
            call.data_mut().into_iter().chain(answers.values_mut()).map(|Raw(bytes)| bytes)
        }));
        let mut failure = failure.clone();
        secrets.blank_failure(&mut failure);
        (!entries.is_empty()).then(|| Self {
            setting,
            failure,
            has_gaps,
            config: secrets.masked(&context.config),
            facts: context.facts.iter().map(|(name, it)| (name.to_string(), it.clone())).collect(),
            limits: context.limits,
            has_dead_letters: context.has_dead_letters,
            secrets: secrets.lengths(),
            component: Raw::default(),
            entries,
        })
    }

    pub fn component(&self) -> &[u8] {
        &self.component.0
    }

    pub fn calls(&self) -> usize {
        self.entries.len()
    }

    pub fn fact(&self, name: &str) -> Option<&str> {
        self.facts.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Gives the guest what the attempt's had, and reaches nothing.
    pub(crate) fn context(&self) -> Context {
        let mut secrets = Secrets::default();
        for (name, length) in &self.secrets {
            secrets.add(name, "*".repeat(usize::from(*length)), true);
        }
        let memory_bytes = self.limits.memory_bytes.min(*GuestLimits::MEMORY_BYTES.end());
        let call_timeout_ms = self.limits.call_timeout_ms.min(*GuestLimits::CALL_TIMEOUT_MS.end());
        Context {
            limits: GuestLimits { memory_bytes, call_timeout_ms },
            config: self.config.clone(),
            // A process replays once, and all other contexts have names that are constants.
            facts: self
                .facts
                .iter()
                .map(|(name, it)| (&*name.clone().leak(), it.clone()))
                .collect(),
            secrets: Arc::new(secrets),
            has_dead_letters: self.has_dead_letters,
            tape: Arc::new(Tape::playing()),
            ..Context::default()
        }
    }

    pub fn encode(mut self, component: Vec<u8>) -> Result<Vec<u8>, Failure> {
        self.component = Raw(component);
        let body = postcard::to_stdvec(&self).expect("plain data always encodes");
        let packed = lz4_flex::compress_prepend_size(&body);
        let mut file = [MAGIC, &VERSION.to_le_bytes(), &packed].concat();
        file.extend(xxh3_64(&file).to_le_bytes());
        if body.len().max(file.len()) as u64 > BUNDLE_BYTES {
            return Err(Failure::new(Code::BAD_BUNDLE, "the bundle would be over 256 MiB"));
        }
        Ok(file)
    }

    pub fn decode(file: &[u8]) -> Result<Self, Failure> {
        let refusal = |problem: &str, fix: &str| Failure::new(Code::BAD_BUNDLE, problem).fix(fix);
        let header = file.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let Some((&version, rest)) = header else {
            return Err(refusal("it is not a bundle", "give a job's id, or a bundle's file"));
        };
        let version = u32::from_le_bytes(version);
        if version != VERSION {
            let problem = format!("it has format version {version}; this release reads {VERSION}");
            return Err(refusal(&problem, "replay it with the release of Heddle that wrote it"));
        }
        let unpack = || {
            let (block, checksum) = rest.split_last_chunk()?;
            let is_whole = xxh3_64(&file[..file.len() - 8]) == u64::from_le_bytes(*checksum);
            let size = u32::from_le_bytes(*block.first_chunk()?);
            (is_whole && u64::from(size) <= BUNDLE_BYTES).then_some(())?;
            postcard::from_bytes(&lz4_flex::decompress_size_prepended(block).ok()?).ok()
        };
        unpack().ok_or_else(damaged)
    }
}

pub(crate) fn damaged() -> Failure {
    Failure::new(Code::BAD_BUNDLE, "the bundle is damaged").fix("fetch or copy it again")
}
