import * as wasm from "../generated/optim.js";
import { Bindings } from "./bindings.js";
import { OptimizerError, requireInterface } from "./error.js";
import { Host } from "./host.js";
import type { Group, GroupChanges, GroupOptions, OptimizerOptions } from "./options.js";
import type { PendingReport, Report } from "./report.js";
import type { Params, Shapes, View, ViewLike } from "./views.js";
import { loadWasm } from "./wasm.js";

export interface SaveOptions {
  /** Also saves every tensor's `weights` and `average`. Their buffers need `COPY_SRC`. */
  weights?: Params;
  /** Values of your own, such as the epoch. */
  metadata?: Readonly<Record<string, string>>;
}

function checked(encoder: GPUCommandEncoder): GPUCommandEncoder {
  requireInterface(encoder, "beginComputePass", "`encoder` must be a GPUCommandEncoder");
  return encoder;
}

/**
 * A rule's state for a set of named tensors, and the kernels that step them.
 *
 * You own the device, the weights and the gradients. Nothing in a step waits for the GPU, and a
 * recorded step changes nothing until you submit it.
 */
export class Optimizer {
  readonly #host: Host;
  #alive: wasm.Optimizer | undefined;
  #saving: Promise<unknown> | undefined;

  private constructor(host: Host, core: wasm.Optimizer) {
    this.#host = host;
    this.#alive = core;
  }

  /** Allocates the state on your device. */
  static async create(device: GPUDevice, options: OptimizerOptions): Promise<Optimizer> {
    const host = new Host(device);
    await loadWasm();
    return Optimizer.build(host, () => new wasm.Optimizer(host, options));
  }

  /** @internal */
  static async build(
    host: Host,
    make: () => wasm.Optimizer | Promise<wasm.Optimizer>,
  ): Promise<Optimizer> {
    const optimizer = new Optimizer(host, await make());
    try {
      await host.confirm();
    } catch (error) {
      optimizer.destroy();
      throw error;
    }
    return optimizer;
  }

  get #core(): wasm.Optimizer {
    if (!this.#alive) throw new OptimizerError("invalid", "the optimizer has been destroyed");
    if (this.#saving) {
      throw new OptimizerError("invalid", "the optimizer is being saved: await `save` first");
    }
    return this.#alive;
  }

