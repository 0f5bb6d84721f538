// TensorFlow.js's optimizers on its WebGPU backend.

import * as tf from "@tensorflow/tfjs-core";

/** How many dispatches it submits at a time. Its default is 15. */
export const BATCH_SIZES = [1, 15, 100, 10_000];

const OPTIMIZERS = {
  adam: ({ lr, beta1, beta2, eps }) => tf.train.adam(lr, beta1, beta2, eps),
  adadelta: ({ lr, rho, eps }) => tf.train.adadelta(lr, rho, eps),
};

/** Puts it on our device, with its checks of arguments off. */
export async function useTfjsOn(device) {
  const { WebGPUBackend } = await import("@tensorflow/tfjs-backend-webgpu");
  tf.enableProdMode();
  tf.registerBackend("shared", () => new WebGPUBackend(device, device.adapterInfo));
  for (const kernel of tf.getKernelsForBackend("webgpu")) {
    tf.registerKernel({ ...kernel, backendName: "shared" });
  }
  if (!(await tf.setBackend("shared"))) throw new Error("TensorFlow.js refused the device");
}

/** Weights of 0 with these gradients, which stay on the device after the first step. */
export function tfjsRun(options, gradients) {
  const optimizer = OPTIMIZERS[options.rule](options);
  const grads = Object.entries(gradients).map(([name, values]) => ({
    name,
    tensor: tf.tensor1d(values),
  }));
  const weights = tf.tidy(() =>
    grads.map(({ name, tensor }) => tf.zerosLike(tensor).variable(true, name)),
  );
  const backend = tf.backend();
  return {
    step(batchSize = 15) {
      tf.env().set("WEBGPU_DEFERRED_SUBMIT_BATCH_SIZE", batchSize);
      optimizer.applyGradients(grads);
      // Its last batch would otherwise wait for the next operation.
      backend.endComputePassEncoder();
      if (backend.commandEncoder) backend.submitQueue();
    },
    lastWeight: async () => (await weights.at(-1).data()).at(-1),
    destroy() {
      optimizer.dispose();
      tf.dispose([weights, grads.map(({ tensor }) => tensor)]);
    },
  };
}
