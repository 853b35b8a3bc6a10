// Tells the operator how an action went.

import { byId, h } from "../lib/dom.js";
import { hasStatus, hasToken, Problem } from "../lib/http.js";
import { clip, visible } from "../lib/text.js";

const toastMillis = 6000;

/** What an action did. A warning is for one that did less than its button promised. @typedef {string | {warning: string}} Outcome */

/** Turns an error into sentences. @param {unknown} error */
export function explain(error) {
  const caution = error instanceof Problem && error.uncertain ? " It is not known whether the request took effect, so look before you repeat it." : "";
  return cause(error) + caution;
}

/** Is explain without the advice for a request that may have taken effect. @param {unknown} error */
export function cause(error) {
  const text = clip(visible(error instanceof Error ? error.message : String(error)), 2000);
  const sentence = text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?…]$/.test(text) ? "" : ".");
  return hasStatus(error, 403) && hasToken() ? `Not allowed. ${sentence} “Change token” takes another.` : sentence;
}

export function clearToast() {
  byId("toasts").replaceChildren();
}

/** Replaces the last message. Any but good news stays until it is dismissed, or its page is left. @param {"good" | "warn" | "bad"} tone @param {string} text */
export function toast(tone, text) {
  const dismiss = () => {
    if (message.contains(document.activeElement)) byId("page").focus({ preventScroll: true });
    message.remove();
  };
  const message = h("div", { class: `toast ${tone}` },
    h("p", {}, text),
    h("button", { type: "button", class: "plain-button", "aria-label": "Dismiss", on: { click: dismiss } }, "×"));
  byId("toasts").replaceChildren(message);
  if (tone === "good") setTimeout(dismiss, toastMillis);
}
