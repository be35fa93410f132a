// The list of jobs.

import { follow, get, now, repeat } from "./api.js";
import { card, code, faint, figures, h, meter, patch, pill, sentence, table } from "./dom.js";
import { clip, count, duration, hasEnded, moment, percent } from "./format.js";

const MOST_ROWS = 200;

function row(job) {
  const done = job.vertices.reduce((sum, vertex) => sum + vertex.progress, 0) / job.vertices.length;
  const note = job.waiting_for ? `Waits for ${job.waiting_for}` : (job.failure?.message ?? "");
  return [
    h("a", { href: `#/jobs/${job.id}`, class: "strong" }, job.name),
    code(job.id),
    job.tenant ?? faint("admin"),
    pill(job.state),
    job.stream && !hasEnded(job) ? faint(`${count(job.stream.completed_checkpoints)} checkpoints`) : meter(percent(done), [job.state, done]),
    moment(job.submitted_at_ms),
    duration((job.ended_at_ms ?? now()) - job.submitted_at_ms),
    faint(sentence(clip(note.split("\n")[0], 70))),
  ];
}

export function showJobs(page) {
  const filter = h("input", { type: "search", placeholder: "Filter by name, id, tenant or state", "aria-label": "Filter" });
  const [summary, list] = [h("div"), h("div")];
  page.root.append(h("div", { class: "heading" }, h("h1", {}, "Jobs"), filter), summary, card(null, list));
  let [jobs, fetchedAt] = [[], 0];

  function draw() {
    const live = jobs.filter((job) => !hasEnded(job));
    const those = (test) => count(jobs.filter(test).length);
    patch(summary, figures(
      ["not ended", count(live.length)],
      ["waiting", those((job) => job.waiting_for)],
      ["succeeded", those((job) => job.state === "succeeded")],
      ["failed", those((job) => job.state === "failed" || job.state === "error")],
    ));
    const wanted = filter.value.trim().toLowerCase();
    const matches = (job) => [job.name, job.id, job.tenant ?? "admin", job.state].join("\n").toLowerCase().includes(wanted);
    const shown = [...jobs.filter(hasEnded), ...live].filter(matches).reverse();
    const titles = ["Name", "Id", "Tenant", "State", "Progress", "Submitted (UTC)", ">Time", ""];
    const nothing = jobs.length ? "No job matches." : sentence("No jobs yet. Start one with `heddle submit`.");
    const more = shown.length > MOST_ROWS && h("p", { class: "empty" }, `${count(shown.length - MOST_ROWS)} older jobs are left out. Filter to find them.`);
    patch(list, table(titles, shown.slice(0, MOST_ROWS).map(row), nothing), more);
  }

  filter.oninput = draw;
  repeat(page, 500, async () => {
    if (Date.now() - fetchedAt < 3000) return;
    fetchedAt = Date.now();
    ({ jobs } = await get("jobs", page.signal));
    draw();
  });
  // A change only makes the next look come sooner.
  repeat({ ...page, report() {} }, 2000, () => follow("changes", page.signal, (changes) => changes.length && (fetchedAt = 0)));
}
