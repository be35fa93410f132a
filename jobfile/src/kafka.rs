//! The `kafka` table of an input or an output.

use crate::access::secret_name;
use crate::error::{Problem, quoted};
use crate::node::{Node, Table};
use crate::suggest::closest;
use heddle_proto::plan::{
    KAFKA_OPTIONS, KafkaCluster, KafkaInput, KafkaSink, Mark, OptionValue, Shape, SourcePolicy,
    check_topic,
};
use std::collections::{BTreeMap, BTreeSet};

const INPUT_KEYS: &[&str] =
    &["brokers", "topic", "group", "start", "end", "records", "timestamps", "options"];
const OUTPUT_KEYS: &[&str] = &["brokers", "topic", "records", "options"];
const EXAMPLE: &str = "kafka = { brokers = \"localhost:9092\", topic = \"events\" }";
/// The keys of an input that mean something for Kafka too.
const BESIDE_INPUT: &[&str] =
    &["kafka", "follow", "discover_every", "skip_missing", "max_delay", "idle_after"];
const DISCOVER_MS: u64 = 10_000;

/// `group` is the default one.
pub(crate) fn input(
    beside: &Table,
    node: &Node,
    group: String,
    is_streaming: bool,
) -> Result<(KafkaInput, SourcePolicy), Problem> {
    refuse_others(beside, BESIDE_INPUT)?;
    let table = node.table(INPUT_KEYS, EXAMPLE)?;
    let start = table.optional("start", mark)?.unwrap_or(Mark::Earliest);
    let end = table.optional("end", mark)?;
    let follow = beside.optional("follow", Node::flag)?.unwrap_or(is_streaming && end.is_none());
    if let Some(node) = table.get("end").filter(|_| follow) {
        return Err(node.key_problem("a followed input has no end").help("remove `follow`"));
    }
    let committed = table.get("start").filter(|_| start == Mark::Committed);
    if let Some(node) = table.get("group").or(committed).filter(|_| !is_streaming) {
        return Err(node
            .problem("only a streaming job commits offsets to a group")
            .help("add a `[stream]` table; with `end = \"latest\"` the job still ends"));
    }
    let default = SourcePolicy { follow, discover_ms: DISCOVER_MS, ..SourcePolicy::default() };
    let source = crate::stream::of_input(beside, is_streaming, default)?;
    let topics = list(table.required("topic", "events")?)?;
    let input = KafkaInput {
        cluster: cluster(&table)?,
        topics: BTreeSet::from_iter(topics).into_iter().collect(),
        group: table.optional("group", Node::text)?.unwrap_or(group),
        start,
        end: (!follow).then(|| end.unwrap_or(Mark::Latest)),
        records: shape(&table)?,
        timestamps: table.optional("timestamps", Node::flag)?.unwrap_or(true),
    };
    input.check().map_err(|problem| table.blame(&problem))?;
    Ok((input, source))
}

pub(crate) fn output(beside: &Table, node: &Node, name: String) -> Result<KafkaSink, Problem> {
    refuse_others(beside, &["kafka", "max_records"])?;
    let table = node.table(OUTPUT_KEYS, EXAMPLE)?;
    let topic = table.required("topic", "events")?.text()?;
    check_topic(&topic).map_err(|problem| table.blame(&problem))?;
    Ok(KafkaSink { name, cluster: cluster(&table)?, topic, records: shape(&table)? })
}

fn refuse_others(table: &Table, allowed: &[&str]) -> Result<(), Problem> {
    let Some(node) = table.entries().iter().find(|node| !allowed.contains(&node.key)) else {
        return Ok(());
    };
    Err(node
        .key_problem(format!("`{}` cannot go with `kafka`", node.key))
        .help("remove one of them"))
}

/// An array, or text with commas, which a parameter can be.
fn list(node: &Node) -> Result<Vec<String>, Problem> {
    let items = node.items("").unwrap_or_else(|_| vec![node.clone()]);
    let texts = items.iter().map(Node::text).collect::<Result<Vec<_>, _>>()?;
    Ok(texts.iter().flat_map(|text| text.split(',')).map(|item| item.trim().into()).collect())
}

fn cluster(table: &Table) -> Result<KafkaCluster, Problem> {
    let mut options = BTreeMap::new();
    for node in table.entries_of("options", "options = { \"security.protocol\" = \"ssl\" }")? {
        option(&node, node.key.to_owned(), &mut options)?;
    }
    let brokers = list(table.required("brokers", "localhost:9092")?)?.join(",");
    let cluster = KafkaCluster { brokers, options };
    cluster.check().map_err(|problem| table.blame(&problem))?;
    Ok(cluster)
}

/// TOML makes nested tables of a name with dots that is not in quotes.
fn option(
    node: &Node,
    name: String,
    options: &mut BTreeMap<String, OptionValue>,
) -> Result<(), Problem> {
    let is_start = |known: &&str| known.strip_prefix(&name).is_some_and(|it| it.starts_with('.'));
    if node.is_table() && KAFKA_OPTIONS.iter().any(is_start) {
        let below = |node: &Node| option(node, format!("{name}.{}", node.key), options);
        return node.entries("")?.iter().try_for_each(below);
    }
    if !KAFKA_OPTIONS.contains(&&*name) {
        let help = match closest(&name, KAFKA_OPTIONS.iter().copied()) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "docs/kafka.md lists those that it can".into(),
        };
        let message = format!("a job cannot set the Kafka option {}", quoted(&name));
        return Err(node.key_problem(message).help(help));
    }
    let value = if node.is_table() {
        let table = node.table(&["secret"], "{ secret = \"NAME\" }")?;
        OptionValue::Secret(secret_name(table.required("secret", "NAME")?)?)
    } else {
        OptionValue::Text(node.parse("text, a number, true or false", |it| Some(it.into()))?)
    };
    // At the key, and so that no password is underlined.
    value.check(&name).map_err(|problem| node.key_problem(problem))?;
    match options.insert(name, value) {
        Some(_) => Err(node.key_problem("this option is set twice").help("remove one")),
        None => Ok(()),
    }
}

fn mark(node: &Node) -> Result<Mark, Problem> {
    let wanted = "\"earliest\", \"latest\", \"committed\" or a time such as 2026-01-31T12:00:00Z";
    // A TOML date comes as a JSON string.
    node.parse(wanted, |text| match text.trim_matches('"') {
        "earliest" => Some(Mark::Earliest),
        "latest" => Some(Mark::Latest),
        "committed" => Some(Mark::Committed),
        time => Some(Mark::Time(time.parse::<jiff::Timestamp>().ok()?.as_millisecond())),
    })
}

fn shape(table: &Table) -> Result<Shape, Problem> {
    let shapes = Shape::ALL.map(|shape| (shape.name(), shape));
    Ok(table.optional("records", |node| node.choice(&shapes))?.unwrap_or(Shape::Values))
}
