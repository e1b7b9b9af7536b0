// Sends each `data-send` form in the background, so that a refusal leaves what was typed in place.
"use strict";

const parsePage = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
let loginEnded = false;
let leaving = false; // The next page is on its way, and a second tap must not send the form again.

function complain(form, ...parts) {
  const alert = Object.assign(document.createElement("p"), { className: "refusal", role: "alert" });
  alert.append("✕ ", ...parts);
  form.append(alert);
}

async function explainRefusal(form, response) {
  if (response.status === 401 && !form.elements.token) {
    loginEnded = true;
    const link = Object.assign(document.createElement("a"), { href: "/login", target: "_blank" });
    link.append("Log in again");
    return complain(form, "Your login has ended. ", link, " in a new tab, and then send this once more.");
  }
  const { detail } = await response.json().catch(() => ({}));
  complain(form, detail ?? `The server failed, with status ${response.status}.`);
}

// A new login has a new CSRF value, which any page holds.
async function adoptNewLogin() {
  const fresh = (await parsePage(await fetch("/login"))).querySelector("[name=csrf]");
  if (!fresh) return;
  for (const field of document.querySelectorAll("[name=csrf]")) field.value = fresh.value;
  loginEnded = false;
}

async function send(form, submitter) {
  if (loginEnded) await adoptNewLogin();
  const body = new URLSearchParams(new FormData(form, submitter));
  const response = await fetch(form.action, { method: "POST", body });
  if ((leaving = response.redirected)) return location.assign(response.url);
  // The form's own live part shows what someone else did in the meantime.
  if (response.status === 409 && form.querySelector("[data-live]")) await refresh();
  if (!response.ok) return explainRefusal(form, response);
  // The answer holds what is shown only once, such as a new token or "Saved".
  const section = form.closest("section");
  const fresh = (await parsePage(response)).getElementById(section.id);
  section.replaceWith(fresh);
  localiseTimes(fresh);
}

// The form that creates the App is posted to GitHub, at an address that depends on the organization.
async function sendToGitHub(form) {
  const query = new URLSearchParams({ organization: form.querySelector("#organization").value });
  const response = await fetch(`/settings/github/creation?${query}`);
  if (!response.ok) return explainRefusal(form, response);
  form.action = (await response.json()).url;
  form.submit();
}

// "Saved" is true only until the form is edited again.
document.addEventListener("input", ({ target }) => target.form?.querySelector("[data-saved]")?.remove());

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-send]")) return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  for (const old of form.querySelectorAll(".refusal, [data-saved]")) old.remove();
  form.ariaBusy = "true";
  try {
    await (form.dataset.send === "github" ? sendToGitHub(form) : send(form, event.submitter));
  } catch {
    complain(form, "The server does not answer.");
  }
  if (!leaving) form.ariaBusy = null;
});

addEventListener("pageshow", () => {
  leaving = false;
  for (const form of document.querySelectorAll("form[aria-busy]")) form.ariaBusy = null;
});
