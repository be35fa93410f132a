//! The slots and memory of a worker, for `worker` and `run`, and their defaults.

use crate::error::{Error, Result};
use clap::{Args, value_parser};
use heddle_proto::units::{format_size, parse_size};
use heddle_worker::{DEFAULT_STATE_BYTES, MAX_SLOTS, MIN_BUFFER_BYTES, default_buffer_bytes};

const MOST_SLOTS: i64 = MAX_SLOTS as i64;

#[derive(Args, Clone, Copy)]
pub(crate) struct Capacity {
    /// How many tasks a worker runs at once [default: its share of the cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_SLOTS))]
    pub(crate) slots: Option<u32>,
    /// How much shuffle data a worker holds before it spills to disk, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    pub(crate) buffer_memory: Option<u64>,
    /// How much memory a worker gives keyed state before that goes to disk [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    pub(crate) state_memory: Option<u64>,
}

impl Capacity {
    /// Raises the default until the `workers` have the slots that a job `needs` at once.
    pub(crate) fn fitted(self, workers: u32, needs: u32) -> Result<Self> {
        let least = needs.div_ceil(workers);
        match self.slots {
            Some(slots) if slots < least => Err(Error::usage(format!(
                "the job needs {needs} slots at once, for tasks that run together\n  \
                 fix: give --slots {least} or more, or lower its `parallelism`"
            ))),
            _ => Ok(Self {
                slots: Some(self.slots_among(workers).max(least).min(MAX_SLOTS)),
                ..self
            }),
        }
    }

    pub(crate) fn state_bytes(self) -> u64 {
        self.state_memory.unwrap_or(DEFAULT_STATE_BYTES)
    }

    /// For each of the `workers` that share this machine.
    pub(crate) fn slots_among(self, workers: u32) -> u32 {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        self.slots.unwrap_or_else(|| cores().div_ceil(workers).min(MAX_SLOTS))
    }

    /// For each of the `workers` that share this machine.
    pub(crate) fn buffer_bytes_among(self, workers: u32) -> u64 {
        let share = || (default_buffer_bytes() / u64::from(workers)).max(MIN_BUFFER_BYTES);
        self.buffer_memory.unwrap_or_else(share)
    }
}

fn buffer_size(text: &str) -> std::result::Result<u64, String> {
    match parse_size(text)? {
        bytes if bytes >= MIN_BUFFER_BYTES => Ok(bytes),
        _ => Err(format!("a worker needs at least {}", format_size(MIN_BUFFER_BYTES))),
    }
}
