// Line charts by step or time, and the map of a tensor's errors.

const CHART = { width: 420, height: 170, left: 58, right: 14, top: 14, bottom: 24 };
const MOST_DOTS = 40;

// Spans the values with round numbers. Returns the ticks, and where a value lies from 0 to 1.
function linearScale(values) {
  const tame = (y) => Math.max(-1e300, Math.min(y, 1e300)); // so that no step below overflows
  const low = tame(values.reduce((a, b) => Math.min(a, b)));
  const high = tame(values.reduce((a, b) => Math.max(a, b)));
  const span = Math.max(high - low, Math.abs(high) * 1e-5, high === 0 && low === 0 ? 1 : 1e-300);
  const unit = 10 ** Math.floor(Math.log10(span / 4));
  const gap = unit * ([1, 2, 5].find((factor) => span / (unit * factor) <= 4) ?? 10);
  const first = Math.floor(low / gap);
  const count = Math.max(1, Math.ceil(high / gap) - first);
  const ticks = Array.from({ length: count + 1 }, (_, i) => (first + i) * gap);
  return { ticks, at: (y) => (tame(y) / gap - first) / count, text: (y) => digits(y, 7) };
}

// Always holds the bound, 1. Shares too small to matter lie on the lowest line.
function shareScale(values) {
  const powers = values.filter((share) => share > 0).map(Math.log10);
  const low = Math.max(-4, Math.floor(powers.reduce((a, b) => Math.min(a, b), -2)));
  const high = Math.min(308, Math.ceil(powers.reduce((a, b) => Math.max(a, b), 0)));
  const ticks = [];
  const stride = Math.ceil((high - low) / 5);
  for (let power = Math.ceil(low / stride) * stride; power <= high; power += stride) ticks.push(10 ** power);
  return {
    ticks,
    bound: 1,
    at: (y) => (Math.max(low, Math.log10(Math.max(y, 0))) - low) / (high - low),
    text: (y) => (y === 1 ? "bound" : `${digits(y, 1)}×`),
  };
}

function seriesClass(index) {
  return `series series-${index % 8}`;
}

// A value that cannot be placed breaks the line, and is named at the top instead.
function drawSeries(points, index, x, y, axis) {
  let pen = "M";
  let path = "";
  const marks = [];
  for (const { step, value, hollow } of points) {
    const finite = Number.isFinite(value);
    if (finite) path += `${pen}${x(step).toFixed(1)} ${y(value).toFixed(1)}`;
    pen = finite ? "L" : "M";
    if (points.length > MOST_DOTS && finite) continue;
    const title = svg("title", {}, `${axis.name(index, step)}: ${digits(value, 7)}`);
    marks.push(finite
      ? svg("circle", { cx: x(step), cy: y(value), r: 2.6, class: hollow ? "hollow" : "" }, title)
      : svg("text", { x: x(step), y: CHART.top - 4, "text-anchor": "middle" }, Number.isNaN(value) ? "NaN" : "∞", title));
  }
  // Equal runs lie on top of each other; dashes keep the one below in sight.
  const dashes = index === 0 ? "none" : `${2 + 2 * (index % 4)} 4`;
  return svg("g", { class: seriesClass(index) }, svg("path", { d: path, "stroke-dasharray": dashes }), marks);
}

// The horizontal axis: its ends, its ticks, their text, and the name of a point.
function stepAxis(points) {
  const last = points.reduce((most, point) => Math.max(most, point.step), 1);
  const stride = Math.ceil(last / 8);
  const ticks = Array.from({ length: Math.floor(last / stride) }, (_, i) => (i + 1) * stride);
  return { first: 1, last, ticks, text: String, name: (index, step) => `Run ${index + 1}, step ${step}` };
}

