// Looks into a tensor, by slices, rows and a heat map, and into a list by its elements. What the reader has chosen is
// kept in a `view`, which outlasts a change of iteration.
const ARRAYS = {
  bool: Int8Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
};
const TABLE = { rows: 10, columns: 10 };
// No more than the heat map has on the screen, where a lone NaN could otherwise fall between two.
const MOST_PIXELS = { rows: 120, columns: 256 };
const COLD = [37, 99, 235];
const MILD = [241, 245, 249];
const HOT = [217, 119, 6];
const NOT_FINITE = [192, 38, 211];

function elementsOf(entry) {
  const bytes = () => Uint8Array.from(atob(entry.data), (letter) => letter.charCodeAt(0));
  return (entry.elements ??= entry.texts ?? new ARRAYS[entry.dtype](bytes().buffer));
}

// As numpy writes it: with the fewest digits that tell it from its neighbours.
function textOf(value, dtype) {
  if (typeof value === "string") return value;
  if (dtype === "bool") return value ? "True" : "False";
  if (typeof value !== "number") return String(value);
  if (!Number.isFinite(value)) return [...WORDS].find(([, number]) => Object.is(number, value))[0];
  for (let digits = 1; dtype === "float32" && digits <= 9; digits++)
    if (Math.fround(value.toPrecision(digits)) === value) return String(+value.toPrecision(digits));
  return String(value);
}

function indexInput(name, size, value, onchange) {
  const input = element("input", { type: "number", min: 0, max: size - 1, value, ariaLabel: name });
  input.style.width = `${String(size).length + 6}ch`;
  input.oninput = () => onchange(clamp(Math.trunc(input.valueAsNumber) || 0, 0, size - 1));
  return element("label", {}, quiet(name), input);
}

