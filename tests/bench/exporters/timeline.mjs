// CHROMIUM=/usr/bin/chromium node timeline.mjs build/programs/synthetic_server
// Loads 200,000 calls into the page's timeline, and times its frames while zooming and moving.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { withPage } from "../../e2e/browser/browser.mjs";

const server = spawn(process.argv[2], ["200000", "500"], { stdio: ["pipe", "pipe", "inherit"] });
const url = String(await once(server.stdout, "data")).trim();

await withPage(async (page) => {
  await page.goto(`${url}/#view=timeline`);
  await page.getByText(/\d calls/).waitFor();
  const start = performance.now();
  await page.selectOption("#timeline-limit", "200000");
  await page.getByText(/\d{3},\d{3} calls/).waitFor();
  console.log(`loaded in ${Math.round(performance.now() - start)} ms`);

  const frames = await page.evaluate(async () => {
    const times = [];
    for (const key of "wdadadad".repeat(20) + "sdad".repeat(20)) {
      document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
      const before = await new Promise(requestAnimationFrame); // the frame that draws
      times.push((await new Promise(requestAnimationFrame)) - before);
    }
    return times.sort((a, b) => a - b);
  });
  const at = (share) => frames[Math.floor(share * (frames.length - 1))].toFixed(1);
  console.log(
    `frames: median ${at(0.5)} ms, 95th percentile ${at(0.95)} ms, longest ${at(1)} ms (16.7 is 60 a second)`,
  );
}).finally(() => server.stdin.end());
