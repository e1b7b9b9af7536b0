// Draws each `.plot` from the figure that the server put in it, in the colours of the theme.
"use strict";

const plotlyUrl = document.currentScript.dataset.plotly;
let plotlyLoading;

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
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true };
  return {
    data,
    layout: {
      ...layout,
      xaxis: { ...layout.xaxis, ...axis, showgrid: false, type: "linear" },
      yaxis: { ...layout.yaxis, ...axis, type: "linear", ticklabelstandoff: 6 },
      font: { family: style.fontFamily, size: 12, color: colour("muted") },
      margin: { l: 56, r: 12, t: 18, b: 28 },
      showlegend: true,
      legend: { orientation: "h", x: 0, y: -0.16, yanchor: "top" },
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("muted"), font: { color: colour("text") } },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
    },
    config: { displayModeBar: false, responsive: true, showSendToCloud: false },
  };
}

async function drawPlots(root) {
  for (const element of root.querySelectorAll(".plot")) {
    await loadPlotly();
    const figure = JSON.parse(element.dataset.figure);
    await Plotly.newPlot(element, themed(figure));
    element.on("plotly_click", ({ points }) => location.assign(`/runs/${figure.runs[points[0].x]}`));
    await new Promise((resolve) => setTimeout(resolve)); // Lets the page scroll meanwhile.
  }
}

drawPlots(document);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawPlots(document));
