//! What the targets share. Most make something sound from their input, and then damage it as the
//! input says, since random bytes seldom get past a decoder's first field.

mod cluster;
mod dice;
mod plans;
mod reports;

pub use cluster::Cluster;
pub use dice::Dice;