// Where several elements share a pixel, one that is not finite wins.
function heatMap(entry, start, count, rows, columns) {
  const [height, width] = [Math.min(rows, MOST_PIXELS.rows), Math.min(columns, MOST_PIXELS.columns)];
  const image = new ImageData(width, height);
  const [low, high] = (entry.range ?? [0, 0]).map(Number);
  const isBad = new Uint8Array(width * height);
  const [elements, shift] = [elementsOf(entry), start - entry.start];
  for (let at = Math.max(-shift, 0); at < Math.min(count, elements.length - shift); at++) {
    const y = Math.floor((Math.floor(at / columns) * height) / rows);
    const pixel = y * width + Math.floor(((at % columns) * width) / columns);
    if (isBad[pixel]) continue;
    const value = Number(elements[at + shift]);
    const side = 2 * shareOf(value, low, high) - 1;
    isBad[pixel] = !Number.isFinite(value);
    for (let part = 0; part < 3; part++) {
      const blend = MILD[part] + Math.abs(side) * ((side < 0 ? COLD : HOT)[part] - MILD[part]);
      image.data[4 * pixel + part] = isBad[pixel] ? NOT_FINITE[part] : blend;
    }
    image.data[4 * pixel + 3] = 255;
  }
  const canvas = element("canvas", { width, height, title: "Blue is low, orange is high, and purple is not finite" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function tensorViewer(entry, view) {
  const { shape, dtype } = entry;
  const elements = elementsOf(entry);
  const size = shape.reduce((a, b) => a * b);
  // A vector is broken into rows. The last two axes of anything else are its rows and columns.
  const isVector = shape.length === 1;
  const columns = isVector ? TABLE.columns : shape.at(-1);
  const rows = isVector ? Math.ceil(size / columns) : shape.at(-2);
  const area = isVector ? size : rows * columns;
  const strides = shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1));
  const box = element("div");
  const picture = element("div");

  const indicesOf = (flat) => shape.map((length, axis) => Math.floor(flat / strides[axis]) % length);
  // Until the reader has chosen a place, the table is where it shows the first element that is not finite.
  const bad = entry.firstBad ?? 0;
  const isNearStart = bad < Math.min(area, TABLE.rows * columns) && bad % columns < TABLE.columns;
  const wanted = view.corner ?? indicesOf(isNearStart ? 0 : bad);
  let corner = shape.map((length, axis) => Math.min(wanted[axis] ?? 0, length - 1));

  function moveTo(flat) {
    view.corner = corner = indicesOf(flat);
    showControls();
  }

  function cell(start, y, x) {
    const at = start + y * columns + x;
    if (at >= start + area) return element("td");
    const text = textOf(elements[at - entry.start] ?? "?", dtype);
    return element("td", { className: isNotFinite(text) ? "not-finite" : "" }, text);
  }

  function showSlice() {
    const flat = corner.reduce((sum, index, axis) => sum + index * strides[axis], 0);
    const start = flat - (flat % area);
    const span = (first, end, most) => Array.from({ length: Math.min(end - first, most) }, (_, at) => first + at);
    const ys = span(Math.floor((flat % area) / columns), rows, TABLE.rows);
    const xs = span(isVector || columns <= TABLE.columns ? 0 : flat % columns, columns, TABLE.columns);
    const heading = (text) => element("th", {}, text);
    const table = element(
      "table",
      {},
      element("tr", {}, heading(""), ...xs.map((x) => heading(isVector ? `+${x}` : x))),
      ...ys.map((y) => element("tr", {}, heading(isVector ? y * columns : y), ...xs.map((x) => cell(start, y, x)))),
    );
    picture.replaceChildren(element("div", { className: "rows" }, table));
    if (!dtype) return;
    const map = heatMap(entry, start, area, rows, columns);
    map.onclick = ({ offsetX, offsetY }) => {
      const y = clamp(Math.floor((offsetY / map.clientHeight) * rows), 0, rows - 1);
      const x = clamp(Math.floor((offsetX / map.clientWidth) * columns), 0, columns - 1);
      moveTo(start + Math.min(y * columns + x, area - 1));
    };
    picture.prepend(map);
  }

  function showControls() {
    const names = isVector ? ["from"] : [...shape.slice(2).map((_, axis) => `axis ${axis}`), "row", "column"];
    const inputs = names.map((name, axis) =>
      indexInput(name, shape[axis], corner[axis], (index) => {
        view.corner = corner = corner.with(axis, index);
        showSlice();
      }),
    );
    if ("firstBad" in entry) inputs.push(link("first that is not finite", () => moveTo(entry.firstBad)));
    const note = shortfall(elements, size, entry.start);
    box.replaceChildren(element("div", { className: "indices" }, ...inputs), picture, ...note);
    showSlice();
  }

  showControls();
  return box;
}

function shortfall(held, size, start) {
  const stretch = held.length ? `${grouped(start)} to ${grouped(start + held.length - 1)}` : "none";
  return held.length < size ? [quiet(`Of ${grouped(size)} elements, the page had room for ${stretch}.`)] : [];
}

// It shows the element that was written last, until the reader chooses one.
function listViewer({ items, length, start, latest }, view) {
  const item = element("div");
  const showItem = (index) =>
    item.replaceChildren(...valueOf(items[index - start] ?? 1, { isWatched: true }, (view.item ??= { isOpen: true })));
  const first = Math.min(view.index ?? latest, length - 1);
  showItem(first);
  const input = indexInput("element", length, first, (index) => showItem((view.index = index)));
  return element("div", {}, element("div", { className: "indices" }, input), item, ...shortfall(items, length, start));
}

// A token in one line and, if there is more to it, a way in.
function valueOf(token, output, view) {
  const className = token === 1 ? "unrecorded" : isNotFinite(token) ? "not-finite" : stateOf(token);
  const line = element("pre", { className }, describe(token, output));
  const entry = entryOf(token);
  if (!entry?.length && !entry?.shape?.every(Boolean)) return [line];
  const more = element("details", { open: view.isOpen }, element("summary", { className: "quiet" }, "Elements"));
  more.ontoggle = () => {
    view.isOpen = more.open;
    if (more.open && more.children.length === 1) more.append((entry.items ? listViewer : tensorViewer)(entry, view));
  };
  more.ontoggle();
  return [line, more];
}
