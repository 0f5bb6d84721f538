// The WebAssembly is inside the script, so that no bundler, server or runtime has to find a second file.

import instantiate from "../generated/optim.js";
import gzipped from "../generated/optim_bg.wasm.gz";

let loading: Promise<unknown> | undefined;

/** Makes the exports of `generated/optim.js` ready to call. */
export function loadWasm(): Promise<unknown> {
  return (loading ??= unpack().then((bytes) => instantiate({ module_or_path: bytes })));
}

function unpack(): Promise<ArrayBuffer> {
  const text = atob(gzipped);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}
