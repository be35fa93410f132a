//! The data path: readers, writers, partitioning, sorting and spilling.
