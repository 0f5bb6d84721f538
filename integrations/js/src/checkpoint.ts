import * as wasm from "../generated/optim.js";
import { OptimizerError } from "./error.js";
import { Host } from "./host.js";
import { Optimizer } from "./optimizer.js";
import type { SharedOptions } from "./options.js";
import type { Params, Shapes } from "./views.js";
import { loadWasm } from "./wasm.js";

/** How a checkpoint's tensors are matched with the model's. */
export interface OpenOptions {
  /** Gives each tensor another name. */
  rename?: (name: string) => string;
  /** Keeps only some tensors, by their new names. */
  retain?: (name: string) => boolean;
  /** Lets the model have tensors that the checkpoint lacks. They get fresh state, and keep their weights. */
  startMissing?: boolean;
  /** Starts the moving averages again from the weights, for a caller that did not save them. */
  restartAverages?: boolean;
}

/** Shared options that are given replace the saved ones, but cannot turn one off. */
export interface LoadOptions extends SharedOptions {
  /** The model's tensors: a missing, extra or resized one is an error. Default: the saved ones. */
  tensors?: Shapes;
}

type Summary = Pick<Checkpoint, "steps" | "metadata" | "shapes">;

/** What `Optimizer.save` wrote, or the Rust library, or its module for PyTorch. */
export class Checkpoint {
  /** How many steps had run, taken or skipped. */
  readonly steps: number;
  readonly metadata: Readonly<Record<string, string>>;
  readonly shapes: Readonly<Record<string, number[]>>;
  readonly #parse: () => wasm.Checkpoint;

  private constructor(parse: () => wasm.Checkpoint) {
    const summary = parse().describe() as Summary;
    this.steps = summary.steps;
    this.metadata = summary.metadata;
    this.shapes = summary.shapes;
    this.#parse = parse;
  }

  /** Takes the bytes of a safetensors file, and keeps them without a copy. */
  static async open(
    bytes: Uint8Array | ArrayBuffer,
    options: OpenOptions = {},
  ): Promise<Checkpoint> {
    const view = bytes instanceof ArrayBuffer ? new Uint8Array(bytes) : bytes;
    if (!(view instanceof Uint8Array)) {
      throw new OptimizerError("invalid", "`bytes` must be a Uint8Array or an ArrayBuffer");
    }
    await loadWasm();
    return new Checkpoint(() => new wasm.Checkpoint(view, options));
  }

  /** Makes the saved optimizer again, on any device. */
  async load(device: GPUDevice, options: LoadOptions = {}): Promise<Optimizer> {
    const host = new Host(device);
    return Optimizer.build(host, () => this.#parse().load(host, options));
  }

  /**
   * Fills the `weights`, `average` and `copy` views from a checkpoint that was saved with weights.
   * Their buffers need `COPY_DST`. A damaged file changes nothing.
   */
  async restoreWeights(device: GPUDevice, params: Params): Promise<void> {
    const host = new Host(device);
    await this.#parse().restoreWeights(host, params);
  }
}
