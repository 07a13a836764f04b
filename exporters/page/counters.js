// Counters per thread, and the top-down breakdown.

const counters = (() => {
  const MOST_ROWS = 200;

  function valueText(name, value) {
    if (name.endsWith("-clock")) return durationText(value);
    return value == null || Number.isInteger(value) ? countText(value) : value.toFixed(2);
  }

  function threadTable(threads) {
    const names = [...new Set(threads.flatMap((thread) => Object.keys(thread.counters)))];
    const clock = (thread) => thread.counters["task-clock"] ?? 0;
    const columns = [
      { title: "Thread", className: "left", cell: (thread) => thread.name },
      { title: "TID", cell: (thread) => thread.tid },
      ...names.map((name) => ({ title: name, cell: (thread) => valueText(name, thread.counters[name]) })),
    ];
    return table(columns, [...threads].sort((a, b) => clock(b) - clock(a)).slice(0, MOST_ROWS));
  }

  async function load() {
    const { threads = [] } = await source.counters();
    replaceContent($("counters-body"), threads.length ? threadTable(threads) : emptyNote("No counters were recorded."));
  }

  return { load };
})();
