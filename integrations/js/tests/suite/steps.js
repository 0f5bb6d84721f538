import { assert } from "chai";
import { allocPacked, Optimizer, requiredLimits } from "wgpu-optim";
import { assertThrows, created, Harness, openDevice } from "./harness.js";

const F16 = { 8: 0x4800, infinity: 0x7c00, "-1": 0xbc00 };
const manyTensors = Object.fromEntries(Array.from({ length: 200 }, (_, i) => [`t${i}`, 100]));

export default {
  async "a step changes its own range, and only once it is submitted"(t) {
    const buffer = t.buffer([7, 0, 0, 0, 7, 1, 2, 3]);
    const tensors = { w: 3 };
    const optimizer = await Optimizer.create(t.device, { rule: "sgd", lr: 0.5, tensors });
    const w = { weights: { buffer, offset: 4, size: 12 }, grad: { buffer, offset: 20 } };
    const encoder = t.device.createCommandEncoder();
    optimizer.record(encoder, optimizer.bind({ w }));
    await t.assertHolds(buffer, [7, 0, 0, 0, 7, 1, 2, 3]);
    t.device.queue.submit([encoder.finish()]);
    await t.assertHolds(buffer, [7, -0.5, -1, -1.5, 7, 1, 2, 3]);
  },

  async "a steady step over packed tensors is a few dispatches, and creates nothing"(t) {
    const weights = await allocPacked(t.device, manyTensors);
    const grads = await allocPacked(t.device, manyTensors);
    const optimizer = await Optimizer.create(t.device, {
      rule: "adam",
      lr: 0.1,
      tensors: manyTensors,
    });
    const params = Object.keys(weights).map((name) => [
      name,
      { weights: weights[name], grad: grads[name] },
    ]);
    const bindings = optimizer.bind(Object.fromEntries(params));
    assert.isAtMost(bindings.dispatches, 5);
    assert.equal(weights.t199.offset % t.device.limits.minStorageBufferOffsetAlignment, 0);
    t.write(grads.t199, Array(100).fill(1));
    const made = await created(t.device, () => {
      optimizer.step(bindings);
      optimizer.setLr(0.1);
      t.submit((encoder) => optimizer.record(encoder, bindings));
    });
    assert.deepEqual(Object.values(made).flat(), []);
    await t.assertHolds(weights.t199, Array(100).fill(-0.2));
    await t.assertHolds(weights.t198, Array(100).fill(0));
  },

  async "the limits to ask for make separate tensors take fewer dispatches"(t) {
    const dispatches = async (u) => {
      const options = { rule: "sgd", lr: 1, tensors: manyTensors, tuning: "hardware" };
      const optimizer = await Optimizer.create(u.device, options);
      const param = () => ({
        weights: u.buffer(Array(100).fill(0)),
        grad: u.buffer(Array(100).fill(1)),
      });
      const params = Object.fromEntries(Object.keys(manyTensors).map((name) => [name, param()]));
      const bindings = optimizer.bind(params);
      optimizer.step(bindings);
      await u.assertHolds(params.t199.weights, Array(100).fill(-1));
      return bindings.dispatches;
    };
    const raised = await openDevice(t.gpu, (adapter) => ({
      requiredLimits: requiredLimits(adapter),
    }));
    assert.isBelow(await dispatches(new Harness(t.gpu, raised)), await dispatches(t));
    raised.destroy();
  },

  async "each way to clip"(t) {
    for (const [options, expected] of [
      [{ clipNorm: 1 }, [-0.6, -0.8]],
      [{ clipTensorNorm: 2.5 }, [-1.5, -2]],
      [{ clipValue: 3.5 }, [-3, -3.5]],
    ]) {
      const { optimizer, bindings, weights } = await t.oneTensor([3, 4], options);
      optimizer.step(bindings);
      await t.assertHolds(weights, expected, 1e-5);
    }
  },

  async "the check skips a step that is not finite, unless it is off"(t) {
    const checked = await t.oneTensor([1, NaN]);
    checked.optimizer.step(checked.bindings);
    const expected = {
      skipped: true,
      skipReason: "non_finite",
      norm: Infinity,
      consecutiveSkips: 1,
    };
    assert.include(await checked.optimizer.report(), expected);
    await t.assertHolds(checked.weights, [0, 0]);
    assert.equal((await t.read(checked.optimizer.status, Uint32Array))[3], 1);

    const bare = await t.oneTensor([1, NaN], { check: false });
    bare.optimizer.step(bare.bindings);
    assert.include(await bare.optimizer.report(), { skipped: false, norm: undefined });
    assert.equal((await t.read(bare.weights))[0], -1);
  },

  async "mixed precision: f16 gradients, a dynamic scale, a copy, an average and zeroing"(t) {
    const grad = { buffer: t.buffer(Uint16Array.of(F16.infinity, F16[8])), dtype: "f16" };
    const [copy, average] = [t.u32(0), t.buffer([9, 9])];
    const options = {
      lossScale: { initial: 16, growthInterval: 1 },
      averageDecay: 0.5,
      zeroGrads: true,
    };
    const { optimizer, bindings, weights } = await t.oneTensor([0, 0], options, {
      grad,
      copy,
      average,
    });
    t.submit((encoder) => optimizer.recordRefresh(encoder, bindings));
    await t.assertHolds(average, [0, 0]);
    optimizer.step(bindings);
    await t.assertHolds(optimizer.lossScale, [8]);
    t.device.queue.writeBuffer(grad.buffer, 0, Uint16Array.of(F16[8], F16[8]));
    optimizer.setAverageDecay(0.75);
    optimizer.step(bindings);
    await t.assertHolds(weights, [-1, -1]);
    await t.assertHolds(average, [-0.25, -0.25]);
    assert.deepEqual(await t.read(copy, Uint16Array), [F16[-1], F16[-1]]);
    assert.deepEqual(await t.read(grad.buffer, Uint16Array), [0, 0]);
    assert.include(await optimizer.report(), { lossScale: 16, skips: 1, steps: 2 });
  },

  async "bf16 weights move by less than their spacing, on average"(t) {
    const weights = { buffer: t.buffer(new Uint16Array(4096).fill(0x3f80)), dtype: "bf16" };
    const { optimizer, bindings } = await t.oneTensor(
      Array(4096).fill(2 ** -10),
      { seed: 7 },
      { weights },
    );
    optimizer.step(bindings);
    const lowered = (await t.read(weights.buffer, Uint16Array)).filter((bits) => bits === 0x3f7f);
    assert.closeTo(lowered.length / 4096, 0.25, 0.03);
  },

  async "q8 state takes under a third of the memory, and follows f32"(t) {
    const gradient = Array.from({ length: 4096 }, (_, i) => 1 + (i % 7));
    const run = async (state) => {
      const { optimizer, bindings, weights } = await t.oneTensor(gradient, {
        rule: "adam",
        lr: 0.1,
        state,
      });
      for (let step = 0; step < 5; step++) optimizer.step(bindings);
      await t.assertHolds(weights, Array(4096).fill(-0.5), 0.05);
      return optimizer.stateBytes;
    };
    assert.isBelow(await run("q8"), (await run("f32")) / 3);
  },

  async "a list with a repeated row skips the step"(t) {
    const views = { grad: t.buffer([1, 1]), indices: t.u32(2, 2), count: t.u32(2) };
    const { optimizer, bindings, weights } = await t.oneTensor([0, 0, 0], {}, views);
    optimizer.step(bindings);
    assert.equal((await optimizer.report()).skipReason, "repeated_row");
    t.device.queue.writeBuffer(views.count, 0, Uint32Array.of(1));
    optimizer.step(bindings);
    await t.assertHolds(weights, [0, 0, -1]);
  },

  async "several bindings make one step, whole or in halves"(t) {
    const options = { rule: "sgd", lr: 1, clipNorm: 1, tensors: { a: 1, b: 1 } };
    const optimizer = await Optimizer.create(t.device, options);
    const [a, b] = [3, 4].map((grad) => ({ weights: t.buffer([0]), grad: t.buffer([grad]) }));
    const parts = [optimizer.bind({ a }), optimizer.bind({ b })];
    t.submit((encoder) => optimizer.record(encoder, parts));
    t.submit((encoder) => {
      optimizer.recordMeasure(encoder, parts[0]);
      assertThrows(
        () => optimizer.record(encoder, parts[1]),
        "invalid",
        "`recordApply` for each, or `cancelStep`",
      );
      optimizer.cancelStep();
      for (const part of parts) optimizer.recordMeasure(encoder, part);
      for (const part of parts) optimizer.recordApply(encoder, part);
    });
    await t.assertHolds(a.weights, [-1.2], 1e-5);
    const { norm, clipFactor, steps, tensorNorms } = await optimizer.report(parts);
    assert.equal(steps, 2);
    assert.closeTo(norm, 5, 1e-5);
    assert.closeTo(clipFactor, 0.2, 1e-5);
    assert.closeTo(tensorNorms.b, 4, 1e-5);
  },

  async "two optimizers share a loss scale"(t) {
    const options = { lossScale: "dynamic" };
    const [a, b] = [await t.oneTensor([65536], options), await t.oneTensor([Infinity], options)];
    t.submit((encoder) =>
      a.optimizer.recordSharingScale(encoder, a.bindings, b.optimizer, b.bindings),
    );
    await t.assertHolds(a.weights, [-1]);
    assert.include(await a.optimizer.report(), { skipped: false, lossScale: 32768 });
    assert.include(await b.optimizer.report(), { skipped: true, lossScale: 32768 });
  },

  async "each report is of its own step, while training goes on"(t) {
    const { optimizer, bindings } = await t.oneTensor([1]);
    const reports = [1, 2].flatMap(() => {
      const pending = t.submit((encoder) => {
        optimizer.record(encoder, bindings);
        return optimizer.recordReport(encoder);
      });
      optimizer.step(bindings);
      return [pending.read(), optimizer.report()];
    });
    assert.deepEqual(
      (await Promise.all(reports)).map(({ steps }) => steps),
      [1, 2, 3, 4],
    );
  },

  async "hyper-parameters change between steps"(t) {
    const { optimizer, params, weights } = await t.oneTensor([1, 1], {
      lrFactor: 0.5,
      gradDivisor: 2,
    });
    const step = (expected) => {
      t.write(weights, [0, 0]);
      optimizer.step(optimizer.bind(params));
      return t.assertHolds(weights, expected);
    };
    await step([-0.25, -0.25]);
    optimizer.setLr(2);
    optimizer.setLrFactor(3);
    optimizer.setGradDivisor(6);
    optimizer.setColumnLr("w", [5]);
    await step([-5, -5]);
    optimizer.setGroup(0, { maximize: true });
    await step([5, 5]);
    optimizer.setGroup(0, { frozen: true });
    await step([0, 0]);
  },

  async "groups and tensors come and go"(t) {
    const { optimizer, bindings, weights } = await t.oneTensor([1]);
    const group = optimizer.addGroup({
      rule: "adamw",
      lr: 0.1,
      weightDecay: 0.5,
      tensors: { a: 1 },
    });
    optimizer.addTensors({ b: [1, 1] }, group);
    const expected = {
      rule: "adam",
      decoupled: true,
      beta2: 0.999,
      tensors: { a: [1], b: [1, 1] },
    };
    assert.deepInclude(optimizer.groups[group], expected);
    assert.isFrozen(optimizer.groups[group]);
    const b = { weights: t.buffer([2]), grad: t.buffer([1]) };
    const added = optimizer.bind({ b });
    t.submit((encoder) => optimizer.record(encoder, [bindings, added]));
    await t.assertHolds(weights, [-1]);
    await t.assertHolds(b.weights, [1.8]);
    for (const name of ["a", "b"]) optimizer.removeTensor(name);
    optimizer.removeGroup(group);
    assertThrows(() => optimizer.step(added), "invalid", "tensor `b`: it was removed");
    assert.lengthOf(optimizer.groups, 1);
  },

  async "schedule-free weights switch to those to evaluate, and back"(t) {
    const options = { rule: "schedule_free_adam", lr: 0.1 };
    const { optimizer, bindings, weights } = await t.oneTensor([1], options);
    optimizer.step(bindings);
    optimizer.step(bindings);
    // z is -0.1 and then -0.2. The weights to evaluate are their mean, and those to train are a tenth z.
    t.submit((encoder) => optimizer.recordEvalMode(encoder, bindings));
    await t.assertHolds(weights, [-0.15]);
    assertThrows(() => optimizer.step(bindings), "invalid", "`recordTrainMode`");
    t.submit((encoder) => optimizer.recordTrainMode(encoder, bindings));
    await t.assertHolds(weights, [-0.155]);
  },
};
