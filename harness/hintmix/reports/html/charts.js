// SVG charts: confidence intervals, score against tokens, expert regions and K-Means-Auto costs.

const PLOT_SIZE = { width: 460, height: 300 };
const PLOT_MARGINS = { left: 46, right: 16, top: 14, bottom: 40 };
const MAX_LABEL_LENGTH = 28;
// Approximate text metrics in SVG units, for collision detection between labels.
const LABEL_CHARACTER_WIDTH = 7;
const LABEL_HEIGHT = 12;

// Return a linear map from the range of `ticks` to [start, end].
function createScale(ticks, start, end) {
  return (value) => start + ((end - start) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);
}

const formatAxisPosition = (ticks, value) => `${createScale(ticks, 0, 100)(value)}%`;

// Return evenly spaced round values that enclose `values`.
function computeTicks(values, minStep = 0) {
  const minValue = Math.min(...values);
  const maxValue = Math.max(...values);
  const targetStep = Math.max((maxValue - minValue) / 5, minStep) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(targetStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= targetStep);
  const firstMultiple = Math.floor(minValue / step);
  const stepCount = Math.max(1, Math.ceil(maxValue / step) - firstMultiple);
  return Array.from({ length: stepCount + 1 }, (_, index) =>
    Number(((firstMultiple + index) * step).toPrecision(10)));
}

function createIntervalBar(ticks, low, mean, high) {
  const createLine = (start, end, attributes) => createSvg("line", {
    x1: formatAxisPosition(ticks, start),
    x2: formatAxisPosition(ticks, end),
    y1: 10,
    y2: 10,
    ...attributes,
  });
  const tooltip = `${formatScore(mean)}; 95% interval ${formatScore(low)} to ${formatScore(high)}`;
  return createSvg("svg", { role: "img" },
    createSvg("title", {}, tooltip),
    ticks.map((tick) => createLine(tick, tick, { class: "gridline", y1: -2, y2: 22 })),
    createLine(low, high, {
      stroke: "var(--accent)", "stroke-width": 6, opacity: 0.4, "stroke-linecap": "round",
    }),
    createSvg("circle", {
      cx: formatAxisPosition(ticks, mean), cy: 10, r: 4.5, fill: "var(--accent)",
    }));
}

const createText = (attributes, anchor, text) =>
  createSvg("text", { ...attributes, "text-anchor": anchor }, text);

const createPoint = (cx, cy, radius, fill, tooltip) =>
  createSvg("circle", { cx, cy, r: radius, fill }, createSvg("title", {}, tooltip));

function createTickLabels(ticks) {
  return createSvg("svg", { "aria-hidden": true },
    ticks.map((tick) => createText({ x: formatAxisPosition(ticks, tick), y: 14 }, "middle", tick)));
}

