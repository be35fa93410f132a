//! What valid job files turn into.

use crate::support::{COPY, Tree};
use heddle_jobfile::PluginSource;
use heddle_proto::plan::{CommitMode, GuestLimits, VertexPlan};

#[test]
fn keys_left_out_get_their_defaults() {
    let plan = Tree::new().plan(COPY);
    let (vertex, output) = (&plan.vertices[0], &plan.outputs[0]);
    assert_eq!((plan.name.as_str(), plan.commit, plan.sync), ("job", CommitMode::Job, true));
    assert_eq!((vertex.parallelism, vertex.max_attempts), (None, VertexPlan::DEFAULT_MAX_ATTEMPTS));
    assert_eq!((&*vertex.processor.config, vertex.processor.limits), ("{}", GuestLimits::DEFAULT));
    assert_eq!((&*vertex.sinks[0].name, output.overwrite), ("output", false));
    for stock in [vertex.input.as_ref().unwrap().initializer().unwrap(), &output.committer] {
        assert_eq!((&*stock.plugin, &*stock.offer), ("stock", "files"));
    }
}

#[test]
fn options_reach_every_input_and_output() {
    let mut tree = Tree::new().overwriting();
    (tree.options.limit, tree.options.no_sync) = (Some(7), true);
    let plan = tree.plan(COPY);
    assert_eq!(plan.vertices[0].input.as_ref().unwrap().limit, Some(7));
    assert_eq!((plan.outputs[0].overwrite, plan.sync), (true, false));
}

#[test]
fn producers_are_listed_before_their_consumers() {
    let plan = Tree::new().plan(
        r#"
        vertex.last = { processor = "stock.pass", from.middle.route = "forward" }
        vertex.middle = { processor = "stock.pass", from.first = { route = "hash", name = "x" } }
        vertex.first = { processor = "stock.pass", input.path = "in" }
        "#,
    );
    let names: Vec<_> = plan.vertices.iter().map(|vertex| vertex.name.as_str()).collect();
    assert_eq!(names, ["first", "middle", "last"]);
    let edges: Vec<_> = plan.edges.iter().map(|e| (e.from, e.to, plan.input_name(e))).collect();
    assert_eq!(edges, [(0, 1, "x"), (1, 2, "middle")]);
}

#[test]
fn edges_are_sorted_when_their_route_or_processor_needs_it() {
    let cases = [
        ("pass", "route = 'hash'", false),
        ("pass", "route = 'hash', sorted = true", true),
        ("pass", "route = 'range'", true),
        ("count", "route = 'hash'", true),
        ("count", "route = 'plugin'", true),
        ("count", "route = 'hash', sorted = false", false),
        ("count", "route = 'broadcast'", false),
    ];
    for (processor, edge, sorted) in cases {
        let plan = Tree::new().plan(format!(
            "vertex.a = {{ processor = 'stock.pass', input.path = 'in' }}
             vertex.b = {{ processor = 'stock.{processor}', from.a = {{ {edge} }} }}"
        ));
        assert_eq!(plan.edges[0].sorted, sorted, "{processor}: {edge}");
    }
}

#[test]
fn parameters_stand_for_numbers_flags_and_sizes() {
    let plan = Tree::new().set("tasks", "2").set("tasks", "3").set("replace", "true").plan(
        r#"
        name = "day ${day}"
        params = { tasks = 1, replace = false, mib = 64, day = 2024-05-01 }
        [vertex.a]
        processor = "stock.pass"
        parallelism = "${tasks}"
        memory = "${mib}MiB"
        call_timeout = "2s"
        input.path = "in"
        output = { path = "out", overwrite = "${replace}" }
        "#,
    );
    let vertex = &plan.vertices[0];
    assert_eq!((&*plan.name, vertex.parallelism), ("day 2024-05-01", Some(3)));
    let limits = GuestLimits { memory_bytes: 64 << 20, call_timeout_ms: 2000 };
    assert_eq!((vertex.processor.limits, plan.outputs[0].overwrite), (limits, true));
}

#[test]
fn a_lone_parameter_keeps_its_type_in_config() {
    let plan = Tree::new().set("n", "-5").set("ratio", "2").set("word", "7\"${n}").plan(
        r#"
        params = { n = 1, ratio = 0.5, on = true, word = "a" }
        [vertex.a]
        processor = "stock.pass"
        config.lone = ["${n}", "${ratio}", "${on}", "${word}"]
        config.mixed = { text = "n=${n}", escaped = "$${n} costs $5", hex = 0xf_f }
        "#,
    );
    assert_eq!(
        plan.vertices[0].processor.config,
        r#"{"lone":[-5,2.0,true,"7\"${n}"],"mixed":{"text":"n=-5","escaped":"${n} costs $5","hex":255}}"#
    );
}

#[test]
fn vertices_that_name_one_folder_share_the_output() {
    let plan = Tree::new().plan(
        r#"
        vertex.a = { processor = "stock.pass", output.path = "out", outputs.bad.path = "rejects", input.path = "in" }
        vertex.b = { processor = "stock.pass", output.path = "./out/", input.path = "in" }
        "#,
    );
    let sinks = plan.vertices.iter().flat_map(|vertex| &vertex.sinks);
    let sinks: Vec<_> = sinks.map(|sink| (sink.name.as_str(), sink.output)).collect();
    assert_eq!(sinks, [("output", 0), ("bad", 1), ("output", 0)]);
}

#[test]
fn only_plugins_in_use_have_to_be_loaded() {
    let tree = Tree::new();
    let text = r#"
        plugins = { built = "my.wasm", source = ".", unused = "my.wasm" }
        vertex.a = { processor = "built.pass", input.initializer = "source.files" }
    "#;
    let file = tree.load(text).unwrap();
    let built = PluginSource::Component(tree.path("job/my.wasm").into());
    let source = PluginSource::Folder(tree.path("job").into());
    assert_eq!(Vec::from_iter(file.plugins()), [("built", &built), ("source", &source)]);
}
