"use strict";
// Names come from the model, so they reach the page only as text nodes and attribute values.
const $ = (id) => document.getElementById(id);
const report = JSON.parse($("data").textContent);
const { target, memory, cycles, time, nodes } = report;
const PARTS = ["compute", "exchange", "sync"];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function swatch(colour, width = "") {
  const element = make("i");
  Object.assign(element.style, { background: `var(--${colour})`, width });
  return element;
}

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const spell = (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
const plain = (text) => text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
const label = (node) => plain(node.name ? `${node.name} (${node.op})` : node.op);
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

function scaled(value, units) {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${digits(value / 1000 ** power)} ${units[power]}`;
}
const bytes = (value) => scaled(value, ["B", "kB", "MB", "GB"]);
const seconds = (value) => scaled(value * 1e9, ["ns", "\u00b5s", "ms", "s"]);

// Charts

/** Draws a bar chart. A bar is {from, to, low, high, colour, tip()}; `limit` is a dashed line. */
function chart(id, bars, { end, top, unit, formatY, legend, limit }) {
  const canvas = make("canvas", { role: "img", ariaLabel: `Chart by ${unit}` });
  const keys = Object.entries(legend).flatMap(([colour, text]) => [swatch(colour), text]);
  $(id).append(canvas, make("div", { className: "legend" }, ...keys));
  const left = 58, above = 8, below = 20, whole = [0, Math.max(end, 1)];
  let view = whole, dragFrom = null;
  const width = () => canvas.width / devicePixelRatio - left;
  const toX = (at) => left + (width() * (at - view[0])) / (view[1] - view[0]);
  const toAt = (event) => view[0] + (Math.max(event.offsetX - left, 0) / width()) * (view[1] - view[0]);

  function draw(dragTo) {
    const height = canvas.clientHeight, pen = canvas.getContext("2d"), ratio = devicePixelRatio;
    const style = getComputedStyle(canvas), paint = (name) => style.getPropertyValue(`--${name}`);
    const toY = (value) => above + (height - above - below) * (1 - value / (top || 1));
    Object.assign(canvas, { width: canvas.clientWidth * ratio, height: height * ratio });
    pen.scale(ratio, ratio);
    pen.font = "11px system-ui, sans-serif";
    for (const share of [0, 0.25, 0.5, 0.75, 1]) {
      pen.fillStyle = paint("rule");
      pen.fillRect(left, Math.round(toY(share * top)), width(), 1);
      pen.fillStyle = paint("faint");
      pen.textAlign = "right";
      pen.fillText(formatY(share * top), left - 6, toY(share * top) + 4);
      const at = Math.round(view[0] + share * (view[1] - view[0]));
      pen.textAlign = share === 0 ? "left" : share === 1 ? "right" : "center";
      pen.fillText(share ? count(at) : `${unit} ${count(at)}`, toX(at), height - 5);
    }
    pen.beginPath();
    pen.rect(left, 0, width(), height - below);
    pen.clip();
    for (const colour of Object.keys(legend)) {
      pen.fillStyle = paint(colour);
      for (const bar of bars) {
        if (bar.colour !== colour || bar.to < view[0] || bar.from > view[1]) continue;
        // A thin bar grows to a whole pixel, so that no peak is lost, unless its width is its figure.
        const [down, up] = bar.exact ? [Math.round, Math.round] : [Math.floor, Math.ceil];
        const from = down(toX(bar.from)), to = up(toX(bar.to)), y = toY(bar.high);
        if (to > from) pen.fillRect(from, y, to - from, Math.max(toY(bar.low) - y, 1));
      }
    }
    pen.fillStyle = paint("ink");
    if (limit) for (let x = left; x < left + width(); x += 9) pen.fillRect(x, toY(limit), 5, 1);
    if (dragFrom !== null && dragTo !== undefined) {
      pen.globalAlpha = 0.2;
      pen.fillRect(toX(dragFrom), 0, toX(dragTo) - toX(dragFrom), height);
    }
  }

  canvas.onpointerdown = (event) => (dragFrom = toAt(event));
  canvas.onpointerup = (event) => {
    const at = toAt(event);
    if (dragFrom !== null && Math.abs(toX(at) - toX(dragFrom)) > 4) {
      view = [Math.floor(Math.min(at, dragFrom)), Math.ceil(Math.max(at, dragFrom))];
    }
    dragFrom = null;
    draw();
  };
  canvas.ondblclick = () => { view = whole; draw(); };
  canvas.onpointerleave = () => { dragFrom = null; $("tip").hidden = true; draw(); };
  canvas.onpointermove = (event) => {
    const at = toAt(event), bar = bars.find((each) => each.from <= at && at < each.to);
    if (dragFrom !== null) draw(at);
    const tip = Object.assign($("tip"), { hidden: !bar, textContent: bar ? bar.tip() : "" });
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - 440), 0)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  };
  new ResizeObserver(() => draw()).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());
  draw();
}

// Tables

const text = (title, key) => ({ title, key, show: (value) => plain(value) });
const number = (title, key, show = count) => ({ title, key, show, numeric: true });
const SOURCE = [text("Node", "name"), text("Op", "op")];
const collate = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Builds a table that sorts by any column, and returns a function that replaces its rows.
 * A row with `members` opens to show them.
 */
function table(id, columns, rows, sortTitle) {
  let sorted = columns.find((column) => column.title === sortTitle), descending = true;
  let limit = 250; // thousands of rows take seconds to lay out
  const className = (column) => (column.numeric ? "number" : "");
  const heads = columns.map((column) => {
    const onclick = () => {
      descending = column === sorted ? !descending : Boolean(column.numeric);
      sorted = column;
      draw();
    };
    return make("th", { className: className(column), onclick }, make("button", {}, column.title));
  });
  const body = make("tbody");
  $(id).append(make("thead", {}, make("tr", {}, ...heads)), body);

  function order(list) {
    if (!sorted) return list;
    const { key, numeric } = sorted, sign = descending ? -1 : 1;
    const compare = numeric ? (a, b) => (a ?? 0) - (b ?? 0) : (a, b) => collate(a ?? "", b ?? "");
    return [...list].sort((a, b) => sign * compare(a[key], b[key]));
  }

  function line(row, kind) {
    const cells = columns.map((column) => {
      const shown = row[column.key] == null ? "" : column.show(row[column.key], row);
      return make("td", { className: className(column), title: column.numeric ? "" : shown }, shown);
    });
    if (row.members) {
      const onclick = () => { row.open = !row.open; draw(); };
      const properties = { onclick, ariaExpanded: String(Boolean(row.open)) };
      cells[0].replaceChildren(make("button", properties, plain(row.name)));
    }
    return make("tr", { className: kind }, ...cells);
  }

  function draw() {
    const direction = descending ? "descending" : "ascending";
    heads.forEach((head, n) => (head.ariaSort = columns[n] === sorted ? direction : null));
    const lines = order(rows).flatMap((row) => [
      [row, row.members ? "group" : ""],
      ...(row.open ? order(row.members).map((member) => [member, "member"]) : []),
    ]);
    body.replaceChildren(...lines.slice(0, limit).map(([row, kind]) => line(row, kind)));
    if (lines.length > limit) {
      const onclick = () => { limit *= 4; draw(); };
      const more = make("button", { onclick }, `${count(lines.length - limit)} more rows`);
      body.append(make("tr", {}, make("td", { colSpan: columns.length }, more)));
    }
  }
  draw();
  return (replacement) => { rows = replacement; draw(); };
}

// Sections

function showSummary() {
  $("target").textContent = `${plain(target.name)}: ${count(target.tiles)} tiles of ` +
    `${count(target.tile_bytes)} bytes at ${target.clock_hz / 1e9} GHz`;
  const card = (title, figure, note, kind = "") => make("div", { className: `card ${kind}` },
    make("small", {}, title), make("b", {}, figure), make("small", {}, note));
  const full = percent(memory.peak_tile_bytes, target.tile_bytes);
  const rate = time.samples_per_second;
  $("cards").append(
    card("Memory", memory.fits ? "Fits" : "Does not fit",
      `tile ${memory.fullest_tile} needs ${bytes(memory.peak_tile_bytes)}, ${full}`, memory.fits ? "good" : "bad"),
    card("Estimated cycles", count(cycles.total),
      PARTS.map((part) => `${percent(cycles[part], cycles.total)} ${part}`).join(", ")),
    card("Estimated latency", seconds(time.latency_seconds), "on the tiles, without the host"),
    card("Estimated samples a second", rate === null ? "n/a" : rate < 100 ? digits(rate) : count(rate),
      `at batch ${time.batch}`),
    card("Estimated share of the peak rate", report.work.peak_share === null ? "n/a" : percent(report.work.peak_share, 1),
      `${count(report.work.macs)} multiply-adds`),
    card("From the host", bytes(time.bytes_to_device), `and ${bytes(time.bytes_to_host)} back`),
  );
  if (memory.state_bytes) $("cards").append(card("State", bytes(memory.state_bytes), "stays on the chip from run to run"));
  const generation = report.generation;
  if (generation) {
    $("cards").append(
      card("Estimated tokens a second", count(generation.tokens_per_second),
        `in a context of ${count(generation.context)}, without the host`),
      card("Estimated time to the first token", seconds(generation.first_token_seconds),
        `after a prompt of ${count(generation.prompt_tokens)}`),
    );
  }
  $("advice").hidden = !report.advice.length;
  $("advice").lastChild.append(...report.advice.map((line) => make("li", {}, plain(line))));
}

function variables(id, rows, key) {
  const life = { title: "Live", key: "permanent", show: (always) => (always ? "always" : "") };
  table(id, [...SOURCE, text("Type", "type"), life, number("Bytes", key)], rows, "Bytes");
}

function showMemory() {
  const room = target.tile_bytes, reserved = target.reserved_bytes;
  const bars = memory.bytes_by_tile.flatMap((size, tile) => {
    const tip = () => `Tile ${tile}\n${count(size)} bytes, ${percent(size, room)}`;
    const bar = (low, high, colour) => ({ from: tile, to: tile + 1, low, high, colour, tip });
    const within = [bar(0, reserved, "fixed"), bar(reserved, Math.min(size, room), "compute")];
    return size > room ? [...within, bar(room, size, "bad")] : within;
  });
  chart("tile-chart", bars, {
    end: target.tiles, top: Math.max(room, memory.peak_tile_bytes), limit: room, unit: "tile", formatY: bytes,
    legend: { fixed: "code and stacks", compute: "variables", bad: "over the dashed limit" },
  });
  $("fullest-title").textContent = `Largest on tile ${memory.fullest_tile}, the fullest, at its peak`;
  variables("fullest", memory.largest_live, "tile_bytes");
}

function showLiveness() {
  const steps = memory.live_by_step, always = memory.always_live_bytes;
  const peak = steps.findIndex((step) => step.bytes === memory.peak_total_bytes);
  const bars = steps.flatMap((step, n) => {
    const tip = () => `Step ${n}: ${label(step)}\n${count(step.bytes)} bytes live`;
    const bar = (low, high, colour) => ({ from: n, to: n + 1, low, high, colour, tip });
    return [bar(0, always, "fixed"), bar(always, step.bytes, n === peak ? "exchange" : "compute")];
  });
  chart("live-chart", bars, {
    end: steps.length, top: memory.peak_total_bytes, unit: "step", formatY: bytes,
    legend: { fixed: "always live", compute: "activations", exchange: "the peak" },
  });
  const where = peak < 0 ? "" : `, in ${label(steps[peak])}`;
  $("peak-title").textContent = `Largest at the peak of ${bytes(memory.peak_total_bytes)}${where}`;
  variables("peak", memory.live_at_peak, "bytes");
}

function showTimeline() {
  const bars = [];
  let now = 0;
  for (const step of report.timeline) {
    for (const part of ["sync", "exchange", "compute"].filter((each) => step[each])) {
      const tiles = part === "sync" ? target.tiles : Math.min(step.tiles, target.tiles);
      const tip = () => `${label(nodes[step.node])}\n${plain(step.kind)}\n` +
        `${count(step[part])} estimated cycles of ${part} on ${count(tiles)} tiles`;
      const from = now;
      now += step[part];
      bars.push({ from, to: now, low: 0, high: tiles / target.tiles, colour: part, exact: true, tip });
    }
  }
  chart("timeline-chart", bars, {
    end: now, top: 1, unit: "cycle", formatY: (share) => `${100 * share}%`,
    legend: Object.fromEntries(PARTS.map((part) => [part, part])),
  });
}

function describePlan({ serial, ...splits }) {
  const parts = Object.entries(splits)
    .filter(([, split]) => largest([split].flat()) > 1)
    .map(([axis, split]) => `${axis} ${[split].flat().join("\u00d7")}`);
  return (serial > 1 ? `${serial} steps of ` : "") + (parts.join(", ") || "one tile");
}

/** The exporter names each module in full ("a/a.b/a.b.c") or in part ("a/b/c"), then the call. */
function modulesOf(node) {
  const paths = [];
  for (const part of node.scope.split("/").filter(Boolean).slice(0, -1)) {
    const outer = paths.at(-1);
    paths.push(!outer || part.startsWith(`${outer}.`) ? part : `${outer}/${part}`);
  }
  return paths;
}

function groupsOf(rows, by) {
  const groups = new Map();
  for (const row of rows) {
    const name = by === "op" ? row.op : (row.modules.slice(0, Number(by)).at(-1) ?? "(top level)");
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(row);
  }
  return [...groups].map(([name, members]) => ({
    name, members, op: `${members.length} ${members.length === 1 ? "node" : "nodes"}`,
    ...Object.fromEntries(["cycles", ...PARTS, "exchanged_bytes"].map((key) => [key, sum(members, key)])),
  }));
}

function showNodes() {
  const all = nodes.map((node) => ({ ...node, plan: node.plan && describePlan(node.plan), modules: modulesOf(node) }));
  const depth = largest(all.map((node) => node.modules.length));
  for (let n = 1; n <= depth; n++) $("group").append(make("option", { value: n }, `module, depth ${n}`));
  let most = 1;
  const bar = (_, row) => make("div", { className: "bar" },
    ...PARTS.map((part) => swatch(part, percent(row[part], most))));
  const setRows = table("nodes", [
    ...SOURCE, number("Cycles", "cycles"), number("Share", "cycles", (n) => percent(n, cycles.total)),
    number("Parts", "cycles", bar), number("Compute", "compute"), number("Exchange", "exchange"),
    number("Sync", "sync"), number("Exchanged", "exchanged_bytes", bytes), number("Tiles", "tiles"),
    text("Plan", "plan"), text("Vertex", "vertex"),
  ], [], "Cycles");

  function update() {
    const wanted = $("filter").value.toLowerCase(), by = $("group").value;
    const found = all.filter((node) =>
      [node.name, node.op, node.scope, node.vertex].some((field) => field?.toLowerCase().includes(wanted)));
    const rows = by ? groupsOf(found, by) : found;
    most = largest(rows.map((row) => row.cycles));
    $("node-count").textContent = `${count(found.length)} of ${count(all.length)} nodes, ` +
      `${percent(sum(found, "cycles"), cycles.total)} of the cycles`;
    setRows(rows);
  }
  $("filter").oninput = $("group").onchange = update;
  update();
}

function showCopies() {
  const { copies, work } = report;
  $("copy-count").textContent = `${count(copies.count)} exchanges deliver ${bytes(work.exchanged_bytes)}, ` +
    "counting each tile that receives a copy. The largest:";
  table("largest-copies", [
    ...SOURCE, text("Type", "type"), number("Bytes", "bytes"), number("Estimated cycles", "cycles"), number("Tiles", "tiles"),
  ], copies.largest, "Bytes");
}

function showHost() {
  const names = {
    inputs: "Inputs and loads from streams", outputs: "Outputs and stores to streams",
    to_host: "To host regions", to_device: "From host regions",
    remote_loads: "Loads from remote buffers", remote_stores: "Stores to remote buffers",
  };
  const rows = Object.entries(names).map(([key, name]) => ({ name, ...report.host_transfers[key] }));
  table("transfers", [
    text("Transfer", "name"), number("Tensors", "tensors"), number("Copies", "copies"), number("Bytes", "bytes"),
  ], rows.filter((row) => row.copies));
  if (report.host_ops.length) {
    table("host-ops", [text("Node on the host", "name"), text("Op", "op"), text("Why", "reason")], report.host_ops);
  }
}

showSummary();
showMemory();
showLiveness();
showTimeline();
showNodes();
showCopies();
showHost();
