mod csv;
mod json;
mod lines;
mod packed;
mod parquet;
mod shuffle;
mod support;
mod writing;
