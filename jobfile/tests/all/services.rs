//! The keys for async processors, HTTP, secrets and Kafka.

use crate::support::Tree;
use heddle_proto::plan::{AsyncPolicy, Mark, OptionValue};

fn calling(top: &str, vertex: &str) -> String {
    format!("{top}\n[vertex.a]\nprocessor = 'stock.call'\ninput.path = 'in'\n{vertex}")
}

fn reading(top: &str, kafka: &str, beside: &str) -> String {
    let kafka = format!("kafka = {{ brokers = 'a:1, b:2', topic = 'in' {kafka} }}");
    format!("{top}\n[vertex.a]\nprocessor = 'stock.pass'\ninput = {{ {kafka} {beside} }}")
}

#[test]
fn only_an_async_processor_has_a_policy_and_it_needs_no_table() {
    let policy = |vertex| Tree::new().plan(calling("", vertex)).vertices[0].asynchrony.unwrap();
    assert_eq!(policy(""), AsyncPolicy::default());
    let set = policy("async = { max_concurrency = 3, backoff = '1m', window = '1s' }");
    assert_eq!((set.max_concurrency, set.max_backoff_ms, set.window_ms), (3, 60_000, Some(1_000)));
    Tree::new()
        .refuses(calling("", "async = {}").replace("call", "pass"), &["`pass` is not async"]);
    Tree::new()
        .refuses(calling("", "async.max-concurrency = 2"), &["did you mean `max_concurrency`?"]);
    Tree::new().refuses(calling("", "async.max_concurrency = 0"), &["from 1 to 10000"]);
    let sorted = "[vertex.b]\nprocessor = 'stock.call'\nfrom.a.route = 'range'";
    Tree::new().refuses(calling("", sorted), &["takes no sorted edge"]);
}

#[test]
fn a_host_is_written_as_a_name_or_any_url_on_it() {
    let hosts =
        "['API.example', 'http://[::1]:80/a?b', '*.example:8443', 'https://b\u{fc}cher.example/']";
    let plan = Tree::new().plan(calling(&format!("http.hosts = {hosts}"), ""));
    let expected = [
        "https://api.example",
        "http://[::1]",
        "https://*.example:8443",
        "https://xn--bcher-kva.example",
    ];
    assert!(plan.http.hosts.iter().map(ToString::to_string).eq(expected), "{:?}", plan.http.hosts);
    let cases = [
        ("http.hosts = ['*']", "`*` can stand only"),
        ("http.hosts = ['ftp://a']", "cannot speak `ftp`"),
        ("http.hosts = ['']", "no host to allow"),
        ("http.hosts = ['https://me:pw@a']", "would be stored"),
        ("http.hosts = 'a'", "must be an array"),
        ("http.ca = 'my.wasm'", "not a file of certificates"),
        ("secrets = ['../key']", "a secret's name has"),
    ];
    for (top, message) in cases {
        Tree::new().refuses(calling(top, ""), &[message]);
    }
}

#[test]
fn a_key_beside_the_certificates_stays_out_of_the_plan() {
    let (tree, certificate) =
        (Tree::new(), "-----BEGIN CERTIFICATE-----\nAA\n-----END CERTIFICATE-----\n");
    tree.write("job/ca.pem", format!("-----BEGIN PRIVATE KEY-----\nBB\n{certificate}"));
    assert_eq!(tree.plan(calling("http.ca = 'ca.pem'", "")).http.ca.unwrap(), certificate);
}

#[test]
fn a_topic_is_followed_in_a_stream_unless_it_has_an_end() {
    let ends = |top, kafka, beside| {
        let plan = Tree::new().plan(reading(top, kafka, beside));
        let input = plan.vertices[0].input.as_ref().unwrap();
        assert_eq!(input.kafka().unwrap().cluster.brokers, "a:1,b:2");
        (input.source.follow, input.kafka().unwrap().end)
    };
    assert_eq!(ends("", "", ""), (false, Some(Mark::Latest)));
    assert_eq!(ends("stream = {}", "", ", skip_missing = true"), (true, None));
    assert_eq!(ends("stream = {}", "", ", follow = false"), (false, Some(Mark::Latest)));
    assert_eq!(
        ends("stream = {}", ", end = 1970-01-01T00:00:01Z", ""),
        (false, Some(Mark::Time(1_000)))
    );
}

#[test]
fn kafka_options_are_named_either_way_and_a_password_must_be_a_secret() {
    let options = ", options = { 'linger.ms' = 5, sasl.password = { secret = 'PW' } }";
    let plan = Tree::new().plan(reading("", options, ""));
    let expected = [
        ("linger.ms", OptionValue::Text("5".into())),
        ("sasl.password", OptionValue::Secret("PW".into())),
    ];
    let options = &plan.vertices[0].kafka_input().unwrap().cluster.options;
    assert_eq!(*options, expected.map(|(name, value)| (name.into(), value)).into());
    assert_eq!((plan.all_secrets().len(), plan.secrets.len()), (1, 0));

    let cases = [
        (", options.sasl.password = 'x'", "", "{ secret = \"NAME\" }"),
        (", options = { 'plugin.library.paths' = 'x' }", "", "cannot set the Kafka option"),
        (", options = { 'linger.m' = 1 }", "", "did you mean `linger.ms`?"),
        (", options = { 'linger.ms' = 1, linger.ms = 2 }", "", "set twice"),
        (", start = 2026-01-01T00:00:00", "", "a time such as"),
        (", end = 'earliest'", "", "`end` is \"latest\" or a time"),
        (", start = 'committed'", "", "only a streaming job commits"),
        ("", ", path = 'a'", "`path` cannot go with `kafka`"),
    ];
    for (kafka, beside, message) in cases {
        Tree::new().refuses(reading("", kafka, beside), &[message]);
    }
    Tree::new().refuses(reading("", "", "").replace("b:2", "b"), &["HOST:PORT"]);
    Tree::new().refuses(reading("", "", "").replace("'in'", "'^in.*'"), &["a `topic` has"]);
}
