import { assert } from "chai";
import { allocPacked, Optimizer } from "wgpu-optim";
import { assertRejects, assertThrows, COPY_SRC, Harness, openDevice } from "./harness.js";

export default {
  async "a bad option is named"(t) {
    const good = { rule: "adam", tensors: { w: 4 } };
    for (const [options, words] of [
      [undefined, "`options` must be a plain object"],
      [{ rule: "adam" }, "`options` needs `tensors`"],
      [{ ...good, rule: "adan" }, "no rule is named `adan`"],
      [{ ...good, learningRate: 1 }, "`options.learningRate` is unknown here; the options are"],
      [{ ...good, momentum: 0.9 }, "`options.momentum` is unknown"],
      [{ ...good, lr: NaN }, "`options.lr` must be a finite number"],
      [{ ...good, lr: "0.1" }, "`options.lr` must be a finite number"],
      [{ ...good, beta2: 1 }, "`beta2` is 1.0, but must be"],
      [{ ...good, weightDecay: -1 }, "`weightDecay` is -1.0"],
      [{ ...good, clipNorm: 1, clipValue: 1 }, "only one of"],
      [{ ...good, clipNorm: 1, check: false }, "cannot be unchecked"],
      [{ ...good, state: "int8" }, 'must be "f32" or "q8"'],
      [{ ...good, lossScale: { growth: 2 } }, "`options.lossScale.growth` is unknown"],
      [{ ...good, tensors: { w: [2, 1.5] } }, "`options.tensors.w[1]` must be a whole number"],
      [{ ...good, tensors: new Map([["w", 4]]) }, "`options.tensors` must be a plain object"],
      [{ ...good, columnLr: { v: [1] } }, "`options.columnLr.v` names no tensor"],
      [{ groups: [] }, "must not be empty"],
      [{ groups: [good], lr: 1 }, "`options.lr` is unknown"],
      [{ groups: [good, good] }, "tensor `w`: is registered twice"],
    ]) {
      await assertRejects(Optimizer.create(t.device, options), "invalid", words);
    }
    await assertRejects(Optimizer.create(t.gpu, good), "invalid", "must be a GPUDevice");
    const huge = { w: t.device.limits.maxBufferSize };
    await assertRejects(allocPacked(t.device, huge), "limit", "`maxBufferSize`");
  },

  async "a bad call is named, and leaves the optimizer as it was"(t) {
    const { optimizer, bindings, weights, grad } = await t.oneTensor([1, 1]);
    const other = await t.oneTensor([1, 1]);
    const bind = (views) => () => optimizer.bind({ w: { weights, grad, ...views } });
    const encoder = t.device.createCommandEncoder();
    const before = optimizer.groups;
    for (const [call, words] of [
      [() => optimizer.bind({ v: { weights, grad } }), "tensor `v`: is not registered"],
      [bind({ grads: grad }), "`params.w.grads` is unknown"],
      [bind({ grad: new Float32Array(2) }), "`params.w.grad` must be a GPUBuffer"],
      [bind({ grad: { buffer: null } }), "`params.w.grad.buffer` must be a GPUBuffer"],
      [bind({ grad: { buffer: grad, size: 4 } }), "has 1 elements, but must have 2"],
      [bind({ grad: { buffer: grad, size: 7 } }), "not a whole number of f32"],
      [bind({ grad: { buffer: grad, offset: 4, size: 8 } }), "past the end"],
      [bind({ grad: t.buffer([1, 1], COPY_SRC) }), "without STORAGE usage"],
      [bind({ grad: weights }), "overlaps"],
      [bind({ indices: t.u32(0) }), "both `indices` and `count`"],
      [bind({ average: t.buffer([0, 0]) }), "no `averageDecay`"],
      [() => optimizer.record(bindings), "must be a GPUCommandEncoder"],
      [() => optimizer.record(encoder, { w: weights }), "what `Optimizer.bind` returned"],
      [() => optimizer.record(encoder, other.bindings), "another optimizer"],
      [
        () => optimizer.recordSharingScale(encoder, bindings, optimizer, bindings),
        "another optimizer",
      ],
      [() => optimizer.setLr(undefined), "`lr` must be a finite number"],
      [() => optimizer.setGroup(1, { lr: 1 }), "the last group is 0"],
      [() => optimizer.setGroup(0, { lr: 5, weightDecay: -1 }), "`weightDecay` is -1.0"],
      [() => optimizer.setGroup(0, { momentum: 0.9 }), "cannot change between steps"],
      [() => optimizer.addGroup({ rule: "adam", tensors: { w: 1 } }), "registered twice"],
      [() => optimizer.removeTensor(0), "`name` must be a string"],
    ]) {
      assertThrows(call, "invalid", words);
    }
    assert.deepEqual(optimizer.groups, before);
    optimizer.record(encoder, bindings);
    t.device.queue.submit([encoder.finish()]);
    await t.assertHolds(weights, [-1, -1]);
  },

  async "what WebGPU refuses is thrown by a later call, and harms nothing"(t) {
    const { optimizer, bindings, weights } = await t.oneTensor([1]);
    const foreign = new Harness(t.gpu, await openDevice(t.gpu));
    optimizer.bind({ w: { weights, grad: foreign.buffer([1]) } });
    await assertRejects(optimizer.report(), "device", "[Device]");
    foreign.device.destroy();

    const grad = t.buffer([1]);
    const doomed = optimizer.bind({ w: { weights, grad } });
    grad.destroy();
    optimizer.step(doomed);
    await assertRejects(optimizer.report(), "device", "destroyed");
    optimizer.step(bindings);
    await t.assertHolds(weights, [-1]);
  },

  async "a report that was never submitted does not read as zeros"(t) {
    const { optimizer } = await t.oneTensor([1]);
    const pending = optimizer.recordReport(t.device.createCommandEncoder());
    await assertRejects(pending.read(), "invalid", "was not submitted");
  },

  async "nothing succeeds on a lost device"(t) {
    const doomed = new Harness(t.gpu, await openDevice(t.gpu));
    const { optimizer, bindings } = await doomed.oneTensor([1]);
    doomed.device.destroy();
    await assertRejects(optimizer.save(), "device-lost", "lost");
    await doomed.device.lost;
    await assertRejects(optimizer.report(), "device-lost", "lost");
    assertThrows(() => optimizer.step(bindings), "device-lost", "lost");
    await assertRejects(doomed.oneTensor([1]), "device-lost", "lost");
  },
};
