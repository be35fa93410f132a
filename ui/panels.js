// The tabs of a job's page that are tables.

import { get, repeat } from "./api.js";
import { code, empty, faint, figures, h, meter, patch, pill, sentence, table } from "./dom.js";
import { clock, count, duration, hasEnded, moment, percent, size } from "./format.js";
import { shares } from "./graph.js";

const MOST_ROWS = 300;
const LIST_PERIOD_MS = 3000;

function spread({ tasks, median, max, max_task, histogram }, asText) {
  if (tasks < 2 || max === 0) return faint(tasks ? asText(max) : "–");
  const tallest = Math.max(...histogram);
  const bars = histogram.map((inStep) => h("i", { title: `${count(inStep)} tasks`, style: `height: ${inStep ? 15 + (85 * inStep) / tallest : 0}%` }));
  return h("div", { class: "spread" }, h("span", { class: "histogram" }, bars), h("small", {}, `median ${asText(median)}, most ${asText(max)} in task ${max_task}`));
}

export const verticesPanel = ({ root }) => ({ job, profile }) => {
  const row = ({ name, state, metrics, input_lag_records: lag }, at) => {
    const { load, records, duration_ms } = profile.vertices[at];
    const { busy, blocked, idle } = shares(load);
    const loadText = `busy ${percent(busy)}, held up ${percent(blocked)}, waiting for input ${percent(idle)}`;
    return [
      [h("b", {}, name), metrics.watermark != null && h("small", {}, `watermark ${moment(metrics.watermark)}`)],
      pill(state),
      [count(metrics.records_in), h("small", {}, size(metrics.bytes_in)), lag != null && h("small", {}, `${count(lag)} unread in Kafka`)],
      [count(metrics.records_out), h("small", {}, size(metrics.bytes_out))],
      [size(metrics.remote_bytes), h("small", {}, `${size(metrics.spilled_bytes)} spilled`)],
      [meter(loadText, ["busy", busy], ["blocked", blocked], ["idle", idle]), h("small", {}, `${duration(metrics.cpu_ms)} of CPU`)],
      spread(records, count),
      spread(duration_ms, duration),
    ];
  };
  const counters = job.vertices.flatMap(({ name, metrics }) => Object.entries(metrics.counters).map(([counter, value]) => [name, counter, count(value)]));
  patch(root,
    table(["Vertex", "State", ">Records in", ">Records out", ">From peers", "Load", "Records by task", "Time by task"], job.vertices.map(row)),
    counters.length > 0 && h("div", { class: "narrow" }, h("h3", {}, "Counters"), table(["Vertex", "Counter", ">Value"], counters.slice(0, MOST_ROWS))),
  );
};

function evidenceSections({ record, backtrace, traceback, log }) {
  const { file, line, row, offset } = record?.place ?? {};
  const place = [file, line && `line ${line}`, row && `row ${row}`, offset != null && `byte ${offset}`].filter(Boolean).join(", ");
  const frame = (it) => it.function + (it.file ? `\n    at ${it.file}${it.line ? `:${it.line}` : ""}` : "");
  return [
    ["Record", record && [place, record.key && `key: ${record.key}`, record.value].filter(Boolean).join("\n")],
    ["Backtrace", traceback ?? backtrace.map(frame).join("\n")],
    ["Last lines of its log", log.join("\n")],
  ];
}

function failure(title, { code: number, message, context, fix, evidence }) {
  const section = (name, text) => text && [h("h4", {}, name), h("pre", {}, text)];
  return h("article", { class: "failure" },
    h("h3", {}, h("span", { class: "pill failed" }, number), " ", title),
    h("pre", { class: "message" }, message),
    context.map((place) => h("p", {}, faint("at "), sentence(place))),
    fix && h("p", {}, faint("fix "), sentence(fix)),
    evidence && evidenceSections(evidence).map(([name, text]) => section(name, text)),
  );
}

export const failuresPanel = ({ root }) => ({ job, profile }) => {
  const causes = job.causes.filter((cause) => cause.failure.message !== job.failure?.message);
  const all = [
    job.failure && failure("Ended the job", job.failure),
    job.stream?.upgrade_failure && failure("Undid the last upgrade", job.stream.upgrade_failure),
    ...causes.map((cause) => failure(`Failed ${count(cause.attempts)} ${cause.attempts === 1 ? "attempt" : "attempts"}`, cause.failure)),
  ].filter(Boolean);
  const killed = profile.setbacks.map((it) => [it.reason + (it.lost_worker ? ` (w${it.lost_worker})` : ""), count(it.attempts), clock(it.latest_at_ms)]);
  patch(root, all.length ? all : empty("Nothing has failed."),
    killed.length > 0 && [h("h3", {}, "Attempts that were killed"), table(["Because", ">Attempts", "Latest (UTC)"], killed)]);
};

