import { assert } from "chai";
import { assertThrows, created } from "./harness.js";

/** The set of those buffers that are destroyed from now on. */
function watch(buffers) {
  const destroyed = new Set();
  for (const buffer of buffers) {
    const destroy = buffer.destroy.bind(buffer);
    const value = () => destroyed.add(buffer) && destroy();
    Object.defineProperty(buffer, "destroy", { value });
  }
  return destroyed;
}

export default {
  async "destroy frees the optimizer's buffers, and none of the caller's"(t) {
    let run;
    const made = await created(t.device, async () => {
      run = await t.oneTensor([1], { rule: "adam" });
      run.optimizer.setLr(0.5);
      run.optimizer.step(run.bindings);
    });
    const destroyed = watch(made.createBuffer);
    run.optimizer.destroy();
    const own = made.createBuffer.filter((buffer) => buffer !== run.weights && buffer !== run.grad);
    assert.isNotEmpty(own);
    assert.sameMembers([...destroyed], own);
    await t.assertHolds(run.weights, [-0.5]);
    run.optimizer.destroy();
    assertThrows(() => run.optimizer.step(run.bindings), "invalid", "has been destroyed");
  },

  async "the state from before a remap is freed on request"(t) {
    let run;
    const made = await created(t.device, async () => {
      run = await t.oneTensor(Array(100_000).fill(1), { momentum: 0.5 });
    });
    const { optimizer, bindings } = run;
    const [destroyed, stateBytes] = [watch(made.createBuffer), optimizer.stateBytes];
    optimizer.step(bindings);
    t.submit((encoder) => optimizer.recordRemap(encoder, "w", t.u32(7, ~7)));
    bindings.destroy();
    assert.isEmpty(destroyed);
    optimizer.freeUnused();
    assert.isAtLeast(
      [...destroyed].reduce((sum, { size }) => sum + size, 0),
      stateBytes,
    );

    const w = { weights: t.buffer([0, 0]), grad: t.buffer([1, 1]) };
    optimizer.step(optimizer.bind({ w }));
    await t.assertHolds(w.weights, [-1.5, -1]);
  },

  async "a recorded step outlives its bindings"(t) {
    const { optimizer, bindings, weights } = await t.oneTensor([1]);
    t.submit((encoder) => {
      optimizer.record(encoder, bindings);
      bindings.destroy();
    });
    await t.assertHolds(weights, [-1]);
    assertThrows(() => optimizer.step(bindings), "invalid", "have been destroyed");
  },
};
