// The job's graph, with each vertex's progress, rate and load.

import { h, legend, patch, svg } from "./dom.js";
import { brief, clip, count, hasEnded, percent } from "./format.js";
import * as dagre from "./vendor/dagre.js";

const [WIDTH, HEIGHT, PAD] = [232, 122, 14];
// Rates are taken over this many refreshes.
const SAMPLES = 5;
const HELD_UP = 0.3;
const BOTTLENECKS = ["cpu", "service", "slow-calls", "back-pressure", "short-tasks"];

export function shares({ running_ms, idle_ms, blocked_ms }) {
  const share = (ms) => Math.min(1, Math.max(0, ms) / Math.max(running_ms, 1));
  return { busy: share(running_ms - idle_ms - blocked_ms), blocked: share(blocked_ms), idle: share(idle_ms) };
}

const loadLegend = (...more) => legend(["busy", "busy"], ["blocked", "held up by back pressure"], ["idle", "waiting for input"], ...more);

const label = (edge) => edge.route + (edge.sorted ? ", sorted" : "");

function layOut({ vertices, edges }) {
  const graph = new dagre.Graph({ multigraph: true }).setGraph({ rankdir: "LR", nodesep: 22, ranksep: 34, marginx: 8, marginy: 12 });
  vertices.forEach((_, at) => graph.setNode(String(at), { width: WIDTH, height: HEIGHT }));
  edges.forEach((edge, at) => {
    graph.setEdge(String(edge.from), String(edge.to), { width: 6.5 * label(edge).length, height: 14, labelpos: "r", labeloffset: 4 }, String(at));
  });
  dagre.layout(graph);
  return graph;
}

function curve(points) {
  const steps = points.slice(1, -1).map((point, at) => {
    const next = points[at + 2];
    return `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  });
  return `M${points[0].x} ${points[0].y}${steps.join("")}L${points.at(-1).x} ${points.at(-1).y}`;
}

function bar(y, ...parts) {
  let x = PAD;
  const pieces = parts.map(([kind, share]) => {
    const width = (WIDTH - 2 * PAD) * share;
    return svg("rect", { class: kind, x: (x += width) - width, y, width, height: 5, rx: 1.5 });
  });
  return [svg("rect", { class: "track", x: PAD, y, width: WIDTH - 2 * PAD, height: 5, rx: 1.5 }), pieces];
}

export class Graph {
  root = h("div");
  #shape;
  #layout;
  #samples = [];

  update({ job, profile, why, at }) {
    const shape = JSON.stringify(profile.graph);
    if (shape !== this.#shape) [this.#shape, this.#layout, this.#samples] = [shape, layOut(profile.graph), []];
    this.#samples = [...this.#samples.slice(1 - SAMPLES), { at, vertices: job.vertices }];
    const bottleneck = why.findings.find((it) => BOTTLENECKS.includes(it.kind))?.vertex;
    const { width, height } = this.#layout.graph();
    const tip = (id) => svg("marker", { id, viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" }, svg("path", { d: "M0 0 8 4 0 8z" }));
    const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, style: `max-width: ${width}px; min-width: ${0.7 * width}px`, role: "img", "aria-label": "The job's graph" },
      svg("defs", {}, tip("tip"), tip("pressed-tip")),
      profile.graph.edges.map((edge, at) => this.#edge(edge, at, job, profile)),
      job.vertices.map((vertex, at) => this.#vertex(vertex, at, job, profile, vertex.name === bottleneck)),
    );
    patch(this.root, h("div", { class: "graph scroll" }, picture), loadLegend(["line", "pipelined edge"], ["line dashed", "blocking edge"]));
  }

  #edge(edge, at, job, profile) {
    const { points, x, y } = this.#layout.edge(String(edge.from), String(edge.to), String(at));
    const isPressed = edge.pipelined && !hasEnded(job) && shares(profile.vertices[edge.from].load).blocked >= HELD_UP;
    return svg("g", { class: `edge ${edge.pipelined ? "" : "dashed"} ${isPressed ? "pressed" : ""}` },
      svg("path", { d: curve(points), "marker-end": `url(#${isPressed ? "pressed-tip" : "tip"})` }),
      svg("text", { x, y: y + 4 }, label(edge)),
    );
  }

  #flow(vertex, at) {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    const { metrics, running_tasks } = vertex;
    if (running_tasks === 0 || first === last) return `${brief(metrics.records_in)} in, ${brief(metrics.records_out)} out`;
    const rate = (field) => brief((1000 * Math.max(0, metrics[field] - first.vertices[at].metrics[field])) / (last.at - first.at));
    return `${metrics.records_in ? `${rate("records_in")}/s in, ` : ""}${rate("records_out")}/s out`;
  }

  #vertex(vertex, at, job, profile, isBottleneck) {
    const { x, y } = this.#layout.node(String(at));
    const { processor, reads, writes } = profile.graph.vertices[at];
    const { busy, blocked, idle } = shares(profile.vertices[at].load);
    const isEndless = job.stream && vertex.state === "running" && vertex.running_tasks > 0;
    const tasks = vertex.parallelism == null ? vertex.state : `${count(isEndless ? vertex.running_tasks : vertex.succeeded_tasks)} of ${count(vertex.parallelism)} ${isEndless ? "running" : "done"}`;
    const text = (kind, top, words, isRight) => svg("text", { class: kind, x: isRight ? WIDTH - PAD : PAD, y: top, "text-anchor": isRight && "end" }, words);
    const about = [vertex.name, processor, reads && `reads ${reads}`, ...writes.map((it) => `writes ${it}`)];
    return svg("g", { class: `vertex ${isBottleneck ? "bottleneck" : ""}`, transform: `translate(${x - WIDTH / 2} ${y - HEIGHT / 2})` },
      svg("title", {}, about.filter(Boolean).join("\n")),
      svg("rect", { class: "box", width: WIDTH, height: HEIGHT, rx: 10 }),
      text("name", 25, clip(vertex.name, isBottleneck ? 15 : 21)),
      isBottleneck ? text("flag", 24, "bottleneck", true) : svg("circle", { class: vertex.state, cx: WIDTH - PAD - 4, cy: 20, r: 4 }),
      text("faint", 42, clip(processor, 32)),
      text("", 66, tasks),
      !isEndless && text("faint", 66, percent(vertex.progress), true),
      bar(72, [vertex.state, isEndless ? vertex.running_tasks / vertex.parallelism : vertex.progress]),
      text("", 98, this.#flow(vertex, at)),
      bar(104, ["busy", busy], ["blocked", blocked], ["idle", Math.min(idle, 1 - busy - blocked)]),
    );
  }
}
