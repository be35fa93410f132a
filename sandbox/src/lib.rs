//! Compiles, caches, limits and calls plugins.
