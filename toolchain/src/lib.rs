//! Builds plugin source folders into components.
