export type SkipReason =
  /** A gradient is NaN or infinite. */
  | "non_finite"
  /** The norm is past f32's range, or is above 1e18 after clipping. */
  | "norm_too_large"
  /** `indices` names a row twice. */
  | "repeated_row"
  | "row_out_of_range"
  /** `count` is larger than the view of `indices`. */
  | "count_too_large"
  /** An encoder with one of the step's `recordMeasure` calls was not submitted first. */
  | "not_measured";

/** What a step did. */
export interface Report {
  /** The global norm of the unscaled gradients, before clipping: `Infinity` if one was not finite, and undefined without the check. */
  norm: number | undefined;
  /** What `clipNorm` multiplied the gradients by. */
  clipFactor: number;
  skipped: boolean;
  skipReason: SkipReason | undefined;
  /** How many steps have been skipped in all. */
  skips: number;
  /** How many in a row, up to and including this one. */
  consecutiveSkips: number;
  /** How many steps have run, taken or skipped. */
  steps: number;
  /** The loss scale for the next backward pass. */
  lossScale: number;
  /** The gradient norm of each tensor in the bindings that were given as `normsOf`. */
  tensorNorms: Record<string, number>;
}

/** A report that has been recorded in an encoder. */
export interface PendingReport {
  /** Call it once the encoder has been submitted. Training can go on while it resolves. */
  read(): Promise<Report>;
}
