//! Rows in and out of files, through whole jobs.

use crate::support::{Outcome, Project, one_vertex_job, repository};

const SAMPLE: [&str; 3] = [
    r#"{"loom":"007","cloth":"satin","metres":"3.25","day":"2026-03-02"}"#,
    r#"{"loom":"007","cloth":"twill, blue","metres":"12.5","day":"2026-03-01"}"#,
    r#"{"loom":"012","cloth":"plain\nweave","metres":"8","day":"2026-03-01"}"#,
];

fn convert(project: &Project, settings: &[&str]) -> Outcome {
    let job = repository("examples/convert/job.toml");
    let flags = settings.iter().flat_map(|setting| ["--set", setting]);
    project.heddle(&Vec::from_iter(["run", job.to_str().unwrap()].into_iter().chain(flags)))
}

#[test]
fn each_jobs_output_is_a_valid_input_to_the_next() {
    let project = Project::new();
    convert(&project, &["output=1", "format=parquet", "partition_by=day"]).succeeds();
    convert(&project, &["input=1", "output=2", "format=csv.gz", "partition_by=day"]).succeeds();
    convert(&project, &["input=2", "output=3", "format=tsv.zst"]).succeeds();
    convert(&project, &["input=3", "output=4"]).succeeds();
    assert_eq!(project.sorted_output("4"), SAMPLE);
    let files = project.files("2");
    assert!(files.len() == 3 && files[1].starts_with("day=2026-03-01/part-00000-"), "{files:?}");
    assert!(files[1].ends_with(".csv.gz"), "{files:?}");
}

#[test]
fn overwriting_replaces_every_partition_and_only_when_the_job_succeeds() {
    let project = Project::new();
    let into_out =
        |input| convert(&project, &[input, "output=out", "partition_by=day", "overwrite=true"]);
    project
        .file("a.csv", "day,n\nmon,1\ntue,2\n")
        .file("b.csv", "day,n\n../..,3\n")
        .file("c.csv", "day,n\nwed,4\n5\n");
    into_out("input=a.csv").succeeds();
    into_out("input=c.csv").exits(1).says("H0310").says("c.csv, line 3: it has 1 cell");
    assert_eq!(project.output("out"), [r#"{"n":"1"}"#, r#"{"n":"2"}"#]);
    into_out("input=b.csv").succeeds();
    assert!(
        project.files("out")[1].starts_with("day=..%2F../part-")
            && !project.path("out/day=mon").exists()
    );
    assert_eq!(project.output("out"), [r#"{"n":"3"}"#]);
}

#[test]
fn a_plugin_gets_typed_rows_from_a_folder_of_all_sorts() {
    let project = Project::with_job(&one_vertex_job("testing.metres", ""));
    (project
        .file("data/a b [1]%20é.csv", "\u{feff}Looms\r\n\r\nmetres;loom\r\n1.5;007\r\n;008\r\n"))
    .file("data/deep/loom=009/b.jsonl", "{\"metres\": 2}")
    .file("data/empty.csv", "")
    .file("data/empty.parquet", "")
    .file("data/_SUCCESS", "{\"not\": \"data\"}")
    .file("data/.a.csv.crc", "\0\u{1}");
    project.run(&["--set", "output=out.csv"]).succeeds().says("has the title \"Looms\"");
    assert_eq!(project.output("out.csv"), ["loom,metres", "007,3.0", "008,", "009,4.0"]);
}

#[test]
fn malformed_rows_become_dead_letters_that_name_their_lines() {
    let job =
        one_vertex_job("stock.pass", "") + "parallelism = 3\ndead_letter.path = 'failed.jsonl'";
    let project = Project::with_job(&job);
    project.file("data/a.csv", "a,b\n1,2\n3,4\n5\n6,7\n").file("data/b.jsonl", "{}\n{\"a\":\n");
    project.run(&[]).succeeds();
    assert_eq!(project.output("out").len(), 4);
    let letters = project.output("failed.jsonl").into_iter().map(|line| {
        let letter: serde_json::Value = serde_json::from_str(&line).unwrap();
        (letter["line"].as_u64().unwrap(), letter["value"].as_str().unwrap().to_owned())
    });
    assert_eq!(Vec::from_iter(letters), [(4, "5".into()), (2, "{\"a\":".into())]);
}

#[test]
fn tasks_that_cut_a_file_inside_quotes_read_each_row_once() {
    let job = one_vertex_job("stock.pass", "").replace("config", "parallelism = 23\nconfig");
    let project = Project::with_job(&job);
    project.file(
        "data/a.csv",
        format!("n,text\n{}", String::from_iter((0..9).map(|n| format!("{n},\"x\n2,y\"\n")))),
    );
    project.run(&[]).succeeds();
    assert_eq!(
        project.output("out"),
        Vec::from_iter((0..9).map(|n| format!(r#"{{"n":"{n}","text":"x\n2,y"}}"#)))
    );
}

#[test]
fn a_stream_follows_csv_and_archives_into_partitions_across_a_restart() {
    let project = Project::with_job(
        r#"
        stream = { interval = "50ms" }
        [vertex.read]
        processor = "stock.pass"
        input = { path = "data", follow = true, discover_every = "20ms" }
        output = { path = "out", format = "jsonl", partition_by = "day" }
        "#,
    );
    project.file("plain.csv", "day,n\nmon,1\n").file("data/a.csv", "n;day\n2;tue\n\"3");
    convert(&project, &["input=plain.csv", "output=data/packed", "format=csv.gz"]).succeeds();
    let rows = |last| Vec::from_iter((1..=last).map(|n| format!(r#"{{"n":"{n}"}}"#)));
    for last in [2, 3] {
        let running = project.start(&["run", "job.toml", "--state", "state"]);
        project.comes_to_hold("out", &rows(last));
        running.signal(crate::support::Signal::TERM);
        running.finish();
        assert_eq!(project.committed("out"), rows(last));
        project.append("data/a.csv", "\";mon\n");
    }
    assert_eq!(project.committed("out/day=tue"), [r#"{"n":"2"}"#]);
}

#[test]
fn keys_that_do_not_suit_the_format_are_refused_before_anything_runs() {
    for (keys, expected) in [
        (
            r#"input = { path = "a", format = "parquet", separator = ";" }"#,
            "`separator` does not apply",
        ),
        (r#"input = { path = "a", encoding = "klingon" }"#, "unknown encoding"),
        (r#"input = { path = "a", schema = { n = "integer" } }"#, "one of text, bool, int"),
        (r#"input = { path = "s3://bucket/../a" }"#, "s3://BUCKET/FOLDER"),
        (r#"output = { path = "out", format = "whole" }"#, "can only be read"),
        (r#"output = { path = "out.csv", compression = "snappy" }"#, "only for Parquet"),
    ] {
        let project = Project::with_job(&format!("[vertex.a]\nprocessor = \"stock.pass\"\n{keys}"));
        project.heddle(&["check", "job.toml"]).exits(2).says(expected);
    }
}
