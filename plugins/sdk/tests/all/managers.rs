use heddle::testing::Harness;
use heddle::{Result, Vertex};
use serde::{Deserialize, Serialize};

heddle::plugin! { manager watch, manager obey }

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    bytes: Vec<u64>,
}

fn watch(vertex: &mut Vertex, seen: &mut Seen) -> Result {
    seen.bytes.push(vertex.edges()[0].bytes());
    heddle::info!("{:?} {}", seen.bytes, vertex.edges()[0].is_complete());
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Resize(u32),
    Release(u32, u32),
    All,
}

fn obey(vertex: &mut Vertex, (): &mut ()) -> Result {
    for order in heddle::config::<Vec<Order>>()? {
        match order {
            Order::Resize(tasks) => vertex.set_parallelism(tasks),
            Order::Release(start, end) => vertex.release(start..end),
            Order::All => vertex.release_all(),
        }
    }
    heddle::info!("{}", vertex.is_resizable());
    Ok(())
}

#[test]
fn state_lasts_from_call_to_call_until_it_is_lost() -> Result {
    let mut vertex = Harness::new(PLUGIN).edge("read", "hash", 2);
    vertex.manage("watch")?;
    vertex.finish_producer("read", 10);
    vertex.manage("watch")?;
    vertex.forget_state();
    vertex.finish_producer("read", 5);
    vertex.manage("watch")?;
    assert_eq!(vertex.log(), ["[0] false", "[0, 10] false", "[15] true"]);
    Ok(())
}

#[test]
fn later_orders_in_a_call_see_the_earlier_ones() -> Result {
    let orders = r#"[{"release":[0,0]}, {"resize":3}, {"release":[1,2]}, "all"]"#;
    let mut vertex = Harness::new(PLUGIN).tasks(8).config(orders);
    vertex.manage("obey")?;
    assert_eq!((vertex.parallelism(), vertex.released()), (3, vec![0, 1, 2]));
    assert_eq!(vertex.log(), ["false"]);
    Ok(())
}

#[test]
fn the_harness_refuses_invalid_orders() {
    let vertex = || Harness::new(PLUGIN).tasks(4);
    let cases = [
        (vertex(), r#"[{"resize":0}]"#, "1 to 4, not 0"),
        (vertex(), r#"[{"resize":5}]"#, "1 to 4, not 5"),
        (vertex(), r#"[{"release":[0,1]}, {"resize":2}]"#, "not resizable"),
        (vertex().fixed(), r#"[{"resize":2}]"#, "not resizable"),
        (vertex().edge("read", "forward", 4), r#"[{"resize":2}]"#, "not resizable"),
        (vertex(), r#"[{"resize":2}, {"release":[0,3]}]"#, "0..3 of 2 tasks"),
        (vertex(), r#"[{"release":[2,1]}]"#, "2..1"),
    ];
    for (vertex, orders, expected) in cases {
        let error = vertex.config(orders).manage("obey").unwrap_err();
        assert!(error.to_string().contains(expected), "{orders}: {error}");
    }
}
