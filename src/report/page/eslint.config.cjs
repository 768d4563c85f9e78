// ESLint's recommended rules and a few more, for the report page's scripts.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { builtinRules } = require.main.require("eslint/use-at-your-own-risk");

const read = (name) => fs.readFileSync(path.join(__dirname, name), "utf8");
const scripts = [...read("page.html").matchAll(/<script src="(.+?)">/g)].map((match) => match[1]);
const lineCount = (names) => names.map(read).join("").split("\n").length - 1;

// The scripts share one scope. So all are checked as one, and each gets the findings on its lines.
const wholePage = {
  preprocess(text, file) {
    if (!scripts.includes(path.basename(file))) throw new Error(`page.html does not load ${file}`);
    return [scripts.map((name) => (name === path.basename(file) ? text : read(name))).join("")];
  },
  postprocess([findings], file) {
    const name = path.basename(file);
    const before = lineCount(scripts.slice(0, scripts.indexOf(name)));
    const isOwn = ({ line }) => line > before && line <= before + lineCount([name]);
    return findings
      .filter((finding) => finding.fatal || isOwn(finding))
      .map((finding) => ({ ...finding, line: finding.line - before }));
  },
};

const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended);
const names = [...recommended.map(([name]) => name), "no-shadow", "no-var", "prefer-const"];

module.exports = {
  files: ["**/*.js"],
  processor: wholePage,
  languageOptions: {
    sourceType: "script",
    globals: { addEventListener: "readonly", document: "readonly" },
  },
  rules: {
    ...Object.fromEntries(names.map((name) => [name, "error"])),
    eqeqeq: ["error", "smart"],
  },
};
