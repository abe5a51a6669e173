// The search box. Enter goes to each match in turn, the best first, and with Shift to the one before.
function matchesOf(text) {
  const lower = text.toLowerCase();
  const rankOf = ({ name, op, outputs }) => {
    const names = [name, ...outputs.map((output) => output.name)];
    const [lowerNames, lowerOp] = [names.map((each) => each.toLowerCase()), op.toLowerCase()];
    const isPart = [...lowerNames, lowerOp].some((each) => each.includes(lower));
    return [names.includes(text), lowerNames.includes(lower), lowerOp === lower, isPart].indexOf(true);
  };
  const ranked = nodes.map((node, index) => ({ index, rank: "literal" in node ? -1 : rankOf(node) }));
  return ranked.filter(({ rank }) => rank >= 0).sort((a, b) => a.rank - b.rank);
}

let latestMatch = null;

byId("find").oninput = () => {
  latestMatch = null;
  byId("found").textContent = "";
};

byId("find").onkeydown = (event) => {
  const { key, shiftKey, target } = event;
  if (key === "Escape") {
    // Firefox would also empty the box.
    event.preventDefault();
    byId("drawing").focus();
  }
  if (key !== "Enter" || !target.value.trim()) return;
  const matches = matchesOf(target.value.trim());
  latestMatch = latestMatch === null ? 0 : (latestMatch + (shiftKey ? matches.length - 1 : 1)) % matches.length;
  byId("found").textContent = matches.length ? `${latestMatch + 1} of ${matches.length}` : "No node matches";
  if (matches.length) reveal(matches[latestMatch].index);
};
