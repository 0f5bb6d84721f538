/**
 * - `invalid`: an option, an argument or the order of calls is wrong.
 * - `limit`: the work needs more than one of the device's limits allows.
 * - `checkpoint`: the bytes are damaged, or do not fit the optimizer.
 * - `out-of-memory`, `device`: WebGPU refused this call or an earlier one.
 * - `device-lost`: the device was lost or destroyed.
 */
export type ErrorCode =
  "invalid" | "limit" | "checkpoint" | "out-of-memory" | "device" | "device-lost";

/** Why a call failed. Bad input is refused before anything changes. */
export class OptimizerError extends Error {
  override readonly name = "OptimizerError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** @internal Throws unless `value` has the method that marks a WebGPU interface. */
export function requireInterface(value: unknown, method: string, problem: string): void {
  if (typeof (value as Record<string, unknown> | null | undefined)?.[method] !== "function") {
    throw new OptimizerError("invalid", problem);
  }
}
