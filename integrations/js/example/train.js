import { allocPacked, Optimizer, requiredLimits } from "wgpu-optim";

const [UNITS, SAMPLES, STEPS, STEPS_PER_POINT] = [32, 64, 600, 10];

const adapter = await navigator.gpu?.requestAdapter();
if (!adapter) throw new Error("this browser has no WebGPU");
const device = await adapter.requestDevice({ requiredLimits: requiredLimits(adapter) });

// The model.
const tensors = { hidden: [UNITS, 2], output: UNITS };
const weights = await allocPacked(device, tensors);
const grads = await allocPacked(device, tensors);
const { errors } = await allocPacked(device, { errors: SAMPLES });
const start = Float32Array.from({ length: 2 * UNITS }, (_, i) => 4 * Math.sin(i * i));
device.queue.writeBuffer(weights.hidden.buffer, weights.hidden.offset, start);

const module = device.createShaderModule({ code: await (await fetch("model.wgsl")).text() });
const views = [weights.hidden, weights.output, grads.hidden, grads.output, errors];
const kernels = Object.entries({ forward: [0, 1, 4], backward: [0, 1, 2, 3, 4] }).map(
  ([entryPoint, used]) => {
    const pipeline = device.createComputePipeline({
      layout: "auto",
      compute: { module, entryPoint },
    });
    const entries = used.map((binding) => ({ binding, resource: views[binding] }));
    const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
    return { pipeline, group };
  },
);

// The optimizer.
const optimizer = await Optimizer.create(device, {
  rule: "adamw",
  lr: 0.05,
  weightDecay: 0.001,
  clipNorm: 1,
  tensors,
});
const bindings = optimizer.bind({
  hidden: { weights: weights.hidden, grad: grads.hidden },
  output: { weights: weights.output, grad: grads.output },
});

const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
const readback = device.createBuffer({ size: errors.size, usage });
for (let step = 0; step < STEPS;) {
  const encoder = device.createCommandEncoder();
  do {
    const pass = encoder.beginComputePass();
    for (const { pipeline, group } of kernels) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(1);
    }
    pass.end();
    optimizer.setLrFactor(1 - step / STEPS);
    optimizer.record(encoder, bindings);
  } while (++step % STEPS_PER_POINT);
  encoder.copyBufferToBuffer(errors.buffer, errors.offset, readback, 0, errors.size);
  device.queue.submit([encoder.finish()]);

  const [{ norm }] = await Promise.all([optimizer.report(), readback.mapAsync(GPUMapMode.READ)]);
  const squares = new Float32Array(readback.getMappedRange()).reduce((sum, e) => sum + e * e, 0);
  readback.unmap();
  plot(step, squares / SAMPLES, norm);
}
optimizer.destroy();

function plot(step, loss, norm) {
  const text = `Step ${step}: loss ${loss.toPrecision(2)} and gradient norm ${norm.toPrecision(2)}`;
  document.getElementById("status").textContent = text;
  const line = document.getElementById("loss");
  const point = `${(720 * step) / STEPS},${-50 * Math.log10(loss)}`;
  line.setAttribute("points", `${line.getAttribute("points") ?? ""} ${point}`);
}
