// Elements, numbers, and the frame that all charts share. Text only ever enters as text nodes.
"use strict";

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else node.setAttribute(key, value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

// The parser knows SVG's namespace, which spares the page its only address.
const SVG = document.createRange().createContextualFragment("<svg></svg>").firstChild.namespaceURI;
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const count = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share) => `${Math.floor(share * 1000) / 10}%`;

// JSON has no infinity, so null stands for it.
function brief(x) {
  if (x === undefined) return "";
  if (x === null) return "∞";
  const isPlain = x === 0 || (Math.abs(x) >= 0.01 && Math.abs(x) < 1e5);
  return isPlain ? count(Number(x.toPrecision(3))) : x.toExponential(1).replace("+", "");
}

// About `wanted` round numbers from low to high.
function ticks(low, high, wanted, least = 0) {
  const rough = Math.max((high - low) / wanted, least, Number.MIN_VALUE);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  const length = clamp(Math.floor(high / step) - first + 1, 0, 4 * wanted) || 0;
  return Array.from({ length }, (_, i) => (first + i) * step);
}

// The items that charts show, which a drag narrows for all of them.
class View {
  constructor(length) {
    this.length = length;
    this.charts = [];
    this.show(0, length);
  }

  show(begin, end) {
    Object.assign(this, { begin, end });
    this.charts.forEach((chart) => chart.draw());
  }
}

const MARGIN = { left: 56, right: 116, top: 18, bottom: 24 };

// Items run along x. `spec` has height, low, high, ticks, label, paint(chart) and describe(i), and
// may have first (the number of item 0), weight(i) (which item of a column to describe) and pick(i).
class Chart {
  constructor(view, spec) {
    Object.assign(this, { view, spec });
    this.tip = html("div", { class: "tip", hidden: "" });
    this.element = html("div", {
      class: "chart",
      onpointerdown: (event) => (this.dragFrom = this.pointer(event)),
      onpointermove: (event) => this.hover(this.pointer(event)),
      onpointerup: (event) => this.release(this.pointer(event)),
      onpointerleave: () => this.leave(),
      ondblclick: () => view.show(0, view.length),
    });
    view.charts.push(this);
  }

  x(i) {
    const { begin, end } = this.view;
    return this.left + ((i - begin) / (end - begin)) * (this.right - this.left);
  }

  y(value) {
    const { low, high } = this.spec;
    return this.bottom - ((clamp(value, low, high) - low) / (high - low)) * (this.bottom - this.top);
  }

  // Items that share a column, so that drawing costs the same for any number of them.
  findColumns() {
    const { begin, end } = this.view;
    const length = clamp(Math.floor((this.right - this.left) / 2), 1, end - begin);
    const edge = (k) => begin + Math.floor((k * (end - begin)) / length);
    const width = (this.right - this.left) / length;
    return Array.from({ length }, (_, k) => {
      const left = this.left + k * width;
      return { begin: edge(k), end: edge(k + 1), left, width, middle: left + width / 2 };
    });
  }

  add(tag, attributes, ...children) {
    return this.picture.appendChild(svg(tag, attributes, ...children));
  }

  limit(value, text, tone) {
    const y = this.y(value);
    const line = svg("line", { x1: this.left, x2: this.right, y1: y, y2: y });
    this.add("g", { class: `limit ${tone}` }, line, svg("text", { x: this.right + 6, y: y + 4 }, text));
  }

  zone(low, high, tone) {
    const [y, height] = [this.y(high), this.y(low) - this.y(high)];
    this.add("rect", { class: `zone ${tone}`, x: this.left, width: this.right - this.left, y, height });
  }

  marker(i, text) {
    if (i < this.view.begin || i >= this.view.end) return;
    const x = this.x(i + 0.5);
    const line = svg("line", { x1: x, x2: x, y1: this.top - 4, y2: this.bottom });
    const label = svg("text", { x, y: this.top - 7, "text-anchor": "middle" }, text);
    this.add("g", { class: "limit marker bad" }, line, label);
  }

  path(classes, steps) {
    if (steps.length) this.add("path", { class: classes, d: steps.join("") });
  }

  // Points are [x, value].
  curve(points, tone) {
    if (points.length === 1) this.dots(points, tone);
    else this.path(`curve ${tone}`, points.map(([x, v], k) => `${k ? "L" : "M"}${x},${this.y(v)}`));
  }

  dots(points, tone) {
    this.path(`dots ${tone}`, points.map(([x, v]) => `M${x},${this.y(v)}h0`));
  }

  drawAxes() {
    for (const value of this.spec.ticks) {
      const y = this.y(value);
      this.add("line", { class: "grid", x1: this.left, x2: this.right, y1: y, y2: y });
      this.add("text", { x: this.left - 6, y: y + 4, "text-anchor": "end" }, this.spec.label(value));
    }
    const first = this.spec.first ?? 1;
    const wanted = Math.ceil((this.right - this.left) / 100);
    for (const n of ticks(this.view.begin + first, this.view.end - 1 + first, wanted, 1))
      this.add("text", { x: this.x(n - first + 0.5), y: this.bottom + 16, "text-anchor": "middle" }, count(n));
  }

  draw() {
    const [width, height] = [Math.max(this.element.clientWidth, 280), this.spec.height];
    Object.assign(this, { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top });
    this.bottom = height - MARGIN.bottom;
    this.columns = this.findColumns();
    this.picture = svg("svg", { width, height, role: "img", "aria-label": this.spec.title });
    this.drawAxes();
    this.spec.paint(this);
    this.cursor = this.add("rect", { class: "cursor", y: this.top, height: this.bottom - this.top });
    this.element.replaceChildren(this.picture, this.tip);
  }

  // The column under the pointer.
  pointer(event) {
    const x = event.clientX - this.element.getBoundingClientRect().left;
    const k = Math.floor((x - this.left) / this.columns[0].width);
    return this.columns[clamp(k, 0, this.columns.length - 1)];
  }

  chief(column) {
    const weight = this.spec.weight ?? (() => 0);
    let best = column.begin;
    for (let i = column.begin; i < column.end; i++) if (weight(i) > weight(best)) best = i;
    return best;
  }

  hover(column) {
    const from = this.dragFrom ?? column;
    this.cursor.setAttribute("x", Math.min(from.left, column.left));
    this.cursor.setAttribute("width", Math.abs(from.left - column.left) + column.width);
    const isLeft = column.middle < (this.left + this.right) / 2;
    this.tip.style.left = isLeft ? `${column.middle + 14}px` : "";
    this.tip.style.right = isLeft ? "" : `${this.element.clientWidth - column.middle + 14}px`;
    this.tip.textContent = this.spec.describe(this.chief(column));
    this.tip.hidden = false;
  }

  release(column) {
    const from = this.dragFrom;
    this.leave();
    if (from && Math.abs(from.left - column.left) > 4)
      this.view.show(Math.min(from.begin, column.begin), Math.max(from.end, column.end));
    else if (from) this.spec.pick?.(this.chief(column));
  }

  leave() {
    this.dragFrom = undefined;
    this.tip.hidden = true;
    this.cursor.setAttribute("width", 0);
  }
}

function chartSection(id, view, spec, caption, legend) {
  const keys = Object.entries(legend).map(([text, tone]) => html("span", { class: tone }, text));
  return html(
    "section",
    { id },
    html("h2", {}, spec.title),
    html("p", { class: "faint" }, caption),
    new Chart(view, spec).element,
    html("div", { class: "legend" }, keys),
  );
}
