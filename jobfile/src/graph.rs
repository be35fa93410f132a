//! The rules about how vertices are joined, and an order to list them in.

use crate::STOCK;
use crate::error::{At, Problem, Span, quoted};
use crate::suggest::suggest;
use crate::vertex::VertexSpec;
use heddle_proto::limits::PORTS;
use heddle_proto::plan::{InputPlan, Route};
use std::collections::{BTreeMap, BTreeSet};

/// Checks the edges, and puts producers before consumers, otherwise keeping the file's order.
pub(crate) fn in_order(vertices: Vec<VertexSpec>) -> Result<Vec<VertexSpec>, Problem> {
    let producers = producers(&vertices)?;
    let ranks = ranks(&vertices, &producers)?;
    check_ports(&vertices, &producers)?;
    vertices.iter().try_for_each(check_forward)?;
    check_fed(&vertices, &producers)?;
    check_joined(&vertices, &producers)?;
    let mut ranked: Vec<_> = ranks.into_iter().zip(vertices).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().map(|(_, vertex)| vertex).collect())
}

/// For each vertex, the indexes of those [upstream](VertexSpec::upstream) of it.
fn producers(vertices: &[VertexSpec]) -> Result<Vec<Vec<usize>>, Problem> {
    let indexes: BTreeMap<_, _> =
        vertices.iter().map(|vertex| vertex.name.value.as_str()).zip(0..).collect();
    let look_up = |from: &At<String>| {
        indexes.get(from.value.as_str()).copied().ok_or_else(|| {
            from.problem(format!("unknown vertex {}", quoted(&from.value))).help(suggest(
                &from.value,
                "vertices",
                indexes.keys().copied(),
            ))
        })
    };
    let of_vertex = |vertex: &VertexSpec| vertex.upstream().map(look_up).collect();
    vertices.iter().map(of_vertex).collect()
}

/// Each vertex's place in the order, by a depth-first walk against the edges.
fn ranks(vertices: &[VertexSpec], producers: &[Vec<usize>]) -> Result<Vec<usize>, Problem> {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        Ahead,
        OnPath,
        Done,
    }
    let mut visits = vec![Visit::Ahead; vertices.len()];
    let mut ranks = vec![0; vertices.len()];
    let mut next_rank = 0;
    for start in 0..vertices.len() {
        if visits[start] == Visit::Done {
            continue;
        }
        // Each step holds a vertex and the next of its edges to follow.
        let mut path = vec![(start, 0)];
        while let Some((vertex, edge)) = path.pop() {
            let Some(&producer) = producers[vertex].get(edge) else {
                visits[vertex] = Visit::Done;
                ranks[vertex] = next_rank;
                next_rank += 1;
                continue;
            };
            visits[vertex] = Visit::OnPath;
            path.push((vertex, edge + 1));
            match visits[producer] {
                Visit::Ahead => path.push((producer, 0)),
                Visit::Done => {}
                Visit::OnPath => {
                    let between = path.iter().rev().map(|step| step.0);
                    let names: Vec<_> = (Some(producer).into_iter())
                        .chain(between.take_while(|&step| step != producer))
                        .chain(Some(producer))
                        .map(|step| vertices[step].name.value.as_str())
                        .collect();
                    let closing = vertices[vertex].upstream().nth(edge);
                    let cycle = quoted(names.join(" -> "));
                    return Err((closing.unwrap_or(&vertices[vertex].name))
                        .problem(format!("the vertices form a cycle: {cycle}"))
                        .help("remove a `from` or an `after`: a vertex cannot wait for itself"));
                }
            }
        }
    }
    Ok(ranks)
}

fn check_ports(vertices: &[VertexSpec], producers: &[Vec<usize>]) -> Result<(), Problem> {
    let mut outputs = vec![Vec::new(); vertices.len()];
    for (index, vertex) in vertices.iter().enumerate() {
        let mut inputs: Vec<_> =
            vertex.input.iter().map(|input| (InputPlan::PORT, &input.span)).collect();
        for (edge, &producer) in vertex.edges.iter().zip(&producers[index]) {
            let At { value: input_name, span } = edge.name.as_ref().unwrap_or(&edge.from);
            inputs.push((input_name, span));
            let output_name = edge.name.as_ref().unwrap_or(&vertex.name);
            outputs[producer].push((output_name.value.as_str(), span));
        }
        check_distinct(vertex, "input", &inputs)?;
        outputs[index].extend(vertex.writes());
    }
    vertices.iter().zip(outputs).try_for_each(|(it, ports)| check_distinct(it, "output", &ports))
}

