// Local times, copy buttons, and keeping a page up to date: closely while it is marked as busy.
"use strict";

const BUSY_MS = 1500;
const IDLE_MS = 30_000;
const log = document.getElementById("log");
// Each live section as the server last sent it, before any script touched it.
const served = new Map([...document.querySelectorAll("[data-live]")].map((s) => [s.id, s.innerHTML]));
let timer;
let refreshes = 0;

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
}

function appendLog(more) {
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  log.append(more.textContent);
  log.dataset.cursor = more.dataset.cursor;
  if (following) log.scrollTop = log.scrollHeight;
}

function update(page) {
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    if (served.get(fresh.id) === fresh.innerHTML) continue;
    served.set(fresh.id, fresh.innerHTML);
    document.getElementById(fresh.id).replaceWith(fresh);
    localiseTimes(fresh);
    drawPlots(fresh);
  }
  if (log) appendLog(page.getElementById("log"));
  document.body.toggleAttribute("data-busy", page.body.hasAttribute("data-busy"));
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++refreshes;
  if (document.hidden) return document.addEventListener("visibilitychange", refresh, { once: true });
  const url = new URL(location.href);
  if (log) url.searchParams.set("log_after", log.dataset.cursor);
  const response = await fetch(url, { cache: "no-store" }).catch(() => null);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  if (turn !== refreshes) return; // A later answer is on its way, with the same lines of the log.
  const notice = html === null && ({ 401: "login-ended", 404: "gone" }[response?.status] ?? "offline");
  for (const one of document.querySelectorAll(".stale")) one.hidden = one.id !== notice;
  if (html !== null) update(new DOMParser().parseFromString(html, "text/html"));
  refreshLater();
}

function refreshLater() {
  if (served.size) timer = setTimeout(refresh, document.body.hasAttribute("data-busy") ? BUSY_MS : IDLE_MS);
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const code = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // Over plain HTTP, a page has no clipboard.
    target.textContent = "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

// Back and Forward show a page as the browser kept it, whatever its headers say.
addEventListener("pageshow", ({ persisted }) => {
  const isKept = persisted || performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  if (isKept && served.size) refresh();
});

localiseTimes(document);
if (log) log.scrollTop = log.scrollHeight;
refreshLater();
