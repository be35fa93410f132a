use crate::PLUGIN;
use heddle::Result;
use heddle::testing::Harness;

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
    for old in ["a.txt", "x/b.txt", "_SUCCESS"] {
        let mut output = output(&[old]);
        for refusal in [output.setup("files"), output.prepare("files")] {
            let message = refusal.unwrap_err().to_string();
            assert!(
                message.contains(&format!("`out` already exists (it holds `{old}`)")),
                "{message}"
            );
        }
        output.abort("files")?;
        assert_eq!(listing(&output), [format!("{old}=old")]);
    }
    output(&[".keep", "_staging-other/0"]).setup("files")
}

#[test]
fn a_file_that_appears_after_the_decision_is_kept() -> Result {
    let mut output = output(&["a.txt"]).fact("overwrite", true);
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
