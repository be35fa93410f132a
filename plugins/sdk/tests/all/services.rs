use heddle::testing::Harness;
use heddle::{Counter, Output, Processor, Record, Result, SideFile, Source, Task};
use serde::Deserialize;
use std::io::Read;

heddle::plugin! { processor greet = Greet, initializer lenient, initializer deaf, map drop_all }

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    file: String,
    step: i64,
}

struct Greet(Counter, i64);

impl Processor for Greet {
    fn open(_: &Task) -> Result<Self> {
        let Config { file, step } = heddle::config()?;
        let (mut file, mut streamed) = (SideFile::open(&file)?, Vec::new());
        file.read_to_end(&mut streamed)?;
        assert_eq!(streamed, file.contents()?);
        heddle::info!("{}", file.text()?.trim());
        heddle::count("unused", 0);
        Ok(Self(Counter::new("steps"), step))
    }

    fn record(&mut self, _: Record) -> Result {
        self.0.add(self.1);
        heddle::count("steps", 1);
        Ok(())
    }
}

fn configured(config: &str) -> Harness {
    let long = format!("\u{feff}hello{}", " ".repeat(1 << 20));
    let task = Harness::new(PLUGIN).side_file("long", long).side_file("latin", b"\xe9");
    task.config(config).lines("input", "a\nb")
}

#[test]
fn config_side_files_logs_and_counters_reach_the_plugin() -> Result {
    let mut task = configured(r#"{"file":"long","step":10}"#);
    task.process("greet")?;
    assert_eq!(task.log(), ["hello"]);
    assert_eq!((task.counter("steps"), task.counter("unused")), (Some(22), Some(0)));
    Ok(())
}

#[test]
fn wrong_config_is_explained_in_the_job_files_terms() {
    let cases = [
        (
            r#"{"file":"long","step":"ten"}"#,
            r#"at `step`: invalid type: string "ten", expected i64"#,
        ),
        (
            r#"{"file":"long","stpe":1}"#,
            "at `stpe`: unknown field `stpe`, expected `file` or `step`",
        ),
        (r#"{"file":"long"}"#, "wrong: missing field `step`"),
        (r#"{"file":"short","step":1}"#, "list it under `files` in the job file"),
        (r#"{"file":"latin","step":1}"#, "save it as UTF-8"),
    ];
    for (config, expected) in cases {
        let error = configured(config).process("greet").unwrap_err();
        assert!(error.is_fatal() && error.to_string().ends_with(expected), "{error}");
    }
}

#[derive(Deserialize)]
struct Lenient {
    width: u32,
    inner: Option<Box<Lenient>>,
}

fn lenient(_: &mut Source) -> Result {
    let Lenient { width, inner } = heddle::config()?;
    heddle::info!("{width} {}", inner.is_some());
    Ok(())
}

fn deaf(_: &mut Source) -> Result {
    Ok(())
}

fn drop_all(_: &[u8], _: &mut Output) -> Result {
    Ok(())
}

#[test]
fn a_key_that_the_config_type_lacks_is_refused_without_being_asked() {
    let cases = [
        (r#"{"width":1,"iner":{}}"#, "no key `iner`; check its spelling"),
        (r#"{"widht":1}"#, "no key `widht`; did you mean `width`?"),
        (r#"{"width":1,"inner":{"width":1,"x":1}}"#, "no key `inner.x`; check its spelling"),
    ];
    for (config, expected) in cases {
        let error = Harness::new(PLUGIN).config(config).initialize("lenient").unwrap_err();
        assert!(error.is_fatal() && error.to_string().ends_with(expected), "{error}");
    }
}

#[test]
fn a_config_that_is_never_read_gets_a_warning() -> Result {
    let mut plugin = Harness::new(PLUGIN).config(r#"{"width":1}"#);
    plugin.initialize("lenient")?;
    plugin.initialize("deaf")?;
    plugin.process("drop_all")?;
    let mut plugin = plugin.config("{}");
    plugin.process("drop_all")?;
    let warning = "the job file gives a `config`, but the plugin did not read it";
    assert_eq!(plugin.log(), ["1 false", warning, warning]);
    Ok(())
}
