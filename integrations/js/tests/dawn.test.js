// The suite under Node, on Dawn. None of WebGPU's globals is installed.

import { readdir, readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { create } from "webgpu";
import { Harness, openDevice } from "./suite/harness.js";
import { run, suite } from "./suite/index.js";

const gpu = create([]);
const harness = new Harness(gpu, await openDevice(gpu), readFile);
after(() => harness.device.destroy());

const tests = suite(await readdir("traces"), ["software", "hardware"]);
for (const [name, body] of Object.entries(tests)) test(name, () => run(body, harness));
