use crate::PLUGIN;
use heddle::Result;
use heddle::testing::Harness;
use std::collections::BTreeMap;

type Files = BTreeMap<String, Vec<u8>>;

fn output(old: &[&str]) -> Harness {
    let output = Harness::new(PLUGIN).fact("path", "out").staged("one").staged("two");
    old.iter().fold(output, |output, path| output.file(path, "old"))
}

fn listing(output: &Harness) -> Vec<String> {
    let files = output.files().iter();
    files.map(|(path, bytes)| format!("{path}={}", bytes.escape_ascii())).collect()
}

#[test]
fn an_interrupted_overwrite_loses_nothing_and_can_be_finished() -> Result {
    let done = [".keep=old", "_SUCCESS=", "part-00000-test.txt=one", "part-00001-test.txt=two"];
    for changes in 0.. {
        let mut output = output(&["a.txt", "x/b.txt", ".keep", "_SUCCESS"]).fact("overwrite", true);
        output.setup("files")?;
        output.prepare("files")?;
        output.interrupt_after(changes);
        let finished = output.commit("files").is_ok();

        let has = |path: &str| output.files().contains_key(path);
        let old = ["a.txt", "x/b.txt"].map(has);
        let new = ["part-00000-test.txt", "part-00001-test.txt"].map(has);
        assert!(old == [true; 2] || new == [true; 2], "neither is whole after {changes}");
        assert!(!has("_SUCCESS") || old == [false; 2] || new == [false; 2], "a mix is marked");

        output.commit("files")?;
        assert_eq!(listing(&output), done, "after {changes} changes");
        if finished {
            assert!(changes > 5);
            break;
        }
    }
    Ok(())
}

#[test]
fn existing_output_is_refused_and_left_alone() -> Result {
    for old in ["part-0", "x/part-0", "_SUCCESS"] {
        let mut output = output(&[old]);
        for refusal in [output.setup("files"), output.prepare("files")] {
            let message = refusal.unwrap_err().to_string();
            assert!(
                message.contains(&format!("`out` already exists (it holds `{old}`)")),
                "{message}"
            );
            assert!(message.contains("`--overwrite`") && message.contains("`overwrite = true`"));
        }
        output.abort("files")?;
        assert_eq!(listing(&output), [format!("{old}=old")]);
    }
    output(&[".keep", "_staging-other/0"]).setup("files")
}

#[test]
fn only_an_earlier_output_is_ever_replaced() -> Result {
    for overwrite in [true, false] {
        for old in [&["notes.txt"][..], &["part-0", "x/notes.txt"], &["x/_SUCCESS", "x/notes.txt"]]
        {
            let mut output = output(old).fact("overwrite", overwrite);
            for refusal in [output.setup("files"), output.prepare("files")] {
                let message = refusal.unwrap_err().to_string();
                assert!(message.contains("notes.txt` and no `_SUCCESS`"), "{message}");
            }
        }
    }
    for old in [&[][..], &[".keep"], &["part-0", "x/part-1"], &["_SUCCESS", "a.txt"]] {
        output(old).fact("overwrite", true).prepare("files")?;
    }
    Ok(())
}

#[test]
fn an_old_file_that_cannot_be_deleted_stops_the_job_before_the_decision() {
    for stuck in ["x/part-0", "x", "_SUCCESS"] {
        let mut output = output(&["x/part-0", "_SUCCESS"]).fact("overwrite", true).protected(stuck);
        for refusal in [output.setup("files"), output.prepare("files")] {
            let message = refusal.unwrap_err().to_string();
            assert!(message.contains(&format!("replaced: cannot remove {stuck}:")), "{message}");
        }
    }
}

#[test]
fn a_file_that_appears_after_the_decision_is_kept() -> Result {
    let mut output = output(&["a.txt", "_SUCCESS"]).fact("overwrite", true);
    output.prepare("files")?;
    let mut output = output.file("later.txt", "");
    output.commit("files")?;
    assert!(output.files().contains_key("later.txt") && !output.files().contains_key("a.txt"));
    Ok(())
}

#[test]
fn a_changed_staged_file_stops_the_commit_before_the_decision() {
    let mut output = output(&[]).file("_staging-test/1", "t");
    assert!(output.prepare("files").unwrap_err().to_string().contains("missing or changed"));
}

/// The job `id`, prepared to replace an output that holds `files`, with `parts` files of its own.
fn prepared(id: &str, parts: usize, files: &Files) -> Result<Harness> {
    let mut job = Harness::new(PLUGIN).fact("job-id", id).fact("overwrite", true);
    job = job.fact("staging", format!("_staging-{id}"));
    job.replace_files(files.clone());
    let mut job = (0..parts).fold(job, |job, _| job.staged(id));
    job.prepare("files").map(|()| job)
}

