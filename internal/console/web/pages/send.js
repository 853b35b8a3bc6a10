// A form that sends a message or a signal, or calls or queries and shows the reply.

import { h } from "../lib/dom.js";
import { refresh } from "../lib/poll.js";
import { readName, showName } from "../lib/text.js";
import { stringType } from "../lib/values.js";
import { refusalOf, whileBusy } from "../ui/button.js";
import { addressFields, field, textInput, valueFields } from "../ui/fields.js";
import { heading, notice, panel } from "../ui/parts.js";
import { live } from "./page.js";
import { SendOutcome } from "./send-outcome.js";

/** @import {Address} from "../lib/address.js" */

/** @param {Address} [address] @param {string} [signalName] @returns {import("./page.js").Page} */
export function sendPage(address, signalName) {
  const target = addressFields(address, { idRequired: true });
  const value = valueFields({ type: stringType, notation: "text", text: "" });
  const [delay, timeout, key] = [textInput({ placeholder: "none" }), textInput({ placeholder: "30s" }), textInput({ placeholder: "made for you" })];
  const [sendButton, callButton] = [h("button", { class: "button primary" }, "Send"), h("button", { class: "button" }, "Call and wait")];
  const queryButton = h("button", { class: "button" }, "Query");
  const signal = textInput({ placeholder: "none", value: signalName && showName(signalName) });
  const outcome = new SendOutcome();

  /** @param {"send" | "call" | "query"} way */
  const read = (way) => {
    const [later, name] = [delay.value.trim(), readName(signal.value)];
    if (way !== "send" && later) throw new Error(`A ${way} cannot be delayed. Clear the delay, or send the message.`);
    if (way !== "send" && signal.value) throw new Error(`A ${way} cannot be a signal. Clear the signal, or send it.`);
    if (signal.value && !name) throw new Error("A signal needs a name. Clear the signal to send a message.");
    if (name && later) throw new Error("A signal cannot be delayed. Clear the delay.");
    return { address: target.read(), draft: value.read(), typedKey: key.value, calling: way === "call", delay: later, signal: name };
  };
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    if (refusalOf("send")) return;
    const pressed = event.submitter ?? sendButton;
    whileBusy(pressed, async () => {
      if (pressed === queryButton) await outcome.query(() => read("query"), timeout.value.trim());
      else await outcome.deliver(() => read(pressed === callButton ? "call" : "send"), timeout.value.trim());
      refresh();
    });
  };

  const form = h("form", { class: "fields padded", on: { submit } },
    h("div", { class: "field-row" }, target.elements),
    value.elements,
    field("Signal", signal, "With a name here, Send delivers it as that signal, past the mailbox"),
    h("div", { class: "field-row" },
      field("Delay", delay, "For a send: 90s, 2h"),
      field("Timeout", timeout, "For a call or query: up to 1h"),
      field("Idempotency key", key, "A repeat has no effect")),
    h("div", { class: "actions" }, sendButton, callButton, queryButton));
  const locked = live(() => refusalOf("send") && notice("warn", "Read only", refusalOf("send")));
  return {
    title: "Send",
    elements: [
      heading("Send", { below: "The function gets a real message, as from any other client." }),
      ...locked.elements,
      h("div", { class: "columns" }, panel("Message", {}, form), panel("Outcome", {}, outcome.element)),
    ],
    show() {
      locked.show();
      for (const control of [sendButton, callButton, queryButton]) control.ariaDisabled = refusalOf("send") ? "true" : null;
    },
  };
}
