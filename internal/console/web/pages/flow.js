// Which functions send to which, as a picture and as a table.

import { readType } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { everyFunctionStats, figures } from "../lib/figures.js";
import { allLinks, choose, linkKey, partyOf } from "../lib/flow.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { showName } from "../lib/text.js";
import { egressName, functionLink, name } from "../ui/data.js";
import { field, functionInput, searchForm } from "../ui/fields.js";
import { FlowPicture } from "../ui/flow-picture.js";
import { empty, heading, panel } from "../ui/parts.js";
import { pageControls, table } from "../ui/table.js";
import { live } from "./page.js";

/** @import {Link} from "../lib/flow.js" */

// More than this cannot be read in one picture.
const room = { parties: 24, links: 32 };
const pageLength = 25;

/** @param {string} type The function whose links alone are shown, or empty. @returns {import("./page.js").Page} */
export function flowPage(type) {
  let index = 0;
  const chosen = type && partyOf(type);

  /** @param {Link[]} all */
  const picturePanel = (all) => {
    const drawn = choose(all, room);
    // With no link at all, the functions that have had calls still make a picture.
    const alone = chosen ? [type] : all.length === 0 ? everyFunctionStats().map((f) => f.function).slice(0, room.parties) : [];
    for (const party of alone.map((name) => partyOf(name))) drawn.parties.set(party.key, party);
    if (drawn.parties.size === 0) return panel("Picture", {}, empty("No function has sent anything", "Each send since the workers started is drawn here. Replies are left out."));
    const note = [
      chosen && ["Only the links of ", name(type), ". ", h("a", { href: links.flow() }, "Show all"), ". "],
      drawn.links.length < all.length && `${drawn.links.length} of ${format.counted(all.length, "link")}, around the busiest. `,
      drawn.links.length < all.length && !chosen && "Choose a function to see its own. ",
      all.length === 0 ? "Nothing has been sent since the workers started, replies aside." : "Rates over the last 10 seconds. A dashed link is idle.",
    ];
    return panel("Picture", { note }, picture.view(drawn.parties, drawn.links, chosen && chosen.key));
  };
  /** @param {Link[]} all */
  const tablePanel = (all) => {
    index = Math.min(index, Math.ceil(all.length / pageLength) - 1);
    const rows = all.slice(index * pageLength, (index + 1) * pageLength);
    return panel("Links", { note: "Most messages first" },
      table({ label: "Links", rows, key: linkKey, figures: true }, [
        { title: "From", kind: "name", cell: ({ from }) => functionLink(from.name) },
        { title: "To", cell: ({ to }) => (to.egress ? egressName(to.name) : functionLink(to.name)) },
        { title: "Messages/s", kind: "number", cell: (link) => format.rate(link.rate) },
        { title: "Since the start", kind: "number", cell: (link) => format.count(link.total) },
      ]),
      pageControls(index, (index + 1) * pageLength < all.length, (step) => {
        index += step;
        body.show();
      }));
  };
  const body = live(() => {
    const all = allLinks().filter(({ from, to }) => !chosen || from.key === chosen.key || to.key === chosen.key);
    return figures.stats && [picturePanel(all), all.length > 0 && tablePanel(all)];
  });
  const picture = new FlowPicture(body.show);
  const filter = functionInput(type);
  const search = searchForm("Show", () => links.flow(filter.value.trim() && readType(filter.value)), field("Function", filter));
  return {
    title: type ? `Flow of ${showName(type)}` : "Flow",
    elements: [heading("Flow", { below: "Which functions send to which, and to which egresses.", actions: search }), ...body.elements],
    show: body.show,
    onOpen: () => search.reset(),
  };
}
