// A trace as lanes for the timeline: each is a row of bars that are in order and don't overlap.

// `order` is a call's place in its thread, which times alone can't tell: many calls take 0 ns.
function bar(kind, name, start, end, sample, order) {
  return { kind, name, start, end, sample, order };
}

const captureName = (capture) => capture.function ?? capture.label ?? capture.kind;

function callLanes(calls) {
  const byDepth = new Map();
  calls.forEach((call, order) => {
    if (!byDepth.has(call.depth)) byDepth.set(call.depth, []);
    byDepth
      .get(call.depth)
      .push(bar("call", call.function, call.time_ns, call.time_ns + call.duration_ns, call, order));
  });
  return [...byDepth].sort(([a], [b]) => a - b).map(([, bars]) => bars);
}

// Without times, each call is as wide as the calls inside it are many.
function inOrder(calls) {
  const open = [];
  return calls.map((call, index) => {
    while (open.length && open.at(-1).depth >= call.depth) open.pop();
    open.push({ ...call, time_ns: index, duration_ns: 0 });
    for (const caller of open) caller.duration_ns++;
    return open.at(-1);
  });
}

// Samples that follow each other and share a frame make one bar. A watch's further samples have no
// weight: they are as wide as they are far apart.
function sampleLanes(samples, period) {
  const lanes = [];
  let last = null;
  samples.forEach((sample, index) => {
    const start = sample.time_ns;
    const next = samples[index + 1]?.time_ns ?? Infinity;
    let shared = last?.end === start;
    const weight = sample.cpu_ns || (shared ? start - last.start : 1000);
    const end = next <= start + 1.5 * (sample.cpu_ns || period) ? next : start + weight;
    sample.stack.forEach((name, depth) => {
      const lane = (lanes[depth] ??= []);
      shared &&= last.stack[depth] === name;
      if (shared) lane.at(-1).end = end;
      else lane.push(bar("sampled", name, start, end));
    });
    last = { start, end, stack: sample.stack };
  });
  return lanes;
}

// A stack that was read while the thread was blocked holds for the whole wait.
function overWaits(samples, waits) {
  let reached = -Infinity;
  return samples.map((sample) => {
    const holds = (wait) =>
      wait.time_ns <= sample.time_ns && sample.time_ns < wait.time_ns + wait.duration_ns;
    const wait = !sample.cpu_ns && waits.find(holds);
    reached = wait ? Math.max(wait.time_ns, reached) : sample.time_ns;
    return wait
      ? { ...sample, time_ns: reached, cpu_ns: wait.time_ns + wait.duration_ns - reached }
      : sample;
  });
}

function threadLanes(thread, { trigger, sample_period_ns }, isUntimed) {
  const timed = (list = []) => list.filter((item) => item.time_ns != null);
  const spans = (list, kind, nameOf) =>
    timed(list).map((span) =>
      bar(kind, nameOf(span), span.time_ns, span.time_ns + span.duration_ns),
    );
  const calls = thread.samples.filter((sample) => sample.kind === "call");
  if (isUntimed) return [{ title: "calls, in order", lanes: callLanes(inOrder(calls)) }];
  const samples = timed(thread.samples).filter((sample) => sample.kind === "stack");
  const triggers = trigger?.tid === thread.tid && trigger.kind === "span" ? [trigger] : [];
  return [
    { title: "captured", lanes: [spans(triggers, "call", captureName)] },
    { title: "off CPU", lanes: [spans(thread.off_cpu, "off", (span) => span.state)] },
    { title: "gaps", lanes: [spans(thread.gaps, "gap", (gap) => gap.reason.replace("_", " "))] },
    { title: "calls", lanes: callLanes(timed(calls)) },
    {
      title: "stack samples",
      lanes: sampleLanes(overWaits(samples, timed(thread.off_cpu)), sample_period_ns),
    },
  ];
}

// Rows from top to bottom: { thread, bars: [] } as a heading, then { thread, title, bars }.
function rowsOf(trace) {
  const kinds = (kind) =>
    trace.threads.flatMap((thread) => thread.samples.filter((s) => s.kind === kind));
  const calls = kinds("call");
  const isUntimed = calls.length > 0 && calls.every((call) => call.time_ns == null);
  const busiestFirst = [...trace.threads].sort((a, b) => b.samples.length - a.samples.length);
  const rows = busiestFirst.flatMap((thread) => {
    const own = threadLanes(thread, trace, isUntimed).flatMap(({ title, lanes }) =>
      lanes
        .filter((bars) => bars.length)
        .map((bars, depth) => ({ thread, title: depth ? "" : title, bars })),
    );
    return own.length ? [{ thread, isHeading: true, bars: [] }, ...own] : [];
  });
  return { rows, isUntimed, callCount: calls.length, sampleCount: kinds("stack").length };
}

// The index of the first bar that ends at or after `time`.
function barAfter(bars, time, low = 0) {
  for (let high = bars.length; low < high;) {
    const middle = (low + high) >> 1;
    if (bars[middle].end < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

// The stretches of time that hold calls, in order. They are often tiny beside the whole.
function windowsOf(rows) {
  const calls = rows.flatMap((row) => (row.bars[0]?.kind === "call" ? row.bars : []));
  const windows = [];
  for (const { start, end } of calls.sort((a, b) => a.start - b.start)) {
    const last = windows.at(-1);
    if (last && start - last.end <= Math.max(last.end - last.start, 20000)) {
      last.end = Math.max(last.end, end);
      last.count++;
    } else windows.push({ start, end, count: 1 });
  }
  return windows;
}
