// Sends each `data-send` form in the background, so that a refusal leaves what was typed in place.
"use strict";

function complain(form, text) {
  const alert = document.createElement("p");
  Object.assign(alert, { className: "refusal", role: "alert", textContent: `✕ ${text}` });
  form.append(alert);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-send]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.querySelector(".refusal")?.remove();
  form.ariaBusy = "true";
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const response = await fetch(form.action, { method: "POST", body });
    if (response.ok) {
      location.assign(response.url);
    } else {
      complain(form, (await response.json()).detail);
    }
  } catch {
    complain(form, "the server does not answer");
  }
  form.ariaBusy = null;
});
