// Headless Chromium that can reach only this machine. CHROMIUM names the program.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

export async function withPage(use) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  try {
    const context = await browser.newContext({ viewport: { width: 1280, height: 720 } });
    context.setDefaultTimeout(60000);
    const page = await context.newPage();
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "console",
      (line) => line.text().includes("Content Security Policy") && faults.push(line.text()),
    );
    await use(page, context).finally(() => assert.deepEqual(faults, []));
  } finally {
    await browser.close();
  }
}

// Keeps a picture if SCREENSHOTS names a folder.
export async function photograph(page, name) {
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}
