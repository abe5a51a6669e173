// Plots over the current execution of a loop. A scalar is a line, and a tensor the band between its least and its
// greatest element. A dashed line stands where iterations were left out.
const PLOT = { width: 328, height: 64, left: 78, margin: 9 };

// Halves, because the difference of two finite numbers may overflow.
const shareOf = (value, low, high) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);

// From 0 to 1, where each iteration lies. The width of a stretch grows with the root of its length, so that the few
// iterations around a failure can be told apart beside the many at the start.
function placesOf(instance) {
  const starts = instance.filter((each) => !each.place || Playback.followsGap(each)).map(({ place }) => place);
  const pitches = starts.flatMap((start, at) => {
    const length = (starts[at + 1] ?? instance.length) - start;
    return Array.from({ length }, (_, step) => (step ? length ** -0.5 : start ? 1 : 0));
  });
  let sum = 0;
  return pitches.map((pitch) => (sum += pitch)).map((place) => place / (sum || 1));
}

// One output of a node, or null if it has no numbers.
function plot(index, port) {
  const { current } = frames[nodes[index].drawnIn];
  const instance = current?.instance ?? [];
  const tokens = instance.map((iteration) => iteration.firings[index]?.[port + 1]);
  const ranges = tokens.map(rangeOf);
  if (!ranges.some(Boolean) && !tokens.some(isNotFinite)) return null;
  const texts = ranges.filter(Boolean).flat();
  const extreme = (sign) => texts.reduce((a, b) => (sign * numberOf(b) > sign * numberOf(a) ? b : a), texts[0]);
  const [low, high] = [extreme(-1), extreme(1)];
  const { width, height, left, margin } = PLOT;
  const xs = (instance.places ??= placesOf(instance)).map((share) => left + share * (width - left - margin));
  const x = (place) => xs[place].toFixed(1);
  const share = (text) => shareOf(...[text, low, high].map(numberOf));
  const y = (text) => (height - margin - share(text) * (height - 2 * margin)).toFixed(1);
  const path = (kind, part) => shape("path", { class: kind, d: instance.map((_, at) => part(at) || "").join("") });
  const isJoined = (at) => ranges[at - 1] && !Playback.followsGap(instance[at]);
  const edge = (side) => path("line", (at) => ranges[at] && `${isJoined(at) ? "L" : "M"}${x(at)} ${y(ranges[at][side])}h0`);
  const isBand = ranges.some((range) => range && range[0] !== range[1]);
  const bar = (at) => ranges[at] && `M${x(at)} ${y(ranges[at][0])}V${y(ranges[at][1])}`;
  const picture = shape(
    "svg",
    { viewBox: `0 0 ${width} ${height}` },
    ...(isBand ? [path("band", bar), edge(1)] : []),
    edge(0),
    path("not-finite", (at) => isNotFinite(tokens[at]) && `M${x(at)} 0V${height}`),
    path("gap", (at) => Playback.followsGap(instance[at]) && `M${((xs[at - 1] ?? left - margin) + xs[at]) / 2} 0V${height}`),
    ...[...new Set(texts.length ? [low, high] : [])].map((text) =>
      shape("text", { x: left - 8, y: y(text), dy: 3, "text-anchor": "end" }, short(text)),
    ),
    ...[...new Set(ranges[current.place])].map((text) => shape("circle", { cx: x(current.place), cy: y(text), r: 4 })),
  );
  picture.onclick = (event) => {
    const box = picture.getBoundingClientRect();
    const distances = xs.map((each) => Math.abs(each - ((event.clientX - box.left) * width) / box.width));
    playback.goTo(instance[distances.reduce((best, distance, at) => (distance < distances[best] ? at : best), 0)]);
    show();
  };
  return picture;
}

function showPlots() {
  const figures = nodes.flatMap((node, index) => {
    if (!node.isVariable || frames[node.drawnIn] !== activeLoop) return [];
    const value = element("output", {}, describe(playback.firing(index)?.[1], node.outputs[0]));
    return element("figure", {}, row(linkTo(index, node.outputs[0].name), value), plot(index, 0) ?? "");
  });
  byId("plots").replaceChildren(...(figures.length ? [element("h2", {}, "Loop variables"), ...figures] : []));
}
