// The sections of the page.

const report = JSON.parse($("data").textContent);
const { target, memory, cycles, time, nodes } = report;
const PARTS = ["compute", "exchange", "sync"];
const VERDICTS = { fits: "Fits", tight: "Tight", overflows: "Does not fit" };
const nodeCycles = sum(nodes, "cycles"), manyIpus = report.ipus.each.length > 1;
const onIpu = (ipu) => (manyIpus ? ` on IPU ${ipu}` : "");

function card(title, figure, note, kind = "") {
  const parts = [make("small", {}, title), make("b", {}, figure), make("small", {}, note)];
  $("cards").append(make("div", { className: `card ${kind}` }, ...parts));
}

function showVerdict() {
  const share = (size) => percent(size, target.tile_bytes);
  const worst = (report.entries ?? [memory]).reduce((a, b) => (b.cautious_tile_bytes > a.cautious_tile_bytes ? b : a));
  const others = (report.entries ?? []).filter((entry) => entry !== worst);
  const note = memory.fits
    ? `the fullest tile is at ${share(worst.peak_tile_bytes)}${worst.name ? ` in the ${plain(worst.name)}'s program` : ""}, ` +
      `or ${share(worst.cautious_tile_bytes)} with code and a margin` +
      others.map((entry) => `. In the ${plain(entry.name)}'s it is at ${share(entry.peak_tile_bytes)}`).join("")
    : `${several(memory.tiles_over, "tile")} over, by up to ${bytes(memory.excess_bytes)}`;
  card("Memory", VERDICTS[worst.verdict], note, worst.verdict);
}

function showCycles() {
  const waits = sum(report.timeline.filter((step) => step.kind === "wait"), "sync");
  const parts = { compute: cycles.compute, exchange: cycles.exchange, sync: cycles.sync - waits, ...(waits && { waiting: waits }) };
  card("Cycles", (cycles.total < 1e7 ? count : compact)(cycles.total),
    Object.entries(parts).map(([part, own]) => `${percent(own, cycles.total)} ${part}`).join(", "));
}

function showTrust() {
  const { checked_share: share, kinds } = report.trust;
  if (share === null) return;
  const checked = kinds.filter((each) => each.median_error && each.cycles >= cycles.total / 200);
  const errors = checked.map((each) => `${each.kind} ${percent(each.median_error, 1)}`).join(", ");
  card("Checked on real chips", percent(share, 1),
    `of the cycles${errors ? `, with median errors for ${errors}` : ""}. The rest is assumed`);
}

function showSummary() {
  if (report.entry) $("entry").textContent = `Charts and tables are for the ${plain(report.entry)}'s program.`;
  if (report.title) document.title = $("title").textContent = plain(report.title);
  $("target").textContent = `${plain(target.name)}: ${count(target.tiles)} tiles of ` +
    `${count(target.tile_bytes)} bytes at ${target.clock_hz / 1e9} GHz. Speeds and code are estimates.`;
  const { work, generation, replicas, host_ops: onHost } = report;
  const caveats = (onHost.length ? `, without ${several(onHost.length, "node")} on the host` : "") +
    (report.uncounted_loops.length ? ", if each loop of unknown length runs once" : "") +
    (memory.fits ? "" : ", if it fitted");
  showVerdict();
  if (time.bound_by === "host") {
    card("Speed", "Unknown", "all the work is on the host, which is not timed");
  } else {
    showCycles();
    showTrust();
    card("Latency", seconds(time.latency_seconds), `${generation ? "of one step " : ""}on the chip${caveats}`);
    if (!generation) {
      card("Samples a second", rate(time.samples_per_second), `at batch ${count(time.batch)} on the chip${caveats}`);
      card("With transfers", rate(time.samples_per_second_with_transfers), `bound by the ${time.bound_by}${caveats}`);
    }
  }
  if (work.peak_share !== null) card("Share of the peak rate", percent(work.peak_share, 1), `${compact(work.macs)} multiply-adds`);
  card("From the host", bytes(time.bytes_to_device), `and ${bytes(time.bytes_to_host)} back`);
  if (replicas > 1) card("Replicas", count(replicas), "the rates are their sum, and all else is for one");
  if (report.io_tiles) card("I/O tiles", count(report.io_tiles), "on each IPU, so that transfers overlap the work");
  const slices = report.tensor_parallel;
  if (slices > 1) card("Slices", count(slices), `on ${count(slices * replicas * report.ipus.each.length)} IPUs in all. Memory, work and bytes are for one`);
  if (generation) card("Cache", bytes(generation.cache_bytes), `of keys and values, ${percent(generation.cache_share, 1)} of the memory in use`);
  else if (memory.state_bytes) card("State", bytes(memory.state_bytes), "stays on the chip from run to run");
  if (report.guessed_weights) card("Weights", "No data", "they are taken to be like trained ones");
  const wide = report.float32_nodes;
  if (wide.length) card("Kept in float32", several(wide.length, "node"), wide.slice(0, 3).map(plain).join(", ") + (wide.length > 3 ? " and more" : ""));
  if (generation) {
    card("Tokens a second", rate(generation.tokens_per_second),
      `in a context of ${count(generation.context)}, or ${rate(generation.tokens_per_second_with_transfers)} with transfers${caveats}`);
    card("Time to the first token", seconds(generation.first_token_seconds), `after a prompt of ${count(generation.prompt_tokens)}`);
  }
  $("advice").hidden = !report.advice.length;
  $("advice").lastChild.append(...report.advice.map((line) => make("li", {}, plain(line))));
}

