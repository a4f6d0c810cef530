// Draws each chart when it nears the window, so that a page with hundreds opens at once.

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const colour = (index) => theme("lines").split(" ")[index];

// plotly.js reads tags and links in any label, so every text from a user goes through one of these two.
const text = (value) => String(value).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
const label = (value, most = 56) =>
    text(value.length > most ? `${value.slice(0, most / 2)}…${value.slice(1 - most / 2)}` : value);
const hover = (...lines) =>
    lines
        .filter(Boolean)
        .map((line) => label(line, 120))
        .join("<br>");

function axis(title, more = {}) {
    const style = { gridcolor: theme("rule"), linecolor: theme("rule"), zeroline: false, automargin: true };
    return { title: { text: text(title), standoff: 10 }, ...style, ...more };
}

// charts.py chooses the scale and the ticks, and words them.
function valueAxis({ title, type, tickvals, ticktext, range }) {
    return axis(title, { type, tickvals, ticktext: ticktext.map(text), range, rangemode: "tozero" });
}

const spaced = (values, most) => values.filter((_, index) => index % Math.ceil(values.length / most) === 0);

function band(x0, x1, caption, side) {
    const label = { text: caption, textposition: `bottom ${side}`, font: { size: 11 } };
    const style = { layer: "below", fillcolor: theme("rule"), opacity: 0.6, line: { width: 0 } };
    return { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, label, ...style };
}

function iterations({ lines, yaxis }) {
    const groups = [...new Set(lines.map((line) => line.group))];
    const data = lines.flatMap((line) => {
        const opensGroup = line === lines.find((other) => other.group === line.group);
        return trial(line, groups.indexOf(line.group), opensGroup);
    });
    const last = Math.max(...lines.map((line) => line.x.at(-1)));
    const hasWarmup = lines.some((line) => line.warmup.includes(1));
    const xaxis = axis(hasWarmup ? "Iteration (○ is warm-up)" : "Iteration", { showgrid: false });
    if (last < 10) xaxis.dtick = 1;
    return { data, layout: { xaxis, yaxis: valueAxis(yaxis), shapes: warmupBand(lines, last) } };
}

// Up to three traces: a dotted line through the warm-up, its hollow points, and the measured iterations.
function trial({ x, y, text: texts, warmup, name, group }, index, inLegend) {
    const color = colour(index);
    const common = { x, text: texts.map(text), name: label(group), legendgroup: String(index), showlegend: false };
    const part = (keep, style) => ({ ...common, y: y.map((value, at) => (keep(at) ? value : null)), ...style });
    const tip = (what) => `${hover(name)}<br>${what} %{x:,}: %{text}<extra></extra>`;
    const measured = part((at) => !warmup[at], {
        mode: x.length > 60 ? "lines" : "lines+markers",
        line: { color, width: 1.5 },
        marker: { size: 5 },
        opacity: 0.85,
        showlegend: inLegend,
        hovertemplate: tip("iteration"),
    });
    const dotted = part((at) => warmup[at] || warmup[at - 1], {
        mode: "lines",
        line: { color, width: 1, dash: "dot" },
        hoverinfo: "skip",
    });
    const hollow = part((at) => warmup[at], {
        mode: "markers",
        marker: { color, size: 7, symbol: "circle-open" },
        hovertemplate: tip("warm-up iteration"),
    });
    return warmup.includes(1) ? [dotted, hollow, measured] : [measured];
}

// Shades only what is warm-up in every line. A longer warm-up goes on in hollow points.
function warmupBand(lines, last) {
    const end = Math.min(...lines.map((line) => line.x[line.warmup.indexOf(0) - 1] ?? -1));
    return end < 0 ? [] : [band(-0.5, end + 0.5, end + 1 > last / 12 ? "warm-up" : "", "left")];
}

function withWhiskers(line, index) {
    const color = colour(index);
    const reach = (ends) => ends.map((end, at) => (end === null ? null : Math.abs(end - line.y[at])));
    return {
        x: line.x,
        y: line.y,
        name: label(line.name),
        mode: "lines+markers",
        line: { color, width: 1.5 },
        error_y: {
            array: reach(line.high),
            arrayminus: reach(line.low),
            symmetric: false,
            thickness: 1,
            width: 3,
            color,
        },
        hovertext: line.hover.map((lines) => hover(line.name, ...lines)),
        hoverinfo: "text",
    };
}

