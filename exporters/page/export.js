// Downloads, and the hand-over to Perfetto.

const PERFETTO = "https://ui.perfetto.dev";

// A report has no agent to ask, so it converts the bars that it shows.
function reportAsChromeJson() {
  const traceEvents = rowsOf(embedded("json")).rows.flatMap(({ thread, isHeading, bars }) => {
    const ids = { pid: thread.pid || 1, tid: thread.tid || 1 };
    if (isHeading) return { ph: "M", name: "thread_name", ...ids, args: { name: thread.name } };
    const kind = thread.samples.some((sample) => sample.kind === "call") ? "call" : "sampled";
    if (bars[0].kind !== kind) return [];
    const mark = kind === "call" ? "" : " (sampled)";
    return bars.map(({ name, start, end }) => ({
      ph: "X",
      name: name + mark,
      ...ids,
      ts: start / 1000,
      dur: (end - start) / 1000,
    }));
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
      if (!viewer.closed && ++tries < 300) return viewer.postMessage("PING", PERFETTO);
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
