// The charts of throughput, latency and backlog, with a line for each function.

import { h } from "../lib/dom.js";
import { figures, isAgent, quantile, recentWork, sum } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { Chart } from "./chart.js";

/** @import {Sample} from "../lib/figures.js" */

const palette = [0, 1, 2, 3, 4, 5, 6, 7];
const shares = { p50: 0.5, p95: 0.95, p99: 0.99 };

export class FunctionCharts {
  /** The functions that have a line. Each keeps its color for as long as it does. @type {Map<string, number>} */
  colors = new Map();
  /** Some functions that are at work have no line. */
  crowded = false;
  #share = shares.p99;
  #charts;
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
    this.#charts = { throughput: new Chart(redraw), latency: new Chart(redraw), backlog: new Chart(redraw) };
  }

  /** @param {string[]} names */
  view(names) {
    this.#assignColors(names);
    const { samples } = figures;
    /** @param {(sample: Sample, name: string) => number | undefined} measure */
    const lines = (measure) =>
      Array.from(this.colors, ([name, color]) => ({ name, color, values: samples.map((sample) => measure(sample, name)) }));
    /** @param {string} text */
    const unit = (text) => h("span", { class: "muted" }, text);
    /** @param {string} text */
    const vacant = (text) => (samples.length === 0 ? "Measuring…" : text);
    const counts = { samples, least: 4, showTick: format.brief, vacant: vacant("No messages") };

    return h("div", { class: "charts", key: "charts" },
      this.#charts.throughput.view({
        ...counts, title: "Throughput", unit: unit("messages a second"), showValue: format.rate,
        lines: lines(({ functions, seconds }, name) => (functions.get(name)?.messages ?? 0) / seconds),
      }),
      // An agent makes no calls of its own.
      !(names.length === 1 && isAgent(names[0])) && this.#charts.latency.view({
        title: "Call latency", unit: this.#shareChoice(), samples, least: 0.002, vacant: vacant("No calls"),
        showTick: format.duration, showValue: format.duration,
        // One sample has too few calls for a steady percentile.
        lines: lines(({ time }, name) => quantile(recentWork(time, name).work.latency, this.#share)),
      }),
      this.#charts.backlog.view({
        ...counts, title: "Backlog", unit: unit("messages waiting"), showValue: format.count,
        lines: lines(({ functions }, name) => functions.get(name)?.backlog ?? 0),
      }));
  }

  #shareChoice() {
    return h("div", { class: "segments", role: "group", "aria-label": "Percentile" }, Object.entries(shares).map(([label, share]) => {
      const click = () => {
        this.#share = share;
        this.#redraw();
      };
      return h("button", { type: "button", "aria-pressed": String(share === this.#share), on: { click } }, label);
    }));
  }

  /** Gives the colors to the functions with the most work done or waiting. @param {string[]} names */
  #assignColors(names) {
    /** @param {string} name */
    const weight = (name) => sum(figures.samples.map(({ functions }) => functions.get(name)).map((work) => (work ? work.messages + work.failedCalls + work.backlog : 0)));
    const active = names.map((name) => ({ name, weight: weight(name) })).filter((f) => f.weight > 0);
    const chosen = active.sort((a, b) => b.weight - a.weight).slice(0, palette.length).map(({ name }) => name).sort();
    this.crowded = active.length > chosen.length;
    for (const name of this.colors.keys()) if (!chosen.includes(name)) this.colors.delete(name);
    const free = palette.filter((color) => ![...this.colors.values()].includes(color));
    for (const name of chosen) if (!this.colors.has(name)) this.colors.set(name, free.shift() ?? 0);
  }
}
