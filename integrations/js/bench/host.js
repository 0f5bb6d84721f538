// The time that a step holds JavaScript's thread, with Dawn's own work inside those calls.

import { median } from "./median.js";

const [BURSTS, STEPS_A_BURST] = [25, 20];

/**
 * Median microseconds. Steps are recorded in bursts, and each burst runs before the next. On a
 * software adapter that empties the CPU's caches, so the first step of a burst is given apart.
 */
export async function hostMicroseconds(device, { optimizer, bindings }) {
  const time = async (call) => {
    const [first, later] = [[], []];
    for (let burst = 0; burst < BURSTS; burst++) {
      const encoder = device.createCommandEncoder();
      for (let step = 0; step < STEPS_A_BURST; step++) {
        const start = performance.now();
        call(encoder, step);
        (step === 0 ? first : later).push(performance.now() - start);
      }
      device.queue.submit([encoder.finish()]);
      await device.queue.onSubmittedWorkDone();
    }
    return [first, later].map((times) => Math.round(1000 * median(times)));
  };
  const [cold, steady] = await time((encoder) => optimizer.record(encoder, bindings));
  const [, scheduled] = await time((encoder, step) => {
    optimizer.setLrFactor(1 / (1 + step));
    optimizer.record(encoder, bindings);
  });
  return {
    dispatches: bindings.dispatches,
    steady,
    "first after a wait": cold,
    "with a new rate": scheduled,
  };
}
