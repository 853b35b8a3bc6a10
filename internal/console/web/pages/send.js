// A form that sends a message, or calls and shows the reply.

import { h } from "../lib/dom.js";
import { refresh } from "../lib/poll.js";
import { stringType } from "../lib/values.js";
import { whileBusy } from "../ui/button.js";
import { addressFields, field, textInput, valueFields } from "../ui/fields.js";
import { heading, panel } from "../ui/parts.js";
import { SendOutcome } from "./send-outcome.js";

/** @import {Address} from "../lib/address.js" */

/** @param {Address} [address] @returns {import("./page.js").Page} */
export function sendPage(address) {
  const target = addressFields(address, { idRequired: true });
  const value = valueFields({ type: stringType, notation: "text", text: "" });
  const [delay, timeout, key] = [textInput({ placeholder: "none" }), textInput({ placeholder: "30s" }), textInput({ placeholder: "made for you" })];
  const [sendButton, callButton] = [h("button", { class: "button primary" }, "Send"), h("button", { class: "button" }, "Call and wait")];
  const outcome = new SendOutcome();

  /** @param {boolean} calling */
  const read = (calling) => {
    const later = delay.value.trim();
    if (calling && later) throw new Error("A call cannot be delayed. Clear the delay, or send the message.");
    return { address: target.read(), draft: value.read(), typedKey: key.value, calling, delay: later };
  };
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    const calling = event.submitter === callButton;
    whileBusy(calling ? callButton : sendButton, async () => {
      await outcome.deliver(() => read(calling), timeout.value.trim());
      refresh();
    });
  };

  const form = h("form", { class: "fields padded", on: { submit } },
    h("div", { class: "field-row" }, target.elements),
    value.elements,
    h("div", { class: "field-row" },
      field("Delay", delay, "For a send: 90s, 2h"),
      field("Timeout", timeout, "For a call: up to 1h"),
      field("Idempotency key", key, "A repeat has no effect")),
    h("div", { class: "actions" }, sendButton, callButton));
  return {
    title: "Send",
    elements: [
      heading("Send", { below: "The function gets a real message, as from any other client." }),
      h("div", { class: "columns" }, panel("Message", {}, form), panel("Outcome", {}, outcome.element)),
    ],
    show() {},
  };
}
