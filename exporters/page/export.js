// Downloads, and the hand-over to Perfetto.

const PERFETTO = "https://ui.perfetto.dev";

const MOST_NESTED = 255; // what older versions of Perfetto take

// Bars as the events that begin and end them, from rows that lie one below the other.
function edgesOf(rows) {
  const nested = rows.flatMap(({ bars }, depth) => bars.map((bar) => ({ ...bar, depth })));
  nested.sort((a, b) => a.order - b.order || a.start - b.start || a.depth - b.depth);
  const [edges, open] = [[], []];
  const close = ({ name, end } = open.pop()) => edges.push({ isEnd: true, name, time: end });
  for (const bar of nested) {
    while (open.length && (open.at(-1).depth >= bar.depth || open.at(-1).end < bar.start)) close();
    if (open.length === MOST_NESTED) continue;
    open.push(bar);
    edges.push({ isEnd: false, name: bar.name, time: bar.start });
  }
  while (open.length) close();
  return edges;
}

// A report has no agent to ask, so it converts the bars that it shows. As in the agent's own file,
// a thread's track has its calls or else its samples, and the rest are async events.
function reportAsChromeJson() {
  const trace = embedded("json");
  const { rows } = rowsOf(trace);
  const traceEvents = trace.threads.flatMap((thread) => {
    const ids = { pid: thread.pid || 1, tid: thread.tid || 1 };
    const own = rows.filter((row) => row.thread === thread);
    const rowsWith = (kind) => own.filter((row) => row.bars[0]?.kind === kind);
    const main = rowsWith("call").length ? "call" : "sampled";
    const marks = { call: "", sampled: " (sampled)", gap: " (gap)", off: " (off CPU)" };
    const slices = Object.entries(marks).flatMap(([kind, mark]) =>
      edgesOf(rowsWith(kind)).map(({ isEnd, name, time }) => ({
        ph: (kind === main ? "BE" : "be")[Number(isEnd)],
        ...ids,
        ts: time / 1000,
        name: name + mark,
        ...(kind !== main && { cat: kind, id: `${ids.tid}${kind}` }),
      })),
    );
    const values = (thread.counters ?? []).map(({ name, time_ns, value }) => {
      return { ph: "C", ...ids, ts: time_ns / 1000, id: ids.tid, name, args: { value } };
    });
    const named = (kind, name) => ({ ph: "M", ...ids, name: `${kind}_name`, args: { name } });
    return [named("process", trace.program), named("thread", thread.name), ...slices, ...values];
  });
  return new Blob([JSON.stringify({ traceEvents, displayTimeUnit: "ns" })]);
}

async function traceAs(format) {
  const [path, parameters] = timeline.asked();
  return (await request(path, { ...parameters, format })).blob();
}

const spanAs = async (path, format) => (await request(path, { format, ...chosenSpan() })).blob();
const embeddedAs = (name) => new Blob([$(`data-${name}`).textContent]);

const downloads = isOffline
  ? [
      ["Timeline for Perfetto or speedscope", ".perfetto.json", reportAsChromeJson],
      ["Trace as JSON", ".json", () => embeddedAs("json")],
      ["Functions as JSON", ".functions.json", () => embeddedAs("functions")],
    ]
  : [
      ["This page as an offline report", ".html", () => spanAs("profile", "html")],
      ["CPU profile for pprof", ".pb.gz", () => spanAs("profile", "pprof")],
      ["Flame graph as SVG", ".svg", () => spanAs("profile", "svg")],
      ["Folded stacks", ".folded", () => spanAs("profile", "folded")],
      ["Timeline for Perfetto", ".pftrace", () => traceAs("pftrace")],
      ["Timeline as Chrome JSON", ".perfetto.json", () => traceAs("perfetto")],
      ["Trace as JSON", ".json", () => traceAs("json")],
      ["Functions as JSON", ".functions.json", () => spanAs("functions", "json")],
    ];

async function download(ending, make) {
  $("download").open = false;
  const href = URL.createObjectURL(await make());
  element("a", { href, download: `ptagent${ending}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Perfetto answers PING with PONG once it has loaded.
function perfettoIsReady(viewer) {
  return new Promise((resolve, reject) => {
    let tries = 0;
    const timer = setInterval(() => {
      if (!viewer.closed && ++tries < 600) return viewer.postMessage("PING", PERFETTO);
      clearInterval(timer);
      reject(
        new Refusal(0, "Perfetto didn't answer", "download the timeline, and open the file there"),
      );
    }, 100);
    addEventListener("message", function listen({ source: sender, data }) {
      if (sender !== viewer || data !== "PONG") return;
      removeEventListener("message", listen);
      clearInterval(timer);
      resolve();
    });
  });
}

async function openInPerfetto() {
  const viewer = open(PERFETTO);
  if (!viewer)
    throw new Refusal(0, "The browser blocked the new tab", "allow pop-ups for this page");
  const [file] = await Promise.all([
    isOffline ? reportAsChromeJson() : traceAs("pftrace"),
    perfettoIsReady(viewer),
  ]);
  viewer.postMessage(
    { perfetto: { buffer: await file.arrayBuffer(), title: document.title } },
    PERFETTO,
  );
}

$("download").lastElementChild.append(
  ...downloads.map(([label, ending, make]) =>
    element("button", { onclick: () => attempt(() => download(ending, make)) }, label),
  ),
);
$("perfetto").onclick = () => attempt(openInPerfetto);
addEventListener(
  "click",
  ({ target }) => $("download").contains(target) || ($("download").open = false),
);
