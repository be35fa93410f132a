//! What a local copy spares a restore.

use super::*;
use heddle_state::NEVER;

/// Leaves only the index readable, which is the last thing in a checkpoint's last file.
fn spoil(rig: &Rig, snapshot: &TaskSnapshot) {
    for file in &snapshot.files {
        let mut bytes = std::fs::read(rig.path(file)).unwrap();
        let half = bytes.len() / 2;
        bytes[24..half].fill(0);
        std::fs::write(rig.path(file), bytes).unwrap();
    }
}

fn catch_up(rig: &Rig, copy: &mut TaskState, id: u64, to: &Arc<TaskSnapshot>) -> bool {
    copy.catch_up(&rig.folder, id, std::slice::from_ref(to), &|| false).is_ok()
}

#[test]
fn a_standby_reads_only_what_is_new_and_an_active_goes_back_without_reading() {
    for budget in [ROOMY, 200 << 10] {
        let mut rig = Rig::new(budget, 4);
        let (mut active, mut standby) = (rig.task(), rig.task());
        active.keep_undo();
        put(&mut active, 0..20_000, &[1; 100], NEVER);
        let first = rig.checkpoint(&mut active, 1);
        assert!(catch_up(&rig, &mut standby, 1, &first));
        put(&mut active, 0..10, b"second", NEVER);
        let second = rig.checkpoint(&mut active, 1);
        put(&mut active, [0, 10, 20_000], b"lost", NEVER);

        spoil(&rig, &first);
        assert!(!catch_up(&rig, &mut rig.task(), 2, &second));
        for copy in [&mut active, &mut standby] {
            assert!(catch_up(&rig, copy, 2, &second));
            let found = [0, 10, 20_000].map(|key| get(copy, key));
            assert_eq!(found, [&b"second"[..], &[1; 100], &[]]);
        }
    }
}

#[test]
fn state_that_was_put_away_is_used_only_with_a_sound_marker_and_sound_files() {
    let mut rig = Rig::new(200 << 10, 4);
    let (mut task, shelf) = (rig.task(), rig.root.path().join("shelf"));
    put(&mut task, 0..20_000, &[1; 100], NEVER);
    let saved = rig.checkpoint(&mut task, 1);
    let shelve = |change: &dyn Fn(&Path)| {
        rig.restore(&saved).unwrap().0.put_away(1, b"label".into(), &shelf).unwrap();
        change(&std::fs::read_dir(&shelf).unwrap().next().unwrap().unwrap().path());
        let kept = rig.store.take_kept(&shelf).pop();
        assert_eq!(std::fs::read_dir(&shelf).unwrap().count(), 0);
        kept
    };
    let flip = |file: &Path| {
        let mut bytes = std::fs::read(file).unwrap();
        let third = bytes.len() / 3;
        bytes[third] ^= 1;
        std::fs::write(file, bytes).unwrap();
    };
    assert!(
        shelve(&|folder| std::fs::remove_file(folder.join("heddle-position")).unwrap()).is_none()
    );
    assert!(shelve(&|folder| flip(&folder.join("heddle-position"))).is_none());
    let flip_all = |folder: &Path| {
        std::fs::read_dir(folder.join("tables")).unwrap().for_each(|it| flip(&it.unwrap().path()));
    };
    assert!(shelve(&flip_all).unwrap().open(&|| false).is_err());

    let kept = shelve(&|_| ()).unwrap();
    assert_eq!(kept.label(), b"label");
    let mut copy = kept.open(&|| false).unwrap();
    spoil(&rig, &saved);
    assert!(catch_up(&rig, &mut copy, 1, &saved));
    assert_eq!(get(&copy, 19_999), [1; 100]);
}

#[test]
fn a_copy_with_the_same_changes_in_another_order_is_not_taken_for_current() {
    let mut rig = Rig::new(ROOMY, 1);
    let mut first = rig.task();
    put(&mut first, 0..1_000, &[1; 100], NEVER);
    let base = rig.checkpoint(&mut first, 1);
    let [(mut stale, _), (_, latest)] = [[b"1", b"0"], [b"0", b"1"]].map(|values| {
        let mut task = rig.restore(&base).unwrap().0;
        let written = values.map(|value| {
            put(&mut task, [0], value, NEVER);
            snapshot(task.freeze(rig.next(1)).unwrap().write(&|| false).unwrap())
        });
        (task, written[1].clone())
    });
    assert!(catch_up(&rig, &mut stale, rig.checkpoints, &latest));
    assert_eq!(get(&stale, 0), b"1");
}
