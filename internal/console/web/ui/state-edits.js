// The buttons that change a state value. None replaces or removes a value that the operator has not been shown.

import * as api from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { hasStatus } from "../lib/http.js";
import { readName, showName } from "../lib/text.js";
import { draftOf, stringType } from "../lib/values.js";
import { adminButton } from "./button.js";
import { addressName, message, name } from "./data.js";
import { ask, Outdated } from "./dialog.js";
import { field, textInput, valueFields } from "./fields.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Version} from "../lib/api.js" */

const timing = "It is stored between two calls, ahead of the mailbox.";
const keepsChanging = "If it keeps changing, pause the address first.";

/** @param {Address} address @param {string} valueName @param {Version} shown */
export function editValueButton(address, valueName, shown) {
  return adminButton("Edit", () => {
    const fields = valueFields(draftOf(shown.value), { autofocus: true });
    const news = h("div", { class: "live" });
    /** @type {Version | undefined} */
    let seen = shown;
    return ask({
      title: "Edit state",
      body: [h("p", {}, "Sets ", name(valueName), " of ", addressName(address), ". ", timing), ...fields.elements, news],
      confirm: "Save",
      action: async () => {
        try {
          await api.putValue(address, valueName, fields.read(), seen);
          return `Saved ${showName(valueName)}.`;
        } catch (error) {
          seen = await readAfterConflict(error, address, valueName);
          render(news, seen && exhibit("It is now", seen));
          throw new Error(seen
            ? `Not saved: the value has changed. Save again to replace the new one with your text. ${keepsChanging}`
            : "Not saved: the value has been deleted. Save again to add it with your text.");
        }
      },
    });
  }, { small: true, about: showName(valueName) });
}

/** @param {Address} address */
export function addValueButton(address) {
  return adminButton("Add value", () => {
    const nameInput = textInput({ required: true });
    const fields = valueFields({ type: stringType, notation: "text", text: "" });
    const news = h("div", { class: "live" });
    return ask({
      title: "Add a state value",
      body: [h("p", {}, "Adds a value to ", addressName(address), ". ", timing), field("Name", nameInput), ...fields.elements, news],
      confirm: "Save",
      action: async () => {
        const valueName = readName(nameInput.value);
        render(news);
        try {
          await api.putValue(address, valueName, fields.read(), undefined);
          return `Saved ${showName(valueName)}.`;
        } catch (error) {
          const found = await readAfterConflict(error, address, valueName);
          render(news, found && exhibit(`${showName(valueName)} is now`, found));
          throw new Error(`Not saved: there is already a value named ${showName(valueName)}. Choose another name, or cancel and edit that value.`);
        }
      },
    });
  }, { small: true });
}

/** @param {Address} address @param {string} valueName @param {Version} shown */
export function deleteValueButton(address, valueName, shown) {
  return adminButton("Delete…", () => {
    const current = h("div", { class: "exhibit" }, message(shown.value));
    let seen = shown;
    return ask({
      title: "Delete this state value?",
      body: [h("p", {}, "This removes ", name(valueName), " from ", addressName(address), ". It cannot be undone."), current],
      confirm: "Delete value",
      danger: true,
      action: async () => {
        try {
          await api.deleteValue(address, valueName, seen);
          return `Deleted ${showName(valueName)}.`;
        } catch (error) {
          const found = await readAfterConflict(error, address, valueName);
          if (!found) throw new Outdated("The value is gone already.");
          seen = found;
          render(current, message(seen.value));
          throw new Error(`Not deleted: the value has changed to the one above. ${keepsChanging}`);
        }
      },
    });
  }, { small: true, tone: "danger", about: showName(valueName) });
}

/**
 * Returns what a value is now, if the error says that it was not as expected. Any other error is thrown again.
 * @param {unknown} error
 * @param {Address} address
 * @param {string} valueName
 */
async function readAfterConflict(error, address, valueName) {
  if (!hasStatus(error, 412)) throw error;
  return (await api.state(address)).get(valueName);
}

/** @param {string} caption @param {Version} version */
function exhibit(caption, { value }) {
  return h("div", { class: "exhibit" }, h("p", { class: "muted" }, caption), message(value));
}
