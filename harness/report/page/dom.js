// Building elements. Text from the record reaches the page only as text nodes and attribute values.

// The same characters that the other formats turn into escapes, line breaks and tabs aside.
const UNSAFE = /[^\P{Cc}\n\t]|[\u2028-\u202e\u2066-\u2069\ufffe\uffff]/gu;

function harmless(text) {
  return String(text).replace(UNSAFE, (character) => {
    const code = character.charCodeAt(0);
    const [prefix, digits] = code < 0x80 ? ["\\x", 2] : ["\\u", 4];
    return prefix + code.toString(16).padStart(digits, "0");
  });
}

// Attributes named on... are listeners. Children may be nested lists; absent ones are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(harmless(child));
  }
  return node;
}

function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function byId(id) {
  return document.getElementById(id);
}

function showSection(id, ...children) {
  fill(byId(id), {}, children).hidden = false;
}

// rows are [term, value]; those without a value are left out.
function facts(rows) {
  const known = rows.filter(([, value]) => value || value === 0);
  return html("dl", {}, known.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

// The first cell of each row is its heading.
function table(kind, heads, rows) {
  const line = ([head, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, head), cells.map((cell) => html("td", {}, cell)));
  return html("div", { class: "scroll" },
    html("table", { class: kind },
      html("thead", {}, html("tr", {}, heads.map((head) => html("th", { scope: "col" }, head)))),
      html("tbody", {}, rows.map(line))));
}

// Pages on plain http have no clipboard; there the text is left selected.
function copyable(text, what) {
  const block = html("pre", {}, text);
  const onclick = async ({ target }) => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected";
    }
  };
  return html("div", { class: "command" }, block,
    html("button", { type: "button", "aria-label": `Copy ${what}`, onclick }, "Copy"));
}

// The record spells the numbers that JSON lacks "nan", "inf" and "-inf".
function real(value) {
  if (typeof value === "number") return value;
  if (value === "inf") return Infinity;
  return value === "-inf" ? -Infinity : Number.NaN;
}

function digits(x, count = 3) {
  if (Object.is(x, -0)) return "-0";
  if (!Number.isFinite(x)) return String(x);
  const rounded = Number(x.toPrecision(count));
  const size = Math.abs(rounded);
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

function shareText(share) {
  if (!Number.isFinite(share)) return Number.isNaN(share) ? "NaN" : "∞";
  if (share > 1) return `${digits(share, share < 10 ? 3 : 2)}×`;
  return share > 0 && share < 0.01 ? "<1%" : `${Math.round(share * 100)}%`;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function rate(flops, seconds) {
  return `${digits(seconds > 0 ? flops / seconds / 1e12 : 0)}\u00a0TFLOP/s`;
}

function byteSize(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes) / 10));
  return `${digits(bytes / 1024 ** power)}\u00a0${["B", "KiB", "MiB", "GiB"][power]}`;
}

function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function groupBy(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of new Set(keysOf(item))) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(item);
    }
  }
  return groups;
}
