// The fields of forms. A form is built once, and polling never touches it.

import { readType } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { readName, showName } from "../lib/text.js";
import { builtinTypes, fullType, shortType } from "../lib/values.js";
import { explain } from "./messages.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Content, Props} from "../lib/dom.js" */
/** @import {Draft, Notation} from "../lib/values.js" */

/** @type {Record<Notation, string>} */
const notations = { text: "Text", json: "JSON", quoted: "Quoted text, with escapes", base64: "Base64 bytes" };
const verbatim = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
const mostSuggested = 10;
const typingPauseMillis = 150;
let made = 0;

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${++made}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div", { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("p", { id: `${control.id}-hint`, class: "hint" }, hint));
}

/** @param {Props} [props] */
export function textInput(props) {
  return h("input", { type: "text", ...verbatim, ...props });
}

/** Suggests the functions that the worker knows. @param {string} [type] @param {Props} [props] */
export function functionInput(type, props) {
  return textInput({ list: "functions", placeholder: "namespace/name", value: type && showName(type), ...props });
}

/**
 * Suggests the ids with state that start with what has been typed.
 * @param {string} label
 * @param {() => string} type Gives the function, or throws if there is none yet.
 * @param {Props} props
 * @param {string} [hint]
 */
export function idField(label, type, props, hint) {
  const list = h("datalist", { id: `ids-${++made}` });
  let asking = new AbortController();
  const suggest = () => {
    asking.abort();
    const { signal } = (asking = new AbortController());
    setTimeout(async () => {
      let ids = /** @type {string[]} */ ([]);
      try {
        ids = (await api.ids(type(), readName(input.value), mostSuggested, signal)).items;
      } catch {
        // Half a name has no suggestions, and the form says what is wrong once it is submitted.
      }
      if (!signal.aborted) render(list, ids.map((id) => h("option", { key: id, value: showName(id) })));
    }, typingPauseMillis);
  };
  const input = textInput({ ...props, list: list.id, on: { input: suggest, focus: suggest, blur: () => asking.abort() } });
  const element = field(label, input, hint);
  element.append(list);
  return { input, element };
}

/** @param {Address | undefined} address @param {{idRequired: boolean, idHint?: string}} options */
export function addressFields(address, { idRequired, idHint }) {
  const type = functionInput(address?.type, { required: true });
  const { input: id, element } = idField("Id", () => readType(type.value), { value: address && showName(address.id), required: idRequired }, idHint);
  return {
    elements: [field("Function", type), element],
    hasId: () => id.value !== "",
    /** @returns {Address} */
    read: () => ({ type: readType(type.value), id: readName(id.value) }),
  };
}

/** @param {Draft} draft @param {{autofocus?: boolean}} [options] */
export function valueFields(draft, { autofocus } = {}) {
  const listId = `types-${++made}`;
  const notation = h("select", {}, Object.entries(notations).map(([value, label]) =>
    h("option", { value, selected: value === draft.notation }, label)));
  const text = h("textarea", { ...verbatim, autofocus, rows: Math.min(Math.max(draft.text.split("\n").length, 3), 16) }, draft.text);
  const typeName = () => fullType(readName(type.value.trim()));
  // Most types that are not built in are JSON.
  const suggestNotation = () => {
    if (notation.value === "text" || notation.value === "json") notation.value = builtinTypes.includes(typeName()) ? "text" : "json";
  };
  const type = textInput({ value: showName(shortType(draft.type)), list: listId, required: true, on: { change: suggestNotation } });
  return {
    elements: [
      h("div", { class: "field-row" },
        field("Type", type, "string, long, bool…, or yours: shop/Order"),
        field("Written as", notation)),
      h("datalist", { id: listId }, builtinTypes.map((name) => h("option", { value: shortType(name) }))),
      field("Value", text),
    ],
    /** @returns {Draft} */
    read: () => ({ type: typeName(), notation: /** @type {Notation} */ (notation.value), text: text.value }),
  };
}

/**
 * A form that leads to another page.
 * @param {string} label Of its button.
 * @param {() => string} destination It throws to say what is wrong with the fields.
 * @param {Content} fields
 */
export function searchForm(label, destination, fields) {
  const failure = h("p", { class: "failure", role: "alert" });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    try {
      render(failure);
      location.hash = destination();
    } catch (error) {
      render(failure, explain(error));
    }
  };
  return h("form", { class: "search", role: "search", on: { submit } }, fields, h("button", { class: "button" }, label), failure);
}
