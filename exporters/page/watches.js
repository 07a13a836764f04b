// Watches, and the slow calls that they caught.

const watches = (() => {
  const name = { title: "Function", className: "name", cell: (row) => row.function };
  const time = (title, key) => ({ title, cell: (row) => durationText(row[key]) });
  const action = (label, rowLabel, act) => ({
    title: "",
    cell: (row) => element("button", { onclick: () => act(row), ariaLabel: `${label} ${rowLabel(row)}` }, label),
  });

  const change = (method, parameters) =>
    attempt(async () => {
      $("watch-note").textContent = "";
      const { note } = await requestJson("watch", parameters, method);
      $("watch-note").textContent = note ?? "";
      await load();
    });

  const watchColumns = [
    name,
    time("Slower than", "slower_than_ns"),
    { title: "Calls", cell: (watch) => countText(watch.calls) },
    { title: "Timed", hint: "The share of the time in which calls are timed", cell: (watch) => percentText(watch.timed_share) },
    time("p50", "p50_ns"),
    time("p99", "p99_ns"),
    time("Max", "max_ns"),
    action("Remove", (watch) => watch.function, (watch) => change("DELETE", { function: watch.function })),
  ];

  const captureColumns = [
    { title: "Capture", className: "left", cell: (capture) => capture.id },
    name,
    { title: "TID", cell: (capture) => capture.tid },
    time("Duration", "duration_ns"),
    action("Show", (capture) => capture.id, (capture) => timeline.open(`captures/${capture.id}`)),
  ];

  async function load() {
    const [{ watches: list }, { captures }] = await Promise.all([requestJson("watch"), requestJson("captures")]);
    replaceContent(
      $("watches-body"),
      element("h2", {}, "Watches"),
      list.length ? table(watchColumns, list) : emptyNote("Name a function to time its calls, and to keep what led to the slow ones."),
      element("h2", {}, "Captures"),
      captures.length ? table(captureColumns, captures) : emptyNote("No slow call has been caught yet."),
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
    change("POST", { function: $("watch-function").value, slower_than: $("watch-threshold").value.trim() });
  };

  return { load, propose };
})();
