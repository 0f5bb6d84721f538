// What the suite's tests share. They run under Node and in a browser, and so use neither's own API.

import { assert } from "chai";
import { Optimizer, OptimizerError } from "wgpu-optim";

export const MAP_READ = 0x01;
export const COPY_SRC = 0x04;
export const COPY_DST = 0x08;
export const STORAGE = 0x80;

/** A device, with helpers to fill buffers and read them back. */
export class Harness {
  /** @param readFile gives the bytes of a file, by its path from the test folder. */
  constructor(gpu, device, readFile) {
    Object.assign(this, { gpu, device, readFile });
  }

  /** A buffer of its own with these contents. An array is taken as f32. */
  buffer(values, usage = STORAGE | COPY_SRC | COPY_DST) {
    const { buffer, byteOffset, byteLength } = Array.isArray(values)
      ? Float32Array.from(values)
      : values;
    const size = Math.ceil(byteLength / 4) * 4;
    const created = this.device.createBuffer({ size, usage, mappedAtCreation: true });
    new Uint8Array(created.getMappedRange()).set(new Uint8Array(buffer, byteOffset, byteLength));
    created.unmap();
    return created;
  }

  u32(...values) {
    return this.buffer(Uint32Array.from(values));
  }

  write(view, values) {
    this.device.queue.writeBuffer(view.buffer ?? view, view.offset ?? 0, Float32Array.from(values));
  }

  async read(view, Type = Float32Array) {
    const { buffer = view, offset = 0, size } = view;
    const padded = Math.ceil(size / 4) * 4;
    const staging = this.device.createBuffer({ size: padded, usage: MAP_READ | COPY_DST });
    this.submit((encoder) => encoder.copyBufferToBuffer(buffer, offset, staging, 0, padded));
    await staging.mapAsync(MAP_READ);
    const values = Array.from(new Type(staging.getMappedRange().slice(0, size)));
    staging.destroy();
    return values;
  }

  submit(record) {
    const encoder = this.device.createCommandEncoder();
    const result = record(encoder);
    this.device.queue.submit([encoder.finish()]);
    return result;
  }

  async assertHolds(view, expected, tolerance = 1e-6) {
    assertClose(await this.read(view), expected, tolerance);
  }

  /** SGD with a rate of 1 unless `options` say otherwise, on one tensor `w` that starts as zeros. */
  async oneTensor(gradient, options = {}, views = {}) {
    const tensors = { w: gradient.length };
    const optimizer = await Optimizer.create(this.device, {
      rule: "sgd",
      lr: 1,
      tensors,
      ...options,
    });
    const [weights, grad] = [this.buffer(gradient.map(() => 0)), this.buffer(gradient)];
    const params = { w: { weights, grad, ...views } };
    return { optimizer, weights, grad, params, bindings: optimizer.bind(params) };
  }
}

export async function openDevice(gpu, describe = () => ({})) {
  const adapter = await gpu.requestAdapter();
  assert.exists(adapter, "there is no WebGPU adapter");
  return adapter.requestDevice(describe(adapter));
}

export function assertClose(got, expected, tolerance = 1e-6) {
  assert.lengthOf(got, expected.length);
  expected.forEach((value, i) => assert.closeTo(got[i], value, tolerance, `[${i}] of ${got}`));
}

function assertError(error, code, words) {
  assert.instanceOf(error, OptimizerError, `expected an error with: ${words}`);
  assert.include(error.message, words);
  assert.equal(error.code, code);
}

export function assertThrows(call, code, words) {
  let thrown;
  try {
    call();
  } catch (error) {
    thrown = error;
  }
  assertError(thrown, code, words);
}

export async function assertRejects(promise, code, words) {
  assertError(await promise.catch((error) => error), code, words);
}

/** Counts the calls of the device's `create` methods while `run` runs, and keeps what they return. */
export async function created(device, run) {
  const made = {};
  const methods = ["createBuffer", "createBindGroup", "createComputePipeline"];
  for (const method of methods) {
    const original = device[method];
    made[method] = [];
    const value = (descriptor) => {
      made[method].push(original.call(device, descriptor));
      return made[method].at(-1);
    };
    Object.defineProperty(device, method, { value, configurable: true });
  }
  try {
    await run();
  } finally {
    for (const method of methods) delete device[method];
  }
  return made;
}

const ARRAY_TYPES = {
  F64: Float64Array,
  F32: Float32Array,
  F16: Uint16Array,
  BF16: Uint16Array,
  I64: BigInt64Array,
  U8: Uint8Array,
};

/** A safetensors file's metadata and arrays. 16-bit floats come as their bits. */
export function parseSafetensors(bytes) {
  const start = 8 + Number(new DataView(bytes.buffer, bytes.byteOffset).getBigUint64(0, true));
  const header = JSON.parse(new TextDecoder().decode(bytes.subarray(8, start)));
  const { __metadata__: metadata, ...entries } = header;
  const arrays = {};
  for (const [key, { dtype, shape, data_offsets: offsets }] of Object.entries(entries)) {
    const own = Uint8Array.from(bytes.subarray(start + offsets[0], start + offsets[1]));
    arrays[key] = { dtype: dtype.toLowerCase(), shape, data: new ARRAY_TYPES[dtype](own.buffer) };
  }
  return { metadata, arrays };
}
