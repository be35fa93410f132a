//! Serves this worker's edge data to other workers.

use crate::{Node, pipe};
use heddle_data::shuffle::{Block, Packer};
use heddle_net::{Incoming, NetError, Receiver, Sender};
use heddle_proto::shuffle::{Ask, Fetch, Fetched};
use heddle_proto::{Code, Failure, PROTOCOL_VERSION};
use std::sync::Arc;
use tokio::task::JoinSet;

/// How much is read and compressed in one trip to another thread.
const PACK_BYTES: usize = 1 << 20;

enum Interrupted {
    Lost(Failure),
    Net(NetError),
}

impl From<NetError> for Interrupted {
    fn from(error: NetError) -> Self {
        Self::Net(error)
    }
}

pub(crate) async fn serve(node: Arc<Node>) {
    while let Some(incoming) = node.endpoint.accept().await {
        let node = node.clone();
        tokio::spawn(async move {
            let peer = incoming.remote_addr();
            if let Err(error) = serve_peer(node, incoming).await {
                tracing::debug!("the shuffle connection from {peer} ended: {error}");
            }
        });
    }
}

async fn serve_peer(node: Arc<Node>, incoming: Incoming) -> Result<(), NetError> {
    let peer = incoming.establish(PROTOCOL_VERSION).await?;
    let (mut streams, mut next) = (JoinSet::new(), None);
    while node.peers.includes(peer.peer()) {
        let Some((sender, receiver)) = next.take() else {
            next = Some(peer.accept().await?);
            continue;
        };
        // A consumer sees a stream that breaks, and reports it.
        streams.spawn(serve_stream(node.clone(), sender, receiver));
        while streams.try_join_next().is_some() {}
        // The channels of a region stay open, and none can end before all have begun.
        peer.make_room_beside(streams.len());
    }
    tracing::warn!(
        "refused shuffle data to {}, which is no worker of this pool",
        peer.remote_addr()
    );
    peer.close();
    Ok(())
}

async fn serve_stream(node: Arc<Node>, mut to: Sender, mut from: Receiver) -> Result<(), NetError> {
    let fetch = match from.recv().await? {
        Some(Ask::Fetch(fetch)) => fetch,
        Some(Ask::Pipe { instance, id }) if instance == node.instance => {
            return pipe::serve(&node, id, to, from).await;
        }
        Some(Ask::Pipe { .. }) | None => return Ok(()),
    };
    match send_outputs(&node, &fetch, &mut to).await {
        Ok(()) => {}
        Err(Interrupted::Lost(failure)) => to.queue(&Fetched::Lost(failure))?,
        Err(Interrupted::Net(error)) => return Err(error),
    }
    to.flush().await?;
    to.finish();
    Ok(())
}

async fn send_outputs(node: &Node, fetch: &Fetch, to: &mut Sender) -> Result<(), Interrupted> {
    if fetch.instance != node.instance {
        return Ok(to.queue(&Fetched::Stranger)?);
    }
    let mut packer = Packer::default();
    for &producer in &fetch.producers {
        let output = node.held.get(fetch.edge, producer, fetch.fence.epoch);
        let output = output.map_err(Interrupted::Lost)?;
        let runs = output.runs(&fetch.part);
        let encodings = output.encodings.map(|(keys, values)| (keys as u8, values as u8));
        to.queue(&Fetched::Begin { encodings, runs: runs.len() as u32 })?;
        for run in runs {
            to.queue(&Fetched::Run { blocks: run.len() as u32 })?;
            let mut blocks = run.into_iter().peekable();
            while blocks.peek().is_some() {
                let mut size = 0;
                let some = std::iter::from_fn(|| {
                    blocks.next_if(|_| size < PACK_BYTES).inspect(|block| size += block.size())
                });
                let frames;
                (packer, frames) = pack(some.collect(), packer).await.map_err(Interrupted::Lost)?;
                for frame in frames {
                    to.queue(&Fetched::Block { size: frame.len() as u32 })?;
                    to.send_raw(frame.into()).await?;
                }
            }
        }
    }
    Ok(())
}

async fn pack(blocks: Vec<Block>, mut packer: Packer) -> Result<(Packer, Vec<Vec<u8>>), Failure> {
    let packing = tokio::task::spawn_blocking(move || {
        let frames = blocks.iter().map(|block| {
            let mut frame = Vec::new();
            block.pack(&mut packer, &mut frame).map(|()| frame)
        });
        frames.collect::<Result<_, _>>().map(|frames| (packer, frames))
    });
    packing.await.map_err(|error| Failure::new(Code::INTERNAL, error.to_string()))?
}
