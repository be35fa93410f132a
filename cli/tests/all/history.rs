//! What a cluster remembers of its jobs, and for how long.

use crate::support::{Cluster, Project, Signal, wait_for};
use serde_json::json;

fn run_to_the_end(cluster: &Cluster) -> String {
    let job = cluster.heddle(&["submit", "job.toml", "--overwrite", "--json"]).succeeds().json();
    job["id"].as_str().unwrap().into()
}

fn listed(cluster: &Cluster) -> Vec<String> {
    let jobs = cluster.heddle(&["jobs", "--json"]).succeeds().json();
    jobs["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().into()).collect()
}

fn restart_am(cluster: &mut Cluster) {
    let am = cluster.am.take().unwrap();
    am.signal(Signal::TERM);
    am.finish().succeeds();
    cluster.start_am();
}

#[test]
fn attempts_are_listed_with_their_times_and_reasons_even_after_a_restart() {
    let project =
        Project::sample("testing.misbehave", "how = 'error', message = 'snapped', attempts = 1");
    let mut cluster = Cluster::start(&project, 1);
    let id = run_to_the_end(&cluster);
    let attempts = cluster.attempts(&id);
    let [failed, succeeded] = &attempts[..] else { panic!("{attempts:#?}") };
    assert!(failed["reason"].as_str().unwrap().contains("snapped"));
    let moments =
        [(failed, "running"), (failed, "failed"), (succeeded, "running"), (succeeded, "succeeded")];
    assert!(moments.map(|(it, state)| it["entered_at_ms"][state].as_u64().unwrap()).is_sorted());

    let table = cluster.heddle(&["attempts", &id]).succeeds().prints("snapped");
    let table = table.prints("work/0.0  failed     w").prints("work/0.1  succeeded  w").stdout;
    assert!(!table.contains(" - "), "a time is missing:\n{table}");
    restart_am(&mut cluster);
    assert_eq!(cluster.attempts(&id), attempts);
}

#[test]
fn delete_forgets_ended_jobs_for_good_and_leaves_the_others() {
    let project = Project::sample("stock.pass", "");
    let mut cluster = Cluster::start(&project, 1);
    let (first, second) = (run_to_the_end(&cluster), run_to_the_end(&cluster));
    project.job(
        "[vertex.v]\nprocessor = \"testing.misbehave\"\nconfig = { how = 'sleep', when = 'open' }",
    );
    let running = cluster.detach(&[]);

    cluster.heddle(&["delete", &first]).succeeds().prints(&format!("Deleted job {first}"));
    let mixed = cluster.heddle(&["delete", &running, &first, &second, "--json"]).exits(1);
    assert_eq!(mixed.says("H0109").says("H0102").json(), json!({ "deleted": [second] }));
    restart_am(&mut cluster);
    assert_eq!(listed(&cluster), [running]);
    for command in ["status", "events", "attempts", "logs"] {
        cluster.heddle(&[command, &first]).exits(1).says("H0102");
    }
    assert_eq!(project.output("out").len(), 3);
}

#[test]
fn only_the_latest_ended_jobs_are_kept() {
    let project = Project::sample("stock.pass", "");
    let cluster = Cluster::start_with(&project, 1, &["--retain-jobs", "2"]);
    let ids = [(); 3].map(|()| run_to_the_end(&cluster));
    wait_for("the oldest job to go", || (listed(&cluster) == ids[1..]).then_some(()));
}

#[test]
fn a_job_is_forgotten_some_time_after_its_end() {
    let project = Project::sample("stock.pass", "");
    let mut cluster = Cluster::start_with(&project, 0, &["--retain-for", "1s"]);
    let id = cluster.detach(&[]);
    assert_eq!(listed(&cluster), [id]);
    cluster.add_worker(&[]);
    wait_for("the job to go", || listed(&cluster).is_empty().then_some(()));
    assert_eq!(project.output("out").len(), 3);
}
