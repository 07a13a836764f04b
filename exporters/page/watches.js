// Watches, and the slow calls that they caught.

const watches = (() => {
  const time = (title, key) => ({ title, cell: (row) => durationText(row[key]) });
  const count = (title, key, hint) => ({ title, hint, cell: (row) => countText(row[key]) });
  const action = (label, rowLabel, act) => ({
    title: "",
    cell: (row) =>
      element("button", { onclick: () => act(row), ariaLabel: `${label} ${rowLabel(row)}` }, label),
  });

  const change = (method, parameters) =>
    attempt(async () => {
      await requestJson("watch", parameters, method);
      await load();
    });

  const watchColumns = [
    { title: "Function", className: "name", cell: (watch) => titled(watch.function) },
    { title: "PID", cell: (watch) => watch.pid },
    {
      title: "State",
      className: "prose",
      cell: (watch) => [watch.state, watch.note, watch.remedy].filter(Boolean).join(": "),
    },
    time("Slower than", "slower_than_ns"),
    count("Calls", "calls", "Timed from entry to exit"),
    count("Slow", "slow_calls", "Over the threshold"),
    {
      title: "Timed",
      hint: "The share of the time in which calls are timed",
      cell: (watch) => percentText(watch.timed_share),
    },
    time("p50", "p50_ns"),
    time("p99", "p99_ns"),
    time("Max", "max_ns"),
    action(
      "Remove",
      (watch) => watch.function,
      (watch) => change("DELETE", { function: watch.function }),
    ),
  ];

  const captureColumns = [
    {
      title: "When",
      className: "left",
      cell: (capture) => new Date(capture.start).toLocaleTimeString(),
    },
    { title: "Function", className: "name", cell: (capture) => titled(captureName(capture)) },
    { title: "Thread", className: "left", cell: (capture) => `${capture.thread} ${capture.tid}` },
    {
      title: "Duration",
      cell: (capture) =>
        (capture.exact === false ? "about " : "") + durationText(capture.duration_ns),
    },
    time("Blocked", "blocked_ns"),
    time("Preempted", "preempted_ns"),
    { title: "Culprit", className: "name", cell: (capture) => titled(capture.culprit ?? "–") },
    action(
      "Show",
      (capture) => capture.id,
      (capture) => timeline.open(`captures/${capture.id}`),
    ),
  ];

  async function load() {
    const [{ watches: list }, { captures }] = await Promise.all([
      requestJson("watch"),
      requestJson("captures"),
    ]);
    replaceContent(
      $("watches-body"),
      element("h2", {}, "Watches"),
      list.length
        ? table(watchColumns, list)
        : emptyNote("Name a function to time its calls, and to keep what led to the slow ones."),
      element("h2", {}, "Captures"),
      captures.length
        ? table(
            captureColumns,
            captures.sort((a, b) => b.time_ns - a.time_ns),
          )
        : emptyNote("No slow call has been caught yet."),
    );
  }

  function propose(functionName) {
    showView("watches");
    $("watch-function").value = functionName;
    $("watch-threshold").focus();
    $("watch-threshold").select();
  }

  $("watch-form").onsubmit = (event) => {
    event.preventDefault();
    change("POST", {
      function: $("watch-function").value,
      slower_than: $("watch-threshold").value.trim(),
    });
  };

  return { load, propose };
})();
