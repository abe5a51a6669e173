// Tokens as values.py writes them: 0 is dead, 1 is live but not recorded, a text is a scalar, and a higher number
// stands for an entry of `run.values`. Where no token came, there is undefined.
const run = JSON.parse(byId("run").textContent);
const WORDS = new Map([
  ["True", 1],
  ["False", 0],
  ["nan", NaN],
  ["inf", Infinity],
  ["-inf", -Infinity],
]);

const stateOf = (token) => (token === undefined ? "idle" : token === 0 ? "dead" : "live");
const entryOf = (token) => (typeof token === "number" ? run.values[token - 2] : undefined);

// A token's value if it is a recorded scalar number or bool, or else undefined.
function numberOf(token) {
  if (typeof token !== "string") return undefined;
  return Number.isNaN(Number(token)) ? WORDS.get(token) : Number(token);
}

function isNotFinite(token) {
  const entry = entryOf(token);
  if (entry) return (entry.isNotFinite ??= entry.items?.some(isNotFinite) ?? "firstBad" in entry);
  return token === "nan" || token === "inf" || token === "-inf";
}

function hasNan(token) {
  const entry = entryOf(token);
  return entry ? (entry.hasNan ??= entry.items?.some(hasNan) ?? false) : token === "nan";
}

// The texts of the least and the greatest finite element, if there are any.
const rangeOf = (token) => (Number.isFinite(numberOf(token)) ? [token, token] : entryOf(token)?.range);

// A number's text for where there is little room. It is exact, or it says that it is not.
function short(text) {
  if (text.length <= 9) return text;
  const number = Number(text);
  const rounded = Math.abs(number) >= 1e6 ? number.toExponential(2) : String(+number.toPrecision(4));
  const hasLostDigits = /^-?\d+$/.test(text) && !Number.isSafeInteger(number);
  return Number(rounded) === number && !hasLostDigits ? rounded : `≈${rounded}`;
}

function describe(token, output) {
  if (token === 1) return output.isWatched ? "live; its value was left out" : "live; not watched";
  return token === undefined ? "no token" : (entryOf(token)?.text ?? (token || "dead"));
}
