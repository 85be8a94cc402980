// The detail view of one cell: its experts, its search trace (search.json) and its test rows.

const INITIAL_ROW_LIMIT = 25;
// `row.baseline` is the result of the same row under the method selected for comparison.
const ROW_FILTERS = {
  all: () => true,
  incorrect: (row) => row.score < 1,
  improved: (row) => row.baseline && row.score > row.baseline.score,
  regressed: (row) => row.baseline && row.score < row.baseline.score,
  unparsed: (row) => row.status === "unparsed",
  truncated: (row) => row.status === "truncated",
  overlong: (row) => row.status === "overlong",
};
// Display names for the `status` values of rows.jsonl. Other values are shown unchanged.
const STATUS_LABELS = new Map([["right", "correct"], ["wrong", "incorrect"]]);

const parseRowResult = ([output, score, status, expertIndex]) =>
  ({ output, score, status, expertIndex });

// Render one seed of `cellGroup` (a task and method of `model`) into `container`.
async function showCell(container, model, cellGroup, seedIndex = 0) {
  const cell = cellGroup.cells[seedIndex];
  // Decompression is asynchronous: discard this render if a later call has started meanwhile.
  const renderId = Symbol();
  container.latestRenderId = renderId;
  const [details, testRows] = await Promise.all([
    decompressJson(cell.details),
    decompressJson(reportData.testRowsByHash[cell.testHash]),
  ]);
  const baselineCells = findBaselineCells(model, cellGroup, cell);
  const rowsView = await createRowsView(testRows, details.rowResults, baselineCells);
  if (container.latestRenderId !== renderId) return;

  const { summary, search, experts } = details;
  const seedButtons = createButtonGroup(
    cellGroup.cells.map(({ seed, score }) => `seed ${seed}: ${formatScore(score)}`),
    (index) => showCell(container, model, cellGroup, index),
    seedIndex);
  setChildren(container, createSection(`${cellGroup.task}, ${cellGroup.method}`,
    seedButtons,
    createNote(
      `${summary.metric} on ${formatCount(summary.n, "test row")}; ${summary.framing} framing; `,
      `${formatCount(summary.tokens, "token")}.`,
      details.usesLabelScoring && " The label is selected by its logprob."),
    experts.length > 1 && createClusteringView(search),
    createHtml("div", { class: "experts" },
      experts.map((expert, expertIndex) => createExpertCard(expert, expertIndex, details))),
    createSearchView(search),
    details.userTrace !== "" && createCollapsible("search.json", () =>
      createHtml("p", { class: "text" }, details.userTrace)),
    createSubheading("Test rows"),
    rowsView));
}

function createClusteringView(search) {
  return createHtml("div", { class: "two-columns" },
    search.map && createHtml("div", {},
      createSubheading("Training inputs by expert"),
      createExpertScatterPlot(search.map)),
    search.k_means_auto && createHtml("div", {},
      createSubheading("K-Means-Auto: the minimum cost sets the number of experts"),
      createClusterCostPlot(search.k_means_auto)));
}

function formatDemoSummary(expert, neighborRouter) {
  if (!neighborRouter) return formatCount(expert.demoCount, "demo");
  const { fixedDemoCount, neighborCount } = neighborRouter;
  const prefix = fixedDemoCount ? `${formatCount(fixedDemoCount, "fixed demo")}, then the` : "The";
  const demoPool = formatCount(expert.demoCount - fixedDemoCount, "demo");
  return `${prefix} ${neighborCount} nearest of ${demoPool}`;
}

function createExpertScoreNote(expertIndex, details) {
  const scores = details.rowResults
    .map(parseRowResult)
    .filter((row) => row.expertIndex === expertIndex)
    .map((row) => row.score);
  const testText = scores.length
    ? `${formatScore(100 * computeMean(scores))} on ${formatCount(scores.length, "test row")}`
    : "No test rows";
  const region = details.search.experts?.[expertIndex];
  return createNote(
    testText,
    region && `; ${formatScore(region.score)} on ${region.region_rows} in validation`);
}

function createExpertCard(expert, expertIndex, details) {
  const createDemoTable = () => [
    createTable(["input", "output"], [], expert.demos),
    expert.demos.length < expert.demoCount && createNote("The other demos are in prompt.json."),
  ];
  const style = `border-left-color: ${getExpertColor(expertIndex)}`;
  return createHtml("div", { class: "expert", style },
    createSubheading(details.experts.length > 1 ? `Expert ${expertIndex + 1}` : "Prompt"),
    expert.instruction
      ? createHtml("p", { class: "text" }, expert.instruction)
      : createHtml("p", { class: "dim" }, "No instruction"),
    expert.hints.map((hint) =>
      createHtml("p", { class: "text" }, createHtml("span", { class: "dim" }, "Hint: "), hint)),
    createExpertScoreNote(expertIndex, details),
    expert.demoCount > 0
      && createCollapsible(formatDemoSummary(expert, details.neighborRouter), createDemoTable));
}

const highlightSelected = (text, isSelected) => [text, isSelected ? "bold" : ""];

// AutoHint records `iterations`, APE records `candidates`, and auto records `entrants`.
function createSearchView(search) {
  return [
    search.iterations?.map(createHintIterationView),
    search.candidates && createProposalsView(search.candidates),
    search.entrants && createCandidatesView(search.entrants, search.winner),
  ];
}

