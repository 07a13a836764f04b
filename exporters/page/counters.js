// Counters per process and thread, and the top-down breakdown.

const counters = (() => {
  const MOST_ROWS = 200;
  const CATEGORIES = {
    retiring: { hue: 130, parts: ["light_operations", "heavy_operations"] },
    bad_speculation: { hue: 5, parts: ["branch_mispredicts", "machine_clears"] },
    frontend_bound: { hue: 45, parts: ["fetch_latency", "fetch_bandwidth"] },
    backend_bound: { hue: 215, parts: ["memory_bound", "core_bound"] },
  };

  function valueText(name, value) {
    if (name.endsWith("-clock")) return durationText(value);
    return value == null || Number.isInteger(value) ? countText(value) : value.toFixed(2);
  }

  function segment(name, share, hue) {
    const text = `${percentText(share)} ${name.replace("_", " ")}`;
    const made = element("span", { title: text }, text);
    Object.assign(made.style, { width: `${share * 100}%`, background: hueColour(hue) });
    return made;
  }

  function stacked(shares, namesOf) {
    const segments = Object.entries(CATEGORIES).flatMap(([category, { hue, parts }]) =>
      namesOf(category, parts).map((name) => segment(name, shares[name], hue)),
    );
    return element("div", { className: "stacked" }, segments);
  }

  const firstLevel = ({ level1 }) => stacked(level1, (category) => [category]);
  const secondLevel = ({ level2 }) => level2 && stacked(level2, (_, parts) => parts);

  const topDownOf = (process) =>
    process.topdown.flatMap((core) => [
      element(
        "div",
        { className: "faint" },
        `${process.name} (pid ${process.pid}) on ${core.pmu}: ${countText(core.slots)} pipeline slots`,
      ),
      firstLevel(core),
      secondLevel(core),
    ]);

  function counterTable(title, id, rows) {
    const hasTopDown = rows.some((row) => row.topdown?.length);
    const isInTopDown = (name) => hasTopDown && /\/(slots\/|topdown-)/.test(name);
    const names = [...new Set(rows.flatMap((row) => Object.keys(row.counters)))].filter(
      (name) => !isInTopDown(name),
    );
    const clock = (row) => row.counters["task-clock"] ?? 0;
    const columns = [
      { title, className: "left", cell: (row) => `${row.name}${row.ended ? " (ended)" : ""}` },
      { title: id.toUpperCase(), cell: (row) => row[id] },
      ...names.map((name) => ({
        title: name,
        className: "counter",
        cell: (row) => valueText(name, row.counters[name]),
      })),
      hasTopDown && {
        title: "top-down",
        cell: (row) => row.topdown?.map(firstLevel),
      },
    ];
    return table(
      columns.filter(Boolean),
      [...rows].sort((a, b) => clock(b) - clock(a)).slice(0, MOST_ROWS),
    );
  }

  // Many counters are missing for one reason, which is given once.
  function unavailableTable(unavailable) {
    const groups = new Map();
    for (const { name, cause, remedy } of unavailable) {
      const key = cause.replace(name, "");
      if (!groups.has(key)) groups.set(key, { names: new Set(), cause, remedy });
      groups.get(key).names.add(name);
    }
    const column = (title, cell) => ({ title, className: "prose", cell });
    const columns = [
      column("Counters", (row) => [...row.names].join(", ")),
      column("Cause", (row) => row.cause),
      column("Remedy", (row) => row.remedy),
    ];
    return table(columns, [...groups.values()]);
  }

  async function load() {
    const { threads = [], processes = [], unavailable = [] } = await source.counters();
    const part = (title, ...content) => [element("h2", {}, title), ...content];
    const topDown = processes.flatMap(topDownOf);
    replaceContent(
      $("counters-body"),
      !threads.length && emptyNote("No counters were recorded."),
      topDown.length > 0 && part("Top-down", ...topDown),
      processes.length > 0 && part("Processes", counterTable("Process", "pid", processes)),
      threads.length > 0 && part("Threads", counterTable("Thread", "tid", threads)),
      unavailable.length > 0 && part("Unavailable", unavailableTable(unavailable)),
    );
  }

  return { load };
})();
