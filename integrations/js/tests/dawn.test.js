// The suite under Node, on Dawn. None of WebGPU's globals is installed.

import { execFileSync } from "node:child_process";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { after, test } from "node:test";
import { create } from "webgpu";
import { Checkpoint } from "wgpu-optim";
import { Harness, openDevice } from "./suite/harness.js";
import { run, suite } from "./suite/index.js";

const gpu = create([]);
const harness = new Harness(gpu, await openDevice(gpu), readFile);
after(() => harness.device.destroy());

const tests = suite(await readdir("traces"), ["software", "hardware"]);
for (const [name, body] of Object.entries(tests)) test(name, () => run(body, harness));

test("a run goes from PyTorch to JavaScript and back, and ends as an unbroken one", async () => {
  const file = "run.safetensors";
  execFileSync("python", ["tests/pytorch.py", "export", file]);
  const checkpoint = await Checkpoint.open(await readFile(file));
  const [weights, grad] = [0, 0].map(() => harness.buffer(new Float32Array(6)));
  const params = { w: { weights, grad } };
  await checkpoint.restoreWeights(harness.device, params);
  const optimizer = await checkpoint.load(harness.device);
  const bindings = optimizer.bind(params);
  for (const step of [3, 4]) {
    harness.write(
      grad,
      Array.from({ length: 6 }, (_, i) => Math.sin(i + step)),
    );
    optimizer.step(bindings);
  }
  await writeFile(file, await optimizer.save({ weights: params }));
  execFileSync("python", ["tests/pytorch.py", "import", file]);
});