function serving({ lines, limit, xaxis, yaxis }) {
    const data = lines.map((line, index) => {
        const color = colour(index);
        const bars = (errors) => errors && { arrayminus: errors[0], array: errors[1], symmetric: false, color, thickness: 1 };
        return {
            x: line.x,
            y: line.y,
            error_x: bars(line.x_errors),
            error_y: bars(line.y_errors),
            name: label(line.name),
            mode: "lines+markers+text",
            text: line.labels.map(text),
            textposition: line.x_errors ? "top right" : "top left",
            cliponaxis: false,
            line: { color, width: 1.5 },
            marker: { symbol: line.symbols, size: line.symbols.map((each) => (each === "star" ? 16 : 8)), opacity: 1 },
            hovertext: line.hover.map((lines) => hover(line.name, ...lines)),
            hoverinfo: "text",
        };
    });
    const shapes = limit ? [limitLine(limit)] : [];
    return { data, layout: { xaxis: valueAxis(xaxis), yaxis: valueAxis(yaxis), shapes } };
}

function limitLine({ value, text: caption }) {
    const label = { text: text(caption), textposition: "start", yanchor: "top", font: { size: 11 } };
    const line = { color: theme("soft"), width: 1, dash: "dash" };
    return { type: "line", xref: "paper", x0: 0, x1: 1, y0: value, y1: value, line, label };
}

function learning({ lines, target, xaxis, range }) {
    const data = lines.map((line, index) => ({
        x: line.x,
        y: line.y,
        name: label(line.name, 90),
        mode: "lines+markers",
        line: { color: colour(index), width: 1.5 },
        hovertext: line.hover.map((lines) => hover(line.name, ...lines)),
        hoverinfo: "text",
    }));
    const shapes = target ? [limitLine(target)] : [];
    return { data, layout: { xaxis: valueAxis(xaxis), yaxis: axis("Held-out loss", { range }), shapes } };
}

function bandwidth({ lines, sizes, yaxis }) {
    const ticks = spaced(sizes, 10);
    const [tickvals, ticktext] = [0, 1].map((part) => ticks.map((tick) => tick[part]));
    const xaxis = axis("Message size (log scale)", { type: "log", tickvals, ticktext });
    return { data: lines.map(withWhiskers), layout: { xaxis, yaxis: valueAxis(yaxis) } };
}

function history({ lines, runs, current, yaxis }) {
    const marker = ({ stepped }) => ({
        symbol: stepped.map((is) => (is ? "diamond" : "circle")),
        size: stepped.map((is) => (is ? 14 : 7)),
        opacity: 1,
        line: { width: 0 },
    });
    const data = lines.map((line, index) => ({ ...withWhiskers(line, index), marker: marker(line) }));
    const tickvals = spaced([...runs.keys()], 5);
    const ticktext = tickvals.map((index) => runs[index].replace(" ", "<br>"));
    const xaxis = axis("", { tickvals, ticktext, showgrid: false, range: [-0.5, runs.length - 0.5] });
    const shapes = [band(current - 0.5, current + 0.5, "this run", "right")];
    return { data, layout: { xaxis, yaxis: valueAxis(yaxis), shapes } };
}

// Whiskers on more points than this would hide the line. A point's tip has its interval all the same.
const MOST_WHISKERS = 30;

function timeline({ lines, runs, yaxis }) {
    const data = lines.flatMap((line, index) => {
        const ofPoints = line.places.map((place) => runs[place]);
        const hover = ofPoints.map((run, at) => tip(line, at, run));
        const x = ofPoints.map((run) => run.time);
        const trace = { ...withWhiskers({ ...line, x, hover }, index), customdata: ofPoints, legendgroup: String(index) };
        trace.error_y.visible = x.length <= MOST_WHISKERS;
        trace.marker = { size: x.length <= MOST_WHISKERS ? 7 : 3 };
        trace.showlegend = Boolean(line.name) || lines.length > 1;
        trace.name ||= "main";
        return [trace, diamonds(trace, line.steps.map((place) => line.places.indexOf(place)))];
    });
    const xaxis = axis("Start of the run, in UTC", { type: "date", showgrid: false });
    return { data: data.filter((trace) => trace.x.length), layout: { xaxis, yaxis: valueAxis(yaxis) } };
}

function tip({ y, low, high, scale: [factor, suffix], hardware }, at, run) {
    const worded = (value) => (value / factor).toLocaleString("en", { maximumSignificantDigits: 4 });
    return [
        worded(y[at]) + suffix,
        low[at] !== null && `95% interval: ${worded(low[at])} to ${worded(high[at])}${suffix}`,
        `${run.time} UTC`,
        run.commit && `commit ${run.commit}`,
        hardware,
    ];
}

