// Reads server-sent events from an answer. The browser's own EventSource cannot send a token.

import { orNoAnswer } from "./http.js";

/** @typedef {{event?: string, id?: string, data?: string}} Frame A heartbeat has none of them. */

/**
 * Yields the frames that have become whole, each time that something arrives. The worker ends its lines with a line
 * feed alone, and has one line of data in a frame.
 * @param {Response} response
 * @returns {AsyncGenerator<Frame[]>}
 */
export async function* framesOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const { done, value } = await orNoAnswer("GET", reader.read());
    if (done) return;
    const frames = (rest + value).split("\n\n");
    rest = frames.pop() ?? "";
    yield frames.map((frame) => Object.fromEntries(Array.from(frame.matchAll(/(?:^|\n)(event|id|data): ?([^\n]*)/g), ([, name, text]) => [name, text])));
  }
}
