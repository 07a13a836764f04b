// The table of functions.

const functions = (() => {
  const MOST_ROWS = 300;
  let report = null;
  let sort = null; // a column's key; null for the agent's own order
  let isReversed = false;

  const usualSort = () => (report.functions[0]?.cpu_self_ns != null ? "cpu_self_ns" : "self_ns");

  function meter(share) {
    const made = element("span", { className: "meter" }, percentText(share));
    made.style.setProperty("--share", `${share * 100}%`);
    return made;
  }

  // A bar for each power of two; all rows share one axis.
  function histogram(buckets, powers) {
    const counts = new Map(buckets.map(([ns, count]) => [Math.log2(ns || 0.5), count]));
    const most = Math.max(...counts.values());
    const bars = powers.map((power) => {
      const count = counts.get(power) ?? 0;
      const range = `${durationText(Math.floor(2 ** power))} to ${durationText(2 ** (power + 1))}`;
      const made = element("i", {
        className: count ? "used" : "",
        title: `${range}: ${countText(count)} calls`,
      });
      made.style.height = `${Math.sqrt(count / most) * 100}%`;
      return made;
    });
    return element("span", { className: "histogram" }, bars);
  }

  function histogramColumn(rows) {
    const used = rows.flatMap((row) => row.histogram ?? []).map(([ns]) => Math.log2(ns || 0.5));
    if (!used.length) return null;
    const [low, high] = [Math.min(...used), Math.max(...used)];
    const powers = Array.from({ length: high - low + 1 }, (_, index) => low + index);
    return {
      title: `Calls up to ${durationText(2 ** (high + 1), 2)}`,
      hint: `Durations of whole calls, by powers of two from ${durationText(Math.floor(2 ** low), 2)}`,
      cell: (row) => row.histogram.length > 0 && histogram(row.histogram, powers),
    };
  }

  function sortable(column) {
    const choose = () => {
      isReversed = (sort ?? usualSort()) === column.key && !isReversed;
      sort = column.key;
      draw();
      update();
    };
    const decorate = (heading) => {
      heading.replaceChildren(
        element("button", { onclick: choose, ariaLabel: `Sort by ${column.title}` }, column.title),
      );
      if ((sort ?? usualSort()) === column.key)
        heading.ariaSort = (sort === "function") !== isReversed ? "ascending" : "descending";
    };
    return { ...column, decorate };
  }

  function columnsOf(rows) {
    const listed = report.functions.reduce((sum, row) => sum + row.cpu_self_ns, 0);
    const cpu =
      (report.truncated && report.totals.cpu_ns + report.totals.agent_cpu_ns) || listed || 1;
    const figure = (title, key, text, hint) => ({
      title,
      key,
      hint,
      cell: (row) => (labelMeanings.has(row.function) && !key.startsWith("cpu") ? "" : text(row[key])),
    });
    // A call that ends within one tick of the trace's clock is timed as 0.
    const callText = (ns) =>
      ns === 0 && report.resolution_ns > 1
        ? `<${durationText(report.resolution_ns)}`
        : durationText(ns);
    const unknown = "a dash where calls cut by a window's edge could change it";
    const figures = [
      figure(
        "Own CPU",
        "cpu_self_ns",
        (ns) => meter(ns / cpu),
        "In the function itself, from stack samples",
      ),
      figure("With callees", "cpu_total_ns", (ns) => percentText(ns / cpu), "From stack samples"),
      figure("Calls", "calls", countText, "Entries that Intel PT saw"),
      figure("Cut", "cut_calls", countText, "Calls whose entry or exit was not seen"),
      figure("Self", "self_ns", durationText, "Traced time in its own code"),
      figure("Total", "total_ns", durationText, "Traced time with its callees"),
      figure("p50", "p50_ns", callText, `The median call; ${unknown}`),
      figure("p99", "p99_ns", callText, `The 99th percentile; ${unknown}`),
      figure("Max", "max_ns", callText, "The longest whole call"),
    ].filter(({ key }) => report.functions.some((row) => row[key] != null));
    const watch = ({ function: name }) =>
      !isLabel(name) &&
      element(
        "button",
        { onclick: () => watches.propose(name), ariaLabel: `Watch ${name}` },
        "Watch this",
      );
    return [
      sortable({
        title: "Function",
        key: "function",
        className: "name",
        cell: (row) => titled(row.function, labelMeanings.get(row.function)),
      }),
      { title: "Module", className: "module", cell: (row) => titled(row.module) },
      ...figures.map(sortable),
      histogramColumn(rows),
      !isOffline && { title: "", cell: watch },
    ].filter(Boolean);
  }

  function compare(a, b) {
    if (a[sort] == null || b[sort] == null) return (a[sort] == null) - (b[sort] == null);
    const order = sort === "function" ? a.function.localeCompare(b.function) : b[sort] - a[sort];
    return isReversed ? -order : order;
  }

  function draw() {
    if (!report) return;
    const isSearching = $("search").value.trim() !== "";
    const matching = report.functions.filter((row) => !isSearching || searchMatches(row.function));
    const rows = (sort ? matching.sort(compare) : matching).slice(0, MOST_ROWS);
    $("functions-summary").textContent =
      `${report.truncated ? "At least " : ""}${plural(matching.length, "function")}` +
      (rows.length < matching.length ? ` · the first ${MOST_ROWS} are shown` : "");
    const nothing = isSearching
      ? "No function matches the search."
      : "No function ran in this span: the program was idle.";
    replaceContent(
      $("functions-table"),
      rows.length ? table(columnsOf(rows), rows) : emptyNote(nothing),
    );
  }

  async function load() {
    report = await source.functions(sort === "function" ? null : sort?.replace(/_ns$/, ""));
    draw();
  }

  return { load, draw };
})();