export const checkpointsPanel = ({ root }) => ({ job: { stream, restarts } }) => {
  const checkpoint = (it) => [
    h("b", {}, String(it.id)), pill(it.state), clock(it.started_at_ms), it.duration_ms == null ? "–" : duration(it.duration_ms),
    duration(it.alignment_ms), size(it.written_bytes), size(it.total_bytes), it.slowest_task ?? "–", faint(sentence(it.reason ?? "")),
  ];
  const standby = (it) => [`${it.vertex}/${it.task}`, `w${it.worker}`, it.warming_up ? "warming up for a move" : "standing by", it.checkpoint ?? "–", it.lag ?? "loading"];
  patch(root,
    figures(["completed", count(stream.completed_checkpoints)], ["failed", count(stream.failed_checkpoints)], ["restarts", count(restarts)], ["last restored from", stream.restored_from ?? "–"]),
    h("h3", {}, "Standbys"),
    stream.warnings.map((warning) => h("p", { class: "warning" }, sentence(warning))),
    table(["Task", "Worker", "Role", ">Checkpoint", ">Behind by"], stream.standbys.map(standby), "This job has no standbys."),
    h("h3", {}, "The latest checkpoints"),
    table([">Id", "State", "Began (UTC)", ">Took", ">Alignment", ">Written", ">In all", "Slowest task", ""], stream.checkpoints.toReversed().map(checkpoint), "None has begun yet."),
  );
};

// A list that the AM is asked for again until the job has ended, of which the first rows that match are shown.
function listPanel(panel, path, titles, arrange, row) {
  const [filter, note, list] = [h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" }), faint(), h("div")];
  panel.root.append(h("div", { class: "tools" }, filter, note), list);
  let [items, isFinal] = [[], false];
  function draw() {
    const wanted = filter.value.toLowerCase();
    const found = items.filter((item) => Object.values(item).join(" ").toLowerCase().includes(wanted));
    note.textContent = found.length > MOST_ROWS ? `${MOST_ROWS} of ${count(found.length)}` : "";
    patch(list, table(titles, found.slice(0, MOST_ROWS).map(row), "None."));
  }
  filter.oninput = draw;
  repeat(panel, LIST_PERIOD_MS, async () => {
    const wasFinal = isFinal;
    items = arrange(await get(path, panel.signal));
    draw();
    return wasFinal;
  });
  return ({ job }) => (isFinal = hasEnded(job));
}

export function attemptsPanel(panel, id) {
  const row = ({ name, state, worker, speculative, entered_at_ms: times, reason }) => [
    [name, speculative && faint(" speculative")], pill(state), worker,
    times.running ? clock(times.running) : "–", times.running && state !== "running" ? duration(times[state] - times.running) : "–", faint(sentence(reason ?? "")),
  ];
  // As they are shown, for the filter to find.
  const named = (it) => ({ ...it, name: `${it.vertex}/${it.task}.${it.attempt}`, worker: it.worker == null ? "–" : `w${it.worker}` });
  const troubleFirst = ({ attempts }) => attempts.map(named).sort((a, b) => (a.state === "succeeded") - (b.state === "succeeded"));
  return listPanel(panel, `jobs/${id}/attempts`, ["Attempt", "State", "Worker", "Began (UTC)", ">Took", ""], troubleFirst, row);
}

export function eventsPanel(panel, id) {
  const titles = [">#", "Time (UTC)", "Of", "Change", "On", ""];
  const row = (it) => [
    h("button", { class: "link", "data-transition": it.id, title: "Show what led to this" }, String(it.id)),
    clock(it.at_ms), it.entity, [faint(`${it.from} → `), it.to], code(it.event), faint(sentence(it.detail ?? "")),
  ];
  const chain = h("div", { class: "chain" });
  panel.root.append(chain);
  const explain = (query, title) => get(`jobs/${id}/why${query}`, panel.signal).then(
    (why) => patch(chain, h("h3", {}, title), table(titles, why.chain.map(row), "Nothing yet.")),
    (error) => panel.signal.aborted || patch(chain, empty(error.message)),
  );
  panel.root.onclick = ({ target: { dataset: { transition } } }) =>
    transition && explain(`?transition=${transition}`, `What led to #${transition}`).then(() => chain.scrollIntoView({ block: "nearest" }));
  explain("", "What led to the job's state");
  return listPanel(panel, `jobs/${id}/events`, titles, ({ events }) => events.reverse(), row);
}
