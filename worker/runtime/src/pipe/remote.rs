//! Carries a channel from one worker to another, on a stream and with a credit of its own.

use super::channel::{Item, PipeEnd, room_of};
use crate::Node;
use crate::job::Job;
use heddle_data::shuffle::{MAX_FRAME_BYTES, Packer, Parcel};
use heddle_net::{NetError, Receiver, Sender};
use heddle_proto::control::Location;
use heddle_proto::shuffle::{Ask, Credit, PipeId, Piped, Signal};
use heddle_proto::{Code, Failure};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How much may be on its way, unpacked. Credit goes back a quarter of it at a time.
fn window_of(id: PipeId) -> usize {
    2 * room_of(id)
}

/// The producer's side.
pub(crate) async fn serve(
    node: &Node,
    id: PipeId,
    mut to: Sender,
    mut credits: Receiver,
) -> Result<(), NetError> {
    let channel = node.pipes.attach(id);
    let (mut packers, mut in_flight) = (<[Packer; 2]>::default(), 0usize);
    loop {
        let item = tokio::select! {
            biased;
            credit = credits.recv() => {
                let Some(Credit(bytes)) = credit? else { return Ok(()) };
                in_flight = in_flight.saturating_sub(bytes as usize);
                continue;
            }
            item = poll_fn(|context| channel.poll_pop(context)), if in_flight < window_of(id) => item,
        };
        let Some(item) = item else { return Ok(()) };
        in_flight += item.weight();
        match item {
            Item::Records(parcel) => {
                let frames = parcel.pack(&mut packers);
                to.queue(&Piped::Records(frames.each_ref().map(|frame| frame.len() as u32)))?;
                for frame in frames {
                    to.send_raw(frame.into()).await?;
                }
            }
            Item::Signal(signal) => to.send(&Piped::Signal(signal)).await?,
        }
    }
}

/// The consumer's side.
pub(crate) struct Subscriber {
    pub job: Arc<Job>,
    pub id: PipeId,
    pub producer: Location,
    pub channel: PipeEnd,
    pub received_bytes: Arc<AtomicU64>,
}

impl Subscriber {
    /// Returns once the channel has ended.
    pub(crate) async fn run(&self) -> Result<(), Failure> {
        let Location { worker, address, .. } = &self.producer;
        let place = format!("receiving records from worker {worker} at {address}");
        self.receive().await.map_err(|failure| failure.within(place))
    }

    async fn receive(&self) -> Result<(), Failure> {
        let node = self.job.node();
        let peer = node.peers.connect(&node.endpoint, &self.producer).await?;
        let (mut credits, mut from) = peer.open().await?;
        credits.send(&Ask::Pipe { instance: self.producer.instance, id: self.id }).await?;
        let mut owed = 0;
        loop {
            let cut_off =
                || Failure::new(Code::SHUFFLE, "the records ended before their producer had");
            let item = match from.recv().await?.ok_or_else(cut_off)? {
                Piped::Records(sizes) => {
                    Item::Records(Arc::new(self.read_parcel(sizes, &mut from).await?))
                }
                Piped::Signal(signal) => Item::Signal(signal),
            };
            let is_last = matches!(item, Item::Signal(Signal::End));
            owed += item.weight();
            self.channel.push(item);
            if is_last {
                return Ok(());
            }
            poll_fn(|context| self.channel.poll_room(context)).await;
            if owed >= window_of(self.id) / 4 {
                // A producer that has sent its last no longer listens. A broken stream shows above.
                let _ = credits.send(&Credit(std::mem::take(&mut owed) as u32)).await;
            }
        }
    }

    async fn read_parcel(&self, sizes: [u32; 2], from: &mut Receiver) -> Result<Parcel, Failure> {
        let mut frames = [Vec::new(), Vec::new()];
        for (frame, size) in frames.iter_mut().zip(sizes) {
            if size as usize > MAX_FRAME_BYTES {
                return Err(Failure::new(
                    Code::PROTOCOL,
                    "the other worker sent too large a block",
                ));
            }
            frame.resize(size as usize, 0);
            from.read_raw(frame).await?;
            self.received_bytes.fetch_add(size.into(), Relaxed);
        }
        Parcel::unpack([&frames[0], &frames[1]]).map_err(|cause| Failure::new(Code::SHUFFLE, cause))
    }
}
