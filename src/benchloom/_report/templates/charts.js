// Draws each chart when it nears the window, so that a page with hundreds opens at once.

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const colour = (index) => theme("lines").split(" ")[index];

// plotly.js reads tags and links in any label, so every text from a user goes through one of these two.
const text = (value) => String(value).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
const label = (value, most = 56) =>
  text(value.length > most ? `${value.slice(0, most / 2)}…${value.slice(1 - most / 2)}` : value);
const hover = (...lines) => lines.filter(Boolean).map((line) => label(line, 120)).join("<br>");

function axis(title, more = {}) {
  const rule = theme("rule");
  return { title: { text: text(title), standoff: 10 }, gridcolor: rule, linecolor: rule, zeroline: false, automargin: true, ...more };
}

// From zero, unless the values are so far apart that most would then lie on the floor.
function valueAxis(title, unit, values) {
  const [least, most] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [Infinity, -Infinity]);
  const scales = ["s", "B", "B/s", "FLOP/s"].includes(unit);
  const ticks = scales ? { tickformat: "~s", ticksuffix: unit } : { exponentformat: "SI" };
  if (unit && !scales) title = `${title} (${unit})`;
  if (least > 0 && most > 30 * least) {
    return axis(`${title} (log scale)`, { type: "log", dtick: most > 1000 * least ? 1 : "D2", minorloglabels: "complete", ...ticks });
  }
  return axis(title, { type: "linear", rangemode: "tozero", ...ticks });
}

function whiskers({ y, low, high }, color) {
  const reach = (ends) => ends.map((end, index) => (end === null ? null : Math.abs(end - y[index])));
  return { array: reach(high), arrayminus: reach(low), symmetric: false, thickness: 1, width: 3, color };
}

function band(x0, x1, caption, side) {
  const label = { text: caption, textposition: `bottom ${side}`, font: { size: 11 } };
  return { type: "rect", layer: "below", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor: theme("rule"), opacity: 0.6, line: { width: 0 }, label };
}

