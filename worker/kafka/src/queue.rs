//! One partition's queue of fetched messages.
//!
//! It calls librdkafka directly, because the Rust wrapper drops the offset of a partition's end and
//! the text of errors, and panics on a header whose name is not UTF-8.

use crate::Wake;
use crate::consumer::Consumer;
use rdkafka::bindings as native;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR__NOENT, RD_KAFKA_RESP_ERR_NO_ERROR};
use rdkafka::{Offset, TopicPartitionList};
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{NonNull, null, null_mut};
use std::sync::Arc;

pub(crate) struct Queue {
    queue: NonNull<native::rd_kafka_queue_t>,
    /// Taken from the queue, and not yet passed.
    first: Option<Message>,
    assigned: TopicPartitionList,
    /// librdkafka holds its address.
    _wake: Box<Wake>,
    pub consumer: Arc<Consumer>,
}

/// A message, or news of the partition.
pub(crate) struct Message(NonNull<native::rd_kafka_message_t>);

pub(crate) type Header<'a> = (Cow<'a, str>, Option<&'a [u8]>);

// SAFETY: librdkafka's queues take calls from any thread, and a message belongs to its holder.
unsafe impl Send for Queue {}

unsafe extern "C" fn on_arrival(_: *mut native::rd_kafka_t, wake: *mut c_void) {
    // SAFETY: `open` gave the address of a `Wake`, which `drop` withdraws before freeing it.
    unsafe { (*wake.cast::<Wake>())() }
}

impl Queue {
    pub(crate) fn open(
        consumer: Arc<Consumer>,
        (topic, number): (&str, i32),
        from: Offset,
        wake: Wake,
    ) -> KafkaResult<Self> {
        let (name, wake) = (CString::new(topic)?, Box::new(wake));
        let mut assigned = TopicPartitionList::new();
        assigned.add_partition_offset(topic, number, from)?;
        let client = consumer.client.client().native_ptr();
        // SAFETY: the client is live, and so is the name during the call.
        let queue = unsafe { native::rd_kafka_queue_get_partition(client, name.as_ptr(), number) };
        let unknown = KafkaError::MessageConsumption(RDKafkaErrorCode::UnknownPartition);
        let queue = NonNull::new(queue).ok_or(unknown)?;
        // SAFETY: the queue is live, and the box stays where it is for as long as it is registered.
        unsafe {
            // Before anything is fetched, or that would go to the consumer's common queue.
            native::rd_kafka_queue_forward(queue.as_ptr(), null_mut());
            let wake = std::ptr::from_ref::<Wake>(&wake).cast_mut().cast();
            native::rd_kafka_queue_cb_event_enable(queue.as_ptr(), Some(on_arrival), wake);
        }
        let queue = Self { queue, first: None, assigned, _wake: wake, consumer };
        queue.consumer.client.incremental_assign(&queue.assigned).map(|()| queue)
    }

    /// Never waits.
    pub(crate) fn first(&mut self) -> Option<&Message> {
        if self.first.is_none() {
            // SAFETY: the queue is live. The message is ours until we destroy it.
            let taken = unsafe { native::rd_kafka_consume_queue(self.queue.as_ptr(), 0) };
            self.first = NonNull::new(taken).map(Message);
        }
        self.first.as_ref()
    }

    pub(crate) fn pass(&mut self) {
        self.first = None;
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.first = None;
        // It fails only if the assignment did. The partition is never given to this consumer again.
        let _ = self.consumer.client.incremental_unassign(&self.assigned);
        // SAFETY: the queue and its client are live. The callback runs under the queue's lock, which
        // the first call takes, so none is running or will run once that has returned.
        unsafe {
            native::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, null_mut());
            native::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}

impl Message {
    fn fields(&self) -> &native::rd_kafka_message_t {
        // SAFETY: it is live until `drop`, and nothing else changes these fields.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// `start` must be null, or that of `len` bytes that the message owns.
    unsafe fn bytes(&self, start: *const c_void, len: usize) -> Option<&[u8]> {
        // SAFETY: the caller vouches for them, and they last as long as the message.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
    }

    /// With one, the value is a text that explains it.
    pub(crate) fn error(&self) -> Option<RDKafkaErrorCode> {
        Some(self.fields().err).filter(|&code| code != RD_KAFKA_RESP_ERR_NO_ERROR).map(Into::into)
    }

    pub(crate) fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        // SAFETY: these two fields describe the key.
        unsafe { self.bytes(self.fields().key, self.fields().key_len) }
    }

    pub(crate) fn value(&self) -> Option<&[u8]> {
        // SAFETY: these two fields describe the value.
        unsafe { self.bytes(self.fields().payload, self.fields().len) }
    }

    pub(crate) fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is live, and the kind of timestamp need not be asked for.
        let time = unsafe { native::rd_kafka_message_timestamp(self.0.as_ptr(), null_mut()) };
        (time >= 0).then_some(time)
    }

    pub(crate) fn headers(&self) -> Result<Vec<Header<'_>>, RDKafkaErrorCode> {
        let (mut all, mut headers) = (null_mut(), Vec::new());
        // SAFETY: the message is live. It keeps the headers that this parses.
        match unsafe { native::rd_kafka_message_headers(self.0.as_ptr(), &raw mut all) } {
            RD_KAFKA_RESP_ERR_NO_ERROR => {}
            RD_KAFKA_RESP_ERR__NOENT => return Ok(headers),
            error => return Err(error.into()),
        }
        loop {
            let (mut name, mut value, mut len) = (null(), null(), 0);
            // SAFETY: `all` is live. A header that is found has a name that ends in a zero, and a
            // value that is null or has `len` bytes, both owned by the message.
            unsafe {
                let (name_at, value_at, len_at) = (&raw mut name, &raw mut value, &raw mut len);
                let found =
                    native::rd_kafka_header_get_all(all, headers.len(), name_at, value_at, len_at);
                if found != RD_KAFKA_RESP_ERR_NO_ERROR {
                    return Ok(headers);
                }
                headers.push((CStr::from_ptr(name).to_string_lossy(), self.bytes(value, len)));
            }
        }
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its `Queue` still holds the client.
        unsafe { native::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
