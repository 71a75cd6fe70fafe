import { get, poll } from "../shared/api.js";
import { put } from "../shared/dom.js";
import { askForToken } from "../shared/token.js";
import { showBacklogs } from "./backlogs.js";
import { showInbox } from "./inbox.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { showStatistics } from "./statistics.js";

const VIEWS = new Map([
  ["runs", showRuns],
  ["run", showRun],
  ["inbox", showInbox],
  ["backlogs", showBacklogs],
  ["statistics", showStatistics],
]);
const main = document.querySelector("main");
let current = new AbortController();

function route() {
  current.abort();
  document.querySelector("dialog")?.close();
  const { signal } = (current = new AbortController());
  const [path, search] = location.hash.slice(2).split("?");
  const view = VIEWS.has(path) ? path : "runs";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash.startsWith(`#/${view}`) ? "page" : null;
  }
  document.title = `${view[0].toUpperCase()}${view.slice(1)} · Covey`;
  VIEWS.get(view)(put(main), Object.fromEntries(new URLSearchParams(search)), signal);
  scrollTo(0, 0);
  poll(signal, 2, async () => {
    const waiting = await get("waiting", {}, signal);
    Object.assign(document.getElementById("waiting"), {
      hidden: !waiting,
      textContent: waiting > 99 ? "99+" : waiting,
    });
  });
}

const name = document.getElementById("name");
name.value = localStorage.getItem("covey.name") ?? "";
name.addEventListener("input", () => localStorage.setItem("covey.name", name.value));
addEventListener("hashchange", route);
addEventListener("locked", () => {
  current.abort();
  askForToken(main, "This inspector needs its token", "It is the value of COVEY_TOKEN.", route);
});
route();
