//! The SDK as a plugin's author meets it.

mod combiner;
mod groups;
mod outputs;
mod services;
