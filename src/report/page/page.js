// Puts the page together: the verdict first, and then what bears it out.
"use strict";

function verdictSection(tone, headline, subject, paragraphs, figures) {
  const shown = Object.entries(figures).filter(([, value]) => value);
  return html(
    "section",
    { id: "verdict", class: tone },
    html("h1", {}, headline),
    html("p", { class: "faint name" }, subject),
    paragraphs.map((part) => (typeof part === "string" && part ? html("p", { class: "lead" }, part) : part)),
    html("dl", { class: "figures" }, shown.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
  );
}

function graphSections(nodes, dtype, accuracy, fault) {
  nodes.forEach((node, i) => (node.number = i + 1));
  const graph = {
    nodes,
    dtype,
    hasData: nodes.some((node) => "tensor" in node),
    tolerance: accuracy?.tolerance,
    faultAt: nodes.findIndex((node) => node.name === fault?.node),
  };
  const [table, pick] = nodeSection(graph);
  if (!graph.hasData) return [accuracy && outputSection(accuracy), table];
  const view = new View(nodes.length);
  views.push(view);
  return [outputSection(accuracy), rangeSection(view, { ...graph, pick }), errorSection(view, { ...graph, pick }), table];
}

const setAside = (n) =>
  n > 0 && `On ${counted(n, "sample")} an output has a slightly different length, and cannot be compared.`;

const outOfReach = (accuracy) =>
  accuracy?.chaotic && "The noise floor is over the tolerance, so even another fp32 runtime may miss it.";

function checkSections({ check, nodes, original, model }) {
  const { fault, mend: fix } = check;
  const headline = check.passed ? "Passed: within the tolerance" : "Failed: over the tolerance";
  const paragraphs = [
    check.synthetic_inputs && "The inputs are synthetic. They say little about real ones, which may overflow.",
    setAside(check.set_aside),
    outOfReach(check),
    check.failure && `The mixed model does not run to its end: ${check.failure}`,
    fault?.text,
    fix && `This flag of ampc convert fixes it, to an error of ${brief(fix.error)}:`,
    fix && html("code", { class: "flag" }, fix.flag),
  ];
  const figures = {
    Error: brief(check.error),
    Tolerance: brief(check.tolerance),
    "Noise floor": brief(check.noise_floor),
    Samples: count(check.samples),
    "Half type": check.dtype,
    "Made at that node": fault && brief(fault.error_made),
    "Inherited by it": fault && brief(fault.error_inherited),
  };
  const tone = !check.passed ? "bad" : check.synthetic_inputs ? "warn" : "good";
  return [
    verdictSection(tone, headline, `${model} against ${original}`, paragraphs, figures),
    ...graphSections(nodes, check.dtype, check, fault),
  ];
}

function conversionVerdict({ accuracy, probe }) {
  if (accuracy) return ["good", "within the tolerance"];
  if (!probe) return ["warn", "accuracy is unmeasured"];
  return probe.warnings.length ? ["bad", "over the tolerance on made-up inputs"] : ["warn", "within the tolerance on made-up inputs"];
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1);

function convertSections({ summary, nodes, model }) {
  const { dtype, probe, weight_elements: weights } = summary;
  const accuracy = summary.accuracy ?? probe;
  const [tone, verdict] = conversionVerdict(summary);
  const paragraphs = [
    ...(probe?.warnings ?? []).map((warning) => sentence(warning.text)),
    !summary.accuracy && "No data was given. With --calibrate DATA, ampc measures every tensor's range and error, and fixes what misses the tolerance.",
    summary.accuracy && setAside(accuracy.set_aside + (accuracy.held_out?.set_aside ?? 0)),
    outOfReach(summary.accuracy),
    ...summary.overridden.map((o) => `Half is forced against a protection, first at '${o.example}': ${o.text}.`),
    ...summary.protected.map((p) => html("p", {}, `${counted(p.count, "node")} protected in fp32: ${p.text}.`)),
  ];
  const hasSearched = accuracy && accuracy.promoted_nodes + accuracy.promoted_weights > 0;
  const figures = {
    [`Error on ${counted(accuracy?.samples ?? 0, "sample")}`]: accuracy && brief(accuracy.error),
    [`On ${accuracy?.held_out?.samples} held out`]: accuracy?.held_out && brief(accuracy.held_out.error),
    Tolerance: accuracy && brief(accuracy.tolerance),
    "Noise floor": accuracy && brief(accuracy.noise_floor),
    "Before the search": hasSearched && brief(accuracy.error_before_search),
    [`Weights in ${dtype}`]: weights.half + weights.fp32 && percent(weights.half / (weights.half + weights.fp32)),
    [`Nodes in ${dtype}`]: count(summary.nodes.half),
    "Nodes in fp32": count(summary.nodes.fp32),
    "Casts added": count(summary.casts),
    "Products rescaled": summary.rescaled && count(summary.rescaled),
  };
  return [
    verdictSection(tone, `Converted to ${dtype}: ${verdict}`, model, paragraphs, figures),
    ...graphSections(nodes, dtype, accuracy),
  ];
}

function trainSections(run) {
  const { steps, skipped, validation, model } = run;
  if (steps.length === 0) return [verdictSection("plain", "No step was taken", model, [], {})];
  const mean = (part) => part.reduce((sum, [, loss]) => sum + (loss ?? NaN), 0) / part.length;
  const tenth = Math.ceil(steps.length / 10);
  const finite = steps.filter(([, loss]) => loss !== null);
  const [before, after] = [mean(finite.slice(0, tenth)), mean(steps.slice(-tenth))];
  const [tone, outcome] = !Number.isFinite(after) ? ["bad", "the loss is not finite"]
    : skipped.length === steps.length ? ["bad", "every one was skipped"]
    : after < before ? ["good", "the loss fell"]
    : ["warn", "the loss did not fall"];
  const last = validation.at(-1);
  const paragraphs = [steps[0][0] > 1 && `This run resumed at step ${count(steps[0][0])}.`];
  const figures = {
    [`Loss, first ${counted(tenth, "step")}`]: Number.isFinite(before) && brief(before),
    [`Loss, last ${counted(tenth, "step")}`]: Number.isFinite(after) && brief(after),
    "Validation loss": last && brief(last[1]),
    "Validation accuracy": last && last[2] !== null && percent(last[2]),
    "Skipped steps": count(skipped.length),
    "Last scale": count(steps.at(-1)[2]),
  };
  const view = new View(steps.length);
  views.push(view);
  return [
    verdictSection(tone, `Trained for ${counted(steps.length, "step")}: ${outcome}`, model, paragraphs, figures),
    lossSection(view, run),
    scaleSection(view, run),
    skipped.length > 0 && skipSection(skipped),
    ...graphSections(run.nodes, run.dtype),
  ];
}

const views = [];
const redraw = () => views.forEach((view) => view.show(view.begin, view.end));
const data = JSON.parse(document.getElementById("data").textContent);
const sections = { check: checkSections, convert: convertSections, train: trainSections }[data.kind](data);
fill(document.querySelector("main"), {}, [sections, html("footer", {}, `ampc ${data.version}`)]);
document.title = `ampc ${data.kind}: ${data.model}`;
redraw();
addEventListener("resize", redraw);
