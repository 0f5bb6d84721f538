// What a user installs: its size, and its types.

import assert from "node:assert/strict";
import { stat } from "node:fs/promises";
import { test } from "node:test";
import ts from "typescript";

test("the tarball is under 500 KB", async () => {
  const { size } = await stat("wgpu-optim.tgz");
  assert.ok(size < 500_000, `${size} bytes`);
});

test("the types take good programs, and refuse mistakes", () => {
  const options = {
    strict: true,
    module: ts.ModuleKind.NodeNext,
    types: [],
    skipDefaultLibCheck: true,
  };
  const faults = ts.getPreEmitDiagnostics(ts.createProgram(["tests/types.ts"], options));
  assert.equal(ts.formatDiagnostics(faults, ts.createCompilerHost(options)), "");
});
