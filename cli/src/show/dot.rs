//! A plan in Graphviz's language.

use heddle_proto::plan::JobPlan;
use heddle_proto::status::Graph;

/// As a string, in which no character is special.
fn quoted(lines: &[&str]) -> String {
    let plain = |line: &&str| {
        line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', " ")
    };
    format!("\"{}\"", Vec::from_iter(lines.iter().map(plain)).join(r"\n"))
}

pub(crate) fn dot(plan: &JobPlan) -> String {
    let Graph { vertices, edges } = Graph::of(plan);
    let mut lines = vec![
        format!("digraph {} {{", quoted(&[&plan.name])),
        "  rankdir=LR; node [shape=box, style=rounded];".into(),
    ];
    let mut outputs = Vec::new();
    for (id, vertex) in vertices.iter().enumerate() {
        lines.push(format!("  v{id} [label={}];", quoted(&[&vertex.name, &vertex.processor])));
        if let Some(input) = &vertex.reads {
            lines.push(format!(
                "  in{id} [label={}, shape=plaintext]; in{id} -> v{id};",
                quoted(&[input])
            ));
        }
        for output in &vertex.writes {
            let at = outputs.iter().position(|known| *known == output).unwrap_or_else(|| {
                lines.push(format!(
                    "  out{} [label={}, shape=plaintext];",
                    outputs.len(),
                    quoted(&[output])
                ));
                outputs.push(output);
                outputs.len() - 1
            });
            lines.push(format!("  v{id} -> out{at};"));
        }
    }
    lines.extend(edges.iter().map(|edge| {
        let label = format!("{}{}", edge.route, if edge.sorted { ", sorted" } else { "" });
        let style = if edge.pipelined { "solid" } else { "dashed" };
        format!("  v{} -> v{} [label={}, style={style}];", edge.from, edge.to, quoted(&[&label]))
    }));
    lines.join("\n") + "\n}"
}
