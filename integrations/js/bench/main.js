// Times our step beside TensorFlow.js's on one device, under Dawn. `scripts/js-bench` runs it.

import assert from "node:assert/strict";
import { cpus, loadavg } from "node:os";
import { create, globals } from "webgpu";
import { requiredLimits } from "wgpu-optim";
import { fusedRun } from "./fused.js";
import { hostMicroseconds } from "./host.js";
import { median } from "./median.js";
import { BATCH_SIZES, tfjsRun, useTfjsOn } from "./tfjs.js";

const [WARM_UP_STEPS, ROUNDS] = [3, 9];
const RULES = [
  { rule: "adam", lr: 1e-3, beta1: 0.9, beta2: 0.999, eps: 1e-8 },
  { rule: "adadelta", lr: 1, rho: 0.9, eps: 1e-6 },
];
const MANY = { count: 200, length: 4096 };
const MODELS = [MANY, { count: 1, length: 2 ** 24 }];

// TensorFlow.js looks for WebGPU where a browser has it.
Object.assign(globalThis, globals);
globalThis.navigator ??= {};
navigator.gpu = create([]);
const adapter = await navigator.gpu.requestAdapter();
assert.ok(adapter, "Dawn found no adapter");
const device = await adapter.requestDevice({ requiredLimits: requiredLimits(adapter) });
device.pushErrorScope("validation");
await useTfjsOn(device);

const { device: name, description, isFallbackAdapter } = adapter.info;
console.log(`${name}, ${description}, on ${cpus().length} cores of ${cpus()[0].model}`);
if (isFallbackAdapter) console.log("This is a software adapter: its times are not a GPU's.");
const loadBefore = loadavg()[0];

console.log(
  "\nMilliseconds from the call to completion. Ours has the check for non-finite values.",
);
const steps = {};
for (const options of RULES) {
  for (const model of MODELS) {
    steps[`${options.rule}, ${model.count} x ${model.length}`] = await compare(options, model);
  }
}
console.table(steps);

console.log(`\nMicroseconds of JavaScript to record Adam's step, ${MANY.count} x ${MANY.length}.`);
const host = {};
for (const layout of ["packed", "separate"]) {
  const run = await fusedRun(device, RULES[0], gradientsOf(MANY), layout);
  host[layout] = await hostMicroseconds(device, run);
  run.destroy();
}
console.table(host);

console.log(`Load average: ${loadBefore.toFixed(1)} before, ${loadavg()[0].toFixed(1)} after`);
assert.equal((await device.popErrorScope())?.message, undefined);
device.destroy();
// Dawn keeps Node running for as long as it can be reached.
process.exit();

/** Each tensor's gradient, by its name. No element is near zero. */
function gradientsOf({ count, length }) {
  const values = Float32Array.from({ length }, (_, i) => 2 + Math.sin(i));
  return Object.fromEntries(Array.from({ length: count }, (_, i) => [`t${i}`, values]));
}

async function compare(options, model) {
  const gradients = gradientsOf(model);
  const theirs = tfjsRun(options, gradients);
  const packed = await fusedRun(device, options, gradients, "packed");
  const separate = await fusedRun(device, options, gradients, "separate");
  const runs = [theirs, packed, separate];
  for (const run of runs) {
    for (let step = 0; step < WARM_UP_STEPS; step++) await milliseconds(run.step);
  }
  await assertSameWork(options.rule, runs);

  const batched = BATCH_SIZES.map((size) => () => theirs.step(size));
  const [ofPacked, ofSeparate, ...ofBatched] = await inTurn([
    packed.step,
    separate.step,
    ...batched,
  ]);
  for (const run of runs) run.destroy();
  const best = Math.min(...ofBatched);
  const rounded = (value) => Number(value.toPrecision(3));
  return {
    "TensorFlow.js": rounded(best),
    "its best batch": BATCH_SIZES[ofBatched.indexOf(best)],
    packed: rounded(ofPacked),
    "packed: ratio": rounded(best / ofPacked),
    separate: rounded(ofSeparate),
    "separate: ratio": rounded(best / ofSeparate),
  };
}

/**
 * All weights started at 0, and must have gone down. Adam's must agree too. AdaDelta's cannot,
 * because TensorFlow.js divides by the mean square from before the step.
 */
async function assertSameWork(rule, runs) {
  const weights = [];
  for (const run of runs) weights.push(await run.lastWeight());
  for (const weight of weights) {
    assert.ok(weight < 0, `${rule} did not step: ${weights}`);
    if (rule === "adam") assert.ok(Math.abs(weight / weights[0] - 1) < 1e-4, `${weights}`);
  }
}

/** The median time of each step. They take turns, so that a change of load falls on all. */
async function inTurn(steps) {
  const times = steps.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, step] of steps.entries()) {
      // An untimed step comes first, so that none pays for another's garbage or cold caches.
      await milliseconds(step);
      times[index].push(await milliseconds(step));
    }
  }
  return times.map(median);
}

async function milliseconds(step) {
  const start = performance.now();
  step();
  await device.queue.onSubmittedWorkDone();
  return performance.now() - start;
}
