// Makes the page's elements. Users' text is only ever set as text.
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const breakable = (name) => name.split(/(?<=\/)/).flatMap((scope) => [scope, element("wbr")]);
const quiet = (...text) => element("span", { className: "quiet" }, ...text);
const row = (...children) => element("div", { className: "row" }, ...children);
const link = (text, onclick) => element("button", { className: "link", onclick }, ...breakable(text));
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const grouped = (number) => number.toLocaleString("en");
