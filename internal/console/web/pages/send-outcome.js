// Sends, calls or queries, and shows how the latest message has fared.

import { showAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { Delivery } from "../lib/delivery.js";
import { h, render } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { Problem } from "../lib/http.js";
import { links } from "../lib/links.js";
import { button } from "../ui/button.js";
import { addressLink, contentBlock, name, typeTag } from "../ui/data.js";
import { cause, toast } from "../ui/messages.js";
import { badge, empty } from "../ui/parts.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Content} from "../lib/dom.js" */
/** @import {Draft, Value} from "../lib/values.js" */
/** @import {Tone} from "../ui/parts.js" */

/** @typedef {{address: Address, draft: Draft, typedKey: string, calling: boolean, delay: string, signal: string}} Order What the form asks for. */
/** @typedef {(tone: Tone, word: string, ...body: Content[]) => void} Show */
/** @typedef {Show & {isShown: () => boolean}} Report */

/**
 * The messages that are under way or may have been accepted, by all that the form said of them. Sending one of them
 * again is a repeat, which takes the same key. They outlast the page, since the operator may go and look in between.
 * @type {Map<string, Delivery>}
 */
const unsettled = new Map();

export class SendOutcome {
  element = h("div", { role: "status" }, empty("Nothing sent yet",
    "A send returns once the message is stored. A call waits for the function’s reply. A query asks beside the mailbox, and stores nothing."));
  #latest = 0;

  /** @param {() => Order} read It throws to say what is wrong with the form. @param {string} timeout */
  async deliver(read, timeout) {
    const report = this.#begin();
    try {
      await this.#deliver(report, read(), timeout);
    } catch (error) {
      report("bad", "failed", h("p", { class: "prose" }, cause(error)));
    }
  }

  /** A query changes nothing, so it needs no key and leaves no doubt. @param {() => Order} read @param {string} timeout */
  async query(read, timeout) {
    const [report, began] = [this.#begin(), performance.now()];
    try {
      const { address, draft } = read();
      report("info", "waiting", h("p", {}, "Waiting for a reply to the query to ", addressLink(address), "…"));
      showReply(report, await api.query({ address, draft }, timeout), began, "query", address);
    } catch (error) {
      report("bad", "failed", h("p", { class: "prose" }, cause(error)));
    }
  }

  /** @param {Report} report @param {Order} order @param {string} timeout */
  async #deliver(report, order, timeout) {
    const { address, draft, calling, delay, signal } = order;
    const identity = JSON.stringify(order);
    const delivery = unsettled.get(identity) ?? new Delivery(order.typedKey);
    if (!delivery.repeatable) {
      unsettled.delete(identity);
      return report("warn", "not repeated",
        h("p", {}, "This message may have been accepted before, and the worker no longer keeps its key. Look at ", addressLink(address),
          ". If you send it once more, it is a new message."));
    }
    /** @param {Problem} failure */
    const onRetry = (failure) => report("warn", "retrying", h("p", { class: "prose" }, cause(failure)), h("p", {}, "The console keeps trying, and the message cannot apply twice."));
    unsettled.set(identity, delivery);
    try {
      if (calling) return await awaitReply(report, address, timeout, () => delivery.run((key) => api.call({ address, draft, key }, timeout), onRetry));
      report("info", "sending");
      await delivery.run((key) => (signal ? api.sendSignal({ address, draft, key }, signal) : api.send({ address, draft, key }, delay)), onRetry);
      report("good", "accepted", h("p", {}, signal ? ["The signal ", name(signal)] : "The message", " is stored, and goes to ",
        addressLink(address), delay ? ` in ${delay}.` : "."));
    } catch (error) {
      const detail = h("p", { class: "prose" }, cause(error));
      if (delivery.uncertain) {
        report("warn", "uncertain", h("p", { class: "strong" }, "The message may have been accepted."), detail,
          h("p", {}, "A repeat goes with the same key, so it cannot apply twice."),
          h("p", { class: "beside" }, button("Repeat", () => this.deliver(() => order, timeout)), addressLink(address)));
      } else {
        report("bad", "failed", detail, error instanceof Problem && error.holdId && h("p", {}, h("a", { href: links.holds }, "See the hold")));
      }
      if (!report.isShown()) toast("bad", `The message to ${showAddress(address)} ${delivery.uncertain ? "may have been" : "was not"} accepted. ${cause(error)}`);
    } finally {
      if (!delivery.uncertain) unsettled.delete(identity);
    }
  }

  /** Returns the way to report on a new message. Reports on earlier ones are then ignored. @returns {Report} */
  #begin() {
    const mine = ++this.#latest;
    const isShown = () => mine === this.#latest && this.element.isConnected;
    /** @type {Show} */
    const show = (tone, word, ...body) => {
      // A page that has been left gets its report too, for when Back returns to it.
      if (mine !== this.#latest) return;
      render(this.element, h("div", { class: "fields padded" },
        h("p", { class: "beside" }, badge(tone, word), h("span", { class: "muted" }, `at ${format.clock(Date.now())}`)),
        ...body));
    };
    return Object.assign(show, { isShown });
  }
}

/** @param {Report} report @param {Value} reply @param {number} began @param {"call" | "query"} way @param {Address} address */
function showReply(report, reply, began, way, address) {
  const took = format.duration((performance.now() - began) / 1000);
  report("good", "replied", h("p", {}, typeTag(reply), ` after ${took}, for the ${way} to `, addressLink(address)), contentBlock(reply));
}

/**
 * Reports on a call once it is known to be accepted. Any other failure is thrown.
 * @param {Report} report
 * @param {Address} address
 * @param {string} timeout
 * @param {() => Promise<Value>} wait
 * @param {string} [knownId] The reply's id, if the worker has given it.
 * @returns {Promise<void>}
 */
async function awaitReply(report, address, timeout, wait, knownId) {
  const began = performance.now();
  report("info", "waiting", h("p", {}, "Waiting for a reply to the call to ", addressLink(address), "…"));
  try {
    showReply(report, await wait(), began, "call", address);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    const detail = h("p", { class: "prose" }, cause(error));
    const replyId = error.replyId ?? knownId;
    if (error.status === 502 && error.fromWorker) {
      return report("bad", "failed", detail, error.deadLetterId && h("p", {}, h("a", { href: links.deadLetters(address.type) }, "See the dead letter")));
    }
    if (!replyId) throw error;
    const again = () => awaitReply(report, address, timeout, () => api.awaitReply(replyId, timeout), replyId);
    report("warn", "no reply yet", h("p", {}, "The message is stored, so do not send it again."), detail,
      h("p", { class: "beside" }, button("Keep waiting", again), addressLink(address)));
  }
}