function showIpus() {
  const { each, links, collectives, bound_by: slowest } = report.ipus;
  $("ipus").hidden = !manyIpus && !report.pipeline.length && !collectives.length;
  const fits = report.generation?.ipus ?? each; // those of a decoder hold for all its programs
  table("each-ipu", [
    number("IPU", "ipu"), { title: "Memory", key: "verdict", show: (value) => VERDICTS[value] },
    minor(number("Fullest tile", "peak_tile_bytes", bytes)), number("Cycles", "cycles"),
    minor(number("At work", "cycles", (own) => percent(own, cycles.total))), ...(slowest === null ? [] : [text("Pace", "pace")]),
  ], fits.map((row) => ({ ...row, pace: row.ipu === slowest ? "bounds the rate" : "" })));
  const rows = [
    ...links.map(({ source, destination, bytes }) => ({ source, to: `IPU ${destination}`, bytes })),
    ...collectives.map(({ ipu, among, bytes }) => ({ source: ipu, to: `the other ${among}`, bytes })),
  ];
  if (rows.length) table("links", [number("From IPU", "source"), text("To", "to"), number("Bytes", "bytes")], rows, "Bytes");
  showLanes(each, slowest);
}

function showLanes(each, slowest) {
  const lane = (ipu) => ({ low: each.length - ipu - 0.9, high: each.length - ipu - 0.1 });
  const waits = each.map(({ ipu, cycles: own }) => ({
    ...lane(ipu), from: 0, to: cycles.total, colour: "wait",
    tip: () => `IPU ${ipu} waits here\nIt works for ${count(own)} of the run's ${count(cycles.total)} cycles`,
  }));
  const bars = each.flatMap(({ ipu, lane: spans }) => spans.flatMap((span) => {
    const { start, end, cycles: own, kind, turns, offset } = span;
    const parts = Math.min(turns, 256), pace = (end - start) / parts; // more bars could not be told apart
    const tip = () => `IPU ${ipu}: ${count(own / turns)} cycles ${kind === "links" ? "on the links" : "of work"}` +
      `${turns > 1 ? ` in each of ${count(turns)} turns` : ""}\nThe most are for ${label(nodes[span.node])}`;
    return Array.from({ length: parts }, (_, n) => {
      const from = start + n * pace + offset / parts;
      return { ...lane(ipu), from, to: from + own / parts, colour: kind === "links" ? "exchange" : "compute", exact: true, tip };
    });
  }));
  $("turns").hidden = !report.pipeline.length;
  $("lanes").style.setProperty("--lanes", each.length);
  chart("pipeline-chart", [...waits, ...bars], {
    end: cycles.total, top: each.length, unit: "cycle", legend: { wait: "waiting", compute: "work", exchange: "links" },
    lanes: each.map(({ ipu }) => `${ipu === slowest ? "\u25b8 " : ""}IPU ${ipu}`),
  });
}

function variables(id, rows, key) {
  const life = { title: "Live", key: "permanent", show: (always) => (always ? "always" : "") };
  table(id, [...SOURCE, minor(text("Type", "type")), minor(life), number("Bytes", key)], rows, "Bytes");
}

function tileName(tile) {
  return `Tile ${tile % target.tiles}${manyIpus ? ` of IPU ${Math.floor(tile / target.tiles)}` : ""}`;
}

