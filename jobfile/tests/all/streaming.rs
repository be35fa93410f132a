//! The keys of streaming jobs.

use crate::support::Tree;

fn job(top: &str, input: &str, output: &str) -> String {
    format!(
        "{top}
        vertex.a = {{ processor = 'stock.pass', input = {{ path = 'in' {input} }} }}
        vertex.b = {{ processor = 'stock.pass', from.a.route = 'hash', output = {{ path = 'out' {output} }} }}"
    )
}

#[test]
fn a_stream_table_makes_edges_pipelined_and_its_keys_reach_the_plan() {
    let input = ", follow = true, max_delay = '2s', idle_after = '1m'";
    let plan = Tree::new().plan(job(
        "stream = { interval = '1s', retain = 5 }",
        input,
        ", roll_size = '1MiB'",
    ));
    let (stream, source) = (plan.stream.unwrap(), plan.vertices[0].input.as_ref().unwrap().source);
    assert_eq!((stream.interval_ms, stream.retained, plan.edges[0].pipelined), (1_000, 5, true));
    assert_eq!((source.follow, source.max_delay_ms, source.idle_ms), (true, 2_000, 60_000));
    assert_eq!(plan.outputs[0].rolling.bytes, Some(1 << 20));
}

#[test]
fn a_streaming_key_that_would_have_no_effect_or_is_out_of_range_is_refused() {
    let cases = [
        ("", ", follow = true", "", "`follow` is for streaming jobs"),
        ("", "", ", roll_after = '1m'", "`roll_after` is for streaming jobs"),
        ("stream = {}", ", skip_missing = true", "", "add `follow = true`"),
        ("stream.interval = '1ms'", "", "", "`interval` must be from 10 ms"),
        ("stream.max_drift = '0s'", "", "", "`max_drift` must be from 10 ms"),
        ("stream.key_groups = 0", "", "", "`key_groups` must be from 1"),
        ("stream = {}\ncommit = 'vertex'", "", "", "takes no `commit`"),
    ];
    for (top, input, output, message) in cases {
        Tree::new().refuses(job(top, input, output), &[message]);
    }
}
