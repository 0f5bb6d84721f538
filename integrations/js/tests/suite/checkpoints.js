import { assert } from "chai";
import { Checkpoint } from "wgpu-optim";
import { assertClose, assertRejects, assertThrows, parseSafetensors } from "./harness.js";

const ADAM = { rule: "adam", lr: 0.1 };

export default {
  async "a run resumes with the same bits, in f32 and in q8"(t) {
    const gradient = Array.from({ length: 35 }, (_, i) => Math.sin(i));
    for (const state of ["f32", "q8"]) {
      const first = await t.oneTensor(gradient, { ...ADAM, state });
      first.optimizer.step(first.bindings);
      const bytes = await first.optimizer.save({ weights: first.params, metadata: { epoch: "3" } });

      const checkpoint = await Checkpoint.open(bytes.buffer);
      assert.deepInclude(checkpoint, { steps: 1, metadata: { epoch: "3" }, shapes: { w: [35] } });
      const params = { w: { weights: t.buffer(new Float32Array(35)), grad: first.grad } };
      await checkpoint.restoreWeights(t.device, params);
      const second = await checkpoint.load(t.device, { tensors: { w: 35 } });

      t.write(first.grad, gradient.toReversed());
      first.optimizer.step(first.bindings);
      second.step(second.bind(params));
      assert.deepEqual(await t.read(params.w.weights), await t.read(first.weights));
      assert.deepEqual(await second.save(), await first.optimizer.save());
    }
  },

  async "state larger than one readback is saved whole, under PyTorch's names"(t) {
    const gradient = Array.from({ length: 2 ** 20 + 3 }, (_, i) => i);
    const { optimizer, bindings } = await t.oneTensor(gradient, { ...ADAM, beta1: 0.5 });
    optimizer.step(bindings);
    const { arrays } = parseSafetensors(await optimizer.save());
    assert.includeMembers(Object.keys(arrays), ["w.step", "w.exp_avg", "w.exp_avg_sq"]);
    assert.lengthOf(arrays["w.exp_avg"].data, gradient.length);
    assert.equal(
      arrays["w.exp_avg"].data.findIndex((value, i) => value !== i / 2),
      -1,
    );
  },

  async "files that the Rust library wrote load"(t) {
    // One step of Adam, with the gradients 1 to 20 and a beta1 of 0.5.
    const expected = Array.from({ length: 20 }, (_, i) => (i + 1) / 2);
    for (const [format, tolerance] of [
      ["f32", 1e-6],
      ["q8", 0.1],
    ]) {
      const bytes = await t.readFile(`fixtures/checkpoint-1-${format}.safetensors`);
      const optimizer = await (await Checkpoint.open(bytes)).load(t.device, { state: "f32" });
      assert.include(optimizer.groups[0], { beta1: 0.5, weightDecay: 0.01, decoupled: true });
      assert.include(optimizer.groups[1], { lr: 0.25, frozen: true });
      assert.include(await optimizer.report(), { lossScale: 2, skips: 1 });
      const { arrays } = parseSafetensors(await optimizer.save());
      assertClose(arrays["weight.exp_avg"].data, expected, tolerance);
    }
  },

  async "tensors can be renamed, left out and added"(t) {
    const bytes = await t.readFile("fixtures/checkpoint-1-f32.safetensors");
    const rename = (name) => `head.${name}`;
    const kept = await Checkpoint.open(bytes, { rename, retain: (name) => name === "head.bias" });
    assert.deepEqual(kept.shapes, { "head.bias": [3] });

    const saved = await (await t.oneTensor([1], ADAM)).optimizer.save();
    const tensors = { w: 1, extra: 2 };
    await assertRejects(
      (await Checkpoint.open(saved)).load(t.device, { tensors }),
      "invalid",
      "`startMissing`",
    );
    const lenient = await Checkpoint.open(saved, { startMissing: true });
    assert.hasAllKeys((await lenient.load(t.device, { tensors })).groups[0].tensors, tensors);
  },

  async "an average starts again on request"(t) {
    const average = t.buffer([0]);
    const { optimizer, bindings, params } = await t.oneTensor(
      [1],
      { averageDecay: 0.5 },
      { average },
    );
    optimizer.step(bindings);
    const checkpoint = await Checkpoint.open(await optimizer.save(), { restartAverages: true });
    const resumed = await checkpoint.load(t.device);
    t.submit((encoder) => resumed.recordRefresh(encoder, resumed.bind(params)));
    await t.assertHolds(average, [-1]);
  },

  async "a damaged file is refused, and changes no weight"(t) {
    const { optimizer, bindings, params, weights } = await t.oneTensor([1, 1], ADAM);
    const bytes = await optimizer.save({ weights: params });
    optimizer.step(bindings);
    await assertRejects(Checkpoint.open(bytes.subarray(0, -1)), "checkpoint", "");
    await assertRejects(Checkpoint.open("run.safetensors"), "invalid", "Uint8Array");
    const header = 8 + Number(new DataView(bytes.buffer).getBigUint64(0, true));
    bytes[header + 8] ^= 1;
    const checkpoint = await Checkpoint.open(bytes);
    await assertRejects(
      checkpoint.load(t.device),
      "checkpoint",
      "`w.exp_avg` does not match its checksum",
    );
    await assertRejects(checkpoint.restoreWeights(t.device, params), "checkpoint", "damaged");
    await t.assertHolds(weights, [-0.1, -0.1]);
  },

  async "a step cannot tear a save, and destroying waits for it"(t) {
    const { optimizer, bindings } = await t.oneTensor([1], ADAM);
    const first = optimizer.save();
    assertThrows(() => optimizer.step(bindings), "invalid", "await `save`");
    await assertRejects(optimizer.save(), "invalid", "await `save`");
    await first;
    optimizer.step(bindings);
    const second = optimizer.save();
    optimizer.destroy();
    assert.equal((await Checkpoint.open(await second)).steps, 1);
  },

  async "destroyed weights are never saved as zeros"(t) {
    const { optimizer, params, weights } = await t.oneTensor([1], ADAM);
    weights.destroy();
    await assertRejects(optimizer.save({ weights: params }), "device", "destroyed");
    assert.equal((await Checkpoint.open(await optimizer.save())).steps, 0);
  },
};
