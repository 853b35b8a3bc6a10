// Writes figures for people. One that is not known is a dash.

const unknown = "–";
const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const timeOfDay = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const exactTime = new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" });

/** @param {number | undefined} n */
export function count(n) {
  return n === undefined ? unknown : whole.format(n);
}

/** @param {number} n @param {string} one @param {string} [many] */
export function counted(n, one, many = one + "s") {
  return `${count(n)} ${n === 1 ? one : many}`;
}

/** @param {number | undefined} n */
export function rate(n) {
  if (n === undefined) return unknown;
  return whole.format(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));
}

/** Writes 12,345 as 12.3K. @param {number} n */
export function brief(n) {
  return short.format(n);
}

/** @param {number | undefined} seconds */
export function duration(seconds) {
  if (seconds === undefined) return unknown;
  if (seconds <= 0) return "0";
  if (seconds < 0.9995) return `${rough.format(Math.round(seconds * 1e5) / 100)} ms`;
  if (seconds < 120) return `${rough.format(seconds)} s`;
  if (seconds < 600) return inTwoUnits(seconds, 60, "min", "s");
  if (seconds < 3570) return `${Math.round(seconds / 60)} min`;
  return seconds < 48 * 3600 - 30 ? inTwoUnits(seconds / 60, 60, "h", "min") : inTwoUnits(seconds / 3600, 24, "days", "h");
}

/** Writes "2 h 28 min", or "2 h". @param {number} amount In the small unit. @param {number} ratio @param {string} large @param {string} small */
function inTwoUnits(amount, ratio, large, small) {
  const rounded = Math.round(amount);
  const rest = rounded % ratio;
  return `${count((rounded - rest) / ratio)} ${large}${rest > 0 ? ` ${rest} ${small}` : ""}`;
}

/** @param {number | undefined} n */
export function bytes(n) {
  if (n === undefined) return unknown;
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${rough.format(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} time In milliseconds since 1970, as below. */
export function clock(time) {
  return timeOfDay.format(time);
}

/** @param {number} time */
export function exactClock(time) {
  return exactTime.format(time);
}

/** @param {number} time */
export function dateAndTime(time) {
  return dayAndTime.format(time);
}

/** Writes "5 s ago" or "in 3 min". @param {number} time */
export function fromNow(time) {
  const seconds = Math.round((time - Date.now()) / 1000);
  if (seconds === 0) return "now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

/** Lists rising numbers as "0–3, 7". @param {number[]} numbers */
export function ranges(numbers) {
  const firsts = numbers.filter((n, i) => numbers[i - 1] !== n - 1);
  const lasts = numbers.filter((n, i) => numbers[i + 1] !== n + 1);
  return firsts.map((first, i) => (first === lasts[i] ? first : `${first}–${lasts[i]}`)).join(", ");
}
