/** The type of a view's elements. `u32` is for masks and row indices. */
export type Dtype = "f32" | "f16" | "bf16" | "u32";

/** A range of a buffer that has `STORAGE` usage: a `GPUBufferBinding` with a type. */
export interface View {
  buffer: GPUBuffer;
  /** In bytes: any multiple of 4. Multiples of 16 are fastest. Default: 0. */
  offset?: number;
  /** In bytes. Default: the rest of the buffer. */
  size?: number;
  /** Default: `f16` for a `copy`, `u32` for masks and row indices, and otherwise `f32`. */
  dtype?: Dtype;
}

/** A view, or a whole buffer of the default type. */
export type ViewLike = View | GPUBuffer;

/** One tensor's views for a step. */
export interface Param {
  /** `f32`, or `bf16` with stochastic rounding. */
  weights: ViewLike;
  /** `f32`, `f16` or `bf16`. Without one the tensor is not stepped, but its `copy` and `average` follow it. */
  grad?: ViewLike;
  /** `f16` or `bf16`: the step also writes the `f32` weights here, rounded to nearest. */
  copy?: ViewLike;
  /** `f32`: the weights' moving average (EMA). It needs the option `averageDecay`. */
  average?: ViewLike;
  /** One `u32` for each row. Only rows whose entry is not zero are stepped. */
  mask?: ViewLike;
  /** The rows to step, in any order. `grad` then has one row for each element of this view. */
  indices?: ViewLike;
  /** One `u32`: how many of `indices` count. */
  count?: ViewLike;
}

/** Each tensor's views, by its name. */
export type Params = Readonly<Record<string, Param>>;

/** A length, or dimensions. Rows are the first dimension, and columns are all the rest. */
export type Shape = number | readonly number[];

/** Each tensor's shape, by its name. */
export type Shapes = Readonly<Record<string, Shape>>;
