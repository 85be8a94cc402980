"use strict";
// DOM builders, number formatters and controls that the other scripts share.
// Every string becomes a text node or an attribute value. Nothing is parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

// Written by `_build_page_data` in build.py.
const reportData = JSON.parse(document.getElementById("data").textContent);

// Set `attributes` on `node` and append `children`. A function-valued attribute becomes an event
// listener. `children` may be nested arrays; falsy children other than 0 are skipped.
function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

function createHtml(tag, attributes, ...children) {
  return populateNode(document.createElement(tag), attributes, children);
}

function createSvg(tag, attributes, ...children) {
  return populateNode(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

function setChildren(node, ...children) {
  node.replaceChildren();
  populateNode(node, {}, children);
}

// Round half to even, as Python does in the tables.
const SCORE_FORMAT = new Intl.NumberFormat("en", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
});

const formatScore = (score) => (score == null ? "" : SCORE_FORMAT.format(score));
const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const computeMean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const listUnique = (values) => [...new Set(values)];
// Steps of the golden angle keep the hues of any number of experts distinct.
const getExpertColor = (expertIndex) =>
  `hsl(${(215 + expertIndex * 137.5) % 360} 62% var(--expert-lightness))`;

const createNote = (...children) => createHtml("p", { class: "note" }, children);
const createSubheading = (...children) => createHtml("h3", {}, children);
const createSection = (title, ...children) =>
  createHtml("section", {}, createHtml("h2", {}, title), children);

// Each value in `rows` is either text or [text, CSS class].
function createTable(textColumns, numericColumns, rows) {
  const createRow = (values, tag, textClass) =>
    createHtml("tr", {}, values.map((value, columnIndex) => {
      const [text, styleClass] = Array.isArray(value) ? value : [value];
      const columnClass = columnIndex < textColumns.length ? textClass : "numeric";
      return createHtml(tag, { class: `${columnClass} ${styleClass || ""}` }, text);
    }));
  return createHtml("div", { class: "scroll" },
    createHtml("table", {},
      createHtml("thead", {}, createRow([...textColumns, ...numericColumns], "th", "")),
      createHtml("tbody", {}, rows.map((row) => createRow(row, "td", "text")))));
}

// `table` has the fields of `ReportTable` in table.py.
function createReportTable(table) {
  return [
    table.rows.length > 0 && createTable(table.text_columns, table.numeric_columns, table.rows),
    createNote(table.notes.join(" ")),
  ];
}

// Create a <details> element that calls `createContent` when it is first opened.
function createCollapsible(title, createContent) {
  const node = createHtml("details", {}, createHtml("summary", {}, title));
  node.addEventListener("toggle", () => populateNode(node, {}, [createContent()]), { once: true });
  return node;
}

// Mark `button` as the only pressed button in `container`.
function selectButton(button, container) {
  for (const pressedButton of container.querySelectorAll("[aria-pressed=true]")) {
    pressedButton.setAttribute("aria-pressed", false);
  }
  button.setAttribute("aria-pressed", true);
}

// Create mutually exclusive buttons. A click calls `onSelect` with the index of the label.
function createButtonGroup(labels, onSelect, selectedIndex = 0) {
  const buttons = labels.map((label, index) => createHtml("button", {
    "aria-pressed": index === selectedIndex,
    click: (event) => {
      selectButton(event.currentTarget, group);
      onSelect(index);
    },
  }, label));
  const group = createHtml("div", { class: "controls" }, buttons);
  return group;
}

// The inverse of `_compress_json` in build.py. Returns a promise.
function decompressJson(base64Text) {
  const bytes = Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}
