// Buttons that run one action at a time and say how it went.

import { h } from "../lib/dom.js";
import { refresh } from "../lib/poll.js";
import { may } from "../lib/rights.js";
import { explain, toast } from "./messages.js";

/** @import {Outcome} from "./messages.js" */
/**
 * @typedef {object} ButtonOptions
 * @property {"primary" | "danger"} [tone]
 * @property {boolean} [small]
 * @property {boolean} [disabled] It can still be focused, so a keyboard keeps its place.
 * @property {"send" | "admin"} [needs] Without that right the button is disabled, and says why.
 * @property {string} [about] Completes the label for a screen reader, as "count" does "Edit".
 * @property {string} [key] Is shared by buttons that take turns in one place.
 */

/**
 * @param {string} label
 * @param {() => Promise<Outcome | void> | void} action If it changes the application, it returns what it did.
 * @param {ButtonOptions} [options]
 */
export function button(label, action, { tone, small, disabled, needs, about, key = label } = {}) {
  const refusal = needs && refusalOf(needs);
  /** @param {Event} event */
  const click = (event) => {
    if (refusal) toast("warn", refusal);
    else if (!disabled) whileBusy(/** @type {Element} */ (event.currentTarget), () => perform(action));
  };
  return h("button", {
    type: "button",
    key,
    class: ["button", tone, small && "small"].filter(Boolean).join(" "),
    "aria-label": about && `${label} ${about}`,
    "aria-disabled": (disabled || refusal) && "true",
    title: refusal,
    on: { click },
  }, label);
}

/** Is a button that changes the application. @type {typeof button} */
export const adminButton = (label, action, options) => button(label, action, { ...options, needs: "admin" });

/** A link to the Send page that looks like a button. @param {string} label @param {string} href @param {{small?: boolean, about?: string}} [options] */
export function sendLink(label, href, { small, about } = {}) {
  if (!may("send")) return button(label, () => {}, { small, about, needs: "send" });
  return h("a", { class: small ? "button small" : "button", href, "aria-label": about && `${label} ${about}` }, label);
}

/** Says why the token does not allow something, unless it does. @param {"send" | "admin"} right */
export function refusalOf(right) {
  return may(right) ? undefined : `Your token may not ${right === "send" ? "send" : "change anything here"}. Choose “Change token”, and enter the worker’s STATEFUN_ADMIN_TOKEN.`;
}

/** Does the work, unless the control is still busy with the last. @param {Element} control @param {() => Promise<void>} work */
export async function whileBusy(control, work) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  try {
    await work();
  } finally {
    control.removeAttribute("aria-busy");
  }
}

/** @param {() => Promise<Outcome | void> | void} action */
async function perform(action) {
  try {
    const outcome = await action();
    if (!outcome) return;
    if (typeof outcome === "string") toast("good", outcome);
    else toast("warn", outcome.warning);
  } catch (error) {
    toast("bad", explain(error));
  }
  await refresh();
}
