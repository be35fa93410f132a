// A job's log, as it grows.

import { follow, repeat } from "./api.js";
import { empty, faint, h } from "./dom.js";
import { clock } from "./format.js";

const [MOST_KEPT, MOST_SHOWN] = [50_000, 1000];
const LEVELS = ["debug", "info", "warning", "error"];

const logLine = ({ at_ms, level, source, message }) =>
  h("div", { class: `line ${level}` }, faint(clock(at_ms)), h("span", { class: "source" }, source), h("span", {}, message));

export function logsPanel(panel, id) {
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const least = h("select", { "aria-label": "Least level" }, LEVELS.map((level, at) => h("option", { value: at }, `${level} and up`)));
  const [box, nothing] = [h("div", { class: "log" }), empty("No lines.")];
  panel.root.append(h("div", { class: "tools" }, filter, least, faint(`The last ${MOST_SHOWN} lines that match.`)), box, nothing);
  let lines = [];

  function add(more) {
    const wanted = filter.value.toLowerCase();
    const matches = (line) => LEVELS.indexOf(line.level) >= least.value && `${line.source} ${line.message}`.toLowerCase().includes(wanted);
    const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
    box.append(...more.filter(matches).slice(-MOST_SHOWN).map(logLine));
    while (box.childElementCount > MOST_SHOWN) box.firstChild.remove();
    nothing.hidden = box.childElementCount > 0;
    if (isAtEnd) box.scrollTop = box.scrollHeight;
  }

  filter.oninput = least.onchange = () => {
    box.replaceChildren();
    add(lines);
  };
  repeat(panel, 2000, () => {
    lines = [];
    box.replaceChildren();
    return follow(`jobs/${id}/logs?follow=true`, panel.signal, (more) => {
      lines = lines.concat(more).slice(-MOST_KEPT);
      add(more);
    });
  });
  return () => {};
}
