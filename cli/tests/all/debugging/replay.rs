use super::picky;
use crate::support::service::Service;
use crate::support::{Cluster, Outcome, Project, testing_plugin, wait_for};
use std::fs;

const TOKEN: &str = "s3cr3t-t0k3n-value";

/// Moves the bundle that a failed `run --json` names to `saved.bundle`, in an empty project.
fn carry_away(failed: &Outcome) -> Project {
    let bundle = &failed.json()["failure"]["evidence"]["bundle"];
    let laptop = Project::new();
    laptop.file("saved.bundle", fs::read(bundle.as_str().unwrap()).unwrap());
    laptop
}

fn assert_holds_no_secret(bundle: Vec<u8>) {
    let body = lz4_flex::decompress_size_prepended(&bundle[12..bundle.len() - 8]).unwrap();
    let holds = |text: &str| body.windows(text.len()).any(|window| window == text.as_bytes());
    assert!(holds(&"*".repeat(TOKEN.len())) && !holds(TOKEN));
}

#[test]
fn a_failed_stream_is_replayed_with_its_state_clock_and_dice_but_not_its_secret() {
    let project = Project::with_job(
        "secrets = ['TOKEN']\nfiles.notes = 'notes'\nstream.interval = '50ms'\n\
         [vertex.work]\nprocessor = \"testing.moody\"\nparallelism = 1\nmax_attempts = 2\n\
         input = { path = 'in', follow = true }",
    );
    project.file("notes", "noted").file("secrets/TOKEN", TOKEN).file("in/lines", "a\nb\nc\n");
    let mut cluster = Cluster::start(&project, 0);
    cluster.add_worker(&["--secrets", "secrets"]);
    let id = cluster.detach(&[]);
    wait_for("the state", || {
        cluster.heddle(&["state", "get", &id, "work", "all"]).stdout.contains('3').then_some(())
    });
    cluster.heddle(&["savepoint", "create", &id, "three"]).succeeds();
    project.append("in/lines", &format!("{TOKEN}\npoison-panic\n"));
    let failed = cluster.heddle(&["wait", &id]).exits(1).says("after 4, noted, at ");
    failed.says(&format!("replay: heddle replay {id} --task work/0"));

    cluster.am.take();
    cluster.start_am();
    let fetched = cluster.heddle(&["replay", &id, "--save", "saved.bundle"]);
    fetched.exits(1).prints("is reproduced").says(&format!("with {}", "*".repeat(TOKEN.len())));
    cluster.heddle(&["replay", &id, "--task", "work/1"]).exits(1).says("no such bundle");
    let (laptop, bundle) = (Project::new(), fs::read(project.path("saved.bundle")).unwrap());
    laptop.file("saved.bundle", &bundle);
    let replay = laptop.heddle(&["replay", "saved.bundle", "--json"]).exits(1).json();
    assert_eq!((&replay["reproduced"], &replay["partial"]), (&true.into(), &false.into()));
    assert_holds_no_secret(bundle);

    assert_eq!(project.files("_cluster/store/bundles").len(), 1);
    cluster.heddle(&["delete", &id]).succeeds();
    wait_for("the bundle to go", || {
        project.files("_cluster/store/bundles").is_empty().then_some(())
    });
}

#[test]
fn a_service_is_not_asked_again_in_a_replay() {
    let service = Service::start(None);
    let project = Project::with_job(&format!(
        "secrets = ['TOKEN']\nhttp.hosts = ['{0}']\n\
         [vertex.work]\nprocessor = \"testing.steps\"\nconfig = {{ url = '{0}', token = 'TOKEN' }}\n\
         async.retries = 1\nmax_attempts = 2\ninput.path = 'in'",
        service.url
    ));
    project.file("secrets/TOKEN", TOKEN).file("in", format!("get:{TOKEN}\nget:status/418\n"));
    let failed = project.run(&["--json", "--secrets", "secrets"]).exits(1);
    let (laptop, requests) = (carry_away(&failed), service.seen().requests.len());
    let replayed = laptop.heddle(&["replay", "saved.bundle"]).exits(1).prints("is reproduced");
    replayed.says("the service answered 418").says("record: \"get:status/418\"");
    assert_eq!(service.seen().requests.len(), requests);
    assert_holds_no_secret(fs::read(laptop.path("saved.bundle")).unwrap());
}

#[test]
fn a_secret_of_several_lines_that_is_read_as_input_is_in_no_bundle() {
    let project = picky("picky", "", "");
    let job = "secrets = ['KEY']\n[vertex.work]\nprocessor = \"testing.picky\"\ninput.path = 'in'";
    let secret = format!("first line of it\r\n{TOKEN}\nend=");
    project.job(job).file("secrets/KEY", &secret);
    project.file("in", format!("{secret}\nand again\n{TOKEN}\npoison-fatal\n"));
    let failed = project.run(&["--json", "--secrets", "secrets"]).exits(1);
    let bundle = fs::read(carry_away(&failed).path("saved.bundle")).unwrap();
    let body = lz4_flex::decompress_size_prepended(&bundle[12..bundle.len() - 8]).unwrap();
    let masked = format!("{}and again", "*".repeat(secret.lines().map(str::len).sum()));
    assert!(body.windows(masked.len()).any(|window| window == masked.as_bytes()));
    assert_holds_no_secret(bundle);
}

#[test]
fn a_fix_is_tried_against_a_bundle_even_of_a_failure_that_had_no_retry() {
    let failed = picky("picky", "", "a\npoison-fatal\nb\n").run(&["--json"]).exits(1);
    let (laptop, mut mended) = (carry_away(&failed), fs::read(testing_plugin()).unwrap());
    let at = mended.windows(8).position(|window| window == b"poison-\0").unwrap();
    mended[at] = b'P';
    laptop.file("mended.wasm", mended);
    laptop.heddle(&["replay", "saved.bundle"]).exits(1).prints("is reproduced");
    let replayed = laptop.heddle(&["replay", "saved.bundle", "--plugin", "mended.wasm"]);
    replayed.succeeds().prints("did not fail").prints("H0202: it tastes awful");
}

#[test]
fn a_vertex_can_refuse_to_be_recorded() {
    let failed = picky("picky", "record = 'never'", "poison-panic\n").run(&["--json"]).exits(1);
    assert!(failed.json()["failure"]["evidence"]["bundle"].is_null());
}

#[test]
fn a_file_that_is_no_whole_bundle_is_refused_by_name() {
    let failed = picky("picky", "", "poison-fatal\n").run(&["--json"]).exits(1);
    let laptop = carry_away(&failed);
    let whole = fs::read(laptop.path("saved.bundle")).unwrap();
    let later = [b"HEDLBNDL\x09", &whole[9..]].concat();
    let cases: [(&[u8], _); 4] = [
        (b"", "not a bundle"),
        (&whole[..13], "damaged"),
        (&whole[..whole.len() / 2], "damaged"),
        (&later, "format version 9"),
    ];
    for (file, cause) in cases {
        laptop.file("bad", file).heddle(&["replay", "bad"]).exits(2).says("H0209").says(cause);
    }
}
