//! Guests for the host's tests, driven by `config`. Every key is optional unless it says otherwise.
//!
//! # Processors
//!
//! - `misbehave` passes records on, and misbehaves once in an attempt.
//!   - `how` (required): `panic`, `error`, `fatal`, `spin`, `sleep`, `hog` (memory) or `overflow`
//!     (the stack). Before it does, it logs `misbehaving in task T, attempt A`.
//!   - `when`: `open`, `record` (the default) or `close`.
//!   - `line`: only at a record with this value. `task`: only in this task.
//!   - `attempts`: only in the first so many attempts.
//!   - `message`: of the panic or error; `misbehaving as asked` by default.
//!   - `millis`: how long to sleep, an hour by default. `mib`: how much to hog, all by default.
//!     The work then goes on. Without WASI there is no clock, so it spins for roughly that long.
//!   - It counts its records in the counter `records`.
//! - `burn` passes records on, and spends `rounds` (required) of arithmetic on each. A round is
//!   about 5 CPU cycles, so it runs slower on a worker that has less CPU. It counts `records`.
//! - `spray` passes each record on, by `emit_to`, to a task chosen at random. Each attempt chooses
//!   differently. It needs an edge with `route = "plugin"`.
//! - `announce` passes records on, and sends each line as an event. With `padding`, each event
//!   carries that many bytes more. With `attempts`, the first so many attempts send the event
//!   `doomed` as well and fail at `close`.
//! - `chatter` passes records on. At `open` it logs `message` (`hello` by default) `repeat` times
//!   at each level, as `debug: hello`, `info: `, `warning: ` and `error: `, and prints
//!   `stdout: hello` and `stderr: hello`. It counts `records` and `bytes` (of values), and adds 1
//!   to each of `counters` more, named `counter-0` and so on.
//! - `lookup` emits `(line, its entry or "?")` for each line. Entries are `key<TAB>entry` lines from
//!   the side file named by `file`, and from broadcast inputs. A broadcast record that comes after
//!   any other is an error.
//! - `ports` emits, at `close`, lines that describe the task, in this order:
//!   `task VERTEX INDEX/PARALLELISM attempt A`; `input NAME ROUTE sorted|unsorted`;
//!   `output NAME ROUTE sorted|unsorted PARTITIONS`; then its calls as `records INPUT COUNT`,
//!   `groups COUNT` and `end INPUT`; and `close`. With `prefix = true` the key is the task's index.
//! - `scatter` sends each line as a value, by `emit_to`, to the number that the line starts with,
//!   modulo the partitions. With `to` it sends all to that task, whether or not it exists.
//! - `tag` emits `(this task's index, value)`, to show where records went.
//! - `fan_out` sends a line `NAME REST` to the output `NAME`, as the value `REST`.
//! - `typed_keys` emits each line as a key of the type `kind` (required), with no value:
//!   `u64`, `i64`, `f64`, `text`, or `pair` (a word and an integer).
//! - `typed_values` emits each line, which is JSON, as a MessagePack value with no key.
//! - `json_records` emits each line, a JSON pair, as an `ordered` key and a `msgpack` value. For the
//!   line `scalars` it emits a date as the key, and a decimal, a time and timestamps as the value.
//! - `hex` emits each record as a line with the encodings and bytes of its key and value.
//! - `group_sizes` is grouped. It emits each key with its number of values from each sorted input,
//!   in input order with tabs between. `read` stops after that many values of each.
//! - `generate` makes the records that the initializer `generate` asks for. The key is eight digits
//!   below `keys` (1000 by default), seeded by the record's number. The value is that number, as a
//!   `u64`, or with `value_bytes` that many seeded letters.
//! - `words` checks the `heddle::text` helpers against the standard library on each line, and
//!   counts its words through a combiner of `memory` bytes.
//!
//! `stream.rs` describes the processors for streaming jobs, and the initializer `numbers`.
//! `poison.rs` describes those that fail on certain records.
//! `touchy.rs` describes those that fail for more than a record's bytes.
//! `files.rs` describes `peek` and `metres`.
//! `service.rs` describes the guests that are async, or deal with HTTP, secrets or Kafka.
//!
//! # Initializers
//!
//! - `generate` adds `tasks` tasks (the vertex's parallelism, else 1), preferring `hosts`. Each has
//!   one opaque split, labelled `generated T`, that asks for `records` records (required). Records
//!   are numbered from 0 across the tasks. It needs no `path`.
//! - `listen` adds one task, with an opaque split `VERTEX TASK LINE` for each event from
//!   `announce`, in the order received. With no events it adds none. It needs no `path`.
//! - `misbehave` takes `how`, `message`, `millis` and `mib` as above, and first logs
//!   `misbehaving in the initializer`. If it returns, there are no tasks.
//!
//! # Committers
//!
//! - `misbehave` takes the same, and `step` (required): `setup`, `prepare`, `commit` or `abort`.
//!   It logs `committer STEP` as each step starts. It publishes the files as `part-0`, `part-1` and
//!   so on, then `_SUCCESS`; in `commit` it misbehaves after the first file. With `times` it
//!   misbehaves only that often, keeping count in the staging folder. Each time it first logs
//!   `misbehaving in STEP`. To pause halfway through a commit and then finish it, use
//!   `step = "commit", how = "sleep", millis = N`.
//!
//! # Managers
//!
//! - `scripted` releases every task at its first call, unless told otherwise. Each call logs
//!   `call N to VERTEX on S slots: T tasks, resizable|fixed, R released, D done`, with N from 1
//!   kept in its state, then `; NAME ROUTE DONE/TASKS BYTES bytes` for each edge.
//!   - `wait = true`: it does nothing until every producer has succeeded.
//!   - `parallelism`: it sets that, valid or not, while no task is released.
//!   - `wave`: it releases that many tasks more each time all those released have succeeded.
//!   - `release`: it releases these `[start, end]` ranges only, valid or not. `[]` holds all back.
//!   - `late_parallelism`: it sets that after releasing, which is invalid.
//!   - `padding`: it keeps that many bytes more in its state.
//! - `misbehave` is as the initializer, and logs `misbehaving in the manager`. If it returns, it
//!   has released every task.

