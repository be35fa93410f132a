// Numbers and times as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => number.toLocaleString("en");
export const brief = (number) => compact.format(Math.round(number));
export const percent = (share) => `${Math.round(100 * share)}%`;
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(power && 1))} ${units[power]}`;
}

export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${Number((ms / 1000).toFixed(1))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

// In UTC, as the command line has them. A plugin's event time may be out of any range.
const iso = (ms) => (Number.isNaN(new Date(ms).getTime()) ? String(ms) : new Date(ms).toISOString());
export const moment = (ms) => iso(ms).replace("T", " ").replace(/\.\d+Z$/, "");
export const clock = (ms) => iso(ms).replace(/^.*T|Z$/g, "");

export const hasEnded = (job) => job.ended_at_ms != null;
