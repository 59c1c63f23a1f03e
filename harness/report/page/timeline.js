// Each card's throughput, errors and telemetry over the time of a run.

const TIME_CHARTS = {
  flops: "Checked TFLOP/s",
  errors: "Errors so far",
  sm_mhz: "Lowest SM clock, MHz",
  memory_mhz: "Lowest memory clock, MHz",
  celsius: "Highest temperature, °C",
  watts: "Highest power, W",
  throttle: "Reasons for throttling",
  ecc_corrected: "Corrected ECC errors",
  ecc_uncorrected: "Uncorrected ECC errors",
};

function cardName(card, index) {
  return card.device === undefined && !card.uuid ? card.name : `card ${card.device ?? index}`;
}

function timeAxis({ seconds, cards }) {
  const [unit, size] = seconds > 3 * 3600 ? ["h", 3600] : seconds > 180 ? ["min", 60] : ["s", 1];
  const text = (time) => `${digits(time / size)} ${unit}`;
  const ticks = linearScale([0, seconds / size]).ticks.map((tick) => tick * size).filter((time) => time <= seconds);
  return { first: 0, last: seconds, ticks, text, name: (index, time) => `${cardName(cards[index], index)}, ${text(time)}` };
}

function timePoints({ interval, seconds }, card, key) {
  let errors = 0;
  return (card.series?.[key] ?? []).flatMap((value, i) => {
    const length = Math.min(interval, seconds - i * interval);
    // Work is counted when its case ends, so the last, short interval would show a dip.
    if (value === null || (key === "flops" && i > 0 && length < interval)) return [];
    if (key === "errors") errors += value;
    const shown = { flops: value / length / 1e12, errors, throttle: value.length }[key] ?? value;
    return [{ step: i * interval + length / 2, value: shown }];
  });
}

function cardRow(card, index, seconds) {
  const unit = (value, name) => (value === undefined ? "–" : `${value}\u00a0${name}`);
  const alarm = (count, tone) => (count > 0 ? html("span", { class: `badge ${tone}` }, count) : count ?? "–");
  return [
    [html("span", { class: seriesClass(index) }, "● "), cardName(card, index), card.uuid && `, ${card.name}`,
      [card.uuid, card.note].filter(Boolean).map((text) => html("div", { class: "aside" }, text))],
    card.runs, rate(card.flops, seconds), alarm(card.errors, "fail"), unit(card.celsius, "°C"), unit(card.watts, "W"),
    card.throttle ? card.throttle.join(", ") || "no" : "–",
    [alarm(card.ecc_corrected, "partial"), " / ", alarm(card.ecc_uncorrected, "fail")],
  ];
}

function timelineView(timeline) {
  const heads = ["Card", "Cases run", "Checked", "Errors", "Hottest", "Most power", "Throttled", "New ECC errors, corrected / not"];
  const charts = Object.entries(TIME_CHARTS).map(([key, caption]) =>
    lineChart(caption, timeline.cards.map((card) => timePoints(timeline, card, key)),
      (values) => linearScale([0, ...values]), timeAxis(timeline)));
  return [
    table("ruled", heads, timeline.cards.map((card, index) => cardRow(card, index, timeline.seconds))),
    timeline.note && html("p", { class: "aside" }, `Telemetry is missing: ${timeline.note}.`),
    html("div", { class: "charts" }, charts),
  ];
}

// Of many merged runs, each is drawn when it is opened.
function showTimelines() {
  for (const part of parts.filter(({ timeline }) => timeline)) {
    const ontoggle = ({ target }) => target.children.length === 1 && fill(target, {}, timelineView(part.timeline));
    showSection("timeline",
      parts.length > 1 ? html("details", { ontoggle }, html("summary", {}, labelOf(part))) : timelineView(part.timeline));
  }
}
