//! The SDK as a plugin's author meets it.

mod asynchrony;
mod combiner;
mod events;
mod groups;
mod managers;
mod outputs;
mod rows;
mod services;
mod streams;
