// The header, the tabs, the keyboard and the updates.

const views = { flame, timeline, functions, counters, ...(isOffline ? {} : { watches }) };
const tabs = [...document.querySelectorAll("[role=tab]")].filter(
  (tab) => tab.dataset.view in views,
);
let viewName = "flame";
let isPaused = false;
let updateTimer;
let updateCount = 0;
let errorIsFromUpdate = false;

function showError(error, isFromUpdate) {
  errorIsFromUpdate = isFromUpdate;
  const needsToken = error?.status === 401;
  $("login").hidden = !needsToken;
  document.querySelector("main").hidden = needsToken;
  if (needsToken) $("token").focus();
  $("error").hidden = !error || (needsToken && !token);
  const remedy = error?.remedy && !needsToken ? `: ${error.remedy}` : "";
  if (error) $("error").replaceChildren(element("b", {}, error.message), remedy);
}

// For what the user asked for. Its failure stays in view until they do something else.
async function attempt(action) {
  showError(null);
  await action().catch((error) => showError(error, false));
}

function showStatus({
  program,
  source,
  coverage,
  totals,
  cost,
  reasons = [],
  unnamed,
  processes = [],
}) {
  const fact = (value, label, title = "") =>
    element("span", { className: "fact", title }, element("b", {}, value), ` ${label}`);
  const names = { intel_pt: "Intel PT", perf: "perf stack samples", timer: "timer stack samples" };
  const isTraced = source === "intel_pt";
  document.title = `${program} · ptagent`;
  $("program").textContent = program;
  replaceContent(
    $("facts"),
    element(
      "span",
      { className: isTraced ? "badge calls" : "badge", title: `source: ${source}` },
      names[source] ?? "not recording",
    ),
    coverage != null &&
      fact(
        coverage > 0 && coverage < 0.001 ? "<0.1%" : percentText(coverage),
        "PT coverage",
        "The share of running time whose calls were decoded",
      ),
    totals && fact(countText(totals.stack_samples), "samples"),
    processes.length > 1 && fact(processes.length, "processes"),
    cost &&
      fact(percentText(cost.cpu_share), "agent CPU", "The agent's cost, as a share of one core"),
  );
  showNotes(
    [
      ...reasons.map(({ source, cause, remedy }) => [`Why not ${names[source]}:`, cause, [remedy]]),
      unnamed?.share > 0.05 && [
        "Missing names:",
        `${percentText(unnamed.share)} of the samples are in code without symbols`,
        [unnamed.remedy, ...unnamed.files.map((file) => file.cause)],
      ],
    ].filter(Boolean),
  );
}

// A note is [label, cause, lines of remedy]. Those that the user opened stay open.
function showNotes(notes) {
  const opened = [...$("reasons").querySelectorAll("[open] b")].map((label) => label.textContent);
  const note = ([label, cause, lines]) =>
    element(
      "details",
      { open: opened.includes(label) },
      element("summary", {}, element("b", {}, label), ` ${cause}. `, element("u", {}, "Remedy")),
      lines.map((line) => element("p", {}, line)),
    );
  if (!$("reasons").querySelector(":focus-visible"))
    $("reasons").replaceChildren(...notes.map(note));
}

// Requests are paid from the agent's CPU budget: slow answers are asked for less often, and a
// hidden page asks for nothing.
async function update(isRoutine = true) {
  clearTimeout(updateTimer);
  const [number, started] = [++updateCount, performance.now()];
  let failure = null;
  try {
    const status = await source.status();
    if (number !== updateCount && isRoutine) return;
    showStatus(status);
    if (errorIsFromUpdate) showError(null);
    await views[viewName].load(isRoutine);
  } catch (error) {
    failure = error;
  }
  if (number !== updateCount) return;
  if (failure) showError(failure, true);
  if (isOffline || isPaused || document.hidden || failure?.status === 401) return;
  updateTimer = setTimeout(update, Math.min(2000 + 10 * (performance.now() - started), 15000));
}

function showView(name) {
  viewName = Object.hasOwn(views, name) ? name : "flame";
  for (const tab of tabs) {
    tab.ariaSelected = tab.dataset.view === viewName;
    $(tab.dataset.view).hidden = tab.dataset.view !== viewName;
  }
  $("search").disabled = !views[viewName].draw;
  history.replaceState(null, "", `#view=${viewName}`);
  hideTip();
  showError(null);
  redraw();
  update();
}

const redraw = () => views[viewName].draw?.();

function togglePause() {
  isPaused = !isPaused;
  $("pause").textContent = isPaused ? "Resume" : "Pause";
  if (isPaused) clearTimeout(updateTimer);
  else update();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme(chosen) {
  const theme =
    remembered("localStorage", "ptagent-theme", chosen) ?? (prefersDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  redraw();
}

const toggleTheme = () =>
  applyTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") $("download").open = false;
  if (target.matches("input, select")) {
    if (key === "Escape" || (key === "Enter" && target === $("search"))) target.blur();
    return;
  }
  const common = { "/": () => $("search").select(), t: toggleTheme, p: togglePause };
  if (tabs[key - 1]) showView(tabs[key - 1].dataset.view);
  else if (common[key]) common[key]();
  else if (!views[viewName].onKey?.(key)) return;
  event.preventDefault();
}

// A token in the fragment never reaches a server's log, and is taken out of the address at once.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  if (given.has("token")) setToken(given.get("token"));
  showView(given.get("view"));
}

for (const tab of tabs) tab.onclick = () => showView(tab.dataset.view);
$("search").oninput = redraw;
$("span").onchange = () => update(false);
$("pause").onclick = togglePause;
$("theme").onclick = toggleTheme;
$("login").onsubmit = (event) => {
  event.preventDefault();
  setToken($("token").value);
  update();
};
prefersDark.onchange = () => applyTheme();
document.onvisibilitychange = () => document.hidden || isPaused || isOffline || update();
addEventListener("keydown", onKey);
addEventListener("resize", redraw);
addEventListener("hashchange", readAddress);
document.body.classList.toggle("offline", isOffline);
applyTheme();
readAddress();
