//! The keys about scheduling and failure, managers, and inputs that wait.

use crate::support::Tree;
use heddle_proto::plan::{Blacklist, Failover, JobPolicy, Restart, SlowStart, VertexPolicy};

const VERTICES: &str = r#"[vertex.first]
processor = "stock.pass"
input.path = "in"
[vertex.second]
processor = "stock.pass"
"#;

#[test]
fn a_job_that_says_nothing_gets_the_default_policies() {
    let plan = Tree::new().plan(VERTICES);
    assert_eq!(plan.policy, JobPolicy::default());
    assert_eq!(plan.vertices[1].policy, VertexPolicy::default());
    assert_eq!(plan.vertices[1].manager, None);
}

#[test]
fn the_keys_reach_the_plan_and_a_vertex_overrides_speculation() {
    let plan = Tree::new().set("rank", "-7").plan(format!(
        "params.rank = 0\npriority = '${{rank}}'\nfailover = 'global'\nslot_timeout = '2m'
         speculation = true\nblacklist = {{ failures = 0, ignore_percent = 100 }}
         {VERTICES}from.first.route = 'hash'\nspeculation = false\ntask_bytes = '1MiB'
         stall_timeout = '1.5s'\nslow_start = {{ min = 0, max = 0.5 }}"
    ));
    let job = JobPolicy {
        priority: -7,
        failover: Failover::Global,
        restart: None,
        slot_timeout_ms: Some(120_000),
        blacklist: Blacklist { failures: 0, ignore_percent: 100 },
    };
    let vertex = VertexPolicy {
        speculation: false,
        slow_start: SlowStart { min: 0.0, max: 0.5 },
        task_bytes: Some(1 << 20),
        stall_timeout_ms: 1_500,
        ..VertexPolicy::default()
    };
    assert_eq!((plan.policy, plan.vertices[1].policy), (job, vertex));
    assert!(plan.vertices[0].policy.speculation);
}

#[test]
fn each_restart_strategy_has_defaults_that_fit_what_is_written() {
    let exponential = |initial_ms, cap_ms| Restart::Exponential {
        initial_ms,
        factor: 2.0,
        cap_ms,
        jitter: 0.1,
        reset_ms: 600_000,
    };
    let cases = [
        ("'fixed-delay'", Restart::FixedDelay { restarts: 3, delay_ms: 1_000 }),
        (
            "'failure-rate', restarts = 9, interval = '1h', delay = '0s'",
            Restart::FailureRate { restarts: 9, interval_ms: 3_600_000, delay_ms: 0 },
        ),
        ("'exponential'", exponential(1_000, 60_000)),
        ("'exponential', initial = '5m'", exponential(300_000, 300_000)),
        ("'exponential', cap = '50ms'", exponential(50, 50)),
    ];
    for (written, restart) in cases {
        let plan = Tree::new().plan(format!("restart = {{ strategy = {written} }}\n{VERTICES}"));
        assert_eq!(plan.policy.restart, Some(restart), "{written}");
    }
}

#[test]
fn one_end_of_slow_start_moves_the_other_out_of_its_way() {
    for (written, min, max) in
        [("min = 1", 1.0, 1.0), ("max = 0", 0.0, 0.0), ("min = 0", 0.0, 0.75)]
    {
        let plan = Tree::new().plan(format!("{VERTICES}slow_start.{written}"));
        assert_eq!(plan.vertices[1].policy.slow_start, SlowStart { min, max });
    }
}

