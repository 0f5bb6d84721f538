// Replays a trace through the package's interface. docs/traces.md has the format and the tolerance.

import { assert } from "chai";
import { Optimizer } from "wgpu-optim";
import { parseSafetensors } from "./harness.js";

const camelCase = (key) => key.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const integers = ({ data }) => Int32Array.from(data, Number);

/** The arrays `PREFIX.NAME`, by name. */
function under(arrays, prefix) {
  const entries = Object.entries(arrays).filter(([key]) => key.startsWith(`${prefix}.`));
  return entries.map(([key, array]) => [key.slice(prefix.length + 1), array]);
}

function optionsOf({ metadata, arrays }) {
  const options = {};
  options.groups = [JSON.parse(metadata.optimizer)].flat().map((description) => {
    const { tensors, ...settings } = description;
    const params = under(arrays, "param").filter(([name]) => tensors?.includes(name) ?? true);
    const group = { tensors: Object.fromEntries(params.map(([name, { shape }]) => [name, shape])) };
    for (const [key, value] of Object.entries(settings)) {
      const isShared = ["clip_norm", "loss_scale", "state"].includes(key);
      (isShared ? options : group)[camelCase(key)] = value;
    }
    return group;
  });
  const columnLr = under(arrays, "column_lr").map(([name, { data }]) => [name, data]);
  return { ...options, columnLr: Object.fromEntries(columnLr) };
}

export async function replay(t, file, tuning) {
  const { metadata, arrays } = parseSafetensors(await t.readFile(`traces/${file}`));
  const options = optionsOf({ metadata, arrays });
  const optimizer = await Optimizer.create(t.device, { ...options, tuning });
  const upload = ({ data, dtype }) => ({ buffer: t.buffer(data), size: data.byteLength, dtype });
  const tensors = {};
  for (const [name, array] of under(arrays, "param")) {
    const columns = array.shape.slice(1).reduce((product, dim) => product * dim, 1);
    tensors[name] = { weights: upload(array), start: Array.from(array.data), columns };
  }

  // All in one encoder, so each step must keep the rates and the state that it was recorded with.
  const [steps, encoder] = [Number(metadata.steps), t.device.createCommandEncoder()];
  for (let step = 1; step <= steps; step++) {
    for (const [name, array] of under(arrays, `remap.${step}`)) {
      const { weights: old, start: before, columns } = tensors[name];
      const rows = Array.from(integers(array), (source) => (source < 0 ? ~source : source));
      const start = rows.flatMap((row) => before.slice(row * columns, (row + 1) * columns));
      const [sources, weights] = [t.buffer(integers(array)), t.buffer(start.map(() => 0))];
      optimizer.recordRemap(encoder, name, sources);
      optimizer.recordGather(encoder, sources, columns, old, weights);
      tensors[name] = { weights, start, columns };
    }
    const params = {};
    for (const [name, grad] of under(arrays, `grad.${step}`)) {
      params[name] = { weights: tensors[name].weights, grad: upload(grad) };
    }
    for (const [name, mask] of under(arrays, `mask.${step}`)) {
      params[name].mask = t.buffer(integers(mask));
    }
    for (const [name, rows] of under(arrays, `rows.${step}`)) {
      params[name].indices = t.buffer(integers(rows));
      params[name].count = t.u32(rows.data.length);
    }
    const count = options.groups.length;
    const rates = arrays.lr?.data.subarray((step - 1) * count, step * count) ?? [];
    rates.forEach((lr, group) => optimizer.setGroup(group, { lr }));
    optimizer.record(encoder, optimizer.bind(params));
  }
  t.device.queue.submit([encoder.finish()]);

  assert.equal((await optimizer.report()).steps, steps);
  for (const [name, { weights, start }] of Object.entries(tensors)) {
    const [got, expected] = [await t.read(weights), arrays[`expect.${name}`].data];
    const moved = expected.map((value, i) => Math.abs(value - start[i]));
    const meanMoved = moved.reduce((sum, value) => sum + value, 0) / moved.length;
    assert.lengthOf(got, expected.length);
    expected.forEach((value, i) => {
      const rounding = steps * 2 ** -23 * Math.max(Math.abs(start[i]), Math.abs(value));
      assert.closeTo(got[i], value, rounding + 2e-5 * (moved[i] + meanMoved), `${name}[${i}]`);
    });
  }
  optimizer.destroy();
}
