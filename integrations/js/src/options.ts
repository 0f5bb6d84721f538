import type { Shapes } from "./views.js";

/** The options of the rules that keep two averages. */
export interface Betas {
  beta1?: number;
  beta2?: number;
  eps?: number;
}

/** Each rule's own options. Their defaults are those of the Rust library, in docs/rules.md. */
export interface Rules {
  adadelta: { rho?: number; eps?: number };
  adafactor: { beta2Decay?: number; eps1?: number; eps2?: number; d?: number };
  adagrad: { eps?: number; initialAccumulator?: number; lrDecay?: number };
  adam: Betas & { amsgrad?: boolean };
  /** `adam` with `decoupled: true`. Its decay too is 0 unless set. */
  adamw: Rules["adam"];
  adamax: Betas;
  lamb: Betas;
  lion: { beta1?: number; beta2?: number };
  nadam: Betas & { momentumDecay?: number };
  radam: Betas;
  rmsprop: { rho?: number; eps?: number; centered?: boolean; momentum?: number };
  rowwise_adam: Betas;
  schedule_free_adam: Betas;
  sgd: { momentum?: number; nesterov?: boolean; dampening?: number };
  yogi: Betas & { initialAccumulator?: number };
}

/** The hyper-parameters that a group has under any rule. */
export interface GroupSettings {
  /** Default: that of the first group with the same rule, or else the rule's own. */
  lr?: number;
  /** Default: 0. */
  weightDecay?: number;
  /** Subtract `lr * weightDecay * p` from the weight, as AdamW does, instead of adding `weightDecay * p` to the gradient. */
  decoupled?: boolean;
  /** Climb the gradient. */
  maximize?: boolean;
  /** Treat the tensors as having no gradient. */
  frozen?: boolean;
}

/** Tensors that share a rule and its hyper-parameters. */
export type GroupOptions = {
  [Rule in keyof Rules]: { rule: Rule; tensors: Shapes } & GroupSettings & Rules[Rule];
}[keyof Rules];

/** A group as it is now, with every hyper-parameter. */
export type Group = {
  [Rule in keyof Rules]: Readonly<
    { rule: Rule; tensors: Record<string, number[]> } & Required<GroupSettings & Rules[Rule]>
  >;
}[Exclude<keyof Rules, "adamw">];

/** Any of a group's hyper-parameters. */
export type GroupChanges = GroupSettings & Rules[keyof Rules];

/** PyTorch's `GradScaler`, with its defaults, plus a floor. */
export interface DynamicScale {
  /** Default: 65,536. */
  initial?: number;
  /** Multiplies the scale after `growthInterval` finite steps in a row. Default: 2. */
  growthFactor?: number;
  /** Multiplies the scale when a gradient is not finite. Default: 0.5. */
  backoffFactor?: number;
  /** Default: 2,000. */
  growthInterval?: number;
  /** Default: 2⁻¹⁴. */
  minScale?: number;
}

/** The options that hold for all groups. */
export interface SharedOptions {
  /** Clips by the norm of all gradients together. Give at most one of the three ways to clip. */
  clipNorm?: number;
  /** Clips by each tensor's own norm. */
  clipTensorNorm?: number;
  /** Clips each element. */
  clipValue?: number;
  /** Skips a step whose gradients are not finite. `false` saves a pass over them. Default: true. */
  check?: boolean;
  /** The factor that your loss carries, and that the step divides out. Default: 1. */
  lossScale?: number | "dynamic" | DynamicScale;
  /** Also divides the gradients by this, such as the count of accumulated batches. */
  gradDivisor?: number;
  /** Zeroes every bound gradient, on a skipped step too. */
  zeroGrads?: boolean;
  /** The decay of the moving average of each tensor that is bound with an `average`. */
  averageDecay?: number;
  /** Multiplies every group's learning rate. */
  lrFactor?: number;
  /** For some tensors, a factor on the learning rate for each column. */
  columnLr?: Readonly<Record<string, ArrayLike<number>>>;
  /** `q8` stores each moment in about one byte. Default: `f32`. */
  state?: "f32" | "q8";
  /** Seeds stochastic rounding. Default: 0. */
  seed?: number;
  /** The kernels' sizes, which bear on speed only. Default: by the device's `adapterInfo`. */
  tuning?: "hardware" | "software";
}

/** One group with the shared options, or several. */
export type OptimizerOptions = SharedOptions & (GroupOptions | { groups: readonly GroupOptions[] });
