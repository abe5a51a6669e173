// Moving about in the run: the sliders, the keys, the incidents and the address.
const loops = frames.filter((frame) => frame.parent || frame.iterations.length > 1);
let activeLoop = loops[0];
let selected = null;

function select(index) {
  selected = index;
  activeLoop = loops.find((frame) => frame === frames[nodes[index].drawnIn]) ?? activeLoop;
  show();
}

function reveal(index) {
  openDrawing(nodes[index].sheet);
  select(index);
  viewport.reveal(byId(`n${index}`));
}

function goToIncident({ iteration, node }) {
  playback.goTo(iteration);
  reveal(node);
}

function show() {
  showDrawing();
  showSliders();
  showDetails();
  showPlots();
  writeAddressSoon();
}

// The sliders

function addSlider(frame) {
  const activate = () => {
    activeLoop = frame;
    show();
  };
  const name = frame.name || "(root)";
  const slider = element("input", { type: "range", min: 0, ariaLabel: `Iteration of ${name}` });
  slider.oninput = () => {
    playback.goTo(frame.current.instance[slider.value]);
    activate();
  };
  slider.onfocus = activate;
  const zoomIn = () => {
    zoomTo(frame);
    activate();
  };
  const readout = element("output");
  const marks = shape("svg", { class: "marks", viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  const onset = link("", () => goToOnset(frame));
  const box = element("div", { className: "loop" }, row(link(name, zoomIn), readout), slider, marks, onset);
  frame.depth = frame.parent?.parent ? frame.parent.depth + 1 : 0;
  box.style.marginLeft = `${Math.min(frame.depth, 8) * 12}px`;
  frame.controls = { box, slider, readout, marks, onset };
  byId("loops").append(box);
}

// The nodes of an iteration that give a bad token, but for those that only pass on what entered the loop.
function spoiledIn({ firings, parent, instance }, isBad) {
  const enters = () => Object.entries(parent?.firings ?? {}).filter(([index]) => nodes[index].kind === "flowgraph.Enter");
  instance.entered ??= new Set(enters().map(([, firing]) => firing[1]));
  const isNew = (token) => isBad(token) && !(entryOf(token) && instance.entered.has(token));
  const indices = Object.keys(firings).map(Number);
  return indices.filter((index) => nodes[index].kind !== "flowgraph.Switch" && firings[index].some(isNew));
}

// Whether an iteration, or one inside it, has a bad token or one of those kinds of incident.
function holder(isBad, ...kinds) {
  const known = new Map();
  return function holds(iteration) {
    if (known.has(iteration)) return known.get(iteration);
    const found =
      playback.incidents.some((each) => each.iteration === iteration && kinds.includes(each.kind)) ||
      spoiledIn(iteration, isBad).length > 0 ||
      [...iteration.instances.values()].some((instance) => instance.some(holds));
    known.set(iteration, found);
    return found;
  };
}

const holdsNotFinite = holder(isNotFinite, "NaN", "infinity");
const holdsNan = holder(hasNan, "NaN");

// A NaN from a feed, or from an earlier loop, may reach this one only after many iterations.
function goToOnset(frame) {
  const iteration = frame.current.instance.find(holdsNan);
  playback.goTo(iteration);
  const hit = spoiledIn(iteration, hasNan);
  // Back edges are passed over, so that one of them has no other before it.
  const isFedBy = (input) => input && hit.includes(input[0]) && nodes[input[0]].kind !== "flowgraph.NextIteration";
  const first = hit.find((index) => !nodes[index].inputs.some(isFedBy));
  if (first === undefined) show();
  else reveal(first);
}

function showSliders() {
  for (const frame of loops) {
    const { box, slider, readout, marks, onset } = frame.controls;
    const instance = frame.current?.instance ?? [];
    const max = Math.max(instance.length - 1, 0);
    box.classList.toggle("active", frame === activeLoop);
    Object.assign(slider, { max, value: frame.current?.place ?? 0, disabled: !frame.current });
    readout.value = frame.current ? `${frame.current.number} of 0…${instance.at(-1).number}` : "not entered";
    slider.ariaValueText = readout.value;
    const ticks = (kind, applies, shift) => {
      const parts = instance.filter(applies).map(({ place }) => `M${Math.max(place - shift, 0) / (max || 1)} 0v1`);
      return shape("path", { class: kind, d: parts.join("") });
    };
    marks.replaceChildren(ticks("not-finite", holdsNotFinite, 0), ticks("gap", Playback.followsGap, 0.5));
    const first = instance.find(holdsNan);
    Object.assign(onset, { hidden: !first, textContent: first ? `First NaN here: iteration ${first.number}` : "" });
  }
}

// The keys

function chooseLoop(steps) {
  activeLoop = loops[loops.indexOf(activeLoop) + steps] ?? activeLoop;
  activeLoop.controls.box.scrollIntoView({ block: "nearest" });
}

const LOOP_KEYS = {
  ArrowLeft: () => playback.step(activeLoop, -1),
  ArrowRight: () => playback.step(activeLoop, 1),
  ArrowUp: () => chooseLoop(-1),
  ArrowDown: () => chooseLoop(1),
  Home: () => activeLoop.current && playback.goTo(activeLoop.current.instance[0]),
  End: () => activeLoop.current && playback.goTo(activeLoop.current.instance.at(-1)),
};
const PANS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const BUTTONS = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "fit" };

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (["search", "number"].includes(target.type) || event.altKey || event.metaKey || event.ctrlKey) return;
  if (PANS[key] && (event.shiftKey || !activeLoop)) viewport.pan(...PANS[key]);
  else if (BUTTONS[key]) byId(BUTTONS[key]).click();
  else if (activeLoop && LOOP_KEYS[key]) {
    LOOP_KEYS[key]();
    show();
  } else return;
  event.preventDefault();
});