mod delay;
mod events;
mod files;
mod generate;
mod manage;
mod misbehave;
mod observe;
mod poison;
mod service;
mod shape;
mod stream;
mod touchy;

heddle::plugin! {
    processor misbehave = misbehave::Misbehave,
    processor burn = delay::Burn,
    processor spray = shape::Spray,
    processor announce = events::Announce,
    processor chatter = observe::Chatter,
    processor lookup = shape::Lookup,
    processor ports = observe::Ports,
    map scatter = shape::scatter,
    processor tag = observe::Tag,
    processor fan_out = shape::FanOut,
    map typed_keys = shape::typed_keys,
    map typed_values = shape::typed_values,
    map json_records = shape::json_records,
    map_keyed hex = shape::hex,
    processor group_sizes = observe::GroupSizes,
    map generate = generate::records,
    processor words = shape::Words,
    source numbers = stream::numbers,
    map stamp = stream::stamp,
    stream tally = stream::Tally,
    stream recount = stream::Recount,
    stream alarm = stream::Alarm,
    stream enrich = stream::Enrich,
    windows windows = stream::Counts,
    stream latency = stream::Latency,
    stream ballast = stream::Ballast,
    processor picky = poison::Picky,
    reduce picky_count = poison::count,
    async picky_async = poison::PickyAsync,
    processor moody = poison::Moody,
    stream touchy = touchy::Touchy,
    async touchy_async = touchy::TouchyAsync,
    processor adder = touchy::Adder,
    processor group_adder = touchy::GroupAdder,
    async steps = service::Steps,
    map first_word = service::first_word,
    map describe = service::describe,
    map rewrite = service::rewrite,
    initializer fetch = service::fetch_splits,
    map metres = files::metres,
    initializer peek = files::peek,
    initializer leak = service::leak,
    committer fetch = service::Report,
    initializer numbers = stream::number_splits,
    initializer generate = generate::splits,
    initializer listen = events::listen,
    initializer misbehave = misbehave::initialize,
    committer misbehave = misbehave::Commit,
    manager scripted = manage::scripted,
    manager misbehave = misbehave::manage,
}

/// An output beside the vertex's config, for processors that are functions.
struct Configured<C> {
    config: C,
    out: heddle::Output,
}

impl<C: serde::de::DeserializeOwned + 'static> heddle::FromTask for Configured<C> {
    const STREAMS: bool = true;

    fn from_task(task: &heddle::Task) -> heddle::Result<Self> {
        Ok(Self { config: heddle::config()?, out: task.output() })
    }
}
