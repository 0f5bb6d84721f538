// Takes one step in a worker, and posts the weights.

import { Harness, openDevice } from "./suite/harness.js";

const t = new Harness(navigator.gpu, await openDevice(navigator.gpu));
const { optimizer, bindings, weights } = await t.oneTensor([1, 2]);
optimizer.step(bindings);
postMessage(await t.read(weights));
