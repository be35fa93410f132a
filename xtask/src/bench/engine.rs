//! What the rows of the results are called. Targets find their figures by these names.

pub(super) const MANY_SLOTS: &str = "heddle run --slots 32";
pub(super) const UNSYNCED: &str = "heddle run --no-sync";
pub(super) const RUN: &str = "heddle run";
pub(super) const FIRST_RUN: &str = "heddle run, compiling";
pub(super) const CLUSTER: &str = "heddle submit --no-sync, 2 workers";
pub(super) const SUBMIT: &str = "heddle submit, 2 workers";
pub(super) const IN_THE_AM: &str = "heddle, within the AM";

pub(super) const TENTH: &str = "heddle, a tenth of the input";
pub(super) const WHOLE: &str = "heddle, the whole input";
pub(super) const UNIFORM: &str = "heddle, uniform keys";
pub(super) const SKEWED: &str = "heddle, half on one key";

pub(super) const SPARK_RDD: &str = "Spark RDD, warm";
pub(super) const SPARK_DATASET: &str = "Spark Dataset, warm";
pub(super) const FLINK: &str = "Flink, warm";
pub(super) const FLINK_COLD: &str = "Flink, cold";
pub(super) const RAY: &str = "Ray, warm";
pub(super) const DUCKDB: &str = "DuckDB, warm";
pub(super) const NATIVE: &str = "Rust, by hand";

pub(super) fn is_heddle(engine: &str) -> bool {
    engine.starts_with("heddle")
}

/// Whether it is one of the engines that the table's speed-ups are counted from.
pub(super) fn is_baseline(engine: &str) -> bool {
    [SPARK_RDD, SPARK_DATASET, FLINK, FLINK_COLD, RAY].contains(&engine)
}
