// The charts, which zoom and show tips.

function showTip(text, { clientX, clientY }) {
  const tip = Object.assign($("tip"), { hidden: !text, textContent: text });
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = clientY + 16 + tip.offsetHeight <= clientHeight;
  tip.style.left = `${Math.max(Math.min(clientX + 12, clientWidth - tip.offsetWidth), 0)}px`;
  tip.style.top = `${fitsBelow ? clientY + 16 : Math.max(clientY - 8 - tip.offsetHeight, 0)}px`;
}

const hideTip = () => ($("tip").hidden = true);
addEventListener("scroll", hideTip);
addEventListener("pointerdown", hideTip);

/**
 * Draws a bar chart. A bar is {from, to, low, high, colour, tip()}, and later colours of the legend
 * lie on top. `limit` is a dashed line,
 * `parts` cuts the chart into named stretches, and `lanes` names rows that are one unit high.
 */
function chart(id, bars, { end, top, unit, formatY, legend, limit, parts = [], lanes }) {
  const canvas = make("canvas", { role: "img" });
  const keys = Object.entries(legend).flatMap(([colour, text]) => [swatch(colour), text]);
  const reset = make("button", { className: "reset", hidden: true, onclick: () => zoom(whole) }, "Reset zoom");
  $(id).append(canvas, make("div", { className: "legend" }, reset, ...keys));
  const left = 58, above = 8, below = 20, whole = [0, Math.max(end, 1)];
  let view = whole, dragFrom = null;
  const width = () => canvas.width / devicePixelRatio - left;
  const toX = (at) => left + (width() * (at - view[0])) / (view[1] - view[0]);
  const toAt = (event) => {
    const share = (event.clientX - canvas.getBoundingClientRect().left - left) / width();
    return view[0] + Math.min(Math.max(share, 0), 1) * (view[1] - view[0]);
  };
  const toValue = (event) => top * (1 - (event.offsetY - above) / (canvas.clientHeight - above - below));

  function draw(dragTo) {
    const height = canvas.clientHeight, pen = canvas.getContext("2d"), ratio = devicePixelRatio;
    const style = getComputedStyle(canvas), paint = (name) => style.getPropertyValue(`--${name}`);
    const toY = (value) => above + (height - above - below) * (1 - value / (top || 1));
    Object.assign(canvas, { width: canvas.clientWidth * ratio, height: height * ratio });
    pen.scale(ratio, ratio);
    pen.font = "11px system-ui, sans-serif";
    const rows = lanes?.map((name, n) => [name, top - n - 0.5]) ??
      [0, 0.25, 0.5, 0.75, 1].map((share) => [formatY(share * top), share * top]);
    pen.textAlign = "right";
    for (const [name, value] of rows) {
      pen.fillStyle = paint("rule");
      pen.fillRect(left, Math.round(toY(value)), width(), 1);
      pen.fillStyle = paint("faint");
      pen.fillText(name, left - 6, toY(value) + 4);
    }
    const isNarrow = width() < 400, isWide = view[1] - view[0] > view[1] / 100;
    for (const share of isNarrow ? (isWide ? [0, 0.5, 1] : [0, 1]) : [0, 0.25, 0.5, 0.75, 1]) {
      const at = Math.round(view[0] + share * (view[1] - view[0]));
      const shown = isNarrow && isWide && at > 1e5 ? compact(at) : count(at);
      pen.textAlign = share === 0 ? "left" : share === 1 ? "right" : "center";
      pen.fillText(share ? shown : `${unit} ${shown}`, toX(at), height - 5);
    }
    canvas.ariaLabel = `Chart from ${unit} ${count(view[0])} to ${count(view[1])}`;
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
    pen.textAlign = "left";
    for (const { name, from, to } of parts) {
      if (from) pen.fillRect(toX(from), 0, 1, height);
      if (toX(to) - toX(from) > 40) pen.fillText(name, toX(from) + 4, above + 12);
    }
    if (dragFrom !== null && dragTo !== undefined) {
      pen.globalAlpha = 0.2;
      pen.fillRect(toX(dragFrom), 0, toX(dragTo) - toX(dragFrom), height);
    }
  }

  function zoom(wanted) {
    view = wanted;
    reset.hidden = view === whole;
    draw();
  }

  function point(event) {
    const at = toAt(event), value = toValue(event);
    const isUnder = (bar) => bar.from <= at && at < bar.to && (!lanes || (bar.low <= value && value <= bar.high));
    showTip(bars.findLast(isUnder)?.tip() ?? "", event);
  }

  canvas.onpointerdown = (event) => {
    dragFrom = toAt(event);
    canvas.setPointerCapture(event.pointerId); // so that the drag may leave the chart
    event.preventDefault();
  };
  canvas.onpointerup = (event) => {
    const at = toAt(event), from = dragFrom ?? at;
    dragFrom = null;
    const isDrag = Math.abs(toX(at) - toX(from)) > 4;
    zoom(isDrag ? [Math.floor(Math.min(at, from)), Math.ceil(Math.max(at, from))] : view);
    point(event);
  };
  canvas.ondblclick = () => zoom(whole);
  canvas.onpointerleave = (event) => {
    dragFrom = null;
    if (event.pointerType !== "touch") hideTip(); // a finger leaves as soon as it is lifted
    draw();
  };
  canvas.onpointermove = (event) => {
    if (dragFrom !== null) draw(toAt(event));
    point(event);
  };
  new ResizeObserver(() => draw()).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());
  draw();
}
