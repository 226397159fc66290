// Draws each canvas that has a data-chart, and offers its figures as a table.
const drawn = new Map();
const DASHES = [[], [6, 3], [2, 2]];

function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

function clock(seconds, span) {
  const time = { hour: "numeric", minute: "2-digit" };
  const day = { month: "short", day: "numeric" };
  const format = span < 600 ? { ...time, second: "2-digit" } : span < 90_000 ? time : span < 259_200 ? { ...day, ...time } : day;
  return new Date(seconds * 1000).toLocaleString(undefined, format);
}

// At most five moments that are round on the viewer's clock.
function roundTimes(least, most) {
  const steps = [10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, ...[1, 2, 7, 14, 28, 91].map((days) => days * 86_400)];
  const step = steps.find((each) => (most - least) / each <= 5) ?? most - least;
  const ticks = [];
  const ahead = -60 * new Date(least * 1000).getTimezoneOffset();
  const noon = step >= 7 * 86_400 ? 43_200 : 0; // So that a change of the clocks changes no label.
  for (let at = Math.ceil((least + ahead - noon) / step) * step - ahead + noon; at <= most; at += step) ticks.push({ value: at });
  return ticks;
}

// At most six round steps. Chart.js would count from the first step, and add the last however near its neighbour is.
function roundSteps(least, most) {
  const power = 10 ** Math.floor(Math.log10((most - least) / 5));
  const step = power * [1, 2, 5, 10].find((each) => (most - least) / (each * power) <= 5);
  const first = Math.ceil(least / step);
  return Array.from({ length: Math.floor(most / step) - first + 1 }, (_, index) => ({ value: (first + index) * step }));
}

function draw(canvas) {
  const { series, unit, most, bars, upright, axis, logarithmic } = JSON.parse(canvas.dataset.chart);
  const colours = ["accent", "free", "warn", "bad"].map(colour);
  const times = Object.values(series).flat().map(([x]) => x);
  const span = Math.max(...times) - Math.min(...times);
  const datasets = Object.entries(series).map(([label, points], index) => ({
    label,
    data: points.map(([x, y]) => (bars && !upright ? { x: y, y: x } : { x, y })),
    borderColor: colours[index % 4],
    backgroundColor: colours[index % 4],
    borderDash: DASHES[index % 3],
    borderWidth: bars ? 0 : 2,
    maxBarThickness: 28,
    // A reading with no neighbour has no line, so it gets a dot.
    pointRadius: ({ dataIndex: at }) => (points.length < 30 || (points[at - 1]?.[1] ?? points[at + 1]?.[1] ?? null) === null ? 3 : 0),
  }));
  const grid = { color: colour("line") };
  const amount = { type: "linear", min: 0, suggestedMax: most ?? undefined, grace: most ? 0 : "5%", grid, ticks: { maxTicksLimit: 6 } };
  const margin = span ? 0 : 60;
  const time = {
    type: "linear", min: Math.min(...times) - margin, max: Math.max(...times) + margin, grid: { display: false },
    afterBuildTicks: (axis) => { axis.ticks = roundTimes(axis.min, axis.max); },
    ticks: { maxRotation: 0, callback: (value) => clock(value, span) },
  };
  // A curve of training has steps along its axis, and need not start at zero.
  const steps = { type: "linear", bounds: "data", grid: { display: false }, title: { display: true, text: axis }, ticks: { maxRotation: 0 }, afterBuildTicks: (scale) => { scale.ticks = roundSteps(scale.min, scale.max); } };
  const metric = { type: logarithmic ? "logarithmic" : "linear", grid, ticks: { maxTicksLimit: 6, callback: (value) => String(Number(value.toPrecision(4))) } };
  const names = {
    type: "category", grid: { display: false },
    ticks: { callback(value) { return this.getLabelForValue(value).match(/\S.{0,15}(?=\s|$)|\S+/g); } },
  };
  Chart.defaults.color = colour("muted");
  Chart.defaults.font.family = "Inter, system-ui, sans-serif";
  const tooltip = { callbacks: { label: (item) => `${item.dataset.label}: ${item.formattedValue} ${unit}` } };
  if (!bars) tooltip.callbacks.title = ([item]) => new Date(item.parsed.x * 1000).toLocaleString();
  if (axis) tooltip.callbacks = { title: ([item]) => `${axis} ${item.parsed.x}`, label: (item) => `${item.dataset.label}: ${item.parsed.y}` };
  return new Chart(canvas, {
    type: bars ? "bar" : "line",
    data: { datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      indexAxis: bars && !upright ? "y" : "x",
      interaction: { mode: "nearest", intersect: false },
      scales: upright ? { x: { type: "category", grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 10 } }, y: amount } : bars ? { x: amount, y: names } : axis ? { x: steps, y: metric } : { x: time, y: amount },
      plugins: { tooltip, legend: { display: (!bars || upright === true) && (datasets.length > 1 || datasets[0].label.includes("·")), position: "bottom", labels: { boxHeight: bars ? 8 : 1 } } },
    },
  });
}

function drawAll(anew) {
  for (const [canvas, chart] of drawn) {
    if (canvas.isConnected && anew !== true) continue;
    chart.destroy();
    drawn.delete(canvas);
  }
  for (const canvas of document.querySelectorAll("canvas[data-chart]")) {
    if (!drawn.has(canvas)) drawn.set(canvas, draw(canvas));
  }
}

document.addEventListener("toggle", ({ target }) => {
  if (!("figures" in target.dataset) || target.querySelector("table")) return;
  const { series, unit, bars, axis } = JSON.parse(target.closest("figure").querySelector("canvas").dataset.chart);
  const table = target.appendChild(Object.assign(document.createElement("table"), { className: "table" }));
  for (const [label, points] of Object.entries(series)) {
    for (const [x, y] of points.filter(([, y]) => y !== null)) {
      const row = table.insertRow();
      const cells = axis ? [`${axis} ${x}`, y] : [bars ? x : new Date(x * 1000).toLocaleString(), `${y} ${unit}`];
      for (const text of [label, ...cells]) row.insertCell().textContent = text;
    }
  }
}, true);

// A refresh would close a table that someone is reading.
document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.target.querySelector("[data-figures][open]")) event.preventDefault();
});
document.addEventListener("htmx:afterSettle", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawAll(true));
new MutationObserver(() => drawAll(true)).observe(document.documentElement, { attributeFilter: ["data-theme"] });
// Paper has another width than the window, and is always light.
matchMedia("print").addEventListener("change", () => drawAll(true));
drawAll();
