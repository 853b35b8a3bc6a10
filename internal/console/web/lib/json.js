// Handles JSON as text. JSON.parse would round a number beyond 2^53 and reorder keys, and an edit would then
// store the damage.

const punctuation = "{}[],:";
const space = " \t\r\n";

/**
 * Parses an answer of the API, but leaves the "value" or "json" of each typed value as its source text.
 * @param {string} text
 * @returns {unknown}
 */
export function parseKeepingValues(text) {
  let kept = "";
  let copied = 0;
  /** @type {string[]} */
  let recent = [];
  const tokens = tokensOf(text);
  for (const { token, start } of tokens) {
    if (!precedesContent(recent)) {
      recent = [...recent.slice(-6), token];
      continue;
    }
    let end = start + token.length;
    for (let depth = depthChange(token); depth > 0; ) {
      const inner = tokens.next().value;
      if (!inner) throw new SyntaxError("the JSON ends inside a value");
      depth += depthChange(inner.token);
      end = inner.start + inner.token.length;
    }
    kept += text.slice(copied, start) + JSON.stringify(text.slice(start, end));
    copied = end;
    recent = [];
  }
  return JSON.parse(kept + text.slice(copied));
}

/** Spreads valid JSON over lines. @param {string} text */
export function indent(text) {
  let [spread, depth, previous] = ["", 0, ""];
  for (const { token } of tokensOf(text)) {
    const [opened, closes] = [depthChange(previous) > 0, depthChange(token) < 0];
    if (closes) depth--;
    if (opened !== closes || previous === ",") spread += "\n" + "  ".repeat(Math.min(depth, 100));
    spread += token === ":" ? ": " : token;
    if (depthChange(token) > 0) depth++;
    previous = token;
  }
  return spread;
}

/** Drops the space between the tokens of valid JSON. @param {string} text */
export function compact(text) {
  return Array.from(tokensOf(text), ({ token }) => token).join("");
}

/** Splits a JSON object into the names and the source text of its members. @param {string} text @returns {[string, string][]} */
export function members(text) {
  /** @type {[string, string][]} */
  const found = [];
  let [depth, name, from] = [0, "", -1];
  for (const { token, start } of tokensOf(text)) {
    if (depth === 1 && from >= 0 && (token === "," || token === "}")) {
      found.push([JSON.parse(name), text.slice(from, start).trim()]);
      from = -1;
    } else if (depth === 1 && from < 0) {
      if (token === ":") from = start + 1;
      else name = token;
    }
    depth += depthChange(token);
  }
  return found;
}

/** Tells whether the tokens are {"type":"…","value": or {"type":"…","json":. @param {string[]} tokens */
function precedesContent([brace, name, , type, , member, colon]) {
  return colon === ":" && brace === "{" && name === '"type"' && type[0] === '"' && (member === '"value"' || member === '"json"');
}

/** @param {string} token */
function depthChange(token) {
  if (token === "{" || token === "[") return 1;
  return token === "}" || token === "]" ? -1 : 0;
}

/** @param {string} text @returns {Generator<{token: string, start: number}, undefined>} */
function* tokensOf(text) {
  for (let start = 0, end = 0; start < text.length; start = end) {
    end = start + 1;
    if (space.includes(text[start])) continue;
    if (text[start] === '"') {
      while (end < text.length && text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
      end++;
    } else if (!punctuation.includes(text[start])) {
      while (end < text.length && !punctuation.includes(text[end]) && !space.includes(text[end])) end++;
    }
    yield { token: text.slice(start, end), start };
  }
}
