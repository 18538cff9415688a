// Keeps the user's place in the page's address, so that Reload, Back and a link all return to it.
"use strict";

/** In milliseconds. A browser refuses a page that changes its address at every move of a drag. */
const SETTLING_TIME = 100;

class Address {
  /** `read` gives the place as an object of strings and numbers, and `restore` takes one. */
  constructor(read, restore) {
    this.read = read;
    // In a notebook's frame there is no address, and Back is the notebook's.
    this.isOurs = window.top === window;
    window.addEventListener("popstate", () => {
      clearTimeout(this.timer);
      restore(this.place);
    });
  }

  get place() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  }

  get hash() {
    const entries = Object.entries(this.read()).filter(([, value]) => value || value === 0);
    return `#${new URLSearchParams(entries)}`;
  }

  /** Notes a small change, such as a pan, that Back does not stop at. */
  amend() {
    clearTimeout(this.timer);
    if (this.isOurs)
      this.timer = setTimeout(() => history.replaceState(null, "", this.hash), SETTLING_TIME);
  }

  /** Makes a change that Back undoes. */
  visit(change) {
    const before = this.hash;
    change();
    clearTimeout(this.timer);
    if (!this.isOurs) return;
    if (before !== location.hash) history.replaceState(null, "", before);
    if (before !== this.hash) history.pushState(null, "", this.hash);
  }
}

/** The place of a viewer. The selection is given in the step where it was made. */
function placeOfViewer({ view, camera, panels, picked }) {
  const keys = (isOpen) =>
    [...view.chosen]
      .filter(([, x]) => x === isOpen)
      .map(([key]) => key)
      .join(".");
  const { steps, details, width } = panels.state;
  return {
    step: view.step.at,
    pick: picked && `${picked.step.at}.${picked.key ?? picked.id}`,
    open: keys(true),
    closed: keys(false),
    at: [camera.middle.x.toFixed(1), camera.middle.y.toFixed(1), camera.scale.toPrecision(4)].join(
      "_",
    ),
    find: byId("search").value,
    panels: [Number(steps), Number(details), Math.round(width)].join("_"),
    scroll: [byId("details").scrollLeft, byId("details").scrollTop].map(Math.round).join("_"),
  };
}

/** Reads a place. What is missing, or is of another model, is as it is when the page opens. */
function parsedPlace(place, compilation) {
  const numbers = (text, count) => {
    const found = text?.split("_").map(Number);
    return found?.length === count && found.every(Number.isFinite) ? found : [];
  };
  const keys = (text, isOpen) => (text ? text.split(".").map((key) => [key, isOpen]) : []);
  const [x, y, scale] = numbers(place.at, 3);
  const [steps, details, width] = numbers(place.panels, 3);
  const [left = 0, top = 0] = numbers(place.scroll, 2);
  const [at, key] = place.pick?.split(".") ?? [];
  const own = compilation.step(Number(at));
  return {
    step: compilation.step(Number(place.step)) ?? compilation.step(compilation.steps.length - 1),
    picked: own && itemsOf(own).find((item) => String(item.key ?? item.id) === key),
    chosen: new Map([...keys(place.open, true), ...keys(place.closed, false)]),
    aim: scale >= MIN_SCALE && scale <= MAX_SCALE && [{ x, y }, scale],
    query: place.find ?? "",
    scroll: [left, top],
    panels: width === undefined ? Panels.usual : { steps: steps > 0, details: details > 0, width },
  };
}
