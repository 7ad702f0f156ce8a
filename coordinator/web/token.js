// Asks for the coordinator's token, and keeps it for as long as the tab lives.

import { el } from "./dom.js";
import { note } from "./parts.js";

const KEY = "simuscale-token";

/** @type {Promise<void> | undefined} */
let asking;

export function storedToken() {
  return sessionStorage.getItem(KEY);
}

export function isAskingForToken() {
  return asking !== undefined;
}

/** Resolves once a token has been entered. Callers share one dialog. */
export function askForToken() {
  asking ??= new Promise((resolve) => {
    // A header cannot carry other characters.
    const input = el("input", { type: "password", required: "", pattern: "[ -~]+", autocomplete: "current-password" });
    const form = el(
      "form",
      { class: "stack", method: "dialog" },
      el("h2", {}, "This coordinator needs its token"),
      note("It is coordinator.token, or the content of coordinator.token_file. It is kept until you close this tab."),
      el("label", {}, "Token", input),
      storedToken() !== null && el("p", { class: "bad", role: "alert" }, "That token was refused."),
      el("button", "primary", "Sign in"),
    );
    const dialog = el("dialog", { "aria-label": "Sign in" }, form);
    form.addEventListener("submit", () => sessionStorage.setItem(KEY, input.value.trim()));
    dialog.addEventListener("close", () => {
      dialog.remove();
      asking = undefined;
      resolve();
    });
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}