fn visible(files: &Files) -> Vec<&str> {
    files.keys().map(String::as_str).filter(|path| !path.starts_with("_staging")).collect()
}

fn old_output() -> Files {
    ["_SUCCESS", "part-00000-old.txt", "x/part-b"].map(|path| (path.into(), Vec::new())).into()
}

/// More than any commit here makes.
const CHANGES: usize = 14;

#[test]
fn a_commit_can_be_interrupted_again_and_again() -> Result {
    for parts in [0, 2] {
        let mut whole = prepared("a", parts, &old_output())?;
        whole.interrupt_after(CHANGES - 1);
        whole.commit("files")?;
        assert_eq!(whole.files().len(), parts + 1);
        for (first, second) in (0..CHANGES * CHANGES).map(|both| (both / CHANGES, both % CHANGES)) {
            let mut job = prepared("a", parts, &old_output())?;
            for changes in [first, second] {
                job.interrupt_after(changes);
                job.commit("files").ok();
                let seen = visible(job.files());
                let is_whole = seen == visible(&old_output()) || seen == visible(whole.files());
                assert_eq!(seen.contains(&"_SUCCESS"), is_whole, "{first}, {second}: {seen:?}");
            }
            job.commit("files")?;
            assert_eq!(job.files(), whole.files(), "after {first} and {second} changes");
        }
    }
    Ok(())
}

#[test]
fn repeating_a_finished_commit_changes_nothing_even_for_a_moment() -> Result {
    for changes in 0..CHANGES {
        let mut job = prepared("a", 2, &old_output())?;
        job.commit("files")?;
        let mut job = job.file("x/part-b", "made again since");
        let before = job.files().clone();
        job.interrupt_after(changes);
        job.commit("files").ok();
        assert_eq!(job.files(), &before);
    }
    Ok(())
}

#[test]
fn a_stale_repeat_leaves_a_later_jobs_output_alone() -> Result {
    for (parts, later_parts) in [(2, 2), (0, 2), (2, 0), (0, 0)] {
        for changes in 0..CHANGES {
            let mut stale = prepared("a", parts, &old_output())?;
            stale.interrupt_after(changes);
            stale.commit("files").ok();
            let had_published = stale.files().contains_key("part-00000-a.txt");
            let mut later = prepared("b", later_parts, stale.files())?;
            later.commit("files")?;

            stale.replace_files(later.files().clone());
            let repeat = stale.commit("files");
            if later_parts > 0 || had_published {
                assert!(repeat.is_err(), "its files are not there, so it cannot have succeeded");
                assert_eq!(stale.files(), later.files(), "after {changes} changes");
            } else {
                // Nothing of either job is lost, so it is as if the later one had come first.
                repeat?;
                assert_eq!(visible(stale.files()).len(), parts + 1);
            }
        }
    }
    Ok(())
}

#[test]
fn a_stale_repeat_does_not_mark_a_later_jobs_unfinished_commit() -> Result {
    for changes in 0..CHANGES {
        let mut stale = prepared("a", 2, &old_output())?;
        stale.commit("files")?;
        let mut later = prepared("b", 2, stale.files())?;
        later.interrupt_after(changes);
        later.commit("files").ok();
        stale.replace_files(later.files().clone());
        stale.commit("files").ok();
        assert_eq!(stale.files(), later.files(), "after {changes} changes");
    }
    Ok(())
}

#[test]
fn a_commit_whose_staging_folder_was_deleted_fails_and_keeps_the_old_output() -> Result {
    let mut job = prepared("a", 2, &old_output())?;
    job.replace_files(old_output());
    assert!(job.commit("files").unwrap_err().to_string().contains("is gone"));
    assert_eq!(job.files(), &old_output());
    Ok(())
}

#[test]
fn a_checkpoints_commit_can_be_cut_off_and_leaves_earlier_parts_alone() -> Result {
    let earlier = "part-0000000001-00000-test.txt";
    let new = ["part-0000000002-00000-test.txt=one", "part-0000000002-00001-test.txt=two"];
    for changes in 0..3 {
        let output = output(&[earlier]).fact("checkpoint", 2).fact("continuing", true);
        let mut output = output.fact("streaming", true).fact("last", false).fact("overwrite", true);
        output.setup("files")?;
        output.prepare("files")?;
        output.interrupt_after(changes);
        assert_eq!(output.commit("files").is_ok(), changes == 2);
        output.commit("files")?;
        assert_eq!(listing(&output), [&format!("{earlier}=old"), new[0], new[1]]);
    }
    Ok(())
}