// These points of a trace, drawn large and on top of it.
function diamonds(trace, points) {
    const picked = ["x", "y", "hovertext", "customdata"].map((key) => [key, points.map((at) => trace[key][at])]);
    const marker = { symbol: "diamond", size: 14, color: trace.line.color, line: { width: 1.5, color: theme("ink") } };
    const style = { mode: "markers", marker, hoverinfo: "text", showlegend: false, legendgroup: trace.legendgroup };
    return { ...Object.fromEntries(picked), ...style };
}

// A tap also shows a point's tip, so it offers the way to the run and does not take it.
function offerRun(figure, run) {
    const link = Object.assign(document.createElement("a"), { href: `#${run.anchor}`, textContent: `Run ${run.id}` });
    figure.querySelector(".note").replaceChildren(link);
}

function flames({ boxes, levels }) {
    const each = (make) => boxes.map(make);
    const icicle = {
        type: "icicle",
        ids: each((box) => String(box.id)),
        parents: each((box) => String(box.parent)),
        labels: each((box) => label(box.name)),
        values: each((box) => box.own),
        hovertext: each((box) => hover(...box.hover)),
        hoverinfo: "text",
        tiling: { orientation: "v", flip: "y", pad: 0 },
        marker: {
            colors: each((box) => box.shade),
            cmin: -1,
            cmax: 1,
            colorscale: ["better", "rule", "worse"].map((name, index) => [index / 2, theme(name)]),
            line: { width: 1, color: theme("card") },
        },
        textfont: { size: 11, color: theme("ink") },
        textposition: "middle center",
        pathbar: { side: "bottom" },
    };
    const layout = { height: 60 + 24 * levels, margin: { l: 16, r: 16, t: 10, b: 30 } };
    return { data: [icicle], layout: { ...layout, uniformtext: { mode: "hide", minsize: 10 } } };
}

const KINDS = { iterations, learning, serving, bandwidth, history, timeline, flames };

async function unpack(element) {
    const packed = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
    return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

async function draw(figure, view) {
    const { data, layout } = KINDS[figure.dataset.kind](view);
    const plot = figure.querySelector(".plot");
    const legendRows =
        data.filter((trace) => trace.showlegend ?? trace.name).length / (plot.clientWidth > 800 ? 3 : 1.5);
    const common = {
        height: 310 + 20 * Math.ceil(legendRows),
        margin: { l: 10, r: 16, t: 10, b: 10 },
        font: { family: getComputedStyle(figure).fontFamily, size: 12, color: theme("soft") },
        paper_bgcolor: theme("card"),
        plot_bgcolor: theme("card"),
        hovermode: "closest",
        hoverlabel: {
            align: "left",
            bgcolor: theme("card"),
            bordercolor: theme("soft"),
            font: { color: theme("ink") },
        },
        showlegend: legendRows > 0,
        legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 0, maxheight: 0.5 },
    };
    figure.querySelector(".note").textContent = view.note;
    plot.style.minHeight = 0;
    plot.style.height = `${layout.height ?? common.height}px`;
    const config = { displayModeBar: false, responsive: true, showTips: false };
    await Plotly.newPlot(plot, data, { ...common, ...layout }, config);
    plot.on("plotly_click", ({ points: [{ customdata: run }] }) => run && offerRun(figure, run));
    figure.dataset.drawn = view.name;
}

// Gives the function that shows the view with an anchor.
async function load(figure) {
    const { views, shared } = JSON.parse(await unpack(figure.querySelector("script")));
    const select = figure.querySelector("select");
    select.append(...views.map((view) => new Option(view.name || "(unnamed series)")));
    select.hidden = views.length === 1 && !views[0].name;
    select.onchange = () => draw(figure, { ...shared, ...views[select.selectedIndex] });
    await select.onchange();
    return (anchor) => {
        select.selectedIndex = views.findIndex((view) => view.anchor === anchor);
        select.onchange();
    };
}

const open = (figure) => (figure.loaded ??= load(figure));

async function follow(hash) {
    const figure = document.getElementById(hash.slice(1))?.closest("figure");
    if (figure) (await open(figure))(hash.slice(1));
}

const library = document.createElement("script");
library.textContent = await unpack(document.getElementById("plotly"));
document.head.append(library);

const watcher = new IntersectionObserver(
    (entries) => {
        for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
            watcher.unobserve(target);
            open(target);
        }
    },
    { rootMargin: "600px" },
);
// A few are all drawn at once, so that printing finds them.
document.querySelectorAll("figure").forEach((figure, index) => (index < 12 ? open(figure) : watcher.observe(figure)));
// A second click on one link changes no address, and the view may have changed since the first.
addEventListener("click", ({ target }) => target.hash === location.hash && follow(location.hash));
addEventListener("hashchange", () => follow(location.hash));
follow(location.hash);
