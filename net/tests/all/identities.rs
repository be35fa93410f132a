use crate::{VERSION, listen, meet};
use heddle_net::{Authority, Endpoint, Identity, NetError, Role, init_cluster};
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[tokio::test]
async fn a_new_cluster_has_private_files_that_work_together() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("new/my cluster");
    let files = init_cluster(&dir).unwrap();
    assert_eq!(files, ["ca.key", "am.pem", "worker.pem", "admin.pem"].map(|name| dir.join(name)));
    for path in files.iter().chain([&dir]) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let [am, worker, admin] = [1, 2, 3].map(|index| Identity::load(&files[index]).unwrap());
    assert_eq!([am.role(), worker.role(), admin.role()], [Role::Am, Role::Worker, Role::Admin]);
    let (accepted, _dialled) =
        meet(&listen(&am), &Endpoint::client(&admin).unwrap(), VERSION).await;
    assert_eq!(accepted.unwrap().peer().role, Role::Admin);
}

#[test]
fn init_changes_nothing_where_any_of_its_files_exists() {
    let dir = tempfile::tempdir().unwrap();
    let existing = dir.path().join("worker.pem");
    fs::write(&existing, "mine").unwrap();
    assert!(matches!(init_cluster(&dir), Err(NetError::AlreadyExists(path)) if path == existing));
    assert_eq!(fs::read_to_string(&existing).unwrap(), "mine");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn an_identity_survives_a_bom_and_crlf() {
    let dir = tempfile::tempdir().unwrap();
    let path = init_cluster(&dir).unwrap().remove(3);
    let text = fs::read_to_string(&path).unwrap().replace('\n', "\r\n");
    fs::write(&path, format!("\u{feff}{text}")).unwrap();
    assert_eq!(Identity::load(&path).unwrap().role(), Role::Admin);
}

#[test]
fn a_file_that_is_no_identity_is_explained() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, theirs] = ["a", "b"].map(|name| init_cluster(dir.path().join(name)).unwrap());
    let sections = |path| -> Vec<String> {
        let text = fs::read_to_string(path).unwrap();
        text.split("-----BEGIN").skip(1).map(|rest| format!("-----BEGIN{rest}")).collect()
    };
    let (own, other) = (sections(&ours[1]), sections(&theirs[1]));
    for (text, problem) in [
        (String::new(), "two certificates"),
        (sections(&ours[0]).concat(), "two certificates"),
        (own[0][..100].into(), "damaged"),
        (own[..2].concat(), "no private key"),
        (own[..2].concat() + &other[2], "does not belong"),
        (own[0].clone() + &other[1] + &own[2], "does not vouch"),
        (own[1].clone() + &own[0] + &own[2], "no known role"),
        ("x".repeat(100_000), "over 64 KiB"),
    ] {
        let path = dir.path().join("bad.pem");
        fs::write(&path, text).unwrap();
        let message = Identity::load(&path).unwrap_err().to_string();
        assert!(message.contains("bad.pem") && message.contains(problem), "{message}");
    }
}

#[test]
fn a_name_cannot_pose_as_a_role() {
    let authority = Authority::generate().unwrap();
    for name in ["x.admin", "", "*", "Upper", "-x", &"x".repeat(64)] {
        assert!(matches!(authority.issue(Role::Worker, name), Err(NetError::BadName(_))), "{name}");
    }
}
