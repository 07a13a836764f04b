// The timeline. A frame costs as much as it has pixels, however many calls there are.

const timeline = (() => {
  const ROW = 18;
  const AXIS = 24;
  const GUTTER = 112;
  const HAIRLINE = 6;
  const GAP_MEANINGS = {
    untraced: "Between windows: Intel PT records only what the CPU budget can decode",
    older: "Before the newest windows; choose a span to load more",
  };
  const canvas = $("timeline-canvas");
  const scroller = $("timeline-scroll");
  const pen = canvas.getContext("2d");
  let data = null;
  let path = "trace";
  let whole = { start: 0, end: 1 };
  let view = whole;
  let windows = [];
  let windowIndex = 0;
  let samplePeriod = 0;
  let drag = null;
  let isScheduled = false;
  let loadCount = 0;

  const plotWidth = () => Math.max(scroller.clientWidth - GUTTER, 1);
  const timeAt = (x) => view.start + ((x - GUTTER) / plotWidth()) * (view.end - view.start);
  const lengthText = (length, digits) =>
    data.isUntimed ? `${Math.round(length)} calls` : durationText(length, digits);

  function palette() {
    const style = getComputedStyle(canvas);
    const of = (name) => style.getPropertyValue(`--${name}`).trim();
    const known = { call: new Map(), sampled: new Map(), gap: new Map(), off: new Map() };
    const choose = ({ kind, name }) => {
      if (kind === "gap" || kind === "off" || isLabel(name)) return of("neutral");
      if (searchMatches(name)) return of("match");
      return `hsl(${(kind === "call" ? tracedHue : sampledHue)(name)} ${of("saturation")} ${of("lightness")})`;
    };
    const colourOf = (item) => {
      if (!known[item.kind].has(item.name)) known[item.kind].set(item.name, choose(item));
      return known[item.kind].get(item.name);
    };
    return {
      colourOf,
      ...Object.fromEntries(
        ["ink", "faint", "line", "panel", "paper", "mono"].map((name) => [name, of(name)]),
      ),
    };
  }

  function write(text, x, y, room, colour) {
    const letters = Math.floor(room / 6.7);
    if (letters < 3) return;
    pen.fillStyle = colour;
    pen.fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, x, y + 13);
  }

  function drawBar(item, left, size, y, colours) {
    pen.fillStyle = colours.colourOf(item);
    pen.fillRect(GUTTER + left, y, size > 3 ? size - 1 : size, ROW - 1);
    const cut = item.sample?.cut;
    const before = cut && cut !== "end" ? "‹ " : "";
    const after = cut && cut !== "start" ? " ›" : "";
    if (size > 26) write(before + item.name + after, GUTTER + left + 3, y, size - 6, colours.ink);
  }

  // Samples of one function that are only a hairline apart make one bar, with room for its name.
  function drawBars(bars, y, colours) {
    const width = plotWidth();
    const scale = width / (view.end - view.start);
    const xOf = (time) => Math.min(Math.max((time - view.start) * scale, 0), width);
    const isShown = (index) => index < bars.length && bars[index].start <= view.end;
    for (let i = barAfter(bars, view.start); isShown(i); ) {
      const item = bars[i];
      const left = xOf(item.start);
      let right = left;
      do {
        right = Math.max(xOf(bars[i].end), xOf(bars[i].start) + 1, right);
        i = barAfter(bars, view.start + right / scale, i + 1); // past this pixel
      } while (
        item.kind === "sampled" &&
        isShown(i) &&
        bars[i].name === item.name &&
        xOf(bars[i].start) - right < HAIRLINE
      );
      drawBar(item, left, right - left, y, colours);
    }
  }

  function drawRow(row, y, colours) {
    if (row.isHeading) {
      pen.fillStyle = colours.panel;
      pen.fillRect(0, y, scroller.clientWidth, ROW - 1);
      const { name, tid, pid } = row.thread;
      write(
        `${name || "thread"}  tid ${tid}  pid ${pid}`,
        16,
        y,
        scroller.clientWidth,
        colours.ink,
      );
    } else {
      write(row.title, 16, y, GUTTER - 10, colours.faint);
      // A sample says little about a view that is shorter than the time between samples.
      pen.globalAlpha =
        row.bars[0].kind === "sampled" && view.end - view.start < samplePeriod ? 0.35 : 1;
      drawBars(row.bars, y, colours);
      pen.globalAlpha = 1;
    }
  }

  // Ticks are at round times. The first has its own, and the others count from it.
  function drawAxis(colours) {
    const length = view.end - view.start;
    const rough = Math.max((length * 110) / plotWidth(), 1);
    const step = [1, 2, 5, 10]
      .map((n) => n * 10 ** Math.floor(Math.log10(rough)))
      .find((n) => n >= rough);
    pen.fillStyle = colours.paper;
    pen.fillRect(0, 0, scroller.clientWidth, AXIS);
    const first = Math.ceil(view.start / step) * step || 0;
    for (let offset = 0; first + offset < view.end; offset += step) {
      const x = Math.round(GUTTER + ((first + offset - view.start) / length) * plotWidth());
      pen.fillStyle = colours.line;
      pen.fillRect(x, 4, 1, AXIS - 6);
      if (offset) write(`${first ? "+" : ""}${lengthText(offset)}`, x + 4, 3, 100, colours.faint);
      else write(lengthText(first, 14), x + 4, 3, 108, colours.ink);
    }
  }

  function paint() {
    isScheduled = false;
    const { clientWidth: width, clientHeight: height } = scroller;
    if (!data || !width) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    $("timeline-height").style.height =
      `${Math.max(AXIS + (data.rows.length + 1) * ROW - height, 0)}px`;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const colours = palette();
    pen.font = `11px ${colours.mono}`;
    const first = Math.floor(scroller.scrollTop / ROW);
    data.rows
      .slice(first, first + Math.ceil(height / ROW))
      .forEach((row, index) =>
        drawRow(row, AXIS + (first + index) * ROW - scroller.scrollTop, colours),
      );
    if (data.rows.length) drawAxis(colours);
    else
      write(
        "Nothing was recorded in this span: the program was idle.",
        16,
        30,
        width,
        colours.faint,
      );
    canvas.dataset.span = view.end - view.start;
  }

  function draw() {
    if (!isScheduled) requestAnimationFrame(paint);
    isScheduled = true;
  }

  function show(start, end) {
    const limit = (whole.end - whole.start) * 1.04 + 20;
    const length = Math.min(Math.max(end - start, 10), limit);
    const earliest = (whole.start + whole.end - limit) / 2;
    start = Math.min(Math.max(start, earliest), earliest + limit - length);
    view = { start, end: start + length };
    hideTip();
    draw();
  }

  const frame = ({ start, end }) => show(start - (end - start) * 0.02, end + (end - start) * 0.02);
  const move = (share) =>
    show(...[view.start, view.end].map((time) => time + share * (view.end - view.start)));

  function zoom(factor, pivot = (view.start + view.end) / 2) {
    if (factor > 1 || view.end - view.start > 10)
      show(pivot + (view.start - pivot) * factor, pivot + (view.end - pivot) * factor);
  }

  function stepWindow(step) {
    if (!windows.length) return;
    windowIndex = (windowIndex + step + windows.length) % windows.length;
    frame(windows[windowIndex]);
  }

  function barAt({ offsetX, offsetY }) {
    const bars = data?.rows[Math.floor((offsetY - AXIS + scroller.scrollTop) / ROW)]?.bars;
    if (!bars || offsetX < GUTTER || offsetY < AXIS) return undefined;
    const exact = bars[barAfter(bars, timeAt(offsetX))];
    const near =
      exact?.start <= timeAt(offsetX) ? exact : bars[barAfter(bars, timeAt(offsetX - 2))];
    return near?.start <= timeAt(offsetX + 2) ? near : undefined;
  }

  function describe(item, { x, y }) {
    const length = lengthText(item.end - item.start);
    const { cut, anchored, module } = item.sample ?? {};
    const what = {
      call: cut
        ? `At least ${length}: the call's ${cut === "both" ? "start and end were" : `${cut} was`} not recorded`
        : `A call of ${length}`,
      sampled: `On the stack in samples over about ${length}; not a call`,
      gap: `${length} without a trace`,
      off: `${length} off the CPU`,
    }[item.kind];
    showTip(
      x,
      y,
      item.name,
      module,
      what,
      `At ${lengthText(item.start, 10)}`,
      item.kind === "gap" && GAP_MEANINGS[item.name],
      anchored === false && "Its outer callers are unknown",
    );
  }

  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (event.shiftKey) scroller.scrollTop += event.deltaY || event.deltaX;
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) move(event.deltaX / plotWidth());
      else zoom(Math.exp(event.deltaY / 300), timeAt(event.offsetX));
    },
    { passive: false },
  );
  canvas.onpointerdown = (event) => {
    drag = event;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = hideTip;
  canvas.onpointermove = (event) => {
    if (drag) {
      scroller.scrollTop += drag.y - event.y;
      move((drag.x - event.x) / plotWidth());
      drag = event;
    } else if (barAt(event)) describe(barAt(event), event);
    else hideTip();
  };
  canvas.ondblclick = (event) => barAt(event) && frame(barAt(event));
  scroller.onscroll = draw;

  const keys = {
    w: () => zoom(0.6),
    s: () => zoom(1 / 0.6),
    a: () => move(-0.2),
    d: () => move(0.2),
    n: () => stepWindow(1),
    b: () => stepWindow(-1),
    arrowleft: () => move(-0.2),
    arrowright: () => move(0.2),
    arrowup: () => (scroller.scrollTop -= 3 * ROW),
    arrowdown: () => (scroller.scrollTop += 3 * ROW),
    escape: () => frame(whole),
  };

  function onKey(key) {
    keys[key.toLowerCase()]?.();
    return key.toLowerCase() in keys;
  }

  function summary({ trigger, truncated }) {
    return [
      trigger && `Capture of ${captureName(trigger)}, ${durationText(trigger.duration_ns)}`,
      data.callCount ? plural(data.callCount, "call") : "No calls are traced",
      windows.length > 1 && !trigger && `${countText(windows.length)} windows`,
      plural(data.sampleCount, "stack sample"),
      truncated && (data.callCount ? "only the longest calls" : "only the newest"),
      data.isUntimed && "the trace has no times",
    ]
      .filter(Boolean)
      .join(" · ");
  }

  const asked = () => [
    path,
    path === "trace" ? { limit: $("timeline-limit").value, ...chosenSpan() } : {},
  ];

  // Only when asked: a picture that moves can't be studied, and traces cost the agent the most.
  async function load(isUpdate) {
    if (data && isUpdate) return;
    $("timeline-summary").textContent = "Loading…";
    const number = ++loadCount;
    const trace = await source
      .trace(...asked())
      .finally(() => number === loadCount && ($("timeline-summary").textContent = ""));
    if (number !== loadCount) return;
    data = rowsOf(trace);
    samplePeriod = trace.trigger ? 0 : trace.sample_period_ns; // a watch samples faster
    windows = windowsOf(data.rows);
    $("timeline-windows").hidden = windows.length < 2;
    const filled = data.rows.filter((row) => row.bars.length);
    whole = {
      start: filled.reduce(
        (start, row) => Math.min(start, row.bars[0].start),
        filled[0]?.bars[0].start ?? 0,
      ),
      end: filled.reduce(
        (end, row) => Math.max(end, row.bars.at(-1).end),
        filled[0]?.bars[0].end ?? 1,
      ),
    };
    windowIndex = windows.reduce(
      (best, { count }, index) => (count >= windows[best].count ? index : best),
      0,
    );
    const { time_ns: start, duration_ns: length } = trace.trigger ?? {};
    frame(length ? { start, end: start + length } : (windows[windowIndex] ?? whole));
    $("timeline-summary").textContent = summary(trace);
  }

  function open(newPath) {
    path = newPath;
    data = null;
    loadCount++; // what is still on its way is no longer wanted
    showView("timeline");
  }

  $("timeline-fit").onclick = () => frame(whole);
  $("timeline-load").onclick = $("timeline-limit").onchange = () => open("trace");

  return { load, draw, onKey, open, asked };
})();
