// One job's page: how it stands and why, its graph, and a tab for each kind of detail.

import { get, now, post, repeat } from "./api.js";
import { card, code, faint, h, patch, pill, sentence } from "./dom.js";
import { duration, hasEnded, moment } from "./format.js";
import { Graph } from "./graph.js";
import { logsPanel } from "./logs.js";
import { attemptsPanel, checkpointsPanel, eventsPanel, failuresPanel, verticesPanel } from "./panels.js";
import { timelinePanel } from "./timeline.js";

const PERIOD_MS = 1000;
const GRAVE = ["failure", "quota", "lost-worker", "retries"];
const MILD = ["none", "input", "cpu", "suspended"];

// Each makes a panel in an element, and gives the function that brings it up to date.
const TABS = {
  Vertices: verticesPanel,
  Timeline: timelinePanel,
  Failures: failuresPanel,
  Logs: logsPanel,
  Checkpoints: checkpointsPanel,
  Attempts: attemptsPanel,
  Events: eventsPanel,
};

function heading(job, mayAct) {
  const actions = hasEnded(job) || !mayAct ? [] : [job.state === "suspended" ? "resume" : "suspend", "cancel"];
  const took = duration((job.ended_at_ms ?? now()) - job.submitted_at_ms);
  const facts = [job.tenant ?? "admin", job.stream ? "streaming" : "batch", `submitted ${moment(job.submitted_at_ms)} UTC`, took];
  return [
    h("div", {}, h("h1", {}, job.name, " ", pill(job.state)), h("p", {}, code(job.id), faint(` · ${facts.join(" · ")}`))),
    h("div", { class: "actions" }, actions.map((action) => h("button", { "data-action": action }, action))),
  ];
}

function finding({ kind, text, fix }) {
  const gravity = GRAVE.includes(kind) ? "grave" : MILD.includes(kind) ? "mild" : "notable";
  return h("li", { class: gravity, "data-kind": kind }, h("span", {}, sentence(text)), fix && h("small", {}, "Fix: ", sentence(fix)));
}

export function showJob(page, id) {
  const [head, findings, tabs, body] = [h("div", { class: "heading" }), h("ul", { class: "findings" }), h("div", { class: "tabs" }), h("div")];
  const graph = new Graph();
  let [view, tab, panel, closing] = [];

  function open(name) {
    closing?.abort();
    [tab, closing] = [name, new AbortController()];
    const root = h("div", { class: "panel" });
    body.replaceChildren(root);
    panel = TABS[name]({ root, signal: AbortSignal.any([page.signal, closing.signal]), report: page.report }, id);
    draw();
  }

  function draw() {
    const { job, why } = view;
    document.title = `${job.name} · Heddle`;
    patch(head, heading(job, page.session.role !== "read-only"));
    patch(findings, why.findings.map(finding));
    const names = Object.keys(TABS).filter((name) => job.stream || name !== "Checkpoints");
    patch(tabs, names.map((name) => h("button", { "data-tab": name, class: name === tab && "current" }, name)));
    panel(view);
  }

  tabs.onclick = ({ target }) => target.dataset.tab && open(target.dataset.tab);
  head.onclick = ({ target: { dataset: { action } } }) => {
    if (action && (action !== "cancel" || confirm(`Cancel ${view.job.name}? Output that is not committed is dropped.`))) {
      post(`jobs/${id}/${action}`).catch((error) => alert(error.message));
    }
  };
  repeat(page, PERIOD_MS, async () => {
    // The status comes first, so that once it shows the end, the rest is final.
    const job = await get(`jobs/${id}`, page.signal);
    const at = performance.now();
    const [profile, why] = await Promise.all(["profile", "why"].map((part) => get(`jobs/${id}/${part}`, page.signal)));
    const names = (vertices) => JSON.stringify(vertices.map((vertex) => vertex.name));
    // They differ for a moment after an upgrade.
    if (names(job.vertices) !== names(profile.graph.vertices)) return;
    view = { job, profile, why, at };
    if (!tab) page.root.append(head, card("Why", findings), card(null, graph.root), card(null, tabs, body));
    graph.update(view);
    tab ? draw() : open(job.failure && job.state !== "killed" ? "Failures" : "Vertices");
    return hasEnded(job);
  });
}
