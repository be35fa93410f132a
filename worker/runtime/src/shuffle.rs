//! Moves edge data between workers, as [`heddle_proto::shuffle`] describes.

mod fetch;
mod held;
mod locations;
mod peers;
mod server;

pub(crate) use fetch::{Fetcher, Piece};
pub(crate) use held::Held;
pub(crate) use locations::Locations;
pub(crate) use peers::Peers;
pub(crate) use server::serve;
