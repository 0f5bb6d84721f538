// The calls to WebGPU that the Rust in ../wasm makes.

import { OptimizerError, requireInterface } from "./error.js";

// WebGPU's constants. Under Node they are not globals unless the caller makes them so.
const MAP_READ = 0x01;
const COPY_SRC = 0x04;
const COPY_DST = 0x08;
const UNIFORM = 0x40;
const STORAGE = 0x80;
const COMPUTE_STAGE = 0x04;

const LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "minStorageBufferOffsetAlignment",
  "minUniformBufferOffsetAlignment",
  "maxComputeWorkgroupStorageSize",
  "maxComputeInvocationsPerWorkgroup",
  "maxComputeWorkgroupSizeX",
  "maxComputeWorkgroupsPerDimension",
] as const;

const PASS: GPUComputePassDescriptor = { label: "optimizer step" };

type Range = Required<GPUBufferBinding>;

const bufferIds = new WeakMap<GPUBuffer, number>();
let nextBufferId = 0;

/** One for each device, because `device.lost` keeps whatever waits for it alive. */
const losses = new WeakMap<GPUDevice, { lost: boolean }>();

function watchForLoss(device: GPUDevice): { lost: boolean } {
  let loss = losses.get(device);
  if (!loss) {
    const watched = (loss = { lost: false as boolean });
    void device.lost.then(() => (watched.lost = true));
    losses.set(device, loss);
  }
  return loss;
}

