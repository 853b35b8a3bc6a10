// Keeps a button from acting when the operator did not mean it to: at the second click of a double click, under a key
// that is held, or just after it has taken the place of another button. It covers forms too, since the browser
// submits one by clicking its button.

/** @typedef {{control: Element, label: string | null, box: DOMRect}} Place */

const controls = "button, input[type=checkbox]";
// Nobody sees a change and decides on a press in less time than this.
const reactionMillis = 500;
const longestPressMillis = 10_000;

/** Where the controls were before each recent change of the page. @type {{time: number, places: Place[]}[]} */
let layouts = [];
let noted = false;
let pressedAt = 0;
/** When each button last acted. @type {WeakMap<Element, number>} */
const actedAt = new WeakMap();

/** Must be called before the page changes. Changes that are drawn together count as one. */
export function noteLayout() {
  if (noted) return;
  noted = true;
  queueMicrotask(() => (noted = false));
  const time = performance.now();
  const reachable = (document.querySelector("dialog[open]") ?? document).querySelectorAll(controls);
  const places = Array.from(reachable, (control) => ({ control, label: labelOf(control), box: control.getBoundingClientRect() }));
  layouts = [...layouts.filter((layout) => layout.time > time - longestPressMillis), { time, places }];
}

/** @param {() => void} onMissed Is called when a press is dropped because the page changed under it. */
export function guardPresses(onMissed) {
  window.addEventListener("pointerdown", (event) => (pressedAt = event.timeStamp), true);
  window.addEventListener("keydown", (event) => {
    if (!event.repeat) pressedAt = event.timeStamp;
    else if (presses(event)) event.preventDefault();
  }, true);
  window.addEventListener("click", (event) => {
    const control = event.target instanceof Element && event.target.closest(controls);
    if (!control) return;
    const again = control instanceof HTMLButtonElement && isRepeat(control, event);
    if (!again && !wasMeantForAnother(control, event)) return void actedAt.set(control, event.timeStamp);
    event.preventDefault();
    event.stopPropagation();
    if (!again) onMissed();
  }, true);
}

/** Tells whether a key presses a button or submits a form, and does not type. @param {KeyboardEvent} event */
function presses({ key, target }) {
  if (key === "Enter") return !(target instanceof HTMLTextAreaElement);
  return key === " " && target instanceof Element && target.matches(controls);
}

/** @param {Element} button @param {MouseEvent} click */
function isRepeat(button, click) {
  return click.detail > 1 || click.timeStamp - (actedAt.get(button) ?? -Infinity) < reactionMillis;
}

/** @param {Element} control @param {MouseEvent} click */
function wasMeantForAnother(control, click) {
  // A click that came from a key has no count, and no position.
  /** @type {(place: Place) => boolean} */
  const aimedAt = click.detail === 0
    ? (place) => place.control === control
    : ({ box }) => box.left <= click.clientX && click.clientX <= box.right && box.top <= click.clientY && click.clientY <= box.bottom;
  return layouts.filter((layout) => layout.time > pressedAt - reactionMillis).some(({ places }) => {
    const candidates = places.filter(aimedAt);
    return candidates.length > 0 && !candidates.some((place) => place.control === control && place.label === labelOf(control));
  });
}

/** @param {Element} control */
function labelOf(control) {
  return control.getAttribute("aria-label") ?? control.textContent;
}
