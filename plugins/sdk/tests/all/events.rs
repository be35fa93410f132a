use heddle::testing::Harness;
use heddle::{Output, Result, Source, Split};
use serde::{Deserialize, Serialize};

heddle::plugin! { map announce, initializer listen }

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wanted<'a> {
    name: &'a str,
    bytes: usize,
}

fn announce(line: &str, _: &mut Output) -> Result {
    heddle::send_event(Wanted { name: line, bytes: line.len() })
}

fn listen(source: &mut Source) -> Result {
    for event in source.events() {
        let Wanted { name, bytes } = event.value()?;
        let label = format!("{} {} {name} {bytes}", event.vertex(), event.task());
        source.add_task([Split::opaque(label, [])]);
    }
    Ok(())
}

#[test]
fn an_initializer_reads_what_a_processor_sent() -> Result {
    let mut task = Harness::new(PLUGIN).lines("input", "warp\nheddle");
    task.process("announce")?;
    let sent = task.sent_events::<Wanted>()?.into_iter();
    let mut input = sent.fold(Harness::new(PLUGIN), |input, event| input.event("pick", 3, event));
    assert_eq!(input.initialize("listen")?, [["pick 3 warp 4"], ["pick 3 heddle 6"]]);
    Ok(())
}

#[test]
fn an_event_of_another_type_names_its_sender_and_the_type_wanted() {
    let error = Harness::new(PLUGIN).event("pick", 0, 7).initialize("listen").unwrap_err();
    let message = error.to_string();
    assert!(error.is_fatal() && message.contains("from `pick` as `"), "{message}");
    assert!(message.contains("Wanted") && message.contains("integer `7`"), "{message}");
}
