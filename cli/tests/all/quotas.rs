//! The quotas that workers measure, and slots that are taken back.

use crate::support::{Cluster, Project, one_vertex_job};

const GENERATE: &str = r#"
    [vertex.make]
    processor = "testing.generate"
    config = { keys = 1000000000 }
    input = { initializer = "testing.generate", config = { records = 1000000000000, tasks = 1 } }
"#;

/// The job would never end by itself.
fn assert_is_stopped_by(quota: &str, limit: &str, job: &str) -> String {
    let project = Project::with_job(job);
    project.file("data/a", "line\n");
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--slots", "2", "--buffer-memory", "1MiB", "--state-memory", "1MiB"]);
    cluster.add_tenant("acme", &["--read", "data", "--write", "out", &format!("--{quota}"), limit]);
    let submit = || cluster.heddle_as("acme", &["submit", "job.toml"]).exits(1);
    submit().says(&format!("the `{quota}` quota of tenant `acme`"));
    assert!(!project.path("out").exists());
    submit().stderr
}

#[test]
fn a_job_that_uses_up_the_days_cpu_time_is_stopped_and_the_next_is_refused() {
    let again =
        assert_is_stopped_by("cpu", "1s", &one_vertex_job("testing.misbehave", "how = 'spin'"));
    assert!(!again.contains("Submitted"), "{again}");
}

#[test]
fn a_job_that_writes_too_much_is_stopped_and_leaves_nothing() {
    assert_is_stopped_by("output", "1MiB", &format!("{GENERATE}output.path = 'out'"));
}

#[test]
fn a_job_that_spills_too_much_is_stopped_and_its_room_is_free_again() {
    let sink =
        "[vertex.sink]\nprocessor = 'stock.pass'\nfrom.make.route = 'hash'\noutput.path = 'out'";
    assert!(
        assert_is_stopped_by("spill", "2MiB", &format!("{GENERATE}{sink}")).contains("Submitted")
    );
}

#[test]
fn a_job_whose_state_grows_too_large_is_stopped() {
    let keeper = "[vertex.keep]\nprocessor = \"testing.ballast\"\nconfig.bytes = 1000
        from.make = { route = 'hash', pipelined = true }\nparallelism = 1";
    assert_is_stopped_by("state", "8MiB", &format!("{GENERATE}{keeper}"));
}

#[test]
fn lines_past_the_log_rate_are_dropped_with_a_notice_and_escapes_stay_text() {
    let project = Project::sample("testing.chatter", r#"repeat = 1000, message = "\u001b[2J""#);
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--read", "data", "--write", "out", "--log-rate", "100B"]);
    let job = cluster.heddle_as("acme", &["submit", "job.toml", "--json"]).succeeds().json();
    let log =
        cluster.heddle(&["logs", job["id"].as_str().unwrap()]).prints("`log-rate` quota").stdout;
    assert!(
        log.lines().count() < 500 && log.contains("\\u{1b}[2J") && !log.contains('\x1b'),
        "{log}"
    );
}

#[test]
fn a_tenant_that_fills_the_slots_and_the_calls_for_ever_does_not_keep_another_waiting() {
    let project = Project::sample("testing.misbehave", "how = 'sleep'");
    project.file("data/more.txt", "more\n");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("hog", &["--read", "data", "--write", "hog"]);
    cluster.add_tenant("acme", &["--read", "data", "--write", "out"]);
    let detach = |number: u32| {
        let submit = ["submit", "job.toml", "--detach", "--set", &format!("output=hog/{number}")];
        cluster.heddle_as("hog", &submit).succeeds().stdout.trim().to_owned()
    };
    let hogs = [0, 1].map(detach);
    crate::support::wait_for("the slots to fill", || {
        (cluster.heddle(&["workers", "--json"]).json()["workers"][0]["busy_slots"] == 2)
            .then_some(())
    });
    project.job(
        "params.output = ''\n[vertex.v]\nprocessor = 'stock.pass'\noutput.path = '${output}'
        input = { initializer = \"testing.misbehave\", config.how = 'sleep' }",
    );
    (2..42).for_each(|number| _ = detach(number));

    project.job(&one_vertex_job("stock.pass", ""));
    cluster.heddle_as("acme", &["submit", "job.toml"]).succeeds();
    assert_eq!(project.sorted_output("out"), ["more", "reed", "warp", "weft"]);
    let events = hogs.map(|id| cluster.heddle(&["events", &id]).stdout).concat();
    assert!(events.contains("more than its share"), "{events}");
}

#[test]
fn a_side_file_with_many_names_takes_a_workers_disk_once() {
    let names = String::from_iter((0..20).map(|number| format!("name-{number} = 'data/a'\n")));
    let job = one_vertex_job("testing.misbehave", "how = 'sleep'");
    let project = Project::with_job(&format!("{job}\n[files]\n{names}"));
    project.file("data/a", "line\n");
    let cluster = Cluster::start(&project, 1);
    cluster.add_tenant("acme", &["--read", "data", "--write", "out"]);
    cluster.heddle_as("acme", &["submit", "job.toml", "--detach"]).succeeds();
    // By then its initializer has run, which needs the side files too.
    crate::support::wait_for("the task to start", || {
        (cluster.heddle(&["workers", "--json"]).json()["workers"][0]["busy_slots"] == 1)
            .then_some(())
    });
    let folders = std::fs::read_dir(project.path("_cluster/worker-0")).unwrap().flatten();
    let files = folders.flat_map(|folder| std::fs::read_dir(folder.path())).flatten().flatten();
    assert_eq!(files.filter(|it| it.file_name().to_string_lossy().starts_with("side-")).count(), 1);
}