fn check_distinct(vertex: &VertexSpec, kind: &str, ports: &[(&str, &Span)]) -> Result<(), Problem> {
    let vertex = quoted(&vertex.name.value);
    if let Some(&(_, span)) = ports.get(PORTS) {
        return Err(Problem::new(
            span.clone(),
            format!("vertex {vertex} has over {PORTS} {kind}s"),
        )
        .help("spread them over more vertices"));
    }
    let mut seen = BTreeSet::new();
    match ports.iter().find(|(name, _)| !seen.insert(name)) {
        None => Ok(()),
        Some(&(name, span)) => {
            let message = format!("vertex {vertex} has two {kind}s named {}", quoted(name));
            Err(Problem::new(span.clone(), message)
                .help("rename one; an edge takes a `name` beside its `route`"))
        }
    }
}

fn check_forward(vertex: &VertexSpec) -> Result<(), Problem> {
    let Some(edge) = vertex.edges.iter().find(|edge| edge.route == Route::Forward) else {
        return Ok(());
    };
    let (key, span) = match (&vertex.input, &vertex.parallelism) {
        (Some(input), _) => ("input", &input.span),
        (None, Some(parallelism)) => ("parallelism", &parallelism.span),
        (None, None) => return Ok(()),
    };
    let message = format!(
        "the forward edge from {} decides this vertex's tasks, so it cannot have `{key}`",
        quoted(&edge.from.value)
    );
    Err(Problem::new(span.clone(), message).help(format!("remove `{key}`, or use another route")))
}

/// Refuses a vertex whose records are wanted though it is given none, unless it can make its own.
fn check_fed(vertices: &[VertexSpec], producers: &[Vec<usize>]) -> Result<(), Problem> {
    let read: BTreeSet<_> = producers.iter().flatten().collect();
    for (index, vertex) in vertices.iter().enumerate() {
        let is_stock = vertex.processor.plugin == STOCK;
        let is_fed = vertex.input.is_some() || !vertex.edges.is_empty();
        let is_wanted = vertex.writes().next().is_some() || read.contains(&index);
        if is_wanted && !is_fed && (is_stock || vertex.parallelism.is_none()) {
            let name = quoted(&vertex.name.value);
            let or = if is_stock {
                ""
            } else {
                "\nif its processor makes records of its own, give it a `parallelism`"
            };
            return Err((vertex.name)
                .problem(format!(
                    "vertex {name} has no `input` and no `from`, so it gets no records"
                ))
                .help(format!("add `from.VERTEX = {{ route = \"hash\" }}` or an `input`{or}")));
        }
    }
    Ok(())
}

/// In a job that has outputs, refuses a group of joined vertices that has none.
fn check_joined(vertices: &[VertexSpec], producers: &[Vec<usize>]) -> Result<(), Problem> {
    let mut neighbours = producers.to_vec();
    for (consumer, producers) in producers.iter().enumerate() {
        producers.iter().for_each(|&producer| neighbours[producer].push(consumer));
    }
    let mut waiting: Vec<_> =
        (0..vertices.len()).filter(|&index| vertices[index].writes().next().is_some()).collect();
    let mut joined = vec![waiting.is_empty(); vertices.len()];
    while let Some(index) = waiting.pop() {
        if !std::mem::replace(&mut joined[index], true) {
            waiting.extend(&neighbours[index]);
        }
    }
    let is_last = |index: usize| neighbours[index].len() == producers[index].len();
    let Some(index) = (0..vertices.len()).find(|&index| !joined[index] && is_last(index)) else {
        return Ok(());
    };
    let name = &vertices[index].name;
    Err(name
        .problem(format!("nothing reads vertex {}, and it has no output", quoted(&name.value)))
        .help(format!(
            "add `from.{}` to the vertex that needs it, or give it an `output`",
            name.value
        )))
}
