//! Folders and buckets, confined to what a job may reach.
