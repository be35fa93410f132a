//! What a stranger may send to a cluster.

mod plugins;
