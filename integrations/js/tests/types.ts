// Compiled against the installed package, and never run.

import { allocPacked, Checkpoint, Optimizer, type Report, requiredLimits } from "wgpu-optim";

export async function good(adapter: GPUAdapter, grad: GPUBuffer): Promise<Report> {
  const device = await adapter.requestDevice({ requiredLimits: requiredLimits(adapter) });
  const tensors = { w: [64, 64], b: 64 } as const;
  const weights = await allocPacked(device, tensors);
  const optimizer = await Optimizer.create(device, {
    rule: "adamw",
    beta2: 0.95,
    clipNorm: 1,
    tensors,
  });
  const bindings = optimizer.bind({ w: { weights: weights.w, grad } });
  optimizer.record(device.createCommandEncoder(), bindings);
  optimizer.setGroup(0, { beta1: 0.8, lr: optimizer.groups[0].lr / 2 });
  const file = new Blob([await optimizer.save()]);
  const resumed = await (await Checkpoint.open(await file.arrayBuffer())).load(device);
  await Optimizer.create(device, { groups: resumed.groups, lossScale: "dynamic" });
  return resumed.report();
}

export async function mistakes(device: GPUDevice, buffer: GPUBuffer): Promise<void> {
  const tensors = { w: 1 };
  // @ts-expect-error: no such rule
  await Optimizer.create(device, { rule: "adan", tensors });
  // @ts-expect-error: another rule's option
  await Optimizer.create(device, { rule: "adam", momentum: 0.9, tensors });
  // @ts-expect-error: no such tensor
  void (await allocPacked(device, tensors)).v;
  const optimizer = await Optimizer.create(device, { rule: "sgd", tensors });
  // @ts-expect-error: no such type
  optimizer.bind({ w: { weights: { buffer, dtype: "f64" } } });
  // @ts-expect-error: `setGroup` does that
  optimizer.groups[0].lr = 1;
}
