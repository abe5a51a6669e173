// Shows the playback on the drawing. A large graph has several sheets, of which one is open.
const viewport = new Viewport();
const { sheets } = run;
let openSheet;

sheets.forEach((sheet, number) => {
  Object.assign(sheet, { number, parent: sheets[sheet.parent] });
  for (const index of sheet.nodes) nodes[index].sheet = sheet;
});
const sheetsAround = (sheet) => (sheet ? [...sheetsAround(sheet.parent), sheet] : []);

function openDrawing(sheet) {
  if (sheet === openSheet) return;
  openSheet = sheet;
  byId("drawing").replaceChildren(document.querySelectorAll("template")[sheet.number].content.cloneNode(true));
  const crumbs = sheetsAround(sheet).flatMap((each) => [" › ", link(each.title, () => unfold(each))]);
  byId("scopes").replaceChildren(...crumbs.slice(1));
  byId("scopes").hidden = sheets.length === 1;
  viewport.show(byId("drawing").querySelector("svg"));
  // An id tells a node, a node of another sheet and a folded scope apart.
  const actions = { n: select, x: reveal, s: (number) => unfold(sheets[number]) };
  for (const box of viewport.svg.querySelectorAll(".node")) box.onclick = () => actions[box.id[0]](+box.id.slice(1));
}

function unfold(sheet) {
  openDrawing(sheet);
  showDrawing();
}

function showState(drawn, token) {
  for (const state of ["live", "dead", "idle"]) drawn.classList.toggle(state, state === stateOf(token));
}

// A scalar takes the place of its type on an edge.
function showEdge(edge, token) {
  if (!edge) return;
  showState(edge, token);
  const label = edge.querySelector("text:last-of-type");
  if (!label) return;
  label.dataset.type ??= label.textContent;
  const isScalar = numberOf(token) !== undefined;
  label.classList.toggle("value", isScalar);
  label.textContent = isScalar ? `\u00a0${short(token)}` : label.dataset.type;
}

const hasFailed = (index) => playback.incidentsAt(index).some(({ kind }) => kind === "failure");
const givesNotFinite = (index) =>
  Boolean(playback.firing(index)?.some(isNotFinite)) || playback.incidentsAt(index).some(({ kind }) => kind !== "failure");

function showDrawing() {
  const marks = { selected: (index) => index === selected, culprit: hasFailed, "not-finite": givesNotFinite };
  for (const drawn of viewport.svg.querySelectorAll(".node")) drawn.classList.remove(...Object.keys(marks));
  nodes.forEach((node, index) => {
    if ("literal" in node) return;
    const around = sheetsAround(node.sheet);
    if (!around.includes(openSheet)) return;
    // A folded scope bears the marks of all that is in it.
    const fold = around[around.indexOf(openSheet) + 1];
    const drawn = byId(fold ? `s${fold.number}` : `n${index}`);
    for (const [mark, applies] of Object.entries(marks)) if (applies(index)) drawn.classList.add(mark);
    if (fold) return;
    showState(drawn, playback.firing(index)?.[0]);
    node.inputs.forEach((input, slot) => input && showEdge(byId(`e${index}_${slot}`), playback.input(index, slot)));
    node.controls.forEach((control, slot) => showEdge(byId(`c${index}_${slot}`), playback.control(index, control)));
  });
}

function zoomTo(frame) {
  const cluster = frame.parent && byId(`f${frames.indexOf(frame)}`);
  viewport.fit(cluster ? viewport.boxOf(cluster) : undefined);
}
