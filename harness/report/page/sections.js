// The sections around the list, and the order in which the page is drawn.

const MOST_ROWS = 200; // in a table that is drawn at once
const MOST_CAUSES = 20;

// The smallest failure of a cause is drawn when it is opened.
function causeView({ cause, cases }, index) {
  const smallest = entries[cases[0]];
  for (const at of cases) entries[at].cause = String(index);
  const others = filterButton("cause", String(index), [smallest], `List all ${cases.length}`);
  others.addEventListener("click", () => {
    clearFilters();
    byId("cases").scrollIntoView();
  }, { capture: true });
  const view = html("details", { class: "cause" },
    html("summary", {}, html("strong", {}, cause), ` · ${plural(cases.length, "case")}`));
  const build = () => view.open && view.children.length === 1 && fill(view, {}, [
    html("p", {}, cases.length > 1 && "The smallest: ", badge(smallest), " ",
      html("a", { href: linkTo(smallest) }, caseName(smallest)), " ", cases.length > 1 && others),
    smallest.result.failure ? failureView(smallest) : html("p", { class: "message" }, smallest.why),
  ]);
  view.addEventListener("toggle", build);
  view.open = index === 0;
  build();
  return view;
}

function showCauses() {
  const causes = JSON.parse(byId("groups").textContent);
  if (causes.length === 0) return;
  showSection("causes", causes.slice(0, MOST_CAUSES).map(causeView),
    causes.length > MOST_CAUSES && html("p", { class: "aside" }, `${causes.length - MOST_CAUSES} more are in the list of cases below.`));
}

function gridCell(label, key, group) {
  if (!group) return html("span", { title: "Not tested", role: "img", "aria-label": "not tested" }, "–");
  const passed = group.filter((entry) => hasPassed(entry.result)).length;
  const button = filterButton("cell", key, group, `${passed} / ${group.length}`);
  if (labels.length > 1) button.dataset.label = label;
  // Captured, so that this happens before the button's own filtering.
  button.addEventListener("click", () => {
    const pressed = button.getAttribute("aria-pressed") === "true";
    clearFilters();
    if (pressed) filter.cell = key;
    else if (labels.length > 1) byId("label").value = label;
    byId("cases").scrollIntoView({ block: "nearest" });
  }, { capture: true });
  return button;
}

function showCoverage() {
  const kinds = [...new Set(entries.flatMap((entry) => entry.cells))].map((key) => JSON.parse(key));
  if (kinds.length === 0) return;
  const axis = (index, rank) =>
    [...new Set(kinds.map((kind) => kind[index]))].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
  const precisions = axis(0, (name) => -["bf16", "f16", "f32", "f64"].indexOf(name.split(" ")[0]));
  const plans = axis(1, (name) => (name === "kernel" ? -1 : name === "single" ? 0 : name.split(" ").length));
  for (const [label, group] of groupBy(entries, (entry) => [entry.label])) {
    const cells = groupBy(group, (entry) => entry.cells);
    const row = (precision) => plans.map((plan) => cellKey(precision, plan)).map((key) => gridCell(label, key, cells.get(key)));
    const outside = group.filter((entry) => entry.cells.length === 0).length;
    showSection("coverage",
      labels.length > 1 && html("h3", {}, label),
      table("grid", ["", ...plans], precisions.map((precision) => [precision, ...row(precision)])),
      outside > 0 && html("p", { class: "aside" }, `Not in the grid: ${plural(outside, "case")} that finished no job.`));
  }
}

// Under --missing-ops: which ops the device ran itself, type by type.
function showOps() {
  for (const part of parts.filter(({ backend }) => backend.ops?.constructor === Object)) {
    const ops = Object.entries(part.backend.ops).sort(([a], [b]) => a.localeCompare(b));
    const types = [...new Set(ops.flatMap(([, places]) => Object.keys(places ?? {})))].sort();
    const cell = (place) =>
      (place ? html("span", { class: `badge ${String(place).includes("cpu") ? "partial" : "cpu"}` }, place) : "–");
    showSection("ops",
      parts.length > 1 && html("h3", {}, labelOf(part)),
      table("grid", ["", ...types], ops.map(([op, places]) => [op, ...types.map((type) => cell(places?.[type]))])));
  }
}

function outcomeOf(group) {
  if (!group) return html("span", { class: "aside" }, "no result");
  const tone = worstTone(group);
  const entry = group.find((candidate) => candidate.tone === tone);
  return html("a", { class: `badge ${tone}`, href: linkTo(entry) }, entry.status);
}