function showMemory() {
  const room = target.tile_bytes, reserved = target.reserved_bytes, others = report.entries?.slice(1) ?? [];
  const bars = memory.bytes_by_tile.flatMap((size, tile) => {
    const tip = () => `${tileName(tile)}\n${count(size)} bytes, ${percent(size, room)}` +
      others.map((entry) => `\n${count(entry.bytes_by_tile[tile])} in the ${plain(entry.name)}'s program`).join("");
    const bar = (low, high, colour) => ({ from: tile, to: tile + 1, low, high, colour, tip });
    const most = largest(others.map((entry) => entry.bytes_by_tile[tile]));
    const within = [bar(0, reserved, "fixed"), bar(reserved, Math.min(size, room), "compute")];
    if (most > size) within.push(bar(size, most, "odd"));
    return size > room ? [...within, bar(room, size, "bad")] : within;
  });
  const parts = report.ipus.each.map(({ ipu }) => ({ name: `IPU ${ipu}`, from: ipu * target.tiles, to: (ipu + 1) * target.tiles }));
  chart("tile-chart", bars, {
    end: memory.bytes_by_tile.length, top: Math.max(room, memory.peak_tile_bytes), limit: room,
    unit: "tile", formatY: bytes, parts: parts.length > 1 ? parts : [],
    legend: {
      ...(others.length && { odd: `more in the ${listed(others.map((entry) => plain(entry.name)))}` }),
      fixed: "allowance", compute: "variables", bad: "over the dashed limit",
    },
  });
  $("fullest-title").textContent = `${tileName(memory.fullest_tile)} is the fullest, with an estimated ` +
    `${bytes(memory.code_bytes)} of code. At its peak it holds`;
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
    legend: { fixed: report.generation ? "weights and cache" : "always live", compute: "activations", exchange: "the peak" },
  });
  const where = peak < 0 ? "" : `, in ${label(steps[peak])}`;
  $("peak-title").textContent = `Largest at the peak of ${bytes(memory.peak_total_bytes)}${where}`;
  variables("peak", memory.live_at_peak, "bytes");
}

/** Says where the data of an exchange comes from. */
function origin({ source, sources }) {
  if (!source) return "a fill";
  return `${label(source)} on ${several(source.tiles, "tile")}${sources > 1 ? `, and ${several(sources - 1, "other")}` : ""}`;
}

function describeStep(step, part, tiles) {
  const node = label(nodes[step.node]) + onIpu(step.ipu), taken = `${count(step[part])} estimated cycles`;
  if (step.kind === "wait") return `IPU ${step.ipu} waits for the others, as while the pipeline fills\n${taken}`;
  const work = step.moves
    ? `Moves ${step.moves.type} from ${origin(step.moves)}\nfor ${node}\n${count(step.moves.bytes)} bytes arrive`
    : `${node}\n${plain(step.kind)}`;
  return `${work}\n${taken} of ${part} on ${several(tiles, "tile")}`;
}

function showTimeline() {
  const bars = [];
  let now = 0;
  for (const step of report.timeline) {
    for (const part of ["sync", "exchange", "compute"].filter((each) => step[each])) {
      const tiles = part === "sync" ? target.tiles : Math.min(step.tiles, target.tiles);
      const colour = step.kind === "wait" ? "wait" : part, tip = () => describeStep(step, part, tiles);
      const from = now;
      now += step[part];
      bars.push({ from, to: now, low: 0, high: tiles / target.tiles, colour, exact: true, tip });
    }
  }
  const legend = Object.fromEntries(PARTS.map((part) => [part, part]));
  $("pace").hidden = !report.pipeline.length;
  chart("timeline-chart", bars, {
    end: now, top: 1, unit: "cycle", formatY: (share) => `${100 * share}%`,
    legend: report.pipeline.length ? { ...legend, wait: "waiting" } : legend,
  });
}

const AXES = { groups: "the groups", rows: "the rows", field: "the image", inputs: "each sum", outputs: "the outputs" };
const listed = (items) => new Intl.ListFormat("en-GB").format(items);

function describePlan({ plan: { serial, ...splits }, streams_weights: isSwapped }) {
  if (isSwapped) [splits.rows, splits.outputs] = [splits.outputs, splits.rows]; // as the model sees them
  const parts = Object.entries(splits)
    .filter(([, split]) => largest([split].flat()) > 1)
    .map(([axis, split], n) => `${AXES[axis]} into ${[split].flat().map(count).join("\u00d7")}${n ? "" : " parts"}`);
  return (parts.length ? `Cuts ${listed(parts)}` : "Runs on one tile") + (serial > 1 ? `, in ${serial} steps` : "");
}

