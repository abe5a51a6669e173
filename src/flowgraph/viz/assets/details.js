// The panel of the selected node.
const views = new Map();

const linkTo = (index, text = nodes[index].name) => link(text, () => reveal(index));

function tensor(title, output, token, key) {
  if (!views.has(key)) views.set(key, { isOpen: key.endsWith("output 0") });
  const value = valueOf(token, output, views.get(key));
  return element("div", { className: "tensor" }, row(title, quiet(output.type)), ...value);
}

function inputAt(slot) {
  const [index, port] = nodes[selected].inputs[slot];
  const output = nodes[index].outputs?.[port];
  const title = output ? linkTo(index, output.name) : quiet("literal");
  return tensor(title, output ?? { type: "" }, playback.input(selected, slot), `${selected} input ${slot}`);
}

function outputAt(port) {
  const node = nodes[selected];
  const output = node.outputs[port];
  const name = node.kind === "flowgraph.Switch" ? `${Boolean(port)} port` : output.name;
  const token = playback.firing(selected)?.[port + 1];
  const made = tensor(element("span", {}, ...breakable(name)), output, token, `${selected} output ${port}`);
  const picture = node.firesIn && node.firesIn === node.drawnIn && node.outputs.length === 1 && plot(selected, port);
  if (picture) made.append(element("figure", {}, picture));
  return made;
}

// Among the iterations that were left out, an infinity may have come and gone.
const titleOf = (kind) => (kind === "failure" ? kind : `first ${kind}${kind === "infinity" && run.hasLeapt ? " seen" : ""}`);

function fate() {
  const { op, firesIn, inputs } = nodes[selected];
  const firing = playback.firing(selected);
  const kind = playback.incidentsAt(selected).at(-1)?.kind;
  const deed = kind === "failure" ? "failed" : `${inputs.length ? "made" : "gave"} the ${titleOf(kind)}`;
  const state = kind ? deed : firing ? stateOf(firing[0]) : "did not fire";
  const words = [`${op}, ${state}${loops.includes(frames[firesIn]) ? " in this iteration" : ""}`];
  const cause = state === "dead" && playback.causeOfDeath(selected);
  if (!cause) return words;
  const goToSwitch = () => {
    playback.goTo(cause.at);
    reveal(cause.sender);
  };
  const { name } = nodes[cause.sender];
  return [...words, ", because the predicate of ", link(name, goToSwitch), ` was ${!cause.port}`];
}

function showDetails() {
  if (selected === null) return byId("details").replaceChildren(quiet("Click a node to see its values."));
  const { name, inputs, outputs, controls, attributes } = nodes[selected];
  const parts = {
    Outputs: outputs.map((_, port) => outputAt(port)),
    Inputs: inputs.flatMap((input, slot) => (input ? inputAt(slot) : [])),
    "Waits for": controls.filter((index) => nodes[index].name).map((index) => row(linkTo(index))),
    Attributes: attributes.map((text) => element("pre", {}, text)),
  };
  byId("details").replaceChildren(
    element("h2", {}, element("span", {}, ...breakable(name))),
    element("p", { id: "fate", className: "quiet" }, ...fate()),
    ...Object.entries(parts).flatMap(([title, items]) => (items.length ? [element("h3", {}, title), ...items] : [])),
  );
}
