// Attempts over time, a row for each slot of each worker. It is a canvas, so thousands of bars cost little.

import { empty, faint, h, patch } from "./dom.js";
import { count, duration } from "./format.js";

const [LEFT, TOP, GAP, RIGHT] = [52, 24, 10, 12];
const [TALLEST_LANE, PREFERRED_HEIGHT] = [22, 560];
const COLOURS = 8;
const SHORTEST_VIEW_MS = 10;

function tickStep(spanMs, width) {
  const least = spanMs / (width / 110);
  const steps = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 3e4, 6e4, 3e5, 9e5, 36e5];
  return steps.find((step) => step >= least) ?? Math.ceil(least / 36e5) * 36e5;
}

// Exact, since neighbours may differ by only a millisecond.
function tickLabel(ms) {
  if (ms < 1000) return `${ms} ms`;
  const parts = [[Math.floor(ms / 36e5), "h"], [Math.floor(ms / 6e4) % 60, "min"], [(ms % 6e4) / 1000, "s"]];
  return parts.filter(([amount]) => amount).map((part) => part.join(" ")).join(" ");
}

export function timelinePanel({ root, signal }) {
  const [key, canvas, tip, nothing] = [h("p", { class: "legend" }), h("canvas", { class: "timeline" }), h("div", { class: "tip", hidden: true }), empty("No attempt has run yet.")];
  root.append(key, canvas, tip, nothing);
  // `zoom` is absent while the whole job is shown.
  let [view, rows, whole, zoom, dragFrom] = [];
  const shown = () => zoom ?? whole;
  const msPerPixel = () => (shown().to - shown().from) / (canvas.clientWidth - LEFT - RIGHT);
  const timeAt = (x) => shown().from + (x - LEFT) * msPerPixel();

  function arrange() {
    const { timeline } = view.profile;
    const lanes = timeline.reduce((sum, worker) => sum + worker.lanes.length, 0);
    const height = Math.max(2, Math.min(TALLEST_LANE, Math.floor(PREFERRED_HEIGHT / lanes)));
    let y = TOP;
    [rows, whole] = [[], { from: Infinity, to: 0 }];
    for (const { worker, lanes } of timeline) {
      const top = y;
      lanes.forEach((bars, lane) => {
        rows.push({ worker, bars, y, height, isFirst: lane === 0 });
        whole = { from: Math.min(whole.from, bars[0].started_at_ms), to: Math.max(whole.to, bars.at(-1).ended_at_ms + 1) };
        y += height;
      });
      y = Math.max(y, top + 12) + GAP;
    }
    canvas.style.height = `${y}px`;
    [canvas.hidden, nothing.hidden] = [lanes === 0, lanes > 0];
  }

  function draw() {
    if (canvas.hidden || !view) return;
    const [width, height, scale] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    [canvas.width, canvas.height] = [width * scale, height * scale];
    const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
    const colour = (name) => style.getPropertyValue(`--${name}`);
    const [{ from, to }, perPixel] = [shown(), msPerPixel()];
    const x = (ms) => LEFT + (ms - from) / perPixel;
    pen.scale(scale, scale);
    pen.font = `11px ${style.fontFamily}`;
    const step = tickStep(to - from, width);
    for (let ms = Math.ceil((from - whole.from) / step) * step; whole.from + ms <= to; ms += step) {
      pen.fillStyle = colour("line");
      pen.fillRect(Math.round(x(whole.from + ms)), TOP - 6, 1, height);
      pen.fillStyle = colour("faint");
      const [label, left] = [tickLabel(ms), x(whole.from + ms) - 2];
      if (left + pen.measureText(label).width <= width) pen.fillText(label, left, 11);
    }
    const fills = { failed: colour("bad"), killed: colour("faint") };
    const palette = Array.from({ length: COLOURS }, (_, at) => colour(`series-${at}`));
    for (const { worker, bars, y, height, isFirst } of rows) {
      [pen.fillStyle, pen.globalAlpha] = [colour("text"), 1];
      if (isFirst) pen.fillText(`w${worker}`, 8, y + Math.max(9, height / 2 + 3));
      // Failures go last and are never thinner than can be seen.
      for (const isFailure of [false, true]) {
        for (const bar of bars) {
          if (bar.ended_at_ms < from || bar.started_at_ms > to || isFailure !== (bar.state === "failed")) continue;
          // On whole pixels, or thin bars make stripes that are not in the job.
          const left = Math.round(Math.max(LEFT, x(bar.started_at_ms)));
          const length = Math.round(Math.min(width - RIGHT, x(bar.ended_at_ms))) - left;
          pen.globalAlpha = bar.attempts > 1 ? 0.6 : 1;
          pen.fillStyle = fills[bar.state] ?? palette[bar.vertex % COLOURS];
          pen.fillRect(left, y, Math.max(isFailure ? 3 : 1, length > 4 ? length - 1 : length), Math.max(1, height - 2));
        }
      }
    }
  }

  function look(from, span) {
    span = Math.max(span, SHORTEST_VIEW_MS);
    from = Math.min(Math.max(from, whole.from), whole.to - span);
    zoom = span >= whole.to - whole.from ? null : { from, to: from + span };
    draw();
  }

  function describe({ offsetX, offsetY, clientX, clientY }) {
    const [ms, slack] = [timeAt(offsetX), msPerPixel()];
    const row = rows.find(({ y, height }) => offsetY >= y && offsetY < y + height);
    const bar = row?.bars.find((bar) => bar.started_at_ms - slack <= ms && ms <= bar.ended_at_ms + slack);
    tip.hidden = !bar;
    if (!bar) return;
    const more = bar.attempts > 1 ? ` and ${count(bar.attempts - 1)} more` : "";
    const facts = `${bar.state} on w${row.worker}, ${duration(bar.ended_at_ms - bar.started_at_ms)}`;
    patch(tip, h("b", {}, `${view.job.vertices[bar.vertex].name}/${bar.task}`), more, h("br"), faint(facts));
    tip.style.cssText = `left: ${Math.min(clientX + 12, innerWidth - 260)}px; top: ${clientY + 14}px`;
  }

  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const [anchor, factor, { from, to }] = [timeAt(event.offsetX), Math.exp(event.deltaY / 400), shown()];
    look(anchor - (anchor - from) * factor, (to - from) * factor);
  }, { passive: false });
  canvas.onpointerdown = (event) => (dragFrom = timeAt(event.offsetX));
  canvas.onpointerup = canvas.onpointerleave = () => ([dragFrom, tip.hidden] = [null, true]);
  canvas.onpointermove = (event) =>
    dragFrom == null ? describe(event) : look(shown().from + dragFrom - timeAt(event.offsetX), shown().to - shown().from);
  canvas.ondblclick = () => look(whole.from, whole.to - whole.from);
  addEventListener("resize", draw, { signal });

  return (latest) => {
    view = latest;
    const entry = (colour, text) => h("span", {}, h("i", { style: `background: var(--${colour})` }), text);
    const vertices = view.job.vertices.slice(0, 2 * COLOURS).map((vertex, at) => entry(`series-${at % COLOURS}`, vertex.name));
    patch(key, vertices, entry("bad", "failed"), entry("faint", "killed"), h("em", {}, "Scroll to zoom, drag to move, double-click to see it all."));
    arrange();
    draw();
  };
}
