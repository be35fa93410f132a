//! The frames of a stream, as each kind of message that the AM, a worker or a client reads.

#![no_main]

use bytes::Bytes;
use heddle_net::{BadFrame, Frames};
use heddle_proto::client::{Request, Response};
use heddle_proto::control::{FromWorker, ToWorker};
use heddle_proto::shuffle::{Ask, Credit, Fetched, Piped};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Each message as it would be sent again, up to the first bad frame.
fn read<T: Serialize + DeserializeOwned>(
    stream: &[u8],
    chunk_bytes: usize,
) -> (Vec<Vec<u8>>, Option<BadFrame>) {
    let (mut frames, mut messages) = (Frames::default(), Vec::new());
    for chunk in stream.chunks(chunk_bytes) {
        frames.feed(Bytes::copy_from_slice(chunk));
        while let Some(message) = frames.take::<T>().transpose() {
            match message {
                Ok(message) => messages.push(postcard::to_stdvec(&message).unwrap()),
                Err(bad) => return (messages, Some(bad)),
            }
        }
    }
    (messages, None)
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_le_bytes(), message].concat()
}

fn check<T: Serialize + DeserializeOwned>(bytes: &[u8], chunk_bytes: usize) {
    // The second stream begins with a frame of the right length, if any is.
    let rest = postcard::take_from_bytes::<T>(bytes).map_or(&[][..], |(_, rest)| rest);
    let fitted = [&framed(&bytes[..bytes.len() - rest.len()]), rest].concat();
    for stream in [bytes, &fitted] {
        let whole = read::<T>(stream, usize::MAX);
        assert_eq!(read::<T>(stream, chunk_bytes), whole);
        let again = Vec::from_iter(whole.0.iter().flat_map(|message| framed(message)));
        assert_eq!(read::<T>(&again, chunk_bytes), (whole.0, None));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [kind, chunk_bytes, bytes @ ..] = input else { return };
    let checks = [
        check::<Request>,
        check::<Response>,
        check::<ToWorker>,
        check::<FromWorker>,
        check::<Ask>,
        check::<Fetched>,
        check::<Piped>,
        check::<Credit>,
    ];
    checks[usize::from(*kind) % checks.len()](bytes, usize::from(*chunk_bytes) + 1);
});
