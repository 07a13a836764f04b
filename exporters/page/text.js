// Elements, numbers and colours. Names from the host only ever become text nodes.

const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

const emptyNote = (text) => element("p", { className: "empty" }, text);
// For cells that may be cut.
const titled = (text, title = text) => element("span", { title }, text);
const countText = (count) => (count == null ? "–" : count.toLocaleString("en-US"));
const plural = (count, noun) => `${countText(count)} ${noun}${count === 1 ? "" : "s"}`;
const percentText = (share) => (share == null ? "–" : `${(share * 100).toFixed(1)}%`);

function durationText(ns, digits = 3) {
  if (ns == null) return "–";
  const units = [
    [1e9, "s"],
    [1e6, "ms"],
    [1e3, "µs"],
  ];
  const [scale, unit] = units.find(([size]) => Math.abs(ns) >= size) ?? [1, "ns"];
  return `${Number((ns / scale).toPrecision(digits))} ${unit}`;
}

// Such as [kernel]: time that belongs to no function.
const isLabel = (name) => name.startsWith("[");
const labelMeanings = new Map([
  ["[kernel]", "CPU time in the kernel, where this source can't sample"],
  ["[unsampled]", "CPU time that no sample stands for"],
  ["[ptagent]", "The agent's own threads"],
  ["[truncated]", "Stacks whose outer callers could not be found"],
  ["[other]", "Rare stacks, merged to save memory"],
]);

function hashOf(text) {
  let hash = 7;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 16777619);
  return hash >>> 8;
}

// Warm for what was sampled and cool for what was traced, so that the two are never confused.
const sampledHue = (name) => 8 + (hashOf(name) % 40);
const tracedHue = (name) => 165 + (hashOf(name) % 65);
const hueColour = (hue) => `hsl(${hue} var(--saturation) var(--lightness))`;

function searchMatches(name) {
  const wanted = $("search").value.trim().toLowerCase();
  return wanted !== "" && name.toLowerCase().includes(wanted);
}

function showTip(x, y, title, ...lines) {
  const tip = $("tip");
  const details = lines.filter(Boolean).map((line) => element("div", { className: "faint" }, line));
  tip.replaceChildren(element("b", {}, title), ...details);
  Object.assign(tip.style, { left: 0, top: 0 });
  tip.hidden = false;
  tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
  const fitsBelow = y + 18 + tip.offsetHeight < innerHeight;
  tip.style.top = `${fitsBelow ? y + 18 : Math.max(4, y - 8 - tip.offsetHeight)}px`;
}

const hideTip = () => ($("tip").hidden = true);

// A column has a title, cell(row), and optionally a className, a hint and decorate(heading).
function table(columns, rows) {
  const cell = (tag, column, content) =>
    element(tag, { className: column.className ?? "" }, content);
  const heading = (column) => {
    const made = Object.assign(cell("th", column, column.title), { title: column.hint ?? "" });
    column.decorate?.(made);
    return made;
  };
  const line = (row) =>
    element(
      "tr",
      {},
      columns.map((column) => cell("td", column, column.cell(row))),
    );
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, columns.map(heading))),
    element("tbody", {}, rows.map(line)),
  );
}

// Keeps the keyboard's focus on the button with the same label, across live updates.
function replaceContent(container, ...children) {
  const label = container.contains(document.activeElement) && document.activeElement.ariaLabel;
  container.replaceChildren(...children.flat().filter(Boolean));
  if (!label) return;
  const same = [...container.querySelectorAll("button")].find(
    (button) => button.ariaLabel === label,
  );
  same?.focus({ preventScroll: true });
}
