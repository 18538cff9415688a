// Binds the buttons and the keys to what they do.
"use strict";

const ZOOM_STEP = 1.3;
const PAN_STEP = 80;

/** What PageDown scrolls, as a share of what is in view. */
const PAGE_SHARE = 0.85;

function bindControls(viewer) {
  const { camera, panels } = viewer;
  const clicks = {
    earlier: () => viewer.showStep(viewer.view.step.at - 1),
    later: () => viewer.showStep(viewer.view.step.at + 1),
    in: () => camera.zoom(ZOOM_STEP),
    out: () => camera.zoom(1 / ZOOM_STEP),
    fit: () => viewer.fit(),
    expand: () => viewer.expand(),
    widen: () => viewer.widen(),
    "show-steps": () => panels.toggle("steps"),
    "show-details": () => panels.toggle("details"),
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
  byId("splitter").addEventListener("dblclick", clicks.widen);
  // A button that the mouse has pressed would keep the focus, and so take Enter.
  document.addEventListener("click", ({ detail, target }) => {
    if (detail && !isInDetails(target)) target.closest("button")?.blur();
  });

  const page = (sign) =>
    byId("details").scrollBy(0, sign * PAGE_SHARE * byId("details").clientHeight);
  // These scroll the details, or press a button, if the focus is there.
  const shared = {
    ArrowLeft: () => camera.pan(PAN_STEP, 0),
    ArrowRight: () => camera.pan(-PAN_STEP, 0),
    ArrowUp: () => camera.pan(0, PAN_STEP),
    ArrowDown: () => camera.pan(0, -PAN_STEP),
    PageUp: () => page(-1),
    PageDown: () => page(1),
    Home: () => byId("details").scrollTo(0, 0),
    End: () => byId("details").scrollTo(0, byId("details").scrollHeight),
    Enter: () => viewer.toggle(viewer.selected),
  };
  const keys = {
    ...shared,
    "[": clicks.earlier,
    "]": clicks.later,
    "+": clicks.in,
    "=": clicks.in,
    "-": clicks.out,
    0: clicks.fit,
    f: clicks.fit,
    e: clicks.expand,
    w: clicks.widen,
    s: clicks["show-steps"],
    d: clicks["show-details"],
    "/": () => {
      panels.set({ steps: true });
      byId("search").select();
    },
    Escape: () =>
      isInDetails(document.activeElement) ? document.activeElement.blur() : viewer.clear(),
  };
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    // Some keyboards type brackets with AltGr, which may come as Ctrl and Alt. Alt+Left is Back.
    const isShortcut =
      event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && key in shared);
    const isTaken =
      key in shared && (isInDetails(target) || (key === "Enter" && target.matches("button")));
    if (isShortcut || isTaken || target.matches("input") || !Object.hasOwn(keys, key)) return;
    event.preventDefault();
    keys[key]();
  });

  byId("search").addEventListener("input", () => viewer.search());
  byId("search").addEventListener("keydown", (event) => {
    if (event.key === "Enter") viewer.nextMatch(event.shiftKey ? -1 : 1);
    if (event.key !== "Escape") return;
    event.preventDefault(); // The browser would empty the box.
    event.target.blur();
  });
}

const isInDetails = (element) => element.closest("#details, #splitter");
