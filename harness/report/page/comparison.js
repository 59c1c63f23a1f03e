// What `compare` found in each layer, beside what rounding explains there.

// Powers of ten. Zero, and whatever is below f64's precision, lies on the lowest line.
function gapScale(values) {
  const powers = values.map((gap) => Math.log10(Math.max(gap, 1e-16)));
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b)));
  const span = Math.max(1, powers.reduce((a, b) => Math.max(a, b)) - low);
  const stride = Math.ceil(span / 4);
  const count = Math.ceil(span / stride);
  return {
    ticks: Array.from({ length: count + 1 }, (_, i) => Number(`1e${low + i * stride}`)),
    at: (y) => (Math.log10(Math.max(y, 1e-16)) - low) / (count * stride),
    text: (y) => digits(y, 1),
  };
}

function gapChart(caption, layers, key) {
  const line = (figure, hollow) =>
    layers.flatMap((layer, i) => (layer[key] ? [{ step: i + 1, value: real(layer[key][figure]), hollow }] : []));
  const series = [line("gap", false), line("allowed", true)];
  const name = (index, step) => `${layers[step - 1].name}, ${index ? "what rounding explains" : "gap"}`;
  return lineChart(`${caption} (dashed: what rounding explains)`, series, gapScale, { ...stepAxis(series[0]), name });
}

function gapCell(figures) {
  if (!figures) return html("span", { class: "aside" }, "not run");
  const [gap, allowed] = [figures.gap, figures.allowed].map(real);
  return [html("span", { class: gap <= allowed ? "" : "badge fail" }, digits(gap, 2)), ` of ${digits(allowed, 2)}`];
}

function comparisonView({ comparison }) {
  const layers = Array.isArray(comparison?.layers) ? comparison.layers.filter(Boolean) : [];
  if (layers.length === 0) return null;
  const columns = [["f64", "B against A, both in f64"], ["A", "A against f64"], ["B", "B against f64"]];
  const rows = layers.map((layer, i) => [`${i + 1}. ${layer.name}`, ...columns.map(([key]) => gapCell(layer[key]))]);
  return [
    html("p", { class: "aside" }, "Each parameter's gradient at its worst step, as a part of its norm, in the model's order."),
    html("div", { class: "beside" }, columns.map(([key, caption]) => gapChart(caption, layers, key))),
    html("details", {}, html("summary", {}, "The figures"),
      table("ruled", ["Gradient", ...columns.map(([, caption]) => caption)], rows)),
  ];
}

// Its plots are all that such a report has to show, so its row starts open.
function isOnlyComparison({ runs }) {
  return record.cases.length === 1 && runs.some((run) => run.comparison);
}
