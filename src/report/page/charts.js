// The charts: ranges and errors along the graph, and loss and scale along a training run.
"use strict";

// Powers of two, but for `largest`. A chart spans `low` to `high`.
const LIMITS = {
  fp16: { largest: 65504, normal: -14, subnormal: -24, low: -32, high: 26 },
  bf16: { largest: 3.39e38, normal: -126, subnormal: -133, low: -140, high: 140 },
};

const isHalf = (node) => node.precision in LIMITS;
const errorOf = (node, key) => (node[key] === null ? Infinity : (node[key] ?? 0));
const powerOfTen = (n) => (n === 0 ? "1" : `1e${n}`);

function toneOf(node, limits) {
  if (!isHalf(node)) return "full";
  return node.overflowed || node.largest > limits.largest ? "bad" : "half";
}

function describeNode(node) {
  return [
    node.name,
    `${node.op} ${node.precision}`,
    node.largest && `range ${brief(node.smallest)} to ${brief(node.largest)}`,
    "error" in node && `error ${brief(node.error)}, of which made here ${brief(node.made)}`,
  ].filter(Boolean).join("\n");
}

// The densest cell of any of the nodes, by power of two. One that overflows shows above the others.
function mergeHistograms(nodes, limits) {
  const RANK = { full: 0, half: 1, bad: 2 };
  const cells = new Map();
  for (const node of nodes)
    [...(node.histogram ?? "")].forEach((digit, k) => {
      const exponent = clamp(node.exponent + k, limits.low, limits.high - 1);
      const cell = { level: Number(digit), tone: toneOf(node, limits) };
      const old = cells.get(exponent) ?? { level: 0, tone: "full" };
      if (cell.level && (RANK[cell.tone] - RANK[old.tone] || cell.level - old.level) > 0)
        cells.set(exponent, cell);
    });
  return cells;
}

function paintHistograms(chart, nodes, limits) {
  const shapes = new Map();
  for (const column of chart.columns) {
    const width = Math.min(column.width > 5 ? column.width * 0.8 : column.width, 36);
    for (const [exponent, cell] of mergeHistograms(nodes.slice(column.begin, column.end), limits)) {
      const key = `${cell.tone} ${cell.tone === "bad" ? Math.max(cell.level, 5) : cell.level}`;
      const [top, bottom] = [chart.y(exponent + 1), chart.y(exponent)];
      if (!shapes.has(key)) shapes.set(key, []);
      shapes.get(key).push(`M${column.middle - width / 2},${top}h${width}V${bottom}h${-width}z`);
    }
  }
  for (const [key, steps] of shapes) {
    const [tone, level] = key.split(" ");
    chart.add("path", { class: `area ${tone}`, opacity: 0.12 + (0.88 * level) / 9, d: steps.join("") });
  }
}

function rangeSection(view, { nodes, dtype, faultAt, pick }) {
  const limits = LIMITS[dtype];
  const top = Math.log2(limits.largest);
  const decades = ticks(limits.low * Math.log10(2), limits.high * Math.log10(2), 9, 1);
  const spec = {
    title: `Ranges against ${dtype}`,
    height: 320,
    low: limits.low,
    high: limits.high,
    ticks: decades.map((n) => n * Math.log2(10)),
    label: (value) => powerOfTen(Math.round(value * Math.log10(2))),
    describe: (i) => describeNode(nodes[i]),
    weight: (i) => nodes[i].largest ?? 0,
    pick,
    paint(chart) {
      chart.zone(top, limits.high, "bad");
      chart.zone(limits.low, limits.normal, "warn");
      chart.zone(limits.low, limits.subnormal, "warn");
      paintHistograms(chart, nodes, limits);
      chart.limit(top, "overflows above", "bad");
      if (dtype === "fp16") chart.limit(limits.normal, "loses digits below", "warn");
      chart.limit(limits.subnormal, "flushes below", "warn");
      chart.marker(faultAt, "at fault");
    },
  };
  const caption =
    "The magnitudes in each node's result when the original runs, over all samples; stronger " +
    "colour is more elements. Drag to zoom, double-click to zoom out, click to find the node below.";
  const legend = { [`runs in ${dtype}`]: "half", "runs in fp32": "full", [`too large for ${dtype}, yet runs in it`]: "bad" };
  return chartSection("ranges", view, spec, caption, legend);
}

// The largest value in each column that has any, as [x, value].
function peaks(chart, valueAt) {
  return chart.columns.flatMap(({ begin, end, middle }) => {
    const values = Array.from({ length: end - begin }, (_, k) => valueAt(begin + k));
    const peak = largest(values.filter((value) => !Number.isNaN(value)));
    return peak > -Infinity ? [[middle, peak]] : [];
  });
}

