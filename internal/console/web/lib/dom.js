// Builds elements, and brings those on the page up to date in place. Strings only ever become text nodes.

import { noteLayout } from "./presses.js";

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Content */
/** @typedef {{[Type in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[Type]) => void}} Handlers */
/**
 * Attributes, where false leaves one out. Besides, `on` has handlers, `style` has CSS properties, and `key` says
 * which element of an earlier rendering is the same one.
 * @typedef {Record<string, string | number | boolean | undefined | Handlers | Record<string, string>> & {on?: Handlers}} Props
 */

/** @type {WeakMap<EventTarget, Record<string, EventListener>>} */
const handlers = new WeakMap();
/** @type {WeakMap<Node, string>} */
const keys = new WeakMap();
// What the user, or an action under way, has set.
const keptAttributes = new Set(["open", "aria-busy"]);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props} [props]
 * @param {...Content} children
 */
export function h(tag, props = {}, ...children) {
  return fill(document.createElement(tag), props, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Props} props
 * @param {...Content} children
 */
export function svg(tag, props, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/** Returns an element of index.html. @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Makes children the content of parent. What was there and stays is left alone, with its focus, selection and
 * scroll position. If the focused element goes, focus moves to its section and not to the top of the page.
 * @param {Element} parent
 * @param {...Content} children
 */
export function render(parent, ...children) {
  noteLayout();
  const focused = document.activeElement;
  const section = parent.contains(focused) ? focused?.closest("section") : null;
  updateChildren(parent, nodesOf(children));
  if (focused && !focused.isConnected) {
    (section?.isConnected ? section : byId("page")).focus({ preventScroll: true });
  }
}

/**
 * @template {HTMLElement | SVGElement} Made
 * @param {Made} element
 * @param {Props} props
 * @param {Content[]} children
 */
function fill(element, { on, key, style, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const [name, value] of Object.entries(style ?? {})) element.style.setProperty(name, String(value));
  if (key !== undefined) keys.set(element, String(key));
  listen(element, /** @type {Record<string, EventListener> | undefined} */ (on));
  element.append(...nodesOf(children));
  return element;
}

/** @param {Content[]} children */
function nodesOf(children) {
  return children
    .flat(2)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {Element} element @param {Record<string, EventListener>} [on] */
function listen(element, on = {}) {
  handlers.set(element, on);
  for (const type of Object.keys(on)) element.addEventListener(type, dispatch);
}

/** @param {Event} event */
function dispatch(event) {
  if (event.currentTarget) handlers.get(event.currentTarget)?.[event.type]?.(event);
}

/** @param {Element} parent @param {Node[]} wanted */
function updateChildren(parent, wanted) {
  /** @param {Node} node */
  const identity = (node) => `${node.nodeName} ${keys.get(node) ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((next) => {
    const current = unused.get(identity(next))?.shift();
    if (current) update(current, next);
    return current ?? next;
  });
  // Removing comes first, so that no node has to move to close a gap. One that moves loses focus.
  for (const node of [...unused.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** @param {Node} current @param {Node} next */
function update(current, next) {
  if (!isElement(current) || !isElement(next)) {
    if (current.nodeValue !== next.nodeValue) current.nodeValue = next.nodeValue;
    return;
  }
  for (const name of new Set([...current.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (keptAttributes.has(name) || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    // The page's policy refuses a style that is set as an attribute.
    else if (name === "style") current.style.cssText = next.style.cssText;
    else current.setAttribute(name, value);
  }
  if (current instanceof HTMLInputElement) current.checked = next.hasAttribute("checked");
  listen(current, handlers.get(next));
  updateChildren(current, [...next.childNodes]);
}

/** @param {Node} node @returns {node is HTMLElement | SVGElement} */
function isElement(node) {
  return node.nodeType === Node.ELEMENT_NODE;
}
