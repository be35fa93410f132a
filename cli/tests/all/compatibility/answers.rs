//! Asks what a release was asked, and compares the answers. They may only gain fields.

use super::release::Release;
use serde_json::{Deserializer, Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::mem::discriminant;
use std::net::TcpStream;

/// Their keys are data, which differs from run to run.
const MAPS: [&str; 3] = ["entered_at_ms", "counters", "accumulators"];

/// Only a body of JSON is read, since a stream may never end.
fn request(ticket: &Value, route: &str) -> (i32, String) {
    let [url, token] = ["url", "token"].map(|name| ticket[name].as_str().unwrap());
    let address = url.trim_start_matches("http://");
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "{route} HTTP/1.0\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\r\n")
        .unwrap();
    let (mut answer, mut head, mut body) = (BufReader::new(socket), String::new(), String::new());
    while answer.read_line(&mut head).unwrap() > "\r\n".len() {}
    if head.contains("application/json") {
        answer.read_to_string(&mut body).unwrap();
    }
    (head[9..12].parse().unwrap(), body)
}

/// What `old` has and `new` lacks. Unless `is_exact`, only fields and their types count, as far as
/// both have something there.
fn losses(old: &Value, new: &Value, is_exact: bool, path: &str) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => (old.iter())
            .flat_map(|(key, old)| match new.get(key) {
                None => vec![format!("{path}.{key} is gone")],
                Some(_) if !is_exact && MAPS.contains(&key.as_str()) => Vec::new(),
                Some(new) => losses(old, new, is_exact, &format!("{path}.{key}")),
            })
            .collect(),
        (Value::Array(old), Value::Array(new)) if !is_exact || old.len() == new.len() => {
            let pairs = old.iter().zip(new);
            pairs.flat_map(|(old, new)| losses(old, new, is_exact, &format!("{path}[]"))).collect()
        }
        _ if old == new => Vec::new(),
        (Value::Null, _) | (_, Value::Null) if !is_exact => Vec::new(),
        _ if !is_exact && discriminant(old) == discriminant(new) => Vec::new(),
        _ => vec![format!("{path} was {old}, and is {new}")],
    }
}

#[test]
fn stored_jobs_read_the_same_and_no_json_field_or_route_is_lost() {
    for release in Release::all() {
        let cluster = release.cluster();
        let ticket = cluster.heddle(&["ui", "--json"]).succeeds().json();
        for line in release.text("answers.jsonl").lines() {
            let step: Value = serde_json::from_str(line).unwrap();
            let ask = step["ask"].as_str().unwrap();
            let (status, text, said) = if ask.contains(" /") {
                let (status, body) = request(&ticket, ask);
                (status, body, String::new())
            } else {
                let outcome = cluster.heddle(&Vec::from_iter(ask.split(' ')));
                (outcome.code.unwrap(), outcome.stdout, outcome.stderr)
            };
            let answer = Deserializer::from_str(&text).into_iter::<Value>().map(Result::unwrap);
            let answer = Value::from_iter(answer);
            assert_eq!(status, step["status"], "{ask}\n{text}{said}");
            assert_eq!(answer[0].is_null(), step["answer"][0].is_null(), "{ask}\n{text}{said}");
            let lost = losses(&step["answer"], &answer, step["keep"] == "same", "");
            assert!(lost.is_empty(), "{ask}: {lost:#?}");
        }
    }
}

#[test]
fn a_field_that_is_gone_or_changed_is_a_loss_and_a_new_one_is_not() {
    let old = json!({ "a": [{ "b": 1 }], "c": "x" });
    for (new, by_value, by_field) in [
        (json!({ "a": [{ "b": 1, "new": 2 }], "c": "x" }), 0, 0),
        (json!({ "a": [{ "b": 2 }], "c": null }), 2, 0),
        (json!({ "a": [], "c": "x" }), 1, 0),
        (json!({ "a": [{ "renamed": 1 }], "c": 7 }), 2, 2),
    ] {
        let found = [true, false].map(|is_exact| losses(&old, &new, is_exact, "").len());
        assert_eq!(found, [by_value, by_field], "{new}");
    }
}
