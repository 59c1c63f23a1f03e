// One track at a time: its cases by runs, the shares of the bounds, and the runs themselves.

const { cases: ids, runs: allRuns } = JSON.parse(byId("history").textContent);
const tracks = groupBy(allRuns.filter((run) => /[^.]/.test(run.statuses)), (run) => [run.track]);
const PAGE = 50;
const WORDS = {
  f: "fail", e: "error", t: "timeout", i: "inconclusive", x: "xfail", X: "xpass", p: "pass", u: "unsupported",
};
const BAD = /[feti]/;
const GOOD = /[pX]/;

let runs = [];
let shares = []; // for each run, each judge's list by case
let rows = [];
let matches = [];

function runName(run) {
  return [run.commit.slice(0, 12), run.label].filter(Boolean).join(" ") || run.started || "undated";
}

function toneOf(letter, run) {
  if (letter === "p") return run.gpu ? "gpu" : "cpu";
  return "fet".includes(letter) ? "fail" : "partial";
}

function runAxis() {
  const stride = Math.ceil(runs.length / 4);
  const ticks = runs.map((_, at) => at).filter((at) => at % stride === 0);
  const text = (at) => runs[at].commit.slice(0, 7) || `run ${at + 1}`;
  return { first: 0, last: runs.length - 1, ticks, text, name: (_, at) => runName(runs[at]) };
}

// Shares past the bound would flatten the drift that led up to them.
function boundScale() {
  const top = 1.1;
  return {
    ticks: [0, 0.25, 0.5, 0.75, 1],
    bound: 1,
    at: (share) => Math.min(share, top) / top,
    text: (share) => (share === 1 ? "bound" : shareText(share)),
  };
}

// `seriesOf` takes a judge's name.
function plots(seriesOf) {
  const judges = [...new Set(shares.flatMap((lists) => [...lists.keys()]))];
  return judges.map((judge) => lineChart(judge, seriesOf(judge), boundScale, runAxis()));
}

function pointsOf(valueOf) {
  return runs.map((_, step) => ({ step, value: valueOf(step) })).filter(({ value }) => value >= 0);
}

// Runs in a row that have the same outcome.
function stretches(letters) {
  return [...letters.matchAll(/([^.])\1*/g)].map(({ 0: text, index: from }) => {
    const to = from + text.length - 1;
    const span = from === to ? runName(runs[from]) : `${runName(runs[from])} to ${runName(runs[to])}`;
    return { letter: text[0], from, length: text.length, span };
  });
}

function caseBody({ number, letters }) {
  const causeIn = (run) => Object.entries(run.causes).find(([, numbers]) => numbers.includes(number))?.[0];
  const line = ({ letter, from, length, span }) =>
    [span, html("span", { class: `badge ${toneOf(letter, runs[from])}` }, WORDS[letter]), length, causeIn(runs[from])];
  return html("div", { class: "body" },
    html("div", { class: "charts" }, plots((judge) => [pointsOf((at) => shares[at].get(judge)?.[number])])),
    table("ruled", ["From", "Outcome", "Runs", "Cause"], stretches(letters).reverse().slice(0, PAGE).map(line)));
}

function caseRow(row) {
  const cells = stretches(row.letters).map(({ letter, from, length, span }) =>
    svg("rect", { class: toneOf(letter, runs[from]), x: from, width: length, height: 1 },
      svg("title", {}, `${WORDS[letter]}: ${span}`)));
  const label = `Failed in ${row.failures} of ${plural(runs.length, "run")}`;
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(caseBody(row));
  return html("details", { class: "case", ontoggle },
    html("summary", {}, html("span", { class: "title" }, ids[row.number]),
      svg("svg", { class: "strip", viewBox: `0 0 ${runs.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label }, cells)));
}

function showMore() {
  const from = byId("rows").children.length;
  byId("rows").append(...matches.slice(from, from + PAGE).map(caseRow));
  byId("more").hidden = from + PAGE >= matches.length;
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  matches = rows.filter(({ number }) => words.every((word) => ids[number].toLowerCase().includes(word)));
  byId("shown").textContent = `${plural(matches.length, "case")} in ${plural(runs.length, "run")}.`;
  byId("rows").replaceChildren();
  showMore();
}

// Those that fail now come first, then those that failed most, then those whose shares grew most.
function listCases() {
  const all = ids.map((_, number) => {
    const letters = runs.map((run) => run.statuses[number] ?? ".").join("");
    const growth = [...shares.at(-1)].map(([judge, list]) => list[number] - shares[0].get(judge)?.[number] || 0);
    return {
      number, letters,
      failing: /[feti][^pXfeti]*$/.test(letters),
      failures: [...letters].filter((letter) => BAD.test(letter)).length,
      growth: Math.max(0, ...growth),
    };
  });
  return all.filter(({ letters }) => /[^.]/.test(letters))
    .sort((a, b) => b.failing - a.failing || b.failures - a.failures || b.growth - a.growth);
}

function overallSeries(judge) {
  const passed = runs.map((run, at) =>
    (shares[at].get(judge) ?? []).filter((share, number) => share >= 0 && GOOD.test(run.statuses[number])));
  return [
    pointsOf((at) => passed[at].reduce((a, b) => Math.max(a, b), -1)),
    pointsOf((at) => passed[at].reduce((a, b) => a + b, 0) / passed[at].length),
  ];
}

function runsTable(count) {
  const tally = (run, pattern) => [...run.statuses].filter((letter) => pattern.test(letter)).length;
  const line = (run) => {
    const failed = tally(run, BAD);
    const notes = [!run.complete && "cut short", !run.all_shards && "not all shards", run.planted_fault && `planted: ${run.planted_fault}`];
    return [run.commit || "–", run.label, run.started, run.host, tally(run, GOOD),
      failed > 0 ? html("span", { class: "badge fail" }, failed) : 0, notes.filter(Boolean).join(", ")];
  };
  byId("table").replaceChildren(
    table("ruled", ["Commit", "Label", "Started", "Host", "Passed", "Failed", "Notes"], runs.slice(-count).reverse().map(line)),
    ...(count < runs.length ? [html("button", { type: "button", onclick: () => runsTable(runs.length) }, `Show all ${runs.length}`)] : []));
}

function showTrack() {
  runs = [...tracks.values()][byId("track").selectedIndex];
  const parse = (list) => Float64Array.from(list.split(","), Number.parseFloat);
  shares = runs.map((run) => new Map(Object.entries(run.shares).map(([judge, list]) => [judge, parse(list)])));
  rows = listCases();
  search();
  byId("plots").replaceChildren(...plots(overallSeries).filter(Boolean));
  runsTable(20);
}

if (tracks.size > 0) {
  fill(byId("track"), { onchange: showTrack }, [...tracks.keys()].map((name) => html("option", {}, name)));
  fill(byId("legend"), {}, [[allRuns.at(-1).gpu ? "gpu" : "cpu", "pass"], ["fail", "fail"], ["partial", "other"]]
    .map(([tone, word]) => [html("span", { class: `badge ${tone}` }, word), " "]));
  byId("search").addEventListener("input", search);
  byId("more").addEventListener("click", showMore);
  showTrack();
  for (const id of ["grid", "bounds", "runs"]) showSection(id);
}
byId("no-script").remove();
