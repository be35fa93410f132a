// The pages of workers and of tenants.

import { get, repeat } from "./api.js";
import { card, code, faint, figures, h, meter, patch, pill, sentence, table } from "./dom.js";
import { count, duration, moment, percent, size } from "./format.js";

const PERIOD_MS = 2000;
const sum = (list, field) => list.reduce((total, item) => total + item[field], 0);

export function showWorkers(page) {
  repeat(page, PERIOD_MS, async () => {
    const { workers } = await get("workers", page.signal);
    const row = (worker) => [
      h("b", {}, `w${worker.id}`),
      worker.host,
      code(worker.address),
      worker.zone ?? faint("none"),
      worker.tenant ?? faint("shared"),
      pill(worker.state),
      [meter(null, ["running", worker.busy_slots / worker.slots]), ` ${worker.busy_slots} of ${worker.slots}`],
      moment(worker.joined_at_ms),
    ];
    const titles = ["Worker", "Host", "Address", "Zone", "Tenant", "State", "Busy slots", "Joined (UTC)"];
    patch(page.root,
      h("div", { class: "heading" }, h("h1", {}, "Workers")),
      figures(["workers", count(workers.length)], ["slots", count(sum(workers, "slots"))], ["busy", count(sum(workers, "busy_slots"))]),
      card(null, table(titles, workers.map(row), sentence("No worker has joined. Start one with `heddle worker`."))),
    );
  });
}

function against(used, quota, asText) {
  if (quota == null) return asText(used);
  const share = Math.min(1, used / Math.max(quota, 1));
  return [asText(used), h("small", {}, meter(percent(share), [share >= 0.9 ? "failed" : "running", share]), ` of ${asText(quota)}`)];
}

export function showTenants(page) {
  repeat(page, PERIOD_MS, async () => {
    const [{ usage }, { tenants }] = await Promise.all([get("usage", page.signal), get("tenants", page.signal)]);
    const byName = new Map(tenants.map((tenant) => [tenant.name, tenant]));
    const row = (used) => {
      const tenant = byName.get(used.tenant);
      const quotas = tenant?.quotas ?? {};
      return [
        [h("b", {}, used.tenant ?? "admin"), tenant?.revoked && [" ", pill("revoked")], tenant?.dedicated && [" ", pill("dedicated")]],
        count(quotas.weight ?? 1),
        against(used.jobs, quotas.jobs, count),
        against(used.slots, quotas.slots, count),
        against(used.cpu_ms_today, quotas.cpu_ms, duration),
        duration(used.cpu_ms),
        [size(used.memory_bytes), h("small", {}, `peak ${size(used.peak_memory_bytes)}`)],
        against(used.output_bytes_today, quotas.output_bytes, size),
        against(used.spill_bytes, quotas.spill_bytes, size),
        against(used.state_bytes, quotas.state_bytes, size),
        against(used.storage_bytes, quotas.storage_bytes, size),
      ];
    };
    const titles = ["Tenant", ">Weight", ">Jobs", ">Slots", ">CPU today", ">CPU in all", ">Memory", ">Output today", ">Spill", ">State", ">Plugins"];
    patch(page.root,
      h("div", { class: "heading" }, h("h1", {}, "Tenants")),
      figures(["tenants", count(usage.filter((it) => it.tenant).length)], ["jobs not ended", count(sum(usage, "jobs"))], ["slots in use", count(sum(usage, "slots"))]),
      card(null, table(titles, usage.map(row), "There are no tenants.")),
    );
  });
}