function errorSection(view, { nodes, tolerance, faultAt, pick }) {
  const decade = (key) => (i) => Math.log10(errorOf(nodes[i], key));
  const finite = nodes.map((_, i) => decade("error")(i)).filter(Number.isFinite);
  const low = Math.floor(Math.min(Math.log10(tolerance) - 1, Math.max(smallest(finite), -6), -4));
  const high = Math.ceil(Math.max(Math.log10(tolerance) + 0.5, Math.min(largest(finite), 3)));
  const isBroken = nodes.some((node) => node.error === null);
  const spec = {
    title: "Error along the graph",
    height: 250,
    low,
    high: high + (isBroken ? 1 : 0),
    ticks: [...ticks(low, high, 8, 1), ...(isBroken ? [high + 1] : [])],
    label: (value) => (value > high ? "∞, NaN" : powerOfTen(value)),
    describe: (i) => describeNode(nodes[i]),
    weight: (i) => errorOf(nodes[i], "error"),
    pick,
    paint(chart) {
      const cap = ([x, value]) => [x, value === Infinity ? high + 1 : Math.min(value, high)];
      const totals = peaks(chart, decade("error"));
      chart.dots(peaks(chart, decade("made")).filter(([, value]) => value >= low).map(cap), "full");
      chart.curve(totals.map(cap), "half");
      chart.dots(totals.filter(([, value]) => value === Infinity).map(cap), "bad");
      chart.limit(Math.log10(tolerance), "tolerance", "bad");
      chart.marker(faultAt, "at fault");
    },
  };
  const caption =
    "The relative L2 error of each node's result on the worst sample. Only the outputs have to " +
    "be within the tolerance.";
  const legend = { "whole error": "half", "made at the node, not inherited": "full" };
  if (isBroken) legend["infinity, NaN, other integers or another shape"] = "bad";
  return chartSection("errors", view, spec, caption, legend);
}

// ---- Training. A step is [number, loss, scale].

// Both extremes of each column, so that no spike is averaged away.
function envelope(chart, valueAt) {
  const lows = new Map(peaks(chart, (i) => -valueAt(i)));
  return peaks(chart, valueAt).flatMap(([x, high]) =>
    high === -lows.get(x) ? [[x, high]] : [[x, high], [x, -lows.get(x)]],
  );
}

function stepSpec({ steps, skipped }, spec) {
  const first = steps[0][0];
  const skips = new Map(skipped.map((skip) => [skip.step - first, skip]));
  return {
    ...spec,
    first,
    weight: (i) => Number(skips.has(i)),
    describe(i) {
      const [step, loss, scale] = steps[i];
      const skip = skips.get(i);
      const note = skip ? `\nskipped${skip.overflow ? `: ${skip.overflow}` : ""}` : "";
      return `step ${count(step)}\nloss ${brief(loss)}\nscale ${count(scale)}${note}`;
    },
    paint(chart) {
      const marked = peaks(chart, (i) => (skips.has(i) ? 0 : NaN));
      for (const [x] of marked)
        chart.add("rect", { class: "area bad skip", opacity: 0.45, x: x - 1, width: 2, y: chart.top, height: chart.bottom - chart.top });
      chart.curve(envelope(chart, spec.valueAt), "half");
      spec.paintMore?.(chart);
    },
  };
}

function lossSection(view, run) {
  const first = run.steps[0][0];
  const checks = new Map(run.validation.map(([step, loss]) => [step - first, loss]));
  const losses = [...run.steps.map(([, loss]) => loss), ...checks.values()].filter(Number.isFinite);
  const isLog = smallest(losses) > 0 && largest(losses) > 100 * smallest(losses);
  const place = (loss) => (!Number.isFinite(loss) ? NaN : isLog ? Math.log10(loss) : loss);
  const low = isLog ? Math.floor(place(smallest(losses))) : Math.min(smallest(losses), 0);
  const high = Math.max(isLog ? Math.ceil(place(largest(losses))) : 1.05 * largest(losses), low + 1e-30);
  const spec = stepSpec(run, {
    title: "Loss",
    height: 300,
    low,
    high,
    ticks: ticks(low, high, 6, isLog ? 1 : 0),
    label: isLog ? powerOfTen : brief,
    valueAt: (i) => place(run.steps[i][1]),
    paintMore: (chart) => chart.dots(peaks(chart, (i) => place(checks.get(i))), "full large"),
  });
  const legend = { "each step's batch": "half", ...(checks.size && { validation: "full" }), "skipped step": "bad" };
  return chartSection("loss", view, spec, "By step. Drag to zoom, and double-click to zoom out.", legend);
}

function scaleSection(view, run) {
  const powers = run.steps.map(([, , scale]) => Math.log2(scale));
  const [low, high] = [Math.floor(smallest(powers)) - 1, Math.ceil(largest(powers)) + 1];
  const spec = stepSpec(run, {
    title: "Loss scale",
    height: 200,
    low,
    high,
    ticks: ticks(low, high, 6, 1),
    label: (power) => `2^${power}`,
    valueAt: (i) => powers[i],
  });
  const caption = "A step whose gradients overflow is skipped, and a dynamic scale then falls.";
  return chartSection("scale", view, spec, caption, { scale: "half", "skipped step": "bad" });
}
