// The list of cases. Only a page of rows exists at a time, however many cases there are.

const PAGE = 100;
const filter = { status: "", cell: "", id: "", cause: "" };
let matches = [];

const ORDERS = {
  status: (entry) => (entry.tone === "fail" ? 0 : STATUSES.indexOf(entry.status)),
  share: (entry) => -Math.min(entry.share, Number.MAX_VALUE),
  seconds: (entry) => -entry.result.seconds,
};

function findMatches() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const [tag, label] = [byId("tag").value, byId("label").value];
  const rank = ORDERS[byId("order").value];
  const fits = (entry) =>
    (!filter.status || entry.status === filter.status) &&
    (!filter.cell || entry.cells.includes(filter.cell)) &&
    (!filter.id || entry.result.id === filter.id) &&
    (!filter.cause || entry.cause === filter.cause) &&
    (!tag || entry.result.tags?.includes(tag)) &&
    (!label || entry.label === label) &&
    words.every((word) => entry.words.includes(word));
  return entries.filter(fits).sort((a, b) => rank(a) - rank(b));
}

// Returns the first of the new rows.
function showMore(opened) {
  const from = byId("rows").children.length;
  byId("rows").append(...matches.slice(from, from + PAGE).map((entry) => caseRow(entry, entry === opened || isOnlyComparison(entry))));
  const shown = byId("rows").children.length;
  const narrowed = matches.length < entries.length;
  byId("more").hidden = shown === matches.length;
  byId("shown").textContent = harmless([
    narrowed ? `${matches.length.toLocaleString("en")} of ` : "", plural(entries.length, "case"),
    filter.cell ? `, with a run in ${JSON.parse(filter.cell).join(", ")}` : "",
    shown < matches.length ? `; the first ${shown} are shown.` : ".",
  ].join(""));
  byId("clear").hidden = !narrowed;
  return byId("rows").children[from];
}

// `linked` is an entry to put first, and open.
function refresh(linked) {
  matches = findMatches();
  if (linked) matches = [linked, ...matches.filter((entry) => entry !== linked)];
  for (const button of document.querySelectorAll("[data-filter]")) {
    const { filter: key, label = byId("label").value } = button.dataset;
    button.setAttribute("aria-pressed", filter[key] === button.value && label === byId("label").value);
  }
  byId("rows").replaceChildren();
  return showMore(linked);
}

function clearFilters() {
  for (const key of Object.keys(filter)) filter[key] = "";
  for (const id of ["search", "tag", "label"]) byId(id).value = "";
}

// A button that sets filter[key] to `value`, or unsets it.
function filterButton(key, value, group, text) {
  const onclick = () => {
    filter[key] = filter[key] === value ? "" : value;
    refresh();
  };
  return html("button", { type: "button", class: `toned ${worstTone(group)}`, "data-filter": key, value, onclick }, text);
}

function followLink() {
  const query = new URLSearchParams(location.hash.slice(1));
  if (!query.has("case")) return;
  clearFilters();
  filter.id = query.get("case");
  const named = entries.filter((entry) => entry.result.id === filter.id);
  const exact = named.find((entry) => entry.qualifiers.every(([key, value]) => query.get(key) === String(value)));
  refresh(exact ?? named[0])?.firstChild.focus({ preventScroll: true });
  byId("cases").scrollIntoView();
}

function offer(id, values) {
  fill(byId(id), {}, values.map((value) => html("option", { value }, value))).hidden = values.length < 2;
}

function listen() {
  for (const id of ["search", "tag", "label", "order"]) {
    byId(id).addEventListener("input", () => {
      if (id === "search") filter.id = "";
      refresh();
    });
  }
  byId("more").addEventListener("click", () => showMore().firstChild.focus());
  byId("clear").addEventListener("click", () => {
    clearFilters();
    refresh();
    byId("search").focus();
  });
  addEventListener("hashchange", followLink);
  // Following the link that is already in the address bar changes no hash.
  addEventListener("click", ({ target }) => {
    if (target.closest("a")?.getAttribute("href") === location.hash) followLink();
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  });
}

function showCases() {
  const byStatus = groupBy(entries, (entry) => [entry.status]);
  const button = (status) => filterButton("status", status, byStatus.get(status), `${status} ${byStatus.get(status).length}`);
  fill(byId("statuses"), {}, STATUSES.filter((status) => byStatus.has(status)).map(button));
  offer("tag", [...new Set(entries.flatMap((entry) => entry.result.tags ?? []))].sort());
  offer("label", labels);
  listen();
  showSection("cases");
  refresh();
}
