// The entry point and top-level views: rankings, transfer tables and each model's heatmap.

const SIGNIFICANCE_LEVEL = 0.05;

function formatGapToBest(record) {
  if (record.p == null) return "";
  const significance = record.p < SIGNIFICANCE_LEVEL ? "significant" : "not significant";
  // `behind` is at most 0. Negating it would format a tie as "-0.0".
  return `gap ${formatScore(Math.abs(record.behind))}, ${significance}`;
}

// `table` comes from `_build_ranking_table` in comparison_tables.py. If `selectedGroup` is set,
// only that group's records are plotted.
function createRankingSection(table, selectedGroup) {
  const [groupKey, nameKey] = table.text_columns;
  const records = table.records
    .filter((record) => !selectedGroup || record[groupKey] === selectedGroup);
  if (records.length === 0) {
    return createSection(table.title,
      createNote(`No task was finished by every ${nameKey}. `, table.notes.join(" ")));
  }
  const ticks = computeTicks(records.flatMap((record) => [record.score_low, record.score_high]), 1);

  const createRankingRow = (record) => createHtml("div", { class: "ranking-row" },
    createHtml("span", {}, record[nameKey]),
    createIntervalBar(ticks, record.score_low, record.score, record.score_high),
    createHtml("span", { class: "numeric bold" }, formatScore(record.score)),
    createHtml("span", { class: "note" }, formatGapToBest(record)));

  const createGroupView = (group) => {
    const groupRecords = records.filter((record) => record[groupKey] === group);
    const taskCount = groupRecords[0].tasks;
    return [
      createSubheading(
        !selectedGroup && `${group} `,
        createHtml("span", { class: "dim" }, `mean of ${formatCount(taskCount, "task")}`)),
      groupRecords.map(createRankingRow),
      createHtml("div", { class: "ranking-row" }, createHtml("span", {}), createTickLabels(ticks)),
    ];
  };

  return createSection(table.title,
    listUnique(records.map((record) => record[groupKey])).map(createGroupView),
    createNote(
      "Test scores with 95% confidence intervals. The gap to the best is tested on paired rows, ",
      "so it can be statistically significant even if the intervals overlap."),
    createCollapsible("As a table", () => createReportTable(table)));
}

// A click on a score calls `onSelect` with its cell group.
function createHeatmap(model, tasks, methods, onSelect) {
  const createScoreButton = (cellGroup, isBest) => {
    const { task, method, score } = cellGroup;
    const intensity = 4 + 0.96 * score;
    return createHtml("button", {
      class: isBest ? "bold" : "",
      style: `background: color-mix(in srgb, var(--heatmap) ${intensity}%, var(--surface))`,
      "aria-label": `${task}, ${method}: ${formatScore(score)}`,
      click: (event) => {
        selectButton(event.currentTarget, heatmap);
        onSelect(cellGroup);
      },
    }, formatScore(score));
  };
  const createTaskRow = (task) => {
    const taskGroups = model.cellGroups.filter((group) => group.task === task);
    const bestScore = Math.max(...taskGroups.map((group) => group.score));
    return createHtml("tr", {},
      createHtml("th", { scope: "row" }, task),
      methods.map((method) => {
        const cellGroup = taskGroups.find((group) => group.method === method);
        return createHtml("td", {},
          cellGroup && createScoreButton(cellGroup, cellGroup.score === bestScore));
      }));
  };
  const headerRow = createHtml("tr", {},
    createHtml("th", {}),
    methods.map((method) => createHtml("th", { scope: "col" }, method)));
  const heatmap = createHtml("table", { class: "heatmap" },
    createHtml("thead", {}, headerRow),
    createHtml("tbody", {}, tasks.map(createTaskRow)));
  return createHtml("div", { class: "scroll" }, heatmap);
}

// Return null if no task was finished by all of `methods`.
function createScoreTokensSection(model, methods) {
  const isTaskComplete = (task) =>
    model.cellGroups.filter((group) => group.task === task).length === methods.length;
  const completeGroups = model.cellGroups.filter((group) => isTaskComplete(group.task));
  if (completeGroups.length === 0) return null;
  const methodMeans = methods.map((name) => {
    const methodGroups = completeGroups.filter((group) => group.method === name);
    return {
      name,
      score: computeMean(methodGroups.map((group) => group.score)),
      tokens: computeMean(methodGroups.map((group) => group.tokens)),
    };
  });
  return createSection("Score against tokens",
    createScoreTokensPlot(methodMeans),
    createNote("Means over the tasks that every method finished. Tokens include cache hits."));
}

function showModel(container, modelIndex) {
  const model = reportData.models[modelIndex];
  const tasks = listUnique(model.cellGroups.map((group) => group.task));
  const methods = listUnique(model.cellGroups.map((group) => group.method));
  const differenceTable = reportData.differenceTables
    .find((table) => table.title.startsWith(`${model.name}: `));
  const cellContainer = createHtml("div", { id: "cell" });
  const openCellGroup = async (cellGroup) => {
    await showCell(cellContainer, model, cellGroup);
    cellContainer.scrollIntoView({ behavior: "smooth" });
  };
  setChildren(container,
    createHtml("div", { class: "two-columns" },
      createRankingSection(reportData.methodRanking, model.name),
      createScoreTokensSection(model, methods)),
    createSection("Tasks and methods",
      createHeatmap(model, tasks, methods, openCellGroup),
      createNote("Mean test score over seeds. Select a score to see its prompt and test rows."),
      createCollapsible("Standard deviations and averages", () =>
        createReportTable(reportData.scoreTables[modelIndex])),
      differenceTable && createCollapsible("Differences between methods", () =>
        createReportTable(differenceTable))),
    cellContainer);
}

function formatGridSummary(modelNames) {
  const cellGroups = reportData.models.flatMap((model) => model.cellGroups);
  const formatUniqueCount = (values, noun) => formatCount(listUnique(values).length, noun);
  return [
    modelNames.length === 1 ? modelNames[0] : formatCount(modelNames.length, "model"),
    formatUniqueCount(cellGroups.map((group) => group.task), "task"),
    formatUniqueCount(cellGroups.map((group) => group.method), "method"),
    formatUniqueCount(cellGroups.flatMap((group) => group.cells.map((cell) => cell.seed)), "seed"),
  ].join(" · ");
}

function showReport() {
  const { models, incompleteCells, leaderboards, transferTables } = reportData;
  const modelNames = models.map((model) => model.name);
  const modelContainer = createHtml("div", {});
  setChildren(document.querySelector("main"),
    createHtml("h1", {}, "hintmix report"),
    createNote(formatGridSummary(modelNames)),
    incompleteCells.length > 0 && createSection("Incomplete cells",
      incompleteCells.map((line) => createHtml("p", { class: "note error" }, line))),
    leaderboards.map((table) => createRankingSection(table)),
    transferTables.map((table) => createSection(table.title, createReportTable(table))),
    models.length > 1 && createSection("Model details",
      createButtonGroup(modelNames, (modelIndex) => showModel(modelContainer, modelIndex))),
    modelContainer);
  if (models.length > 0) showModel(modelContainer, 0);
}

showReport();