#[test]
fn a_manager_is_a_reference_or_a_table_and_its_plugin_is_loaded() {
    let cases = [
        ("'mine.waves'", "{}", 512 << 20),
        ("{ name = 'mine.waves', config.size = 2, memory = '8MiB' }", r#"{"size":2}"#, 8 << 20),
    ];
    for (written, config, memory_bytes) in cases {
        let text = format!("plugins.mine = 'my.wasm'\n{VERTICES}manager = {written}");
        let manager = Tree::new().plan(text).vertices.remove(1).manager.unwrap();
        assert_eq!((&*manager.plugin, &*manager.offer), ("mine", "waves"));
        assert_eq!((&*manager.config, manager.limits.memory_bytes), (config, memory_bytes));
    }
}

#[test]
fn a_vertex_comes_after_those_that_its_input_waits_for() {
    let plan = Tree::new().plan(format!(
        "[vertex.late]\nprocessor = 'stock.pass'
         input = {{ path = 'data', after = ['second', 'first', 'second'] }}
         {VERTICES}from.first.route = 'hash'"
    ));
    let names: Vec<_> = plan.vertices.iter().map(|vertex| vertex.name.as_str()).collect();
    assert_eq!(names, ["first", "second", "late"]);
    assert_eq!(plan.vertices[2].input.as_ref().unwrap().after, [0, 1]);
    assert_eq!(plan.edges.len(), 1);
}

#[test]
fn a_mistake_in_the_policy_of_a_job_is_refused_at_its_line() {
    let cases: &[(&str, &[&str])] = &[
        ("priorty = 1", &["did you mean `priority`?"]),
        ("priority = 3000000000", &["fits in 32 bits"]),
        ("failover = 'globl'", &["did you mean `global`?"]),
        ("slot_timeout = 30", &["a duration such as"]),
        ("slot_timeout = '0s'", &["from 1 ms to 30 days"]),
        ("speculation = 'on'", &["true or false"]),
        ("blacklist = false", &["must be a table", "failures = 3"]),
        ("blacklist.failure = 1", &["did you mean `failures`?"]),
        ("blacklist.failures = -1", &["0 or more, not -1"]),
        ("[blacklist]\nignore_percent = 0", &["from 1 to 100"]),
        ("restart = 'exponential'", &["must be a table", "strategy ="]),
        ("restart.delay = '1s'", &["`restart` has no `strategy`"]),
        ("restart.stratgy = 'exponential'", &["did you mean `strategy`?"]),
        ("restart.strategy = 'fixed_delay'", &["did you mean `fixed-delay`?"]),
        ("restart.strategy = 'exponential'\nrestart.restarts = 1", &["no `restarts`", "`cap`"]),
        ("restart.strategy = 'exponential'\nrestart.jitter = 2", &["from 0 to 1"]),
        ("restart.strategy = 'exponential'\nrestart.factor = 'inf'", &["must be a number"]),
        ("restart.strategy = 'failure-rate'\nrestart.interval = '0s'", &["1 ms or more"]),
        ("restart = { strategy = 'exponential', initial = '2s', cap = '1s' }", &["to `cap`"]),
        ("restart = { strategy = 'fixed-delay', delay = '31d' }", &["30 days or less"]),
    ];
    for (mistake, parts) in cases {
        let error = Tree::new().refuses(format!("{mistake}\n{VERTICES}"), parts);
        assert_eq!(error.line(), Some(mistake.lines().count()), "{error}");
    }
}

#[test]
fn a_mistake_in_the_policy_of_a_vertex_is_refused_at_its_line() {
    let too_many = format!("input = {{ path = 'a', after = [{}] }}", "'first',".repeat(65));
    let cases: &[(&str, &[&str])] = &[
        ("slow_start = 0.5", &["must be a table", "min = 0.25"]),
        ("slow_start = { min = 0.9, max = 0.1 }", &["`min` no higher"]),
        ("slow_start.max = 75", &["from 0 to 1"]),
        ("stall_timeout = '1ms'", &["from 500 ms to 30 days"]),
        ("task_bytes = 'big'", &["a size such as"]),
        ("task_bytes = 0", &["1 or more"]),
        ("task_bytes = 1", &["no edge to measure"]),
        ("task_bytes = 1\ninput.path = 'a'", &["cannot have `task_bytes`", "initializer"]),
        ("task_bytes = 1\nfrom.first.route = 'forward'", &["forward edge"]),
        ("task_bytes = 1\nmanager = 'stock.waves'", &["`manager` decides its tasks"]),
        ("slow_start.min = 0\nmanager = 'stock.waves'", &["decides when tasks start"]),
        ("manager = 'waves'", &["PLUGIN.NAME"]),
        ("manager = 'stock.wavs'", &["no manager named", "did you mean `waves`?"]),
        ("manager = 'stock.pass'", &["of the kind `processor`"]),
        ("manager = 'stok.waves'", &["did you mean `stock`?"]),
        ("manager.config.size = 2", &["`manager` has no `name`"]),
        ("input = { path = 'a', after = 'first' }", &["must be an array", "[\"VERTEX\"]"]),
        ("input = { path = 'a', after = [1] }", &["text in quotes"]),
        ("input = { path = 'a', after = ['frist'] }", &["did you mean `first`?"]),
        ("input = { path = 'a', after = ['second'] }", &["cycle: `second -> second`"]),
        (&too_many, &["at most 64"]),
    ];
    for (mistake, parts) in cases {
        let error = Tree::new().refuses(format!("{VERTICES}{mistake}"), parts);
        assert_eq!(error.line(), Some(6), "{error}");
    }
}

#[test]
fn an_input_cannot_wait_for_a_vertex_that_it_feeds() {
    let text = "vertex.b = { processor = 'stock.pass', from.a.route = 'hash' }
                vertex.a = { processor = 'stock.pass', input = { path = 'x', after = ['b'] } }";
    assert_eq!(Tree::new().refuses(text, &["`b -> a -> b`", "`after`"]).line(), Some(2));
}
