// Fetches each `.plot`'s figure and draws it in the colours of the theme.
"use strict";

const plotlyUrl = document.currentScript.dataset.plotly;
const figures = new WeakMap();
const LEAST_DRAG_PX = 12;
let plotlyLoading;
let dragged = false; // Plotly takes the end of a drag for a click.
let byTouch = false;

// Plotly is large, so a page fetches it only once it has something to draw.
function loadPlotly() {
  plotlyLoading ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    Object.assign(script, { src: plotlyUrl, onload: resolve, onerror: reject });
    document.head.append(script);
  });
  return plotlyLoading;
}

function themed({ data, layout }) {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  for (const trace of data) {
    const color = colour(trace.meta);
    trace.line = { ...trace.line, color };
    trace.marker = { ...trace.marker, color, line: { color, width: trace.meta === "fail" ? 2.5 : 1.5 } };
  }
  for (const shape of layout.shapes) shape.line = { color: colour(shape.name), width: 1, dash: "dot" };
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true, type: "linear" };
  return {
    data,
    layout: {
      ...layout,
      xaxis: { ...layout.xaxis, ...axis, showgrid: false, ticklabelstandoff: 6 },
      yaxis: { ...layout.yaxis, ...axis, ticklabelstandoff: 6 },
      font: { family: style.fontFamily, size: 12, color: colour("muted") },
      margin: { l: 56, r: 16, t: 26, b: 28 },
      showlegend: true,
      legend: { orientation: "h", x: 0, xref: "container", y: 0, yref: "container", yanchor: "bottom", font: { size: 11 } },
      dragmode: false,
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("muted"), font: { color: colour("text") } },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
    },
    config: { displayModeBar: false, responsive: true, showSendToCloud: false, showTips: false, doubleClick: false },
  };
}

// The range lives in the address, and the server sends the points that it had thinned away.
function zoomTo(element, runs, range) {
  const [first, last] = [Math.max(0, Math.ceil(range[0])), Math.min(runs.length - 1, Math.floor(range[1]))];
  if (!(first <= last)) return;
  const url = new URL(location.href);
  url.searchParams.set("run", runs[last]);
  url.searchParams.set("since", runs[first]);
  url.hash = element.closest("figure").id;
  location.assign(url);
}

// Plotly's own zoom would keep a finger from scrolling the page, and stay in a range with no commit.
// Here the browser keeps vertical swipes, and a sideways drag only draws a band.
function dragToZoom(start) {
  const element = start.target.closest(".plot[data-zoom]");
  [dragged, byTouch] = [false, start.pointerType === "touch"];
  if (!element || !start.target.matches(".nsewdrag") || start.button || !start.isPrimary) return;
  const [area, frame] = [start.target, element].map((one) => one.getBoundingClientRect());
  const band = Object.assign(document.createElement("div"), { className: "band" });
  const ends = ({ clientX }) =>
    [start.clientX, Math.min(Math.max(clientX, area.left), area.right)].sort((a, b) => a - b);
  const listening = new AbortController();
  const on = (name, listener) => addEventListener(name, listener, { signal: listening.signal, capture: true });
  const stop = () => (listening.abort(), band.remove());
  on("pointermove", (event) => {
    const [left, right] = ends(event);
    if (!(dragged ||= right - left > LEAST_DRAG_PX)) return;
    const box = { left: left - frame.left, width: right - left, top: area.top - frame.top, height: area.height };
    for (const [side, pixels] of Object.entries(box)) band.style[side] = `${pixels}px`;
    element.append(band);
  });
  on("pointercancel", stop);
  on("pointerup", async (event) => {
    stop();
    if (!dragged) return;
    const { runs } = await figures.get(element);
    zoomTo(element, runs, ends(event).map((x) => ((x - area.left) / area.width) * runs.length - 0.5));
  });
}

// A finger cannot hover, so its tap writes the point's label below the plot, as a link.
function choose(element, { customdata, hovertext }, event) {
  if (byTouch) {
    const label = new DOMParser().parseFromString(hovertext.replaceAll("<br>", " · "), "text/html");
    const link = Object.assign(document.createElement("a"), { href: customdata });
    link.append(label.body.textContent);
    element.nextElementSibling.replaceChildren(link);
  } else if (event.button === 0) {
    if (event.ctrlKey || event.metaKey) open(customdata, "_blank", "noopener");
    else location.assign(customdata);
  }
}

async function fetchFigure(element) {
  const response = await fetch(element.dataset.source);
  const body = await response.json();
  if (response.status === 401) throw new Error("your login has ended");
  if (!response.ok) throw new Error(body.detail);
  if (!body.data.length) throw new Error("it was not measured at any of these commits");
  return body;
}

async function drawPlot(element) {
  if (!figures.has(element)) figures.set(element, fetchFigure(element));
  try {
    const [figure] = await Promise.all([figures.get(element), loadPlotly()]);
    await Plotly.newPlot(element, themed(figure));
    element.on("plotly_click", ({ points, event }) => dragged || choose(element, points[0], event));
  } catch (error) {
    figures.delete(element);
    Object.assign(element, { className: "muted unplotted", role: "status" });
    element.textContent = `Nothing to draw: ${error.message ?? "the server does not answer"}.`;
  }
}

// One at a time, so that the first shows at once and the page can scroll meanwhile.
async function drawPlots(root) {
  for (const element of root.querySelectorAll(".plot")) {
    if (!element.closest("details:not([open])")) await drawPlot(element);
  }
}

drawPlots(document);
document.addEventListener("pointerdown", dragToZoom, true);
document.addEventListener("toggle", ({ target }) => drawPlots(target), true);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawPlots(document));
