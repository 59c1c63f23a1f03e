// One case: its row in the list, and what opens beneath it.

function badge(entry) {
  return html("span", { class: `badge ${entry.tone}` }, entry.status);
}

function caseName({ result: { id }, qualifiers }) {
  const prefix = /^.*?::/.exec(id)?.[0] ?? "";
  const point = /\[[^[\]]*=.*\]$/.exec(id.slice(prefix.length))?.[0] ?? "";
  return [
    html("span", { class: "file" }, prefix), id.slice(prefix.length, id.length - point.length),
    point && [html("wbr", {}), html("span", { class: "point" }, point)],
    html("span", { class: "file" }, qualifiers.map(([key, value]) => ` · ${key} ${value}`)),
  ];
}

function meter(share) {
  const bar = html("span", { style: `width: ${Math.min(100, 100 * share)}%` });
  return html("span", { class: share > 1 ? "meter fail" : "meter" },
    share >= 0 && [html("span", { class: "track" }, bar), shareText(share)]);
}

function valueFacts(failure) {
  if (failure.got === null || failure.want === null) return [];
  const [got, want, bound] = [failure.got, failure.want, failure.bound].map(real);
  const error = Math.abs(got - want);
  const count = error > 0 && error < 2e-8 * Math.abs(want) ? 17 : 9;
  const excess = error > bound && Number.isFinite(error / bound) ? ` (${digits(error / bound)} times as much)` : "";
  return [
    ["Got", digits(got, count)],
    ["Want", digits(want, count)],
    ["Error", !Number.isNaN(bound) && `${digits(error)}, allowed ${digits(bound)}${excess}`],
  ];
}

function failureView({ result: { failure, rerun, card, time, seed }, tone }) {
  const list = (numbers) => `[${numbers.join(", ")}]`;
  const type = failure.shape ? ` ${failure.dtype ?? ""}${list(failure.shape)}` : "";
  const command = failure.rerun || rerun;
  return html("div", { class: `failure ${tone}` },
    html("p", { class: "message" }, failure.message),
    html("div", { class: "beside" },
      facts([
        ["Judge", failure.judge], ["Step", failure.step], ["Rank", failure.rank],
        ["Op", [failure.op, failure.phase].filter(Boolean).join(", ")], ["Scope", failure.scope],
        ["Line", failure.source], ["Tensor", failure.tensor && failure.tensor + type],
        ["Element", failure.element ? failure.element.length > 0 && list(failure.element) : failure.index],
        ...valueFacts(failure), ["Flipped bits", (failure.op || failure.bound === 0) && failure.flipped_bits],
        ["Hint", failure.hint],
        ["Card", card], ["Time", time], ["Seed", time && seed],
        ["Case", failure.case_source !== failure.source && failure.case_source], ["Saved", failure.saved],
      ]),
      failure.map?.cells.length > 1 && errorMap(failure)),
    failure.job && copyable(failure.job, "the job"),
    command && copyable(command, "the command that reruns it"));
}

function judgeCell(judge, onPurpose) {
  if (!judge?.ran) return html("span", { class: "aside" }, "not run");
  const share = real(judge.share ?? 0);
  return html("span", { class: share <= 1 || onPurpose ? "" : "badge fail" }, shareText(share));
}

function runsView({ result, runs }) {
  const judges = [...new Set(runs.flatMap((run) => Object.keys(run.judges ?? {})))];
  const rows = runs.map((run, index) => [
    [html("span", { class: seriesClass(index) }, "● "), `${index + 1}. ${[run.precision, run.plan].filter(Boolean).join(", ")}`,
      run.ran && html("div", { class: "aside" }, run.ran),
      isWrongOnPurpose(run, result) && html("div", { class: "aside" }, "rejected, as the case expects")],
    ...judges.map((name) => judgeCell(run.judges?.[name], isWrongOnPurpose(run, result))),
    run.peak_bytes > 0 && byteSize(run.peak_bytes),
  ]);
  const notes = runs.flatMap((run) =>
    Object.entries(run.judges ?? {}).filter(([, judge]) => judge.note).map(([name, judge]) => `${name}: ${judge.note}`));
  return [
    html("div", { class: "beside" }, lossChart(runs), shareChart(runs)),
    table("ruled", ["Bound used in run", ...judges, "Peak memory"], rows),
    [...new Set(notes)].map((note) => html("p", { class: "aside" }, note)),
  ];
}

function caseBody(entry) {
  const { result, runs } = entry;
  const { burn } = result;
  return html("div", { class: "body" },
    result.reason && html("p", { class: "message" }, result.reason),
    result.failure && failureView(entry),
    runs.map(comparisonView),
    runs.length > 0 && runsView(entry),
    facts([
      ["Source", result.source], ["Tags", result.tags?.join(", ")], ["Seed", result.seed],
      ["Assertions", result.assertions], ["Digest", result.digest], ["Not run again", result.carried && "this is the earlier result"], ["On the CPU", result.on_cpu?.join(", ")],
      ["Burn", burn && `${plural(burn.rounds, "round")}, ${plural(burn.errors, "error")}, ${rate(burn.flops, burn.seconds)}`],
    ]),
    !result.failure && result.rerun && copyable(result.rerun, "the command that reruns it"),
    html("a", { href: linkTo(entry) }, "Link to this case"));
}

// The body is built when the row is first opened.
function caseRow(entry, open = false) {
  const row = html("details", { class: "case" },
    html("summary", {}, badge(entry),
      html("span", { class: "name" },
        html("span", { class: "title" }, caseName(entry)), entry.why && html("span", { class: "why" }, entry.why)),
      meter(entry.share), html("span", { class: "time" }, duration(entry.result.seconds))));
  const build = () => {
    if (row.open && row.children.length === 1) row.append(caseBody(entry));
  };
  row.addEventListener("toggle", build);
  row.open = open;
  build();
  return row;
}
