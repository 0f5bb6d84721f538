import { assert } from "chai";
import checkpoints from "./checkpoints.js";
import errors from "./errors.js";
import memory from "./memory.js";
import steps from "./steps.js";
import { replay } from "./traces.js";

/** Each test by its name. The traces run with the kernels of each of `tunings`. */
export function suite(traces, tunings) {
  assert.isNotEmpty(traces);
  const tests = { ...steps, ...checkpoints, ...errors, ...memory };
  for (const file of traces) {
    for (const tuning of tunings) tests[`${file} (${tuning})`] = (t) => replay(t, file, tuning);
  }
  return tests;
}

/** Runs a test, and fails it if a WebGPU error reaches the caller's error scope. */
export async function run(test, t) {
  t.device.pushErrorScope("validation");
  try {
    await test(t);
  } finally {
    assert.isUndefined((await t.device.popErrorScope())?.message);
  }
}
