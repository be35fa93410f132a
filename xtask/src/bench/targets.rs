//! The ratios that Heddle aims for, and whether the results meet them.

use super::engine::{
    CLUSTER, DUCKDB, FIRST_RUN, FLINK, FLINK_COLD, IN_THE_AM, MANY_SLOTS, NATIVE, RAY, RUN, SKEWED,
    SPARK_DATASET, SPARK_RDD, SUBMIT, TENTH, UNIFORM, UNSYNCED, WHOLE,
};
use super::table::{Table, figure};
use super::workload::{EXAMPLES, NEXMARK, SORT};
use Bound::{AtLeast, AtMost, Reported};

const HEADER: &str = "\
| Workload | Ratio of | To | Target | Ratio | Met |
|---|---|---|--:|--:|---|";
const SPARK: &[&str] = &[SPARK_RDD, SPARK_DATASET];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Reported,
}

/// A figure of one row, divided by that of another.
#[derive(Debug, PartialEq)]
pub(super) struct Ratio {
    pub(super) workload: String,
    /// `time` or `memory`.
    pub(super) figure: &'static str,
    pub(super) of: &'static str,
    pub(super) to: &'static str,
    pub(super) bound: Bound,
    pub(super) value: f64,
}

impl Ratio {
    pub(super) fn is_met(&self) -> Option<bool> {
        match self.bound {
            AtLeast(least) => Some(self.value >= least),
            AtMost(most) => Some(self.value <= most),
            Reported => None,
        }
    }
}

/// Every ratio whose two rows were measured. A workload's first is its headline.
pub(super) fn ratios(table: &Table) -> Vec<Ratio> {
    let mut found = Ratios { table, ratios: Vec::new() };
    found.peer("wordcount", &[SPARK_RDD, SPARK_DATASET, FLINK], AtLeast(4.0));
    found.peer("stream", &[FLINK], AtLeast(4.0));
    for workload in ["sort", "join"] {
        found.peer(workload, SPARK, AtLeast(5.0));
    }
    for workload in ["wordcount", "sort", "join"] {
        found.peer(workload, &[DUCKDB], AtLeast(1.0));
    }
    for workload in ["wordcount", "stream"] {
        found.peer(workload, &[NATIVE], Reported);
    }
    for query in NEXMARK {
        found.peer(query.name, &[FLINK], Reported);
    }
    found.time("noop", &[SPARK_RDD, RAY], RUN, AtLeast(10.0));
    found.time("noop", &[SPARK_RDD, RAY], MANY_SLOTS, Reported);
    found.time("noop", &[SPARK_RDD, RAY], SUBMIT, Reported);
    found.time("tiny", SPARK, SUBMIT, AtLeast(5.0));
    found.time("tiny", SPARK, IN_THE_AM, Reported);
    found.time("tiny", &[RAY], SUBMIT, Reported);
    found.time("cold", &[FLINK_COLD], RUN, AtLeast(50.0));
    found.time("cold", &[FLINK_COLD], FIRST_RUN, Reported);
    for workload in EXAMPLES {
        found.time(workload.name, &[CLUSTER], UNSYNCED, AtMost(1.4));
    }
    for workload in EXAMPLES {
        let name = format!("growth of {}", workload.name);
        // A sort may pay for its spill.
        found.time(&name, &[WHOLE], TENTH, if workload == SORT { Reported } else { AtMost(12.0) });
        found.memory(&name, WHOLE, TENTH, AtMost(1.25));
    }
    for workload in ["skew of wordcount", "skew of stream"] {
        found.time(workload, &[SKEWED], UNIFORM, AtMost(1.3));
    }
    found.ratios
}

pub(super) fn markdown(ratios: &[Ratio]) -> String {
    ratios.iter().fold(HEADER.into(), |text, ratio| {
        let Ratio { workload, of, to, .. } = ratio;
        let target = match ratio.bound {
            AtLeast(least) => format!("at least {least}"),
            AtMost(most) => format!("at most {most}"),
            Reported => String::new(),
        };
        let met = ratio.is_met().map_or("", |is_met| if is_met { "yes" } else { "NO" });
        let (what, value) = (ratio.figure, figure(ratio.value));
        format!("{text}\n| {workload} | {what} of {of} | {to} | {target} | {value} | {met} |")
    })
}

struct Ratios<'a> {
    table: &'a Table,
    ratios: Vec<Ratio>,
}

impl Ratios<'_> {
    /// Heddle syncs its output where the best of these peers does, and only Flink does.
    fn peer(&mut self, workload: &str, peers: &[&str], bound: Bound) {
        let syncs = self.table.best(workload, peers).is_some_and(|best| best.engine == FLINK);
        self.time(workload, peers, if syncs { RUN } else { UNSYNCED }, bound);
    }

    /// The least median of `of`, divided by the median of `to`.
    fn time(&mut self, workload: &str, of: &[&str], to: &str, bound: Bound) {
        let Some((of, to)) = self.table.best(workload, of).zip(self.table.best(workload, &[to]))
        else {
            return;
        };
        let (workload, value) = (workload.into(), of.median_s() / to.median_s());
        let (of, to) = (of.engine, to.engine);
        self.ratios.push(Ratio { workload, figure: "time", of, to, bound, value });
    }

    fn memory(&mut self, workload: &str, of: &'static str, to: &'static str, bound: Bound) {
        let peak = |engine| Some(self.table.best(workload, &[engine])?.peak_rss_kib() as f64);
        let Some(value) = peak(of).zip(peak(to)).map(|(of, to)| of / to) else { return };
        let workload = workload.into();
        self.ratios.push(Ratio { workload, figure: "memory", of, to, bound, value });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::table::tests::table;

    fn lines(table: &Table) -> Vec<String> {
        markdown(&ratios(table)).lines().skip(2).map(str::to_owned).collect()
    }

    #[test]
    fn heddle_is_held_against_the_best_peer_and_syncs_if_that_one_does() {
        let with_flink = |flink: &[f64]| {
            lines(&table(&[
                ("wordcount", RUN, &[6.0]),
                ("wordcount", UNSYNCED, &[5.0]),
                ("wordcount", SPARK_RDD, &[10.0, 22.0, 30.0]),
                ("wordcount", FLINK, flink),
            ]))
        };
        assert_eq!(
            with_flink(&[21.0]),
            ["| wordcount | time of Flink, warm | heddle run | at least 4 | 3.50 | NO |"]
        );
        assert!(with_flink(&[23.0])[0].ends_with("--no-sync | at least 4 | 4.40 | yes |"));
    }

    #[test]
    fn growth_is_judged_on_time_and_on_memory_with_no_peer() {
        let rows = [("growth of join", TENTH, &[1.0][..]), ("growth of join", WHOLE, &[9.0])];
        let judged = ratios(&table(&rows));
        let judged: Vec<_> = judged.iter().map(|it| (it.figure, it.value, it.is_met())).collect();
        assert_eq!(judged, [("time", 9.0, Some(true)), ("memory", 9.0, Some(false))]);
    }
}
