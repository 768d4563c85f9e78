// Tables. A column has a title and cell(row), and may have a class and rank(row), to sort by.
"use strict";

const PAGE_ROWS = 100;

const bodyRow = (columns, row, attributes = {}) =>
  html("tr", attributes, columns.map((c) => html("td", { class: c.class ?? "" }, c.cell(row))));

// Shows a page of the rows at a time, so that thousands cost no more than a few.
class Table {
  constructor(columns, rows, rowClass = () => "") {
    Object.assign(this, { columns, rowClass });
    this.heads = columns.map((column) => this.head(column));
    this.body = html("tbody");
    this.more = html("button", { onclick: () => this.showMore() });
    const table = html("table", {}, html("thead", {}, html("tr", {}, this.heads)), this.body);
    this.element = html("div", {}, html("div", { class: "scroll" }, table), this.more);
    this.show(rows);
  }

  head(column) {
    const sorter = column.rank && html("button", { onclick: () => this.sort(column) }, column.title);
    return html("th", { class: column.class === "number" ? "number" : "" }, sorter ?? column.title);
  }

  sort(column) {
    this.sorted = this.sorted === column ? undefined : column;
    this.heads.forEach((head, i) => {
      if (this.columns[i] === this.sorted) head.setAttribute("aria-sort", "descending");
      else head.removeAttribute("aria-sort");
    });
    this.show(this.given);
  }

  show(rows) {
    const rank = this.sorted?.rank;
    this.given = rows;
    this.rows = rank ? [...rows].sort((a, b) => (rank(b) > rank(a)) - (rank(b) < rank(a))) : rows;
    this.body.replaceChildren();
    this.showMore();
  }

  showMore() {
    const shown = this.body.children.length;
    for (const row of this.rows.slice(shown, shown + Math.max(PAGE_ROWS, shown)))
      this.body.append(bodyRow(this.columns, row, { class: this.rowClass(row) }));
    const left = this.rows.length - this.body.children.length;
    this.more.textContent = `Show more (${count(left)} left)`;
    this.more.hidden = left === 0;
  }
}

// The node's range over a band for that of the half type.
function rangeBar(node, limits) {
  if (!node.largest) return "";
  const at = (power) => (100 * (clamp(power, limits.low, limits.high) - limits.low)) / (limits.high - limits.low);
  const part = (tag, low, high) => html(tag, { style: `left:${at(low)}%;width:${at(high) - at(low)}%` });
  return html(
    "div",
    { class: `span ${toneOf(node, limits)}`, title: `${brief(node.smallest)} to ${brief(node.largest)}` },
    part("i", limits.subnormal, Math.log2(limits.largest)),
    part("b", Math.log2(node.smallest), Math.log2(node.largest)),
  );
}

function reasonOf(node) {
  return [
    node.reason && node.reason + (node.detail ? `: ${node.detail}` : ""),
    node.overflowed && `${count(node.overflowed)} overflowed`,
    node.flushed && `${count(node.flushed)} flushed to zero`,
  ].filter(Boolean).join("; ");
}

function nodeColumns({ nodes, dtype, hasData }) {
  const figure = (title, key) => ({ title, class: "number", cell: (n) => brief(n[key]), rank: (n) => errorOf(n, key) });
  const measures = [
    { title: `Range within ${dtype}'s`, cell: (node) => rangeBar(node, LIMITS[dtype]) },
    figure("Largest", "largest"),
    figure("Error", "error"),
    figure("Made here", "made"),
  ];
  return [
    { title: "#", class: "number", cell: (node) => count(node.number) },
    { title: "Node", class: "name", cell: (node) => node.name },
    { title: "Operator", cell: (node) => node.op },
    { title: "Precision", cell: (node) => html("span", { class: `tag ${isHalf(node) ? "half" : "full"}` }, node.precision) },
    { title: nodes.some((node) => node.reason) ? "Reason" : "Remarks", class: "reason", cell: reasonOf },
    ...(hasData ? measures : []),
  ];
}

// Returns the section, and a function that narrows it to the nodes from one on.
function nodeSection(graph) {
  const { nodes, dtype, faultAt, hasData, tolerance } = graph;
  const filters = {
    "All nodes": () => true,
    [`In ${dtype}`]: isHalf,
    "In fp32": (node) => node.precision === "fp32",
    ...(hasData && {
      [`Too large for ${dtype}`]: (node) => node.largest > LIMITS[dtype].largest,
      "Over the tolerance": (node) => errorOf(node, "error") > tolerance,
    }),
  };
  const texts = nodes.map((n) => [n.name, n.op, n.tensor, n.precision, reasonOf(n)].join("\n").toLowerCase());
  const table = new Table(nodeColumns(graph), nodes, (node) => (node === nodes[faultAt] ? "fault" : ""));
  const search = html("input", { type: "search", placeholder: "Search names, operators and reasons", "aria-label": "Search", oninput: () => update() });
  const filter = html("select", { "aria-label": "Filter", onchange: () => update() }, Object.keys(filters).map((name) => html("option", {}, name)));
  const tally = html("span", { class: "faint", id: "tally" });

  function update() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = nodes.filter((node, i) => filters[filter.value](node) && words.every((word) => texts[i].includes(word)));
    tally.textContent = `${count(found.length)} of ${counted(nodes.length, "node")}`;
    table.show(found);
  }

  function find(i) {
    search.value = nodes[i].name;
    filter.selectedIndex = 0;
    update();
  }

  update();
  const controls = html("div", { class: "controls" }, search, filter, tally);
  return [html("section", { id: "nodes" }, html("h2", {}, "Nodes"), controls, table.element), find];
}

function outputSection(accuracy) {
  const held = new Map(accuracy.held_out?.outputs.map((output) => [output.name, output.error]));
  const trouble = (o) =>
    o.error === null && (o.non_finite_samples ? "NaN or infinity" : o.unequal_samples ? "integers differ" : "shapes differ");
  const verdict = (o) => html("span", { class: `tag ${errorOf(o, "error") > o.tolerance ? "bad" : "good"}` }, trouble(o) || brief(o.error));
  const figure = (title, key, format) => ({ title, class: "number", cell: (o) => (o[key] === null ? "–" : format(o[key])) });
  const top1 = { title: "Top-1 agreement", class: "number", cell: (o) => (o.class_scores ? percent(o.top1) : "–") };
  const columns = [
    { title: "Output", class: "name", cell: (output) => output.name },
    { title: "Relative error", class: "number", cell: verdict },
    ...(held.size ? [{ title: "Held out", class: "number", cell: (o) => brief(held.get(o.name)) }] : []),
    figure("Largest error", "largest_error", brief),
    figure("Cosine", "cosine", (cosine) => cosine.toFixed(6)),
    ...(accuracy.outputs.some((o) => o.class_scores) ? [top1] : []),
  ];
  return html("section", { id: "outputs" }, html("h2", {}, "Outputs"), new Table(columns, accuracy.outputs).element);
}

function skipSection(skipped) {
  const columns = [
    { title: "Step", cell: (skip) => count(skip.step) },
    { title: "Scale", cell: (skip) => count(skip.scale) },
    { title: "First overflow", class: "name", cell: (skip) => skip.overflow ?? "" },
  ];
  return html("section", { id: "skipped" }, html("h2", {}, "Skipped steps"), new Table(columns, skipped).element);
}
