const COLOURS = { regressed: "#cf222e", improved: "#1a7f37", inconclusive: "#9a6700" };
const GREY = "#6e7781", BLUE = "#0969da";
// Plotly reads a few HTML tags in labels.
const text = (value) => String(value).replace(/&/g, "&amp;").replace(/</g, "&lt;");
const seconds = (title) => ({ title: { text: title, standoff: 12 }, tickformat: "~s", ticksuffix: "s" });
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

// A filled mark is a candidate that nothing beats in time, memory and quality together.
function drawRanking(details, { time, memory, quality, units, candidates }) {
  const size = (name) => (units[name] === "B" ? 2 ** 20 : 1);
  const format = { B: { ticksuffix: " MiB" }, s: seconds(), "1/s": { ticksuffix: "/s" } };
  const axis = (name) => ({ ...format[units[name]], title: { text: text(name), standoff: 12 }, automargin: true, type: "linear" });
  for (const other of [memory, quality]) {
    const shown = candidates.filter(({ figures }) => time in figures && other in figures);
    const traces = shown.map(({ name, standing, figures, is_unbeaten }, n) => ({
      x: [figures[time]], y: [figures[other] / size(other)], name: `${n + 1}  ${text(name)}`, text: [`${n + 1}`], mode: "markers+text", textposition: "top center",
      marker: { size: 11, symbol: is_unbeaten ? "circle" : "circle-open", color: { winner: COLOURS.improved, behind: BLUE }[standing] ?? GREY },
      cliponaxis: false, hoverlabel: { namelength: -1 }, hoverinfo: "x+y+name",
    }));
    const legend = details.clientWidth < 720 ? { orientation: "h", y: -0.25 } : {};
    const layout = { xaxis: axis(time), yaxis: axis(other), showlegend: true, legend, margin: { t: 24, r: 20, b: 45 } };
    if (shown.length) addChart(details, legend.y ? 340 + 20 * shown.length : 340, traces, layout);
  }
  const caption = details.appendChild(document.createElement("p"));
  caption.textContent = "Nothing beats a filled mark in time, memory and quality together. Green has won, and grey could not.";
}

function drawLoad(details, { figure, limit, sides }) {
  const dotted = (color) => ({ color, dash: "dot", width: 1 });
  const traces = sides.map(({ name, points }) => ({
    x: points.map(([rate]) => rate), y: points.map(([, time]) => time), name: text(name), mode: "markers", marker: { color: colourOf(name) },
  }));
  addChart(details, 300, traces, {
    xaxis: { title: { text: "offered rate; the dotted lines are the limit and the capacity" }, ticksuffix: "/s" },
    yaxis: { ...seconds(text(figure)), type: "log", automargin: true },
    showlegend: true,
    shapes: [
      { type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line: dotted(COLOURS.regressed) },
      ...sides.map(({ name, capacity: x }) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: dotted(colourOf(name)) })),
    ],
  });
}

// Each box is its name, its parent's place in the list, and its seconds on the base and on HEAD.
function drawFlame(details, boxes) {
  const whole = boxes[0][3] || 1, reach = Math.max(...boxes.map(([, , old, now]) => Math.abs(now - old)), whole / 100);
  const graph = document.createElement("div"), places = [];
  graph.className = "flame";
  for (const [name, parent, old, now] of boxes) {
    const below = places[parent] ?? { next: 0, depth: -1 };
    const place = { next: below.next, depth: below.depth + 1 };
    below.next += now;
    places.push(place);
    if (now < whole / 1000) continue;
    const box = graph.appendChild(document.createElement("span")), change = now - old;
    const milliseconds = (value) => `${Number((1000 * value).toPrecision(3))} ms`;
    box.textContent = name;
    box.title = `${name}: ${milliseconds(old)} on the base, ${milliseconds(now)} on HEAD`;
    const tint = `color-mix(in srgb, ${change > 0 ? "#ff8182" : "#54aeff"} ${(100 * Math.abs(change)) / reach}%, #eff2f5)`;
    Object.assign(box.style, { left: `${(100 * place.next) / whole}%`, width: `${(100 * now) / whole}%`, bottom: `${22 * place.depth}px`, background: tint });
    graph.style.height = `${Math.max(parseInt(graph.style.height) || 0, 22 * (place.depth + 1))}px`;
  }
  const caption = document.createElement("p");
  caption.textContent = "A box is as wide as its time on HEAD, and stands on its caller. Red has grown, and blue has shrunk.";
  details.append(graph, caption);
}

// A trend's points are places in the list of merges, which all trends share.
function drawTrend(details, { merges: places, changes, margins, waivers }) {
  const merges = (drawTrend.merges ??= JSON.parse(document.getElementById("merges").dataset.merges));
  const percent = (log) => 100 * Math.expm1(log);
  const about = (place) => text([merges[place].commit?.slice(0, 8), merges[place].date, merges[place].subject].filter(Boolean).join("  "));
  const edge = (sign, more) => ({
    x: places, y: changes.map((log, n) => percent(log + sign * margins[n])), mode: "lines", line: { width: 0, shape: "hv" }, hoverinfo: "skip", ...more,
  });
  const hovertemplate = "%{y:+.1f}%  %{text}<extra></extra>";
  const level = (place) => percent(changes[places.indexOf(place)]);
  const releases = merges.flatMap((merge, place) => (merge.release ? [[place, merge.release]] : [])).slice(-20);
  const count = Math.min(merges.length, Math.max(2, Math.floor(details.clientWidth / 130)));
  const tickvals = [...new Set(Array.from({ length: count }, (_, n) => Math.round((n * (merges.length - 1)) / (count - 1))))];
  const dotted = { color: GREY, dash: "dot", width: 1 };
  addChart(details, 280, [
    edge(-1), edge(1, { fill: "tonexty", fillcolor: "rgba(9, 105, 218, 0.15)" }),
    { x: places, y: changes.map(percent), text: places.map(about), mode: "lines", line: { color: BLUE, shape: "hv" }, hovertemplate },
    {
      x: waivers.map(([place]) => place), y: waivers.map(([place]) => level(place)), mode: "markers", hovertemplate,
      text: waivers.map(([place, why]) => `${about(place)}<br>accepted: ${text(why)}`), marker: { color: COLOURS.inconclusive, symbol: "diamond", size: 10 },
    },
  ], {
    margin: { t: 24, r: 40, b: 45 },
    xaxis: { tickvals, ticktext: tickvals.map((place) => text(merges[place].date ?? merges[place].commit?.slice(0, 7) ?? place)), zeroline: false },
    yaxis: { ticksuffix: "%", automargin: true, title: { text: "since the first comparison" } },
    shapes: releases.map(([x]) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: dotted })),
    annotations: releases.slice(-count).map(([x, name]) => ({ x, text: text(name), yref: "paper", y: 1, yanchor: "bottom", showarrow: false })),
  });
}

function drawCase(details) {
  if (!details.open || details.dataset.drawn) return;
  details.dataset.drawn = "yes";
  const { samples = {}, stages = {}, courses = {}, loads = [], ranking, engines, curve, marks, flame, trend } = JSON.parse(details.dataset.chart);
  if (ranking) drawRanking(details, ranking);
  for (const load of loads) drawLoad(details, load);
  if (flame) drawFlame(details, flame);
  if (trend) drawTrend(details, trend);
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
