const COLOURS = { regressed: "#cf222e", improved: "#1a7f37", inconclusive: "#9a6700" };
const GREY = "#6e7781", BLUE = "#0969da";
// Plotly reads a few HTML tags in labels.
const text = (value) => String(value).replace(/&/g, "&amp;").replace(/</g, "&lt;");
const seconds = (title) => ({ title: { text: title }, tickformat: "~s", ticksuffix: "s" });
const colourOf = (side) => (side === "base" ? GREY : BLUE);

function draw(target, traces, layout) {
  const base = { margin: { t: 10, r: 20, b: 45 }, showlegend: false, font: { family: "system-ui, sans-serif" } };
  const yaxis = { automargin: true, type: "category", autorange: "reversed" };
  Plotly.newPlot(target, traces, { ...base, yaxis, ...layout }, { displayModeBar: false, responsive: true });
}

function addChart(parent, height, traces, layout) {
  const target = parent.appendChild(document.createElement("div"));
  target.style.height = `${height}px`;
  draw(target, traces, layout);
}

function drawOverview(target) {
  const rows = JSON.parse(target.dataset.chart);
  const percent = (ratio) => 100 * (ratio - 1);
  const centres = rows.map((row) => percent(row.ratio));
  const reach = 1.6 * Math.max(5, ...centres.map(Math.abs));
  const traces = rows.map((row, n) => {
    const colour = COLOURS[row.verdict] ?? GREY;
    const error_x = row.high && {
      array: [percent(row.high) - centres[n]], arrayminus: [centres[n] - percent(row.low)], color: colour,
    };
    return { x: [centres[n]], y: [text(row.label)], mode: "markers", marker: { color: colour, size: 8 }, error_x, hoverinfo: "x" };
  });
  const title = { text: "change from the base, with the interval that holds for the whole run" };
  const range = [Math.max(-100, Math.min(-reach / 3, 1.6 * Math.min(...centres))), reach];
  draw(target, traces, { xaxis: { title, ticksuffix: "%", range, zerolinecolor: GREY } });
}

function drawCourses(details, sides) {
  const line = (side, name, points, column, dash) => ({
    x: points.map((point) => point[0]), y: points.map((point) => point[column]), name: text(name),
    mode: "lines", line: { color: colourOf(side), dash },
  });
  const layout = (xaxis) => ({ xaxis, yaxis: { ...seconds("latency"), type: "log", automargin: true }, showlegend: true });
  // Each further nine is one step, which gives the tail room.
  const nines = (rank) => -Math.log10(1 - rank / 100), ranks = [1, 50, 90, 99, 99.9];
  const byRank = sides.map(([side, { percentiles }]) => line(side, side, percentiles.map(([rank, y]) => [nines(rank), y]), 1));
  addChart(details, 260, byRank, layout({ title: { text: "percentile" }, tickvals: ranks.map(nines), ticktext: ranks }));
  const overTime = sides.flatMap(([side, { stretches }]) => [
    line(side, `${side}, median`, stretches, 1), line(side, `${side}, worst`, stretches, 2, "dot"),
  ]);
  addChart(details, 260, overTime, layout({ title: { text: "over time: samples, one launch after another" } }));
}

function drawCase(details) {
  if (!details.open || details.dataset.drawn) return;
  details.dataset.drawn = "yes";
  const { samples = {}, stages = {}, courses = {}, engines, curve, marks } = JSON.parse(details.dataset.chart);
  const boxes = Object.entries(samples).map(([side, x]) => (
    { type: "box", x, name: text(side), boxpoints: "all", pointpos: 0, marker: { color: colourOf(side), size: 4 } }
  ));
  if (boxes.length) addChart(details, 70 + 45 * boxes.length, boxes, { xaxis: seconds("latency") });
  if (Object.keys(courses).length) drawCourses(details, Object.entries(courses));
  const bars = (pairs, name) => ({
    type: "bar", orientation: "h", name: text(name), marker: { color: colourOf(name) },
    x: pairs.map((pair) => pair[1]), y: pairs.map((pair) => text(pair[0])),
  });
  const staged = Object.entries(stages).map(([side, pairs]) => bars(pairs, side));
  if (staged.length) addChart(details, 220, staged, { xaxis: seconds("time in each stage") });
  if (engines) {
    const pairs = engines.map(([time, engine]) => [engine, time]);
    addChart(details, 70 + 28 * pairs.length, [bars(pairs, "")], { xaxis: seconds("median latency") });
  }
  if (curve) {
    const line = { color: COLOURS.regressed, dash: "dot" };
    addChart(details, 240, [{ x: curve.runs, y: curve.values, mode: "markers", marker: { color: BLUE, size: 4 } }], {
      xaxis: { title: { text: "run" } },
      yaxis: { tickformat: "~s", ticksuffix: text(curve.unit.replace("1/", "/")), automargin: true },
      shapes: marks.map(([x]) => ({ type: "line", x0: x - 0.5, x1: x - 0.5, yref: "paper", y0: 0, y1: 1, line })),
      annotations: marks.map(([x, label]) => ({ x, text: label, yref: "paper", y: 1, xanchor: "left", showarrow: false })),
    });
  }
}

document.addEventListener("toggle", (event) => drawCase(event.target), true);
document.querySelectorAll("details[open]").forEach(drawCase);
document.querySelectorAll("#overview").forEach(drawOverview);
document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of document.querySelectorAll("details")) {
    row.hidden = !row.firstElementChild.textContent.toLowerCase().includes(wanted);
  }
});
