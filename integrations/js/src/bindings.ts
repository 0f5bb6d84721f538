import type * as wasm from "../generated/optim.js";
import { OptimizerError } from "./error.js";

/**
 * The dispatches of a step over particular views, from `Optimizer.bind`. Keep it for as long as the
 * views stay put: stepping with it again creates nothing.
 */
export class Bindings {
  /** How many dispatches a step takes. */
  readonly dispatches: number;
  #core: wasm.Bindings | undefined;

  private constructor(core: wasm.Bindings) {
    this.#core = core;
    this.dispatches = core.dispatches();
  }

  /** @internal */
  static wrap(core: wasm.Bindings): Bindings {
    return new Bindings(core);
  }

  /** @internal */
  static unwrap(bindings: unknown): wasm.Bindings {
    if (!(bindings instanceof Bindings)) {
      throw new OptimizerError("invalid", "`bindings` must be what `Optimizer.bind` returned");
    }
    if (!bindings.#core) throw new OptimizerError("invalid", "these bindings have been destroyed");
    return bindings.#core;
  }

  /** @internal Handles for the WebAssembly to keep. */
  static share(parts: Bindings | readonly Bindings[]): wasm.Bindings[] {
    const cores = [parts].flat().map((part) => Bindings.unwrap(part));
    return cores.map((core) => core.share());
  }

  /** Lets go of the views and the plan before the garbage collector would. Steps that are already recorded still run. */
  destroy(): void {
    this.#core?.free();
    this.#core = undefined;
  }
}
