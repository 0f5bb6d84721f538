export { Bindings } from "./bindings.js";
export { Checkpoint, type LoadOptions, type OpenOptions } from "./checkpoint.js";
export { allocPacked, requiredLimits } from "./device.js";
export { OptimizerError, type ErrorCode } from "./error.js";
export { Optimizer, type SaveOptions } from "./optimizer.js";
export type * from "./options.js";
export type { PendingReport, Report, SkipReason } from "./report.js";
export type * from "./views.js";
