// The embedded record, and one entry for each of its cases with what the page derives from it.

const record = JSON.parse(byId("record").textContent);
const parts = record.parts?.length ? record.parts : [record];

const STATUSES = ["fail", "error", "timeout", "inconclusive", "xpass", "xfail", "unsupported", "pass"];
const TONES = ["fail", "partial", "cpu", "gpu"]; // worst first

function labelOf(part) {
  return part.label || part.backend.name;
}

function statusOf(result) {
  return result.status === "fail" && result.failure?.inconclusive ? "inconclusive" : result.status;
}

function toneOf(result, part) {
  const status = statusOf(result);
  if (status === "pass" && result.on_cpu) return "partial";
  if (status === "pass") return part.backend.gpu && !part.backend.simulated ? "gpu" : "cpu";
  if (status === "unsupported" || status === "xpass") return part.strict && !result.allowed ? "fail" : "partial";
  return status === "xfail" || status === "inconclusive" ? "partial" : "fail";
}

function worstTone(group) {
  return TONES.find((tone) => group.some((entry) => entry.tone === tone));
}

function hasPassed(result) {
  return result.status === "pass" || result.status === "xpass";
}

// A case may show that the judges catch a deliberately wrong job.
function isWrongOnPurpose(run, result) {
  return run.rejected && hasPassed(result);
}

function cellKey(precision, plan) {
  return JSON.stringify([precision, plan]);
}

// Correct rounding alone uses all of these judges' bounds, so they say nothing until they fail.
const TIGHT_JUDGES = byId("record").dataset.tightJudges.split(" ");

// -1 when no judge has a margin to show.
function largestShare(runs) {
  let largest = -1;
  for (const run of runs) {
    for (const [name, judge] of Object.entries(run.judges ?? {})) {
      if (!judge.ran || judge.share === undefined) continue;
      const share = real(judge.share);
      if (!(TIGHT_JUDGES.includes(name) && share <= 1)) largest = Math.max(largest, share);
    }
  }
  return Number.isNaN(largest) ? Infinity : largest;
}

const labels = [...new Set(parts.map(labelOf))];
const manySeeds = record.cases.some((result) => result.seed !== record.cases[0].seed);

function toEntry(result) {
  const part = parts[result.part ?? 0];
  const label = labelOf(part);
  const runs = result.runs ?? [];
  const qualifiers = [
    labels.length > 1 && ["on", label],
    result.device && ["device", result.device],
    manySeeds && result.seed !== undefined && ["seed", result.seed],
  ].filter(Boolean);
  const why = result.reason || result.failure?.message || (result.on_cpu ? `on the CPU: ${result.on_cpu.join(", ")}` : "");
  const words = [result.id, why, result.tags, result.failure?.op, result.failure?.tensor, result.card, qualifiers];
  return {
    result, runs, label, qualifiers, why,
    tone: toneOf(result, part),
    status: statusOf(result),
    share: largestShare(runs.filter((run) => !isWrongOnPurpose(run, result))),
    cells: runs.filter((run) => run.precision && run.plan).map((run) => cellKey(run.precision, run.plan)),
    words: words.flat(2).join(" ").toLowerCase(),
  };
}

// A link names the case, not its position, so that it also works in the next run's report.
function linkTo(entry) {
  return `#${new URLSearchParams([["case", entry.result.id], ...entry.qualifiers])}`;
}

const entries = record.cases.map(toEntry);