/**
 * The exporter names each module in full ("a/a.b/a.b.c") or in part ("a/b/c"), then the call.
 * PyTorch's older one puts that path in the node's name ("/a/b/c").
 */
function modulesOf(node) {
  const paths = [];
  const scope = node.scope || (node.name.startsWith("/") ? node.name : "");
  for (const part of scope.split("/").filter(Boolean).slice(0, -1)) {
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
    name, members, op: several(members.length, "node"), ipu: [...new Set(members.map((row) => row.ipu))].sort(collate).join(", "),
    ...Object.fromEntries(["cycles", ...PARTS, "exchanged_bytes", "link_bytes"].map((key) => [key, sum(members, key)])),
  }));
}

function showNodes() {
  const all = nodes.map((node) => {
    const modules = modulesOf(node), module = modules.at(-1) ?? "";
    const searched = [node.name, node.op, module, node.line].join(" ").toLowerCase();
    return { ...node, plan: node.plan && describePlan(node), ipu: String(node.ipu), modules, module, searched };
  });
  const depth = largest(all.map((node) => node.modules.length));
  for (let n = 1; n <= depth; n++) $("group").append(make("option", { value: n }, `module, depth ${n}`));
  let most = 1;
  const bar = (_, row) => make("div", { className: "bar" },
    ...PARTS.map((part) => swatch(part, percent(row[part], most))));
  const setRows = table("nodes", [
    ...SOURCE, ...(depth ? [minor(path("Module", "module"))] : []),
    ...(all.some((node) => node.line) ? [minor(text("Line", "line"))] : []),
    number("Cycles", "cycles"), number("Share", "cycles", (n) => percent(n, nodeCycles)),
    ...[
      ...(manyIpus ? [text("IPU", "ipu")] : []), number("Tiles", "tiles"), prose("Plan", "plan"), number("Parts", "cycles", bar),
      number("Compute", "compute"), number("Exchange", "exchange"), number("Sync", "sync"),
      number("Exchanged", "exchanged_bytes", bytes), ...(sum(nodes, "link_bytes") ? [number("Over links", "link_bytes", bytes)] : []),
      text("Vertex", "vertex"),
    ].map(minor),
  ], [], "Cycles");

  function update() {
    const words = $("filter").value.toLowerCase().split(/\s+/), by = $("group").value;
    const found = all.filter((node) => words.every((word) => node.searched.includes(word)));
    const rows = by ? groupsOf(found, by) : found;
    most = largest(rows.map((row) => row.cycles));
    $("node-count").textContent = `${count(found.length)} of ${count(all.length)} nodes, ` +
      `${percent(sum(found, "cycles"), nodeCycles)} of ${manyIpus ? "all IPUs'" : "the"} cycles`;
    setRows(rows);
  }
  $("filter").oninput = $("group").onchange = update;
  addEventListener("pageshow", () => setTimeout(update)); // after Back, a browser may restore the controls
  update();
}

function showCopies() {
  const { copies, work } = report;
  $("copy-count").textContent = `${count(copies.count)} exchanges deliver ${bytes(work.exchanged_bytes)}, ` +
    "counting each tile that receives a copy. The largest:";
  table("largest-copies", [
    text("What", "type"), minor(path("From", "from")), minor(number("From tiles", "fromTiles")), path("For", "reader"),
    minor(number("To tiles", "tiles")), ...(manyIpus ? [minor(number("IPU", "ipu"))] : []), number("Bytes", "bytes"),
    minor(number("Cycles", "cycles")),
  ], copies.largest.map((copy) => ({
    ...copy, from: copy.source ? label(copy.source) : "a fill", fromTiles: copy.source?.tiles, reader: copy.name || copy.op,
  })), "Bytes");
}

function showHost() {
  const names = {
    inputs: "Inputs and loads from streams", outputs: "Outputs and stores to streams",
    to_host: "To host regions", to_device: "From host regions",
    remote_loads: "Loads from remote buffers", remote_stores: "Stores to remote buffers",
  };
  const rows = Object.entries(names).map(([key, name]) => ({ name, ...report.host_transfers[key] }));
  table("transfers", [
    text("Transfer", "name"), minor(number("Tensors", "tensors")), number("Copies", "copies"), number("Bytes", "bytes"),
  ], rows.filter((row) => row.copies));
  if (report.host_ops.length) {
    table("host-ops", [text("Node on the host", "name"), text("Op", "op"), text("Why", "reason")], report.host_ops);
  }
}

showSummary();
showIpus();
showMemory();
showLiveness();
showTimeline();
showNodes();
showCopies();
showHost();