function createHintIterationView({ finalists, kept: selectedHint, candidates, errors }, index) {
  const createScreeningTable = () => createTable(["hint", "sampling"], ["screening"],
    candidates.map(({ hint, strategy, size, screen_score: score }) =>
      [hint, `${strategy}, K=${size}`, formatScore(score)]));
  const createRowHintTable = () =>
    createTable(["row", "hint"], [], errors.map(({ row, hint }) => [row, hint]));
  return [
    createSubheading(`Hints, iteration ${index + 1}`),
    createTable(["finalist"], ["validation"], finalists.map(({ hint, score }) => [
      highlightSelected(hint ?? "(no further hint)", hint === selectedHint),
      formatScore(score),
    ])),
    createCollapsible(
      `${formatCount(candidates.length, "candidate")} screened`, createScreeningTable),
    createCollapsible(
      `Hints for ${formatCount(errors.length, "incorrect row")}`, createRowHintTable),
  ];
}

function createProposalsView(proposals) {
  return createCollapsible(formatCount(proposals.length, "proposed instruction"), () =>
    createTable(["instruction"], ["validation"],
      proposals.map(({ instruction, score }) => [instruction, formatScore(score) || "pruned"])));
}

function createCandidatesView(candidates, selectedIndex) {
  const rows = candidates.map((candidate, index) => [
    highlightSelected(candidate.name, index === selectedIndex),
    candidate.framing,
    candidate.rows,
    formatScore(candidate.score),
    candidate.tokens_a_row?.toFixed(0),
  ]);
  return [
    createSubheading("Candidates"),
    createTable(["candidate", "framing"], ["rows", "score", "tokens per row"], rows),
  ];
}

// Return the other methods' cells with the same task, seed and test rows as `cell`.
function findBaselineCells(model, cellGroup, cell) {
  return model.cellGroups
    .filter((group) => group.task === cellGroup.task && group !== cellGroup)
    .flatMap((group) => group.cells
      .filter(({ seed, testHash }) => seed === cell.seed && testHash === cell.testHash)
      .map((baselineCell) => ({ ...baselineCell, method: group.method })));
}

function formatRowOutcome(row) {
  const hasPartialScore = row.score > 0 && row.score < 1;
  const status = STATUS_LABELS.get(row.status) ?? row.status;
  const changes = ["improved", "regressed"].filter((name) => ROW_FILTERS[name](row));
  return [hasPartialScore ? row.score.toFixed(2) : status, ...changes].join(", ");
}

function createRowsTable(rows, baselineMethod) {
  const headers = ["input", "answer", "output"];
  if (baselineMethod) headers.push(baselineMethod);
  return createTable(headers, ["outcome"], rows.map((row) => {
    const values = [row.input, row.answers, row.output];
    if (baselineMethod) values.push([row.baseline.output, "dim"]);
    return [...values, [formatRowOutcome(row), row.score === 1 ? "success" : "error"]];
  }));
}

// Create the table of test rows with its search field, filters and baseline selector.
async function createRowsView(testRows, rowResults, baselineCells) {
  const rows = testRows.map(([id, input, answers], rowIndex) =>
    ({ id, input, answers: answers.join(" | "), ...parseRowResult(rowResults[rowIndex]) }));
  const filterContainer = createHtml("div", {});
  const tableContainer = createHtml("div", { class: "rows" });
  const searchField = createHtml("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the rows",
    input: () => renderRows(),
  });
  let activeFilter = "all";
  let baselineMethod;

  function renderRows(rowLimit = INITIAL_ROW_LIMIT) {
    const query = searchField.value.toLowerCase();
    const matchesQuery = (row) =>
      [row.input, row.answers, row.output].some((text) => text.toLowerCase().includes(query));
    const matches = rows.filter((row) => ROW_FILTERS[activeFilter](row) && matchesQuery(row));
    setChildren(tableContainer,
      createRowsTable(matches.slice(0, rowLimit), baselineMethod),
      matches.length > rowLimit && createHtml("div", { class: "controls" },
        createHtml("button", { click: () => renderRows(rowLimit * 4) },
          `Show more of ${matches.length}`)),
      matches.length === 0 && createNote("No matching rows."));
  }

  function renderFilters() {
    const names = Object.keys(ROW_FILTERS)
      .filter((name) => name === activeFilter || rows.some(ROW_FILTERS[name]));
    const labels = names.map((name) => `${name} ${rows.filter(ROW_FILTERS[name]).length}`);
    const selectFilter = (index) => {
      activeFilter = names[index];
      renderRows();
    };
    setChildren(filterContainer,
      createButtonGroup(labels, selectFilter, names.indexOf(activeFilter)));
  }

  async function selectBaseline(baselineCell) {
    if (baselineCell) {
      const baselineDetails = await decompressJson(baselineCell.details);
      baselineMethod = baselineCell.method;
      rows.forEach((row, rowIndex) => {
        row.baseline = parseRowResult(baselineDetails.rowResults[rowIndex]);
      });
    }
    renderFilters();
    renderRows();
  }

  await selectBaseline(baselineCells[0]);
  const baselineSelector = createHtml("select",
    { change: (event) => selectBaseline(baselineCells[event.target.selectedIndex]) },
    baselineCells.map((cell) => createHtml("option", {}, cell.method)));
  return [
    createHtml("div", { class: "controls" },
      searchField,
      baselineCells.length > 0 && createHtml("label", {}, "Compare with ", baselineSelector)),
    filterContainer,
    tableContainer,
  ];
}
