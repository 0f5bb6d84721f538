// Our optimizer, with its default options.

import { allocPacked, Optimizer } from "wgpu-optim";

/** Weights of 0 with these gradients. `layout` is "packed", or "separate" for a buffer each. */
export async function fusedRun(device, options, gradients, layout) {
  const names = Object.keys(gradients);
  const byName = (make) => Object.fromEntries(names.map((name) => [name, make(name)]));
  const tensors = byName((name) => gradients[name].length);
  const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
  const separate = (size) => ({ buffer: device.createBuffer({ size, usage }), offset: 0, size });
  const alloc = () =>
    layout === "packed"
      ? allocPacked(device, tensors)
      : byName((name) => separate(gradients[name].byteLength));
  const [weights, grads] = [await alloc(), await alloc()];
  for (const name of names) {
    device.queue.writeBuffer(grads[name].buffer, grads[name].offset, gradients[name]);
  }
  const optimizer = await Optimizer.create(device, { ...options, tensors });
  const bindings = optimizer.bind(
    byName((name) => ({ weights: weights[name], grad: grads[name] })),
  );
  return {
    optimizer,
    bindings,
    step: () => optimizer.step(bindings),
    lastWeight: () => readLast(device, weights[names.at(-1)]),
    destroy() {
      optimizer.destroy();
      for (const { buffer } of [weights, grads].flatMap(Object.values)) buffer.destroy();
    },
  };
}

async function readLast(device, { buffer, offset, size }) {
  const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
  const staging = device.createBuffer({ size: 4, usage });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(buffer, offset + size - 4, staging, 0, 4);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  return new Float32Array(staging.getMappedRange())[0];
}
