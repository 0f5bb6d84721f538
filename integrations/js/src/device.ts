import * as wasm from "../generated/optim.js";
import { Host } from "./host.js";
import type { Dtype, Shape, View } from "./views.js";
import { loadWasm } from "./wasm.js";

/**
 * The adapter's best values of the limits that a step gains by. It needs none of them.
 *
 * ```js
 * const device = await adapter.requestDevice({ requiredLimits: requiredLimits(adapter) });
 * ```
 */
export function requiredLimits({ limits }: GPUAdapter): Record<string, number> {
  const { maxStorageBuffersPerShaderStage, maxStorageBufferBindingSize, maxBufferSize } = limits;
  return { maxStorageBuffersPerShaderStage, maxStorageBufferBindingSize, maxBufferSize };
}

/**
 * Allocates a view of zeros for each shape, in as few buffers as the device allows, so that a step
 * over them takes few dispatches. Your own kernels can bind each view as it is.
 *
 * The buffers are yours to destroy. They have `STORAGE`, `COPY_SRC` and `COPY_DST` usage.
 */
export async function allocPacked<Name extends string>(
  device: GPUDevice,
  shapes: Readonly<Record<Name, Shape>>,
  dtype: Dtype = "f32",
): Promise<Record<Name, Required<View>>> {
  const host = new Host(device);
  await loadWasm();
  const views = wasm.allocPacked(host, shapes, dtype) as Record<Name, Required<View>>;
  try {
    await host.confirm();
  } catch (error) {
    for (const { buffer } of Object.values<View>(views)) buffer.destroy();
    throw error;
  }
  return views;
}