// The address holds the iteration of each frame, and the selected node.

function writeAddress() {
  // In a notebook the page has no address of its own.
  if (location.protocol === "about:") return;
  const at = frames.map(({ current }) => current?.number ?? "").join("_");
  history.replaceState(null, "", `#${new URLSearchParams({ at, ...(selected !== null && { node: nodes[selected].name }) })}`);
}

// Browsers refuse changes that come as fast as those of a held key.
const ADDRESS_PAUSE = 120;
let addressTimer = null;

function writeAddressSoon() {
  addressTimer ??= setTimeout(() => {
    addressTimer = null;
    writeAddress();
  }, ADDRESS_PAUSE);
}

function readAddress(hash) {
  const given = new URLSearchParams(hash.slice(1));
  const numbers = given.get("at")?.split("_") ?? [];
  frames.forEach((frame, at) => {
    const iteration = frame.current?.instance.find(({ number }) => String(number) === numbers[at]);
    if (iteration) playback.goTo(iteration);
  });
  const index = nodes.findIndex(({ name }) => name === given.get("node"));
  if (index < 0) show();
  else reveal(index);
}

// The start

// Each loop is listed directly under the one that it is in.
const ancestry = (frame) => (frame ? ancestry(frame.parent) + String(frames.indexOf(frame)).padStart(7, "0") : "");
loops.sort((a, b) => ancestry(a).localeCompare(ancestry(b)));
loops.forEach(addSlider);
byId("loops").hidden = !loops.length;
Object.assign(byId("error"), { hidden: !run.error, textContent: `The run failed: ${run.error}` });
Object.assign(byId("left-out"), { hidden: !run.leftOut, textContent: run.leftOut });
byId("incidents").hidden = !playback.incidents.length;
for (const incident of playback.incidents) {
  const { kind, node, iteration } = incident;
  const place = `${nodes[node].name}${loops.includes(iteration.frame) ? `, iteration ${iteration.number}` : ""}`;
  byId("incidents").append(link(`Go to the ${titleOf(kind)}: ${place}`, () => goToIncident(incident)));
}

// The notices have taken their room by now, so the drawing is fitted to what is left.
openDrawing(sheets[0]);
byId("zoom-in").onclick = () => viewport.zoom(1.4);
byId("zoom-out").onclick = () => viewport.zoom(1 / 1.4);
byId("fit").onclick = () => viewport.fit();
addEventListener("hashchange", () => readAddress(location.hash));

// A large graph opens at its first loop, since none of the whole could be read.
if (activeLoop && viewport.view.scale < Viewport.READABLE / 2) zoomTo(activeLoop);
const worst = playback.incidents.at(-1);
if (location.hash) readAddress(location.hash);
else if (worst && (worst.kind === "failure" || !run.error)) goToIncident(worst);
else {
  if (run.error) playback.goTo(run.iterations[run.last]);
  show();
}