/** A device, the buffers that one optimizer has made on it, and the errors of its calls. */
export class Host {
  readonly #device: GPUDevice;
  readonly #loss: { lost: boolean };
  readonly #buffers = new Set<GPUBuffer>();
  /** Those that the optimizer is done with, until the garbage collector takes them. */
  readonly #released = new Set<WeakRef<GPUBuffer>>();
  readonly #collected = new FinalizationRegistry<WeakRef<GPUBuffer>>((reference) =>
    this.#released.delete(reference),
  );
  /** The error scopes that WebGPU has not answered yet. */
  readonly #scopes = new Set<Promise<void>>();
  /** The first error that has not been thrown yet. */
  #failure: OptimizerError | undefined;
  /** A word that is not zero. Each readback ends with a copy of it, which shows that it ran. */
  #receipt: GPUBuffer | undefined;

  constructor(device: GPUDevice) {
    requireInterface(device, "createComputePipeline", "`device` must be a GPUDevice");
    this.#device = device;
    this.#loss = watchForLoss(device);
  }

  /** As JSON. */
  limits(): string {
    const { limits } = this.#device;
    return JSON.stringify(Object.fromEntries(LIMITS.map((name) => [name, limits[name]])));
  }

  isSoftware(): boolean {
    // Older browsers have no `adapterInfo`.
    const info = this.#device.adapterInfo as GPUAdapterInfo | undefined;
    const names = ["swiftshader", "software"];
    return info !== undefined && (info.isFallbackAdapter || names.includes(info.architecture));
  }

  idOf(buffer: GPUBuffer): number {
    const id = bufferIds.get(buffer) ?? nextBufferId++;
    bufferIds.set(buffer, id);
    return id;
  }

  /** Throws if WebGPU has by now refused an earlier call. */
  check(): void {
    if (this.#loss.lost) throw new OptimizerError("device-lost", "the device was lost");
    const failure = this.#failure;
    this.#failure = undefined;
    if (failure) throw failure;
  }

  /** Waits to hear of every call so far, and throws if one was refused. */
  async confirm(): Promise<void> {
    await Promise.all(this.#scopes);
    this.check();
  }

  /** The same, once the queue is empty. */
  async drain(): Promise<void> {
    await this.#device.queue.onSubmittedWorkDone();
    await this.confirm();
  }

  /** Keeps the errors of `calls` for `check`, and out of the caller's own error scopes. */
  #scoped<T>(filter: GPUErrorFilter, calls: () => T): T {
    this.#device.pushErrorScope(filter);
    try {
      return calls();
    } finally {
      const scope: Promise<void> = this.#device
        .popErrorScope()
        // Older browsers reject when the device is lost, which `check` reports anyway.
        .catch(() => null)
        .then((error) => {
          this.#scopes.delete(scope);
          if (!error) return;
          const code = filter === "out-of-memory" ? filter : "device";
          this.#failure ??= new OptimizerError(code, error.message.trim());
        });
      this.#scopes.add(scope);
    }
  }

  #allocate(label: string, size: number, usage: number): GPUBuffer {
    const descriptor = { label: `wgpu-optim: ${label}`, size, usage };
    return this.#scoped("validation", () =>
      this.#scoped("out-of-memory", () => this.#device.createBuffer(descriptor)),
    );
  }

  createBuffer(label: string, size: number, contents: Uint8Array): GPUBuffer {
    const uniform = contents.length > 0 ? UNIFORM : 0;
    const buffer = this.#allocate(label, size, STORAGE | COPY_SRC | COPY_DST | uniform);
    this.#buffers.add(buffer);
    if (contents.length > 0) this.write(buffer, 0, contents);
    return buffer;
  }

  /** It cannot destroy the buffer, which an encoder that is not submitted yet may use. */
  release(buffer: GPUBuffer): void {
    this.#buffers.delete(buffer);
    const reference = new WeakRef(buffer);
    this.#released.add(reference);
    this.#collected.register(buffer, reference);
  }

  destroyReleased(): void {
    for (const reference of this.#released) reference.deref()?.destroy();
    this.#released.clear();
  }

  destroyBuffers(): void {
    this.destroyReleased();
    for (const buffer of this.#buffers) buffer.destroy();
  }

  write(buffer: GPUBuffer, offset: number, bytes: Uint8Array): void {
    this.#scoped("validation", () => this.#device.queue.writeBuffer(buffer, offset, bytes));
  }

  createLayout(types: GPUBufferBindingType[]): GPUBindGroupLayout {
    const entries = types.map((type, binding) => ({
      binding,
      visibility: COMPUTE_STAGE,
      buffer: { type },
    }));
    return this.#scoped("validation", () => this.#device.createBindGroupLayout({ entries }));
  }

  createModule(code: string): GPUShaderModule {
    return this.#scoped("validation", () => this.#device.createShaderModule({ code }));
  }

  createPipeline(
    module: GPUShaderModule,
    entryPoint: string,
    bindGroupLayouts: (GPUBindGroupLayout | null)[],
  ): GPUComputePipeline {
    const create = (): GPUComputePipeline =>
      this.#device.createComputePipeline({
        label: `wgpu-optim: ${entryPoint}`,
        layout: this.#device.createPipelineLayout({ bindGroupLayouts }),
        compute: { module, entryPoint },
      });
    return this.#scoped("validation", () => this.#scoped("internal", create));
  }

  range(buffer: GPUBuffer, offset: number, size: number): Range {
    return { buffer, offset, size };
  }

  createBindGroup(layout: GPUBindGroupLayout, ranges: Range[]): GPUBindGroup {
    const entries = ranges.map((resource, binding) => ({ binding, resource }));
    return this.#scoped("validation", () => this.#device.createBindGroup({ layout, entries }));
  }

  createEncoder(): GPUCommandEncoder {
    return this.#device.createCommandEncoder();
  }

  beginPass(encoder: GPUCommandEncoder): GPUComputePassEncoder {
    return encoder.beginComputePass(PASS);
  }

  submit(encoder: GPUCommandEncoder): void {
    this.#scoped("validation", () => this.#device.queue.submit([encoder.finish()]));
  }

  /** Records copies of the ranges, end to end, into a new staging buffer. */
  recordReadback(encoder: GPUCommandEncoder, ranges: Range[]): GPUBuffer {
    this.#receipt ??= this.createBuffer("receipt", 4, Uint8Array.of(1, 1, 1, 1));
    const all = [...ranges, this.range(this.#receipt, 0, 4)];
    const total = all.reduce((sum, { size }) => sum + size, 0);
    const staging = this.#allocate("readback", total, MAP_READ | COPY_DST);
    let at = 0;
    for (const { buffer, offset, size } of all) {
      encoder.copyBufferToBuffer(buffer, offset, staging, at, size);
      at += size;
    }
    return staging;
  }

  async finishReadback(staging: GPUBuffer): Promise<Uint8Array> {
    try {
      const mapping = this.#scoped("validation", () => staging.mapAsync(MAP_READ));
      const mapped = await mapping.then(
        () => true,
        () => false,
      );
      await this.confirm();
      // A map can fail before `device.lost` resolves.
      if (!mapped) throw new OptimizerError("device-lost", "the device was lost");
      const bytes = new Uint8Array(staging.getMappedRange());
      if (bytes.at(-1) === 0) {
        const problem = "the encoder with the report was not submitted, or WebGPU refused it";
        throw new OptimizerError("invalid", problem);
      }
      return bytes.slice(0, -4);
    } finally {
      staging.destroy();
    }
  }
}
