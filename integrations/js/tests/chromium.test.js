// The suite, a worker, a bundle and the example in headless Chromium, on SwiftShader.

import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { chromium } from "playwright-core";
import { suite } from "./suite/index.js";

const WEBGPU = [
  "--enable-unsafe-webgpu",
  "--enable-features=Vulkan",
  "--use-webgpu-adapter=swiftshader",
];
const ORIGIN = "http://localhost";
const IMPORTS = { "wgpu-optim": "/dist/index.js", chai: "/chai.js" };

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: WEBGPU });
after(() => browser.close());

/** Answers every request from the test folder, with the installed package as `/dist`. */
function serve(route) {
  const { pathname } = new URL(route.request().url());
  if (pathname === "/") {
    const body = `<script type="importmap">${JSON.stringify({ imports: IMPORTS })}</script>`;
    return route.fulfill({ contentType: "text/html", body });
  }
  const [name] = Object.entries(IMPORTS).find(([, path]) => path === pathname) ?? [];
  return route.fulfill({ path: name ? fileURLToPath(import.meta.resolve(name)) : `.${pathname}` });
}

/** A page, and all that it has logged as an error. Chromium logs uncaught WebGPU errors as warnings. */
async function visit(path) {
  const context = await browser.newContext({ viewport: { width: 900, height: 600 } });
  await context.route("**", serve);
  const [page, faults] = [await context.newPage(), []];
  page.on(
    "console",
    (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()),
  );
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(ORIGIN + path);
  return { page, faults };
}

const { page, faults } = await visit("/");
const suiteOptions = [await readdir("traces"), ["hardware"]];
const runTest = await page.evaluateHandle(async (options) => {
  const { Harness, openDevice } = await import("/tests/suite/harness.js");
  const { run, suite } = await import("/tests/suite/index.js");
  const readFile = async (path) => new Uint8Array(await (await fetch(`/${path}`)).arrayBuffer());
  const harness = new Harness(navigator.gpu, await openDevice(navigator.gpu), readFile);
  return (name) => run(suite(...options)[name], harness);
}, suiteOptions);

for (const name of Object.keys(suite(...suiteOptions))) {
  test(name, async () => {
    await runTest.evaluate((run, name) => run(name), name);
    assert.deepEqual(faults.splice(0), []);
  });
}

test("a minified bundle steps in a worker", async () => {
  const options = { bundle: true, minify: true, format: "esm", outfile: "bundle.js" };
  const { warnings } = await build({ entryPoints: ["tests/worker.js"], ...options });
  assert.deepEqual(warnings, []);
  const answer = () =>
    new Promise((resolve, reject) => {
      const worker = new Worker("/bundle.js", { type: "module" });
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = ({ message }) => reject(new Error(message));
    });
  assert.deepEqual(await page.evaluate(answer), [-1, -2]);
});

test("the example trains", async () => {
  const { page, faults } = await visit("/example/index.html");
  const status = await page.waitForSelector("#status[data-done]", { timeout: 300_000 });
  await page.screenshot({ path: process.env.SCREENSHOT });
  const text = await status.textContent();
  assert.ok(Number(/loss (\S+)/.exec(text)?.[1]) < 1e-3, text);
  assert.deepEqual(faults, []);
});

for (const file of ["javascript.md", "node_modules/wgpu-optim/README.md"]) {
  test(`the first example in ${file} prints what it says`, async () => {
    const [, code] = /```js\n(.*?)```/s.exec(await readFile(file, "utf8"));
    const [, expected] = /console\.log\(.*\); \/\/ (.*)/.exec(code);
    const { page, faults } = await visit("/");
    const printed = page.waitForEvent("console", { timeout: 120_000 });
    await page.addScriptTag({ type: "module", content: code });
    assert.equal((await printed).text(), expected);
    assert.deepEqual(faults, []);
  });
}
