//! The examples on their sample data, against answers worked out here from the same files.

use crate::support::{Cluster, Project, repository};
use std::collections::BTreeMap;
use std::fs;

/// The output of an example's folder or job file in the order of its files, from `run` and then
/// from a cluster.
fn outputs(example: &str) -> [Vec<String>; 2] {
    let job = repository(&format!("examples/{example}"));
    let (project, job) = (Project::new(), job.to_str().unwrap());
    project.heddle(&["run", job, "--set", "output=local"]).succeeds();
    Cluster::start(&project, 2).heddle(&["submit", job, "--set", "output=remote"]).succeeds();
    ["local", "remote"].map(|folder| project.output(folder))
}

fn sample_lines(folder: &str) -> Vec<String> {
    let files = repository("examples").join(folder).read_dir().unwrap();
    let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let lines: Vec<_> =
        texts.flat_map(|text| Vec::from_iter(text.lines().map(str::to_owned))).collect();
    assert!(!lines.is_empty(), "{folder} has no sample data");
    lines
}

/// A line for each key with its total, in key order.
fn totals<'a>(amounts: impl Iterator<Item = (&'a str, i64)>) -> Vec<String> {
    let mut totals = BTreeMap::<_, i64>::new();
    amounts.for_each(|(key, amount)| *totals.entry(key).or_default() += amount);
    totals.iter().map(|(key, total)| format!("{key}\t{total}")).collect()
}

#[test]
fn wordcount_counts_each_word() {
    let lines = sample_lines("wordcount/data");
    let expected = totals(lines.iter().flat_map(|line| line.split_whitespace()).map(|it| (it, 1)));
    for mut output in outputs("wordcount") {
        output.sort();
        assert_eq!(output, expected);
    }
}

#[test]
fn sort_orders_lines_across_its_files() {
    let mut expected = sample_lines("sort/data");
    expected.sort();
    assert_eq!(outputs("sort"), [expected.clone(), expected]);
}

#[test]
fn join_totals_orders_by_their_customers_country() {
    let (orders, customers) =
        (sample_lines("join/data/orders"), sample_lines("join/data/customers"));
    let countries: BTreeMap<_, _> = customers.iter().filter_map(|it| it.split_once(',')).collect();
    let expected = totals(orders.iter().filter_map(|order| {
        let fields: Vec<_> = order.split(',').collect();
        Some((*countries.get(fields[1])?, fields[2].parse().unwrap()))
    }));
    for mut output in outputs("join") {
        output.sort();
        assert_eq!(output, expected);
    }
}

#[test]
fn stream_counts_each_auctions_bids_in_windows() {
    let mut windows = BTreeMap::<_, (u64, u64)>::new();
    for line in sample_lines("stream/data") {
        let bid: BTreeMap<String, u64> = serde_json::from_str(&line).unwrap();
        let window = windows.entry((bid["ts"] / 10_000 * 10_000, bid["auction"])).or_default();
        *window = (window.0 + 1, window.1.max(bid["price"]));
    }
    let line = |((start, auction), (count, most))| format!("{start}\t{auction}\t{count}\t{most}");
    let expected: Vec<_> = windows.into_iter().map(line).collect();
    for mut output in outputs("stream") {
        output.sort();
        assert_eq!(output, expected);
    }
}

#[test]
fn sessions_puts_each_order_down_to_the_last_click_within_an_hour() {
    let expected = [
        "ada\t1767225780000\t1767226800000\t2\t1650\tdyes,wool",
        "ada\t1767238200000\t1767238200000\t1\t25000\tlooms",
        "bo\t1767229800000\t1767229800000\t1\t9900\t",
        "cy\t1767231600000\t1767234600000\t3\t1250\twool",
    ];
    for mut output in outputs("sessions") {
        output.sort();
        assert_eq!(output, expected);
    }
}

#[test]
fn nexmark_answers_its_four_queries() {
    let converted = [
        "101 2 908 10500",
        "101 3 1362 11200",
        "103 1 907 12000",
        "103 3 227 11999",
        "105 1 36320 15000",
    ];
    // 101 leads from the first window, 103 draws level in the second, and 105 in the last two.
    let tied = [4000, 6000, 8000, 10000].map(|at| format!("{at} 101 2,{at} 103 2")).join(",");
    let hottest = format!("2000 101 2,{tied},12000 103 1,12000 105 1,14000 105 1");
    for (query, mut expected) in [
        ("q1", converted.to_vec()),
        ("q3", vec!["Ada Reed Portland OR 101", "Cy Dyer Boise ID 104"]),
        ("q5", hottest.split(',').collect()),
        ("q8", vec!["1 Ada Reed 0", "2 Bo Weaver 0", "4 Di Fuller 10000"]),
    ] {
        expected.sort_unstable();
        for output in outputs(&format!("nexmark/{query}.toml")) {
            let mut lines: Vec<_> = output.iter().map(|line| line.replace('\t', " ")).collect();
            lines.sort();
            assert_eq!(lines, expected, "{query}");
        }
    }
}

#[test]
fn daily_reads_only_the_chosen_days() {
    let read = |day| fs::read_to_string(repository(&format!("examples/daily/data/{day}.log")));
    let text = ["2026-03-02", "2026-03-03", "2026-03-04"].map(|day| read(day).unwrap()).concat();
    let entries = text.lines().map(|line| line.split_once(' ').unwrap());
    let mut expected = vec!["loom\tmetres".to_owned()];
    expected.extend(totals(entries.map(|(loom, metres)| (loom, metres.parse().unwrap()))));
    assert_eq!(outputs("daily"), [expected.clone(), expected]);
}

#[test]
fn visits_joins_the_views_in_the_logs_of_two_servers() {
    let summary = |line: &String| {
        let visit: serde_json::Value = serde_json::from_str(line).unwrap();
        ["start", "agent", "seconds", "pages", "exit"].map(|it| visit[it].to_string()).join(" ")
    };
    let expected = [
        r#""2026-03-01T09:00:00Z" "Firefox/140.0" 1200 3 "/looms/table""#,
        r#""2026-03-01T09:12:00Z" "Safari/19.1" 0 1 "/yarn""#,
        r#""2026-03-01T09:25:00Z" "Chrome/150.0" 60 2 "/orders""#,
        r#""2026-03-01T11:00:00Z" "Firefox/140.0" 0 1 "/basket""#,
    ];
    for output in outputs("visits") {
        let mut visits: Vec<_> = output.iter().map(summary).collect();
        visits.sort();
        assert_eq!(visits, expected);
    }
}

#[test]
fn tfidf_finds_the_term_that_sets_each_document_apart() {
    // Each is in one document of four.
    let best = [("dyeing", "dye", 3, 18), ("looms", "loom", 3, 18), ("spinning", "spin", 2, 16)];
    for output in outputs("tfidf") {
        assert_eq!(output.len(), 4 * 3);
        for (at, (document, term, count, words)) in best.into_iter().enumerate() {
            let score = f64::from(count) / f64::from(words) * 4_f64.ln();
            assert_eq!(output[3 * at], format!("{document}\t1\t{term}\t{score:.4}"));
        }
    }
}

#[test]
fn the_examples_cases_pass() {
    for (example, cases) in [("tfidf", 3), ("visits", 3), ("nexmark", 4)] {
        let (folder, passed) = (repository("examples").join(example), format!("{cases} passed"));
        Project::new().heddle(&["test", folder.to_str().unwrap()]).succeeds().prints(&passed);
    }
}