// Totals for each backend, then the cases on which they disagree.
function showBackends() {
  if (labels.length < 2) return;
  const byLabel = (group) => {
    const groups = groupBy(group, (entry) => [entry.label]);
    return labels.map((label) => groups.get(label));
  };
  const count = (group) => (group ? html("span", { class: `badge ${worstTone(group)}` }, group.length) : "–");
  const byStatus = groupBy(entries, (entry) => [entry.status]);
  const totals = STATUSES.filter((status) => byStatus.has(status))
    .map((status) => [status, ...byLabel(byStatus.get(status)).map(count)]);
  const statuses = (group = []) => [...new Set(group.map((entry) => entry.status))].sort().join();
  const differing = [...groupBy(entries, (entry) => [entry.result.id]).values()]
    .filter((group) => new Set(byLabel(group).map(statuses)).size > 1)
    .sort((a, b) => TONES.indexOf(worstTone(a)) - TONES.indexOf(worstTone(b)));
  const rows = differing.slice(0, MOST_ROWS).map((group) => [group[0].result.id, ...byLabel(group).map(outcomeOf)]);
  const heading = `${plural(differing.length, "case")} with different outcomes`;
  showSection("backends",
    table("ruled", ["Status", ...labels], totals),
    rows.length === 0
      ? html("p", { class: "aside" }, "Every case has the same outcome everywhere.")
      : html("details", rows.length <= 12 ? { open: "" } : {},
          html("summary", {}, differing.length > rows.length ? `${heading} (the first ${rows.length})` : heading),
          table("ruled", ["Case", ...labels], rows)));
}

function faultRow(fault, known) {
  const caught = fault.caught_by.length > 0;
  const [tone, outcome] = caught ? (fault.located ? ["cpu", "located"] : ["partial", "caught"]) : ["fail", "escaped"];
  const name = /^https?:\/\//.test(fault.source) ? html("a", { href: fault.source, rel: "noreferrer" }, fault.id) : fault.id;
  const catchers = fault.caught_by.map((id) =>
    html("div", {}, known.has(id) ? html("a", { href: `#${new URLSearchParams({ case: id })}` }, id) : id));
  return [
    [name, html("div", { class: "aside" }, fault.title)],
    html("span", { class: `badge ${tone}` }, outcome),
    [catchers.length > 1 ? html("details", {}, html("summary", {}, plural(catchers.length, "case")), catchers) : catchers,
      html("div", { class: "aside" }, fault.where)],
    fault.tried,
  ];
}

function showFaults() {
  const faults = record.faults ?? [];
  if (faults.length === 0) return;
  const known = new Set(record.cases.map((result) => result.id));
  const caught = faults.filter((fault) => fault.caught_by.length > 0);
  const escaped = faults.filter((fault) => fault.caught_by.length === 0);
  const located = caught.filter((fault) => fault.located).length;
  showSection("faults",
    html("p", {}, `${caught.length} of ${faults.length} caught; for ${located} the failure also named the right place.`),
    table("ruled", ["Fault", "Outcome", "Caught by", "Cases tried"], [...escaped, ...caught].map((fault) => faultRow(fault, known))));
}

function flatten(object, prefix = "") {
  return Object.entries(object ?? {}).flatMap(([key, value]) => {
    if (value?.constructor === Object || value?.[0]?.constructor === Object) return flatten(value, `${prefix}${key}.`);
    return [[prefix + key, String(value)]];
  });
}

function showEnvironment() {
  for (const part of parts) {
    const { liberties, ...backend } = part.backend;
    if (backend.ops?.constructor === Object) delete backend.ops; // it has a section of its own
    const taken = flatten(liberties).filter(([, value]) => value && value !== "false");
    const run = [
      ["lockstep", part.lockstep], ["started", part.started], ["took", part.seconds >= 0 && duration(part.seconds)],
      ["label", part.request?.label], ["commit", part.commit], ["command", part.command?.join(" ")], ...flatten(part.host, "host "),
    ];
    const body = html("div", { class: "beside" },
      facts([...flatten(backend), ["liberties", taken.map(([key, value]) => (value === "true" ? key : `${key} ${value}`)).join(", ")]]),
      facts(run));
    const shard = part.shard ? `, shard ${part.shard.index} of ${part.shard.count}` : "";
    showSection("environment", parts.length > 1 ? html("details", {}, html("summary", {}, labelOf(part), shard), body) : body);
  }
}

function showStamp() {
  const time = record.started?.replace("T", " ").replace(/:\d\d(\.\d+)?Z$/, " UTC");
  const where = parts.length > 1 ? plural(parts.length, "merged report") : parts[0].host?.name;
  fill(byId("stamp"), {}, [[record.lockstep, time, where, record.request?.label, record.commit?.slice(0, 12)].filter(Boolean).join(" · ")]);
}

showStamp();
showCauses();
showTimelines();
showOps();
showBackends();
showCoverage();
showCases();
showFaults();
showEnvironment();
followLink();
byId("no-script").remove();