// series holds one list of {step, value, hollow} for each line. Null when there is nothing to draw.
function lineChart(caption, series, makeScale, axis = stepAxis(series.flat())) {
  const points = series.flat();
  const finite = points.map((point) => point.value).filter(Number.isFinite);
  if (points.length === 0) return null;
  const { width, height, left, right, top, bottom } = CHART;
  const scale = makeScale(finite.length ? finite : [0, 1]);
  const { first, last } = axis;
  const x = (step) => left + 10 + (width - left - right - 20) * (last > first ? (step - first) / (last - first) : 0.5);
  const y = (value) => height - bottom - (height - top - bottom) * scale.at(value);
  return html("figure", {},
    html("figcaption", {}, caption),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": caption },
      scale.ticks.map((tick) => [
        svg("line", { class: tick === scale.bound ? "bound" : "rule", x1: left, x2: width - right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, scale.text(tick)),
      ]),
      axis.ticks.map((step) => svg("text", { x: x(step), y: height - 6, "text-anchor": "middle" }, axis.text(step))),
      series.map((line, index) => drawSeries(line, index, x, y, axis))));
}

function lossChart(runs) {
  const series = runs.map(({ steps = [] }) => {
    const points = steps.map(({ step, loss, skipped }) => ({ step, value: real(loss), hollow: skipped }));
    return points.every((point) => Number.isNaN(point.value)) ? [] : points; // forward only
  });
  const skips = series.flat().some((point) => point.hollow);
  return lineChart(`Loss by step${skips ? " (hollow: the update was skipped)" : ""}`, series, linearScale);
}

function shareChart(runs) {
  const series = runs.map(({ steps = [] }) =>
    steps
      .map(({ step, share, conclusive }) => ({ step, value: real(share), hollow: !conclusive }))
      .filter((point) => !Number.isNaN(point.value)));
  const loose = series.flat().some((point) => point.hollow);
  return lineChart(`Error against its bound, by step${loose ? " (hollow: inconclusive)" : ""}`, series, shareScale);
}

// The tensor as rows by its last axis. The outlined cell holds the element that the failure names.
// A cell is strong if its error is large, or if many of its elements are as wrong as that one.
function errorMap({ map, shape, index }) {
  const errors = map.cells.map(real);
  const largest = errors.filter(Number.isFinite).reduce((a, b) => Math.max(a, b), 0);
  const mostAlike = (map.alike ?? []).reduce((a, b) => Math.max(a, b), 1);
  const columns = shape?.at(-1) ?? map.columns;
  const rows = shape ? shape.slice(0, -1).reduce((a, b) => a * b, 1) : map.rows;
  const cellWidth = Math.min(48, 256 / map.columns);
  const cellHeight = Math.min(24, 192 / map.rows);
  const box = (row, column) => ({ x: 2 + column * cellWidth, y: 2 + row * cellHeight, width: cellWidth, height: cellHeight });
  const cells = errors.map((error, i) => {
    const strength = Math.max(error / largest, (map.alike?.[i] ?? 0) / mostAlike);
    const opacity = Number.isFinite(error) ? 0.06 + 0.94 * strength : 1;
    const place = box(Math.floor(i / map.columns), i % map.columns);
    return error !== 0 && svg("rect", { class: "heat", opacity, ...place }, svg("title", {}, digits(error)));
  });
  const cellOf = (position, cut, length) => Math.floor((position * cut) / length);
  const marked = shape && Number.isInteger(index) &&
    box(cellOf(Math.floor(index / columns), map.rows, rows), cellOf(index % columns, map.columns, columns));
  const size = { width: map.columns * cellWidth, height: map.rows * cellHeight };
  const worst = errors.every(Number.isFinite) ? digits(largest) : "not finite";
  const caption = `Where the errors lie in ${plural(rows, "row")} × ${plural(columns, "column")}. Largest: ${worst}.`;
  return html("figure", { class: "map" },
    svg("svg", { viewBox: `0 0 260 ${size.height + 4}`, role: "img", "aria-label": caption },
      svg("rect", { class: "ground", x: 2, y: 2, ...size }), cells,
      marked && svg("rect", { class: "mark", ...marked })),
    html("figcaption", {}, caption));
}