  /**
   * Plans a step over these views. A tensor that is left out is not touched. The first time that
   * it meets a combination of types and layout, this compiles a kernel.
   */
  bind(params: Params): Bindings {
    return Bindings.wrap(this.#core.bind(params));
  }

  /**
   * Records one step, with the hyper-parameters as they are now. Several bindings make one step
   * with one norm and one skip. Any number of steps can share an encoder.
   */
  record(encoder: GPUCommandEncoder, bindings: Bindings | readonly Bindings[]): void {
    if (bindings instanceof Bindings) {
      this.#core.record(checked(encoder), Bindings.unwrap(bindings));
    } else {
      this.#core.recordAll(checked(encoder), Bindings.share(bindings));
    }
  }

  /** Records one step in an encoder of its own, and submits it. */
  step(bindings: Bindings): void {
    this.#core.step(Bindings.unwrap(bindings));
  }

  /**
   * Records the first half of a step, which measures these gradients. Call it for each of the
   * step's bindings as the backward pass makes them, and then `recordApply` for each.
   */
  recordMeasure(encoder: GPUCommandEncoder, bindings: Bindings): void {
    this.#core.recordMeasure(checked(encoder), Bindings.unwrap(bindings));
  }

  /** Records the second half. The step ends when all its measured bindings are applied. */
  recordApply(encoder: GPUCommandEncoder, bindings: Bindings): void {
    this.#core.recordApply(checked(encoder), Bindings.unwrap(bindings));
  }

  /** Forgets a step that has been measured and not applied in full. Drop its encoders too. */
  cancelStep(): void {
    this.#core.cancelStep();
  }

  /**
   * Records a step of this optimizer and one of `other`, whose gradients come from one loss times
   * this one's `lossScale`. The scale backs off if either overflows. Both need the same `lossScale` option.
   */
  recordSharingScale(
    encoder: GPUCommandEncoder,
    bindings: Bindings,
    other: Optimizer,
    otherBindings: Bindings,
  ): void {
    if (!(other instanceof Optimizer) || other === this) {
      throw new OptimizerError("invalid", "`other` must be another optimizer");
    }
    const [own, others] = [Bindings.unwrap(bindings), Bindings.unwrap(otherBindings)];
    this.#core.recordSharingScale(checked(encoder), own, other.#core, others);
  }

  /** Records no step, but writes each `copy` from its weights, and starts each `average` that has not started. */
  recordRefresh(encoder: GPUCommandEncoder, bindings: Bindings): void {
    this.#core.recordRefresh(checked(encoder), Bindings.unwrap(bindings));
  }

  /** Replaces schedule-free weights with those to evaluate. Steps are refused until `recordTrainMode`. */
  recordEvalMode(encoder: GPUCommandEncoder, bindings: Bindings): void {
    this.#core.recordEvalMode(checked(encoder), Bindings.unwrap(bindings));
  }

  /** Takes schedule-free weights back to those to train. */
  recordTrainMode(encoder: GPUCommandEncoder, bindings: Bindings): void {
    this.#core.recordTrainMode(checked(encoder), Bindings.unwrap(bindings));
  }

  /**
   * What the latest submitted step did. Training can go on while it resolves.
   *
   * @param normsOf That step's bindings, to get each of their tensors' gradient norms too.
   */
  async report(normsOf: Bindings | readonly Bindings[] = []): Promise<Report> {
    const encoder = this.#host.createEncoder();
    const pending = this.recordReport(encoder, normsOf);
    this.#host.submit(encoder);
    return pending.read();
  }

  /** The same for the latest recorded step, without a submission of its own. */
  recordReport(
    encoder: GPUCommandEncoder,
    normsOf: Bindings | readonly Bindings[] = [],
  ): PendingReport {
    const pending = this.#core.recordReport(checked(encoder), Bindings.share(normsOf));
    let report: Promise<Report> | undefined;
    return { read: () => (report ??= pending.read() as Promise<Report>) };
  }

  /** One `f32` for your loss kernel to multiply by, and never to write. It binds as a uniform or as storage. */
  get lossScale(): Required<View> {
    return this.#core.lossScale() as Required<View>;
  }

  /**
   * What the latest step decided, for your kernels to read and never to write:
   * `struct Status { loss_scale: f32, norm: f32, clip_factor: f32, skipped: u32 }`.
   */
  get status(): Required<View> {
    return this.#core.status() as Required<View>;
  }

  /** The GPU memory that the moments take. */
  get stateBytes(): number {
    return this.#core.stateBytes();
  }

  /** A frozen copy of each group's hyper-parameters and tensors. `setGroup` changes them. */
  get groups(): readonly Group[] {
    const frozen = (_: string, value: unknown): unknown => Object.freeze(value);
    return JSON.parse(this.#core.groups(), frozen) as Group[];
  }

  /**
   * Sets every group's learning rate, for steps recorded from now on, and puts the factor of
   * `setLrFactor` back to 1. The groups' rates must not differ.
   */
  setLr(lr: number): void {
    this.#core.setLr(lr);
  }

  /** Makes every group step at `factor` times its own rate. It replaces the previous factor. */
  setLrFactor(factor: number): void {
    this.#core.setLrFactor(factor);
  }

  /** Changes some of a group's hyper-parameters. Groups count from 0. */
  setGroup(group: number, changes: GroupChanges): void {
    this.#core.setGroup(group, changes);
  }

  /** Sets a tensor's factor on the learning rate for each column. If it had none before, bind it again. */
  setColumnLr(name: string, factors: ArrayLike<number>): void {
    this.#core.setColumnLr(name, factors);
  }

  setGradDivisor(divisor: number): void {
    this.#core.setGradDivisor(divisor);
  }

  setAverageDecay(decay: number): void {
    this.#core.setAverageDecay(decay);
  }

  /** Adds a group with fresh state, and returns its index. Existing bindings stay good. */
  addGroup(options: GroupOptions): number {
    return this.#core.addGroup(options);
  }

  /** Removes a group that has no tensors. Later groups move down by one, so bind their tensors again. */
  removeGroup(group: number): void {
    this.#core.removeGroup(group);
  }

  /** Adds tensors with fresh state to a group. Existing bindings stay good. */
  addTensors(shapes: Shapes, group = 0): void {
    this.#core.addTensors(shapes, group);
  }

  /** Removes a tensor and its state. Bindings that have it are refused from now on. */
  removeTensor(name: string): void {
    this.#core.removeTensor(name);
  }

  /**
   * Records the gathering of a tensor's state into new rows: to prune, clone, reorder, append or reset.
   *
   * The tensor has its new shape at once, and its older bindings are refused. The encoder must be
   * submitted before the tensor's next step runs.
   *
   * @param sources A `u32` for each new row: the old row whose state it takes, or `~row` for fresh state.
   */
  recordRemap(encoder: GPUCommandEncoder, name: string, sources: ViewLike): void {
    this.#core.recordRemap(checked(encoder), name, sources);
  }

  /**
   * Records the same gathering for weights or any other array with rows of `columns` elements.
   * Both `row` and `~row` copy that old row.
   */
  recordGather(
    encoder: GPUCommandEncoder,
    sources: ViewLike,
    columns: number,
    from: ViewLike,
    to: ViewLike,
  ): void {
    this.#core.recordGather(checked(encoder), sources, columns, from, to);
  }

  /**
   * The state and hyper-parameters after all work submitted so far, as the bytes of a safetensors
   * file for `Checkpoint.open`. Until it resolves, the optimizer refuses other calls.
   */
  async save(options: SaveOptions = {}): Promise<Uint8Array<ArrayBuffer>> {
    const saving = (this.#saving = this.#core.save(options));
    try {
      return (await saving) as Uint8Array<ArrayBuffer>;
    } finally {
      this.#saving = undefined;
    }
  }

  /**
   * Frees, before the garbage collector would, the state that remaps and removals have left behind.
   * Submit what you have recorded first, and destroy the old bindings, which hold on to that state.
   */
  freeUnused(): void {
    this.#host.destroyReleased();
  }

  /** Frees the state. Submit what you have recorded first. Your own buffers are left alone. */
  destroy(): void {
    const core = this.#alive;
    this.#alive = undefined;
    const free = (): void => {
      this.#host.destroyBuffers();
      core?.free();
    };
    if (this.#saving) this.#saving.then(free, free);
    else free();
  }
}
