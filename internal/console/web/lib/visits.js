// Keeps something for each recent entry of the tab's history, so that Back and Forward find it again.

const mostKept = 30;

/** @template Kept */
export class Visits {
  /** The least recent comes first. @type {Map<string, Kept>} */
  #kept = new Map();
  #current = { id: "", hash: "" };

  constructor() {
    // A link to the page that is open replaces its entry, which loses the id.
    window.addEventListener("popstate", () => {
      if (history.state === null && location.hash === this.#current.hash) history.replaceState(this.#current.id, "");
    });
  }

  /** Returns what is kept for the present entry. @param {() => Kept} make Is called if there is nothing. */
  enter(make) {
    const id = this.#kept.has(history.state) ? history.state : String(Math.random());
    const kept = this.#kept.get(id) ?? make();
    history.replaceState(id, "");
    this.#current = { id, hash: location.hash };
    this.#kept.delete(id);
    this.#kept.set(id, kept);
    for (const old of [...this.#kept.keys()].slice(0, -mostKept)) this.#kept.delete(old);
    return kept;
  }
}
