use heddle::testing::{Harness, Step};
use heddle::{AsyncProcessor, AsyncRecord, RecordState, Result, Secret, Task, http};

heddle::plugin! { async spend = Spend }

/// Adds up what each customer's items cost.
struct Spend(RecordState<u64>, Secret);

impl AsyncProcessor for Spend {
    const STREAMS: bool = true;

    fn open(task: &Task) -> Result<Self> {
        Ok(Self(task.record_state("spent")?, Secret::named("KEY")?))
    }

    async fn record(&self, record: &AsyncRecord) -> Result {
        let url = format!("https://shop/{}", http::escape(record.value::<&str>()?)?);
        let response = http::get(url).query("key", self.1.expose()).send().await?;
        let spent = self.0.get(record)?.unwrap_or(0) + response.success()?.json::<u64>()?;
        self.0.set(record, spent);
        record.emit(record.key::<&str>()?, self.0.get(record)?.unwrap_or(0));
        (spent > 10).then(heddle::request_commit);
        Ok(())
    }
}

fn shop() -> Harness {
    Harness::new(PLUGIN).secret("KEY", "a&b").http(|method, url, _| match (method, url) {
        ("GET", "https://shop/red%20wool?key=a%26b") => (200, "7".into()),
        _ => (404, "no such item".into()),
    })
}

#[test]
fn an_async_processor_runs_in_the_harness_with_its_state_across_a_restart() -> Result {
    let (mut task, order) =
        (shop(), |time, customer| Step::record("orders", time, customer, "red wool"));
    task.stream("spend", [order(1, "ada"), order(2, "bo"), Step::restart(), order(3, "ada")])?;
    assert_eq!(task.emitted::<&str, u64>("output")?, [("ada", 7), ("bo", 7), ("ada", 14)]);
    assert_eq!((task.times("output")?, task.requests()), (vec![1, 2, 3], &["commit".into()][..]));
    Ok(())
}

#[test]
fn a_bad_status_may_be_tried_again_and_a_denial_or_a_path_of_dots_may_not() {
    let failure =
        |task: Harness, item| task.records("orders", [("ada", item)]).process("spend").unwrap_err();
    let missing = failure(shop(), "silk");
    assert_eq!(
        missing.to_string(),
        r#"the service answered 404: "no such item" (at the record "silk")"#
    );
    assert!(!missing.is_fatal());
    assert!(failure(shop(), "..").is_fatal());
    assert!(failure(Harness::new(PLUGIN).secret("KEY", "k"), "silk").is_fatal());
}