function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size) / 10), 4);
  return `${Number((size / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function iterations(view) {
  const groups = [...new Set(view.lines.map((line) => line.group))];
  const data = view.lines.flatMap((line, index) => {
    const color = colour(groups.indexOf(line.group));
    const part = (keep, style, remark) => ({
      x: line.x,
      y: line.y.map((value, at) => (keep(at) ? value : null)),
      legendgroup: String(groups.indexOf(line.group)),
      name: label(line.group),
      showlegend: false,
      hovertemplate: `${hover(line.name)}<br>iteration %{x:,}${remark}: %{y:${view.unit ? ".4~s" : ".4~g"}}${view.unit}<extra></extra>`,
      ...style,
    });
    const measured = part((at) => !line.warmup[at], {
      mode: line.x.length > 60 ? "lines" : "lines+markers",
      line: { color, width: 1.5 },
      marker: { size: 5 },
      opacity: 0.85,
      showlegend: view.lines.findIndex((other) => other.group === line.group) === index,
    }, "");
    if (!line.warmup.includes(1)) return [measured];
    const joint = part((at) => line.warmup[at] || line.warmup[at - 1], { mode: "lines", line: { color, width: 1, dash: "dot" }, hovertemplate: "", hoverinfo: "skip" });
    const warmup = part((at) => line.warmup[at], { mode: "markers", marker: { color, size: 7, symbol: "circle-open" } }, " (warm-up)");
    return [joint, warmup, measured];
  });
  const last = Math.max(...view.lines.map((line) => line.x.at(-1)));
  const xaxis = axis("Iteration", { showgrid: false, ...(last < 10 && { dtick: 1 }) });
  return { data, layout: { xaxis, yaxis: valueAxis(view.axis, view.unit, view.lines.flatMap((line) => line.y)), shapes: warmupBand(view.lines) } };
}

// Shades only what is warm-up in every line. A longer warm-up goes on in hollow points.
function warmupBand(lines) {
  const end = Math.min(...lines.map((line) => line.x[line.warmup.indexOf(0) - 1] ?? -1));
  return end < 0 ? [] : [band(-0.5, end + 0.5, "warm-up", "left")];
}

function bandwidth(view) {
  const data = view.lines.map((line, index) => ({
    x: line.x,
    y: line.y,
    name: label(line.name),
    mode: "lines+markers",
    line: { color: colour(index) },
    error_y: whiskers(line, colour(index)),
    hovertext: line.hover.map((lines) => hover(line.name, ...lines)),
    hoverinfo: "text",
  }));
  const sizes = [...new Set(view.lines.flatMap((line) => line.x))].sort((a, b) => a - b);
  const tickvals = sizes.filter((_, index) => index % Math.ceil(sizes.length / 10) === 0);
  const xaxis = axis("Message size (log scale)", { type: "log", tickvals, ticktext: tickvals.map(bytes) });
  return { data, layout: { xaxis, yaxis: axis(view.axis, { rangemode: "nonnegative", tickformat: "~s", ticksuffix: "B/s" }) } };
}

function heat(view) {
  const [worse, same, better] = theme("heat").split(" ");
  const standing = (lead) => (lead ? `${Math.abs(lead)}% ${lead < 0 ? "worse" : "better"} than the median` : "at the median");
  const names = (values, more) => ({ tickvals: values.map((_, index) => index), ticktext: values, ticks: "", ticklabelstandoff: 6, showgrid: false, fixedrange: true, ...more });
  const cells = {
    type: "heatmap",
    z: view.leads,
    zmin: -20,
    zmax: 20,
    xgap: 2,
    ygap: 2,
    colorscale: [[0, worse], [0.5, same], [1, better]],
    colorbar: { thickness: 10, outlinewidth: 0, lenmode: "pixels", len: 130, y: 1, yanchor: "top", tickvals: [-20, 0, 20], ticktext: ["20% worse", "median", "20% better"] },
    text: view.leads.map((row) => row.map((lead) => (lead === null || view.columns.length > 20 ? "" : `${lead > 0 ? "+" : ""}${lead.toFixed(1)}%`))),
    texttemplate: "%{text}",
    textfont: { size: 11, color: theme("ink") },
    hovertext: view.rows.map((row, y) =>
      view.columns.map((column, x) => hover(row, column.where, `${column.metric}: ${view.values[y][x]}${column.unit}`, standing(view.leads[y][x])))),
    hoverinfo: "text",
    hoverongaps: false,
  };
  const few = view.columns.length <= 5;
  const headings = view.columns.map(({ where, metric }) => (few ? `${label(where, 36)}<br>${label(metric, 36)}` : label(`${where} · ${metric}`, 60)));
  const xaxis = axis("", names(headings, { side: "top", tickangle: few ? 0 : -35 }));
  const yaxis = axis("", names(view.rows.map((row) => label(row, 40)), { autorange: "reversed" }));
  return { data: [cells], layout: { xaxis, yaxis, height: Math.max(140, 22 * view.rows.length) + (few ? 70 : 220) } };
}

function history(view) {
  const data = view.lines.map((line, index) => ({
    x: line.x,
    y: line.y,
    name: label(line.name),
    mode: "lines+markers",
    line: { color: colour(index), width: 1.5 },
    marker: { symbol: line.stepped.map((is) => (is ? "diamond" : "circle")), size: line.stepped.map((is) => (is ? 14 : 6)), opacity: 1 },
    error_y: whiskers(line, colour(index)),
    hovertext: line.hover.map((lines) => hover(line.name, ...lines)),
    hoverinfo: "text",
  }));
  const tickvals = view.runs.map((_, index) => index).filter((index) => index % Math.ceil(view.runs.length / 5) === 0);
  const ticktext = tickvals.map((index) => view.runs[index].replace(" ", "<br>"));
  const xaxis = axis("", { tickvals, ticktext, showgrid: false, range: [-0.5, view.runs.length - 0.5] });
  const yaxis = valueAxis(view.axis, view.unit, view.lines.flatMap((line) => line.y));
  return { data, layout: { xaxis, yaxis, shapes: [band(view.current - 0.5, view.current + 0.5, "this run", "right")] } };
}

const KINDS = { iterations, bandwidth, heat, history };

async function unpack(element) {
  const packed = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function draw(figure, view) {
  const { data, layout } = KINDS[figure.dataset.kind](view);
  const plot = figure.querySelector(".plot");
  const legendRows = data.filter((trace) => trace.showlegend ?? trace.name).length / (plot.clientWidth > 800 ? 3 : 1.5);
  const common = {
    height: 310 + 20 * Math.ceil(legendRows),
    margin: { l: 10, r: 16, t: 10, b: 10 },
    font: { family: getComputedStyle(figure).fontFamily, size: 12, color: theme("soft") },
    paper_bgcolor: theme("card"),
    plot_bgcolor: theme("card"),
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: theme("card"), bordercolor: theme("soft"), font: { color: theme("ink") } },
    showlegend: legendRows > 0,
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 0, maxheight: 0.5 },
  };
  figure.querySelector(".note").textContent = view.note;
  plot.style.minHeight = 0;
  plot.style.height = `${layout.height ?? common.height}px`;
  await Plotly.newPlot(plot, data, { ...common, ...layout }, { displayModeBar: false, responsive: true, showTips: false });
  figure.dataset.drawn = view.name;
}

async function open(figure) {
  const views = JSON.parse(await unpack(figure.querySelector("script")));
  const select = figure.querySelector("select");
  select.append(...views.map((view) => new Option(view.name || "(unnamed series)")));
  select.hidden = views.length === 1 && !views[0].name;
  select.onchange = () => draw(figure, views[select.selectedIndex]);
  await draw(figure, views[0]);
}

const library = document.createElement("script");
library.textContent = await unpack(document.getElementById("plotly"));
document.head.append(library);

const watcher = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    watcher.unobserve(target);
    open(target);
  }
}, { rootMargin: "600px" });
// A few are all drawn at once, so that printing finds them.
document.querySelectorAll("figure").forEach((figure, index) => (index < 12 ? open(figure) : watcher.observe(figure)));
