// The way to an address: by its function and id, or through a function's list of ids.

import { h } from "../lib/dom.js";
import { figures, functionNames, mostListed, summary } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { name } from "../ui/data.js";
import { addressFields, searchForm } from "../ui/fields.js";
import { functionBadges } from "../ui/function-badges.js";
import { empty, heading, panel } from "../ui/parts.js";
import { live } from "./page.js";

/** @returns {import("./page.js").Page} */
export function addressesPage() {
  const fields = addressFields(undefined, { idRequired: false });
  const destination = () => (fields.hasId() ? links.address(fields.read()) : links.function(fields.read().type));
  const browse = live(() => figures.stats && functions());
  return {
    title: "Addresses",
    elements: [
      heading("Addresses", { below: "An address is a function and an id. It has its own state, mailbox and timers." }),
      panel("Find an address", {},
        h("div", { class: "padded" },
          searchForm("Open", destination, fields.elements),
          h("p", { class: "hint" }, String.raw`With no id you get the function’s search. Put an id in quotes to use escapes: "two\nlines", or "" for the empty one.`))),
      ...browse.elements,
    ],
    show: browse.show,
  };
}

function functions() {
  const types = functionNames().filter((type) => type.includes("/"));
  if (types.length === 0) {
    return figures.listed && panel("Browse by function", {}, empty("No function has state or messages", "A function is listed once it gets a message."));
  }
  const note = figures.listed?.whole === false && `More than ${format.count(mostListed)} have state. Type the name of any other above.`;
  return panel("Browse by function", { note }, h("ul", { class: "link-grid" }, types.map((type) => {
    const { backlog } = summary(type);
    return h("li", { key: type },
      h("a", { href: links.function(type) }, name(type), functionBadges(type), backlog > 0 && h("span", { class: "muted" }, ` ${format.count(backlog)} waiting`)));
  })));
}