// An axis is { ticks, title }, and `xAxis` may also have `formatTick`. Without titles, a plain
// frame replaces the axes. `createMarks(scaleX, scaleY)` returns the plot's content.
function createPlot(ariaLabel, xAxis, yAxis, createMarks) {
  const { width, height } = PLOT_SIZE;
  const { left, top } = PLOT_MARGINS;
  const right = width - PLOT_MARGINS.right;
  const bottom = height - PLOT_MARGINS.bottom;
  const scaleX = createScale(xAxis.ticks, left, right);
  const scaleY = createScale(yAxis.ticks, bottom, top);
  const formatTick = xAxis.formatTick ?? String;

  const createAxes = () => [
    yAxis.ticks.map((tick) => [
      createSvg("line", {
        class: "gridline", x1: left, x2: right, y1: scaleY(tick), y2: scaleY(tick),
      }),
      createText({ x: left - 6, y: scaleY(tick) + 4 }, "end", tick),
    ]),
    xAxis.ticks.map((tick) =>
      createText({ x: scaleX(tick), y: bottom + 17 }, "middle", formatTick(tick))),
    createText({ x: (left + right) / 2, y: height - 5 }, "middle", xAxis.title),
    createText(
      { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, "middle", yAxis.title),
  ];
  const createFrame = () => createSvg("rect", {
    class: "gridline", fill: "none", x: 1, y: 1, width: width - 2, height: height - 2, rx: 6,
  });

  return createSvg("svg",
    { class: "plot", role: "img", "aria-label": ariaLabel, viewBox: `0 0 ${width} ${height}` },
    xAxis.title ? createAxes() : createFrame(),
    createMarks(scaleX, scaleY));
}

// Label the point (cx, cy), moving the label down until it overlaps none of `occupiedBoxes`.
// Appends the label's box to `occupiedBoxes`.
function createPointLabel(name, cx, cy, occupiedBoxes) {
  const text = name.length > MAX_LABEL_LENGTH ? `${name.slice(0, MAX_LABEL_LENGTH - 1)}…` : name;
  const width = LABEL_CHARACTER_WIDTH * text.length;
  const isLeftOfPoint = cx + width + 9 > PLOT_SIZE.width;
  const left = isLeftOfPoint ? cx - width - 9 : cx + 9;
  const box = { left, right: left + width, baseline: cy + 4 };
  const overlapsBox = (other) =>
    Math.abs(other.baseline - box.baseline) < LABEL_HEIGHT
    && box.left < other.right
    && other.left < box.right;
  while (occupiedBoxes.some(overlapsBox)) box.baseline += 3;
  occupiedBoxes.push(box);

  const needsLeaderLine = box.baseline > cy + 14;
  return [
    needsLeaderLine && createSvg("line", {
      x1: cx, y1: cy, x2: isLeftOfPoint ? cx - 7 : cx + 7, y2: box.baseline - 4,
      stroke: "var(--muted)",
    }),
    createText(
      { class: "label", x: isLeftOfPoint ? box.right : box.left, y: box.baseline },
      isLeftOfPoint ? "end" : "start",
      text),
  ];
}

// Plot `methods`, each { name, score, tokens }, with a logarithmic token axis.
function createScoreTokensPlot(methods) {
  const getLogTokens = (method) => Math.log10(Math.max(1, method.tokens));
  const compactFormat = new Intl.NumberFormat("en", { notation: "compact" });
  const xAxis = {
    ticks: computeTicks(methods.map(getLogTokens), 1),
    title: "tokens for search and test",
    formatTick: (exponent) => compactFormat.format(10 ** exponent),
  };
  const yAxis = { ticks: computeTicks(methods.map((method) => method.score), 1), title: "score" };
  return createPlot("Score against tokens", xAxis, yAxis, (scaleX, scaleY) => {
    const points = methods
      .toSorted((first, second) => second.score - first.score)
      .map((method) => ({ method, cx: scaleX(getLogTokens(method)), cy: scaleY(method.score) }));
    const occupiedBoxes = points.map(({ cx, cy }) =>
      ({ left: cx - 5, right: cx + 5, baseline: cy + 4 }));
    return points.map(({ method, cx, cy }) => {
      const tokens = formatCount(Math.round(method.tokens), "token");
      const tooltip = `${method.name}: ${formatScore(method.score)} for ${tokens}`;
      return [
        createPointLabel(method.name, cx, cy, occupiedBoxes),
        createPoint(cx, cy, 5, "var(--accent)", tooltip),
      ];
    });
  });
}

// `points` is `map` in search.json: the 2D projection of each training input, with its expert.
function createExpertScatterPlot(points) {
  const createUntitledAxis = (coordinate) => {
    const values = points.map((point) => point[coordinate]);
    return { ticks: [Math.min(...values) - 1e-6, Math.max(...values) + 1e-6] };
  };
  const createMarks = (scaleX, scaleY) => [
    points.map(({ x, y, expert, input }) => createPoint(
      scaleX(x), scaleY(y), 4, getExpertColor(expert), `Expert ${expert + 1}: ${input}`)),
    listUnique(points.map((point) => point.expert)).map((expertIndex) => {
      const members = points.filter((point) => point.expert === expertIndex);
      const cx = computeMean(members.map((point) => scaleX(point.x)));
      const cy = computeMean(members.map((point) => scaleY(point.y)));
      const stroke = getExpertColor(expertIndex);
      return createSvg("g", { "pointer-events": "none" },
        createSvg("circle", { cx, cy, r: 10, fill: "var(--surface)", stroke, "stroke-width": 2 }),
        createText({ class: "label", x: cx, y: cy + 4 }, "middle", expertIndex + 1));
    }),
  ];
  return createPlot(
    "Training inputs by expert", createUntitledAxis("x"), createUntitledAxis("y"), createMarks);
}

// `curve` is `k_means_auto` in search.json: the cost of each number of clusters.
function createClusterCostPlot(curve) {
  const costs = curve.map((point) => point.cost);
  const minCost = Math.min(...costs);
  const xAxis = { ticks: computeTicks(curve.map((point) => point.clusters), 1), title: "clusters" };
  const yAxis = { ticks: computeTicks(costs), title: "cost" };
  return createPlot("K-Means-Auto", xAxis, yAxis, (scaleX, scaleY) => [
    createSvg("polyline", {
      points: curve.map(({ clusters, cost }) => `${scaleX(clusters)},${scaleY(cost)}`).join(" "),
      fill: "none",
      stroke: "var(--accent)",
      "stroke-width": 2,
    }),
    curve.map(({ clusters, cost }) => createPoint(
      scaleX(clusters),
      scaleY(cost),
      cost === minCost ? 7 : 3,
      "var(--accent)",
      `${clusters}: ${cost.toFixed(3)}`)),
  ]);
}
