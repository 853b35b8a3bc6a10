// Asks before something is done, and stays open to explain if it then fails.

import { byId, h, render } from "../lib/dom.js";
import { whileBusy } from "./button.js";
import { explain, toast } from "./messages.js";

/** @import {Content} from "../lib/dom.js" */
/** @import {Outcome} from "./messages.js" */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Content} body
 * @property {string} confirm The label of the button that goes ahead.
 * @property {boolean} [danger] Focus then starts on the way out, so that a stray Enter removes nothing.
 * @property {string} [decline]
 * @property {() => Promise<Outcome | void>} action
 */

/** An action throws this when what the question was about is gone. The dialog can then only be closed. */
export class Outdated extends Error {}

let opened = 0;

/** Returns what the action did, or nothing if the operator declined. @param {Question} question @returns {Promise<Outcome | void>} */
export function ask({ title, body, confirm, danger, decline = "Cancel", action }) {
  const id = `dialog-${++opened}`;
  const failure = h("p", { class: "failure", role: "alert" });
  const proceed = h("button", { class: danger ? "button destroy" : "button primary" }, confirm);
  const leave = h("button", { type: "button", class: "button", autofocus: danger, on: { click: () => dialog.close() } }, decline);
  /** @type {Promise<Outcome | void> | undefined} */
  let outcome;

  const attempt = async () => {
    render(failure);
    try {
      const done = await action();
      dialog.close();
      return done;
    } catch (error) {
      if (dialog.open) render(failure, explain(error));
      else toast("bad", explain(error));
      if (error instanceof Outdated) {
        render(leave, "Close");
        leave.focus();
        proceed.remove();
      }
    }
  };
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    whileBusy(proceed, async () => void (await (outcome = attempt())));
  };
  const dialog = h("dialog", { "aria-labelledby": `${id}-title`, "aria-describedby": danger && `${id}-body` },
    h("form", { on: { submit } },
      h("h2", { id: `${id}-title` }, title),
      h("div", { id: `${id}-body`, class: "fields" }, body),
      failure,
      h("div", { class: "actions" }, leave, proceed)));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      // What opened it may have gone meanwhile.
      const lost = dialog.contains(document.activeElement) || document.activeElement === document.body;
      dialog.remove();
      if (lost) byId("page").focus({ preventScroll: true });
      resolve(outcome);
    });
  });
}
