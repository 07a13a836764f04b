// node drive.mjs SCENARIO URL [ARGUMENT...]: uses the page as a person would, and fails if it
// doesn't do what it should.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { photograph, withPage } from "./browser.mjs";

const [scenario, url, ...words] = process.argv.slice(2);

const shows = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const visibleSpan = async (page) =>
  Number(await page.locator("canvas[data-span]").getAttribute("data-span"));

// The frame is found by searching, since it may be too narrow to show its name.
async function useFlameGraph(page, name) {
  await page.locator(".frame").first().waitFor();
  await photograph(page, `${scenario}-flame`);
  await page.keyboard.press("/");
  await page.keyboard.type(name.toUpperCase());
  await shows(page, "#flame-summary", "matching");
  await page.locator(".frame.match").first().hover();
  await shows(page, "#tip", name);
  await page.locator(".frame.match").first().click();
  await page.locator("#flame-reset").waitFor();
  await page.fill("#search", "");
  await page.keyboard.press("Enter");
  await shows(page, '.frame.current[style*="width: 100%"]', name);
  await page.keyboard.press("Escape");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await shows(page, ".frame.above", "all");
  await page.keyboard.press("Escape");
}

async function useTimeline(page, summary) {
  await page.keyboard.press("2");
  await shows(page, "#timeline-summary", summary);
  const before = await visibleSpan(page);
  await page.mouse.move(700, 300);
  await photograph(page, `${scenario}-timeline`);
  await page.mouse.wheel(0, -600);
  await page.waitForFunction(
    (span) => document.querySelector("canvas").dataset.span < span / 2,
    before,
  );
  await photograph(page, `${scenario}-timeline-zoomed`);
}

async function useTable(page, name) {
  await page.keyboard.press("3");
  await shows(page, "#functions td.name", name);
  await photograph(page, `${scenario}-functions`);
  await page.getByRole("button", { name: "Sort by Function" }).click();
  const names = await page.locator("#functions td.name").allTextContents();
  assert.deepEqual(
    names,
    [...names].sort((a, b) => a.localeCompare(b)),
  );
}

async function useCounters(page, selector, text) {
  await page.getByRole("tab", { name: "Counters" }).click();
  await shows(page, "#counters td", "busy");
  await shows(page, selector, text);
  await photograph(page, `${scenario}-counters`);
}

async function downloaded(page, label) {
  await page.click("#download summary");
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByText(label).click(),
  ]);
  return readFile(await download.path());
}

// Perfetto's side of the hand-over, played by a page that the browser never fetches.
async function usePerfetto(page, context) {
  const body = `<script>onmessage = ({ data, source }) => data === "PING"
    ? source.postMessage("PONG", "*") : (window.received = data.perfetto.buffer.byteLength)</script>`;
  await context.route("https://ui.perfetto.dev/**", (route) =>
    route.fulfill({ contentType: "text/html", body }),
  );
  const [viewer] = await Promise.all([context.waitForEvent("page"), page.click("#perfetto")]);
  await viewer.waitForFunction(() => window.received > 1000, null, { polling: 100 });
  await viewer.close();
}

const scenarios = {
  async hostile(page, context) {
    const requested = [];
    page.on("request", (request) => requested.push(request.url()));
    await page.goto(url);
    await useFlameGraph(page, "</script>");
    await useTimeline(page, /[\d,]+ calls/);
    await useTable(page, "</script><script>window.hacked=1</script>");
    assert.ok((await page.locator(".histogram i.used").count()) > 0);
    await page.keyboard.press("t");
    await photograph(page, `${scenario}-dark`);
    assert.equal(await page.getAttribute("html", "data-theme"), "dark");
    assert.equal(await page.evaluate(() => window.hacked ?? document.querySelector("img")), null);
    const file = await downloaded(page, /Timeline (as Chrome|for Perfetto or)/);
    const phases = JSON.parse(file).traceEvents.map((event) => event.ph);
    const count = (phase) => phases.filter((other) => other === phase).length;
    assert.deepEqual([..."BEC"].map(count), [4000, 4000, 8]);
    assert.ok(count("b") > 16 && count("b") === count("e"));
    assert.deepEqual(
      requested.filter((address) => !address.startsWith(url)),
      [],
    );
    if (url.startsWith("http")) await usePerfetto(page, context);
  },

  async sampled(page) {
    const [name, token] = words;
    await page.goto(`${url}/#token=wrong`);
    await shows(page, "#error", "the token is wrong");
    await photograph(page, `${scenario}-login`);
    await page.fill("#token", token);
    await page.keyboard.press("Enter");
    await shows(page, ".badge", "stack samples");
    await shows(page, "#reasons", "Why not Intel PT");
    await useFlameGraph(page, name);
    await useTimeline(page, "No calls are traced");
    await useTable(page, name);
    await useCounters(page, "#counters th", "task-clock");
    assert.ok((await downloaded(page, "Folded stacks")).includes(name));
  },

  async traced(page) {
    await page.goto(url);
    await shows(page, ".badge", "Intel PT");
    await shows(page, "#facts", "PT coverage");
    await useFlameGraph(page, words[0]);
    await useTimeline(page, /^[\d,]+ calls/);
    await useTable(page, words[0]);
    assert.ok((await page.locator(".histogram i.used").count()) > 0);
    await useCounters(page, ".stacked", "backend bound");
  },

  // words: a function that is slow now and then.
  async watching(page) {
    await page.goto(`${url}/#view=functions`);
    await page.getByRole("button", { name: `Watch ${words[0]}` }).click();
    await page.keyboard.type("soon\n");
    await shows(page, "#error", "soon");
    await page.fill("#watch-threshold", "10ms");
    await page.keyboard.press("Enter");
    await shows(page, "#watches td", "armed");
    const show = page.getByRole("button", { name: /^Show/ }).first();
    await show.waitFor();
    await photograph(page, `${scenario}-list`);
    await show.click();
    await shows(page, "#timeline-summary", `Capture of ${words[0]}`);
    await visibleSpan(page);
    await photograph(page, `${scenario}-capture`);
    await page.getByRole("tab", { name: "Watches" }).click();
    await page.getByRole("button", { name: /^Remove/ }).click();
    await shows(page, "#watches .empty", "Name a function");
  },

  async ended(page) {
    assert.equal((await page.goto(url)).status(), 401);
    await page.locator("#token").waitFor();
    await page.goto(`${url}/#token=${words[0]}`);
    await page.locator(".badge").waitFor();
    assert.ok(!page.url().includes(words[0]));
    process.kill(Number(words[1]));
    await shows(page, "#error", "The agent doesn't answer");
    await photograph(page, scenario);
  },

  async slowClick(page) {
    await page.goto(url);
    await page.locator(".frame", { hasText: "serve" }).hover();
    await page.mouse.down();
    await page.waitForResponse(/status|profile/);
    await page.waitForTimeout(300); // for an update to do its harm
    await page.mouse.up();
    await page.locator("#flame-reset").waitFor();
  },

  // words: a trace, and a thread's name in it.
  async speedscope(page) {
    const complaints = [];
    page.on(
      "console",
      (line) => ["warning", "error"].includes(line.type()) && complaints.push(line.text()),
    );
    page.on("dialog", (dialog) => complaints.push(dialog.message()) && dialog.dismiss());
    await page.goto(url);
    await page.setInputFiles("input[type=file]", words[0]);
    await page.getByText(words[1]).first().waitFor();
    await photograph(page, scenario);
    assert.deepEqual(complaints.filter((text) => !/WebGL|GPU/.test(text)).slice(0, 5), []);
  },
};

await withPage(scenarios[scenario]);
