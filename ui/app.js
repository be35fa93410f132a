// Signs in, and shows the page that the address names.

import { keepToken, repeat, session } from "./api.js";
import { showTenants, showWorkers } from "./cluster.js";
import { card, h, patch, sentence } from "./dom.js";
import { showJob } from "./job.js";
import { showJobs } from "./jobs.js";

const [main, trouble, who, leave, theme] = ["main", "#trouble", "#who", "#leave", "#theme"].map((it) => document.querySelector(it));
let leaving = new AbortController();

function report(error) {
  trouble.hidden = !error || error.status === 401;
  if (error?.status === 401) askToSignIn(error.message);
  else if (error?.status) patch(trouble, sentence(error.message), error.fix && [": ", sentence(error.fix)]);
  else if (error) patch(trouble, `The AM does not answer (${error.message}). Trying again.`);
}

function askToSignIn(cause) {
  leaving.abort();
  [leave.hidden, who.textContent] = [true, ""];
  const advice = h("p", {}, sentence("Run `heddle ui` with your identity, and open the link that it prints."));
  main.replaceChildren(h("div", { class: "sign-in" }, card("Sign in", advice, h("p", { class: "faint" }, `The AM says: ${cause}.`))));
}

function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const token = new URLSearchParams(query).get("token");
  if (token) {
    keepToken(token);
    history.replaceState(null, "", `#/${path}`);
  }
  leaving.abort();
  leaving = new AbortController();
  const [section, id] = (path || "jobs").split("/");
  for (const link of document.querySelectorAll("nav a")) link.classList.toggle("current", link.hash === `#/${section}`);
  const page = { root: h("div"), signal: leaving.signal, report };
  repeat(page, 0, async () => {
    page.session = await session(page.signal);
    const { role, tenant } = page.session;
    [leave.hidden, who.textContent] = [false, tenant ? `${tenant} · ${role}` : role];
    document.title = "Heddle";
    main.replaceChildren(page.root);
    if (section === "workers") showWorkers(page);
    else if (section === "tenants") showTenants(page);
    else if (id) showJob(page, encodeURIComponent(id));
    else showJobs(page);
    return true;
  });
}

function applyTheme() {
  const isDark = matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = localStorage.getItem("heddle-theme") ?? (isDark ? "dark" : "light");
}

theme.onclick = () => {
  localStorage.setItem("heddle-theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
  dispatchEvent(new Event("resize"));
};
leave.onclick = () => {
  keepToken(null);
  route();
};
matchMedia("(prefers-color-scheme: dark)").onchange = applyTheme;
addEventListener("hashchange", route);
applyTheme();
route();
