// Following an address's stream, and what is published staying text.

import assert from "node:assert/strict";
import { api, eventually, navigation, page, panel, put, read, send, sendAll, setHidden, shows, stage, visit } from "./browser.mjs";

const stream = panel("Stream");
const draft = stream.locator(".draft .prose");
const events = stream.locator("li:not(.draft) .prose");

/** @param {string} id */
const applied = (id) => eventually("all is published", async () => (await read(`mailbox/shop/chat/${id}`)).backlog === 0);

export async function liveTail() {
  const open = new Set();
  page.on("request", (request) => request.url().includes("/v1/stream/") && open.add(request));
  page.on("requestfailed", (request) => open.delete(request));
  page.on("requestfinished", (request) => open.delete(request));
  const closed = () => eventually("the stream is closed", async () => open.size === 0);

  await send("shop/chat", "s", "first");
  await applied("s");
  await visit("#/address/shop/chat/s");
  await shows(events, "first");
  await shows(panel("History"), /The history is empty/);
  assert.equal(await page.locator("#page .notice").count(), 0, "an address with only events looks like a miss");

  await send("shop/chat", "s", "ask");
  for (const word of ["Good", "bye"]) await stage(`chat/${word}`);
  await shows(draft, "Goodbye");
  for (const word of ["fail", "Hello"]) await stage(`chat/${word}`);
  await shows(draft, "Hello");
  await stage("chat/finish");
  await draft.waitFor({ state: "detached" });

  await setHidden(true);
  await closed();
  await send("shop/chat", "s", "unseen");
  await setHidden(false);
  await shows(events.last(), "unseen");
  assert.deepEqual(await events.allTextContents(), ["first", "Hello there", "unseen"]);

  await setHidden(true);
  await send("shop/chat", "s", "lost");
  await applied("s");
  await api("POST", "purge/shop/chat/s");
  await sendAll(Array.from({ length: 250 }, (_, n) => ({ function: "shop/chat", id: "s", type: "io.statefun.types/string", value: `n${n}` })));
  await setHidden(false);
  await shows(stream, /The last 200 of 250 events.*expired or were purged before they were read/);
  assert.deepEqual(await events.allTextContents(), Array.from({ length: 200 }, (_, n) => `n${n + 50}`));

  await eventually("one connection is open", async () => open.size === 1);
  await navigation("Workers").click();
  await closed();
}

export async function markupStaysText() {
  const markup = "<img src=x onerror=alert(1)>";
  const text = `${markup}\n\nevent: retry\ndata: {}\n\n\u202e`;
  await send("shop/chat", "m", text);
  await put("shop/chat/m/card", text);
  await put("shop/chat/m/long", markup.repeat(50));
  await api("PUT", "state/shop/chat/m/json", JSON.stringify({ type: "t/T", json: { [markup]: "<b>\n", list: [{ a: "}," }] } }));
  const quoted = JSON.stringify(text).replace("\u202e", "\\u202e");
  const isClean = async () => {
    assert.equal(await page.locator("main img").count(), 0);
    assert.doesNotMatch((await page.locator("main").textContent()) ?? "", /\u202e/);
  };

  await visit("#/address/shop/chat/m");
  await shows(events, text.replace("\u202e", "\\u202e"));
  await panel("History").getByText(quoted, { exact: true }).waitFor();
  await shows(panel("History"), /set long to <img.*only the start of this value of 1\.37 KiB/);
  await isClean();

  await visit("#/function/shop/chat?prefix=m");
  const cells = panel("Ids with state").getByRole("cell");
  await shows(cells.nth(0), quoted);
  await shows(cells.nth(1), String.raw`${markup}: "<b>\n" list: [{"a":"},"}] `);
  await isClean();
}
