//! What differs in a browser, through the public API: errors come late, and there are no files.

use wasm_bindgen::prelude::*;
use wgpu_optim::{Adam, Bindings, Checkpoint, Config, Dtype, Error, Gpu, Optimizer, View};

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
}

/// Adam with a rate of 0.1, on four weights of 0 with gradients of 1.
struct Run {
    gpu: Gpu,
    optimizer: Optimizer<Adam>,
    bindings: Bindings,
    weights: View,
    grad: View,
}

impl Run {
    async fn new() -> Self {
        let gpu = Gpu::open().await.unwrap();
        let [weights, grad] = [(); 2].map(|()| gpu.alloc(Dtype::F32, 4).unwrap());
        gpu.write(&grad, &[1.0; 4]).await.unwrap();
        let config = Config::new(Adam::default()).lr(0.1).tensor("w", 4);
        let optimizer = config.build(&gpu.device, &gpu.queue).unwrap();
        let bindings = optimizer.bind([("w", weights.clone(), grad.clone())]).unwrap();
        Self { gpu, optimizer, bindings, weights, grad }
    }

    async fn assert_steps_to(&mut self, expected: f32) {
        self.optimizer.step(&self.bindings).unwrap();
        let weights = self.gpu.read(&self.weights).await.unwrap();
        assert!(weights.iter().all(|p| (p - expected).abs() < 1e-6), "{weights:?}");
    }
}

#[wasm_bindgen]
pub async fn a_checkpoint_resumes_from_bytes() {
    let mut run = Run::new().await;
    run.assert_steps_to(-0.1).await;
    let saved = Checkpoint::from_bytes(run.optimizer.to_bytes().await.unwrap()).unwrap();
    run.optimizer = saved.load([("w", 4)], &run.gpu.device, &run.gpu.queue).await.unwrap();
    run.bindings = run.optimizer.bind([("w", run.weights.clone(), run.grad.clone())]).unwrap();
    run.assert_steps_to(-0.2).await;
    assert_eq!(run.optimizer.read_state("w").await.unwrap().step, 2);
}

#[wasm_bindgen]
pub async fn a_length_that_wraps_in_32_bits_is_refused() {
    let gpu = Gpu::open().await.unwrap();
    // Version 1 has no checksum that would give the edit away first.
    let good = include_bytes!("../../../tests/fixtures/checkpoint-1-f32.safetensors");
    let (prefix, rest) = good.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*prefix) as usize);
    let header = str::from_utf8(header).unwrap().replace(r#"len\":20"#, r#"len\":4294967316"#);
    let bad = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat();
    let loaded = Checkpoint::from_bytes(bad).unwrap().load::<Adam>(
        [("weight", 4_294_967_316), ("bias", 3)],
        &gpu.device,
        &gpu.queue,
    );
    let error = loaded.await.unwrap_err().to_string();
    assert!(error.contains("must be F32 [4294967316]"), "{error}");
}

#[wasm_bindgen]
pub async fn a_step_that_the_browser_refuses_fails_the_next_wait() {
    let mut run = Run::new().await;
    run.grad.buffer.destroy();
    run.optimizer.step(&run.bindings).unwrap();
    let error = run.gpu.read(&run.weights).await.unwrap_err().to_string();
    assert!(error.contains("submitting a step") && error.contains("destroyed"), "{error}");
    assert_eq!(run.gpu.read(&run.weights).await.unwrap(), [0.0; 4]);
}

#[wasm_bindgen]
pub async fn a_loop_that_never_waits_still_hears_of_a_refused_step() {
    let mut run = Run::new().await;
    run.grad.buffer.destroy();
    for _ in 0..1000 {
        if let Err(error) = run.optimizer.step(&run.bindings) {
            return assert!(error.to_string().contains("destroyed"), "{error}");
        }
        let pause = js_sys::Promise::new(&mut |resolve, _| {
            let window = web_sys::window().unwrap();
            window.set_timeout_with_callback_and_timeout_and_arguments_0(&resolve, 10).unwrap();
        });
        wasm_bindgen_futures::JsFuture::from(pause).await.unwrap();
    }
    panic!("every step was accepted");
}

#[wasm_bindgen]
pub async fn a_destroyed_buffer_never_reads_as_zeros() {
    let run = Run::new().await;
    run.grad.buffer.destroy();
    assert!(matches!(run.gpu.read(&run.grad).await, Err(Error::Device { .. })));
}

#[wasm_bindgen]
pub async fn a_buffer_of_another_device_is_an_error_and_harms_nothing() {
    let mut run = Run::new().await;
    let other = Gpu::open().await.unwrap();
    let foreign = other.alloc(Dtype::F32, 4).unwrap();
    drop(run.optimizer.bind([("w", foreign, run.grad.clone())]));
    let error = run.optimizer.report().await.unwrap_err().to_string();
    assert!(error.contains("binding the views"), "{error}");
    run.assert_steps_to(-0.1).await;
}

#[wasm_bindgen]
pub async fn nothing_that_waits_succeeds_on_a_lost_device() {
    let mut run = Run::new().await;
    run.gpu.device.destroy();
    _ = run.optimizer.step(&run.bindings);
    let outcomes = [
        run.gpu.read(&run.weights).await.map(drop),
        run.gpu.write(&run.weights, &[1.0; 4]).await,
        run.optimizer.report().await.map(drop),
        run.optimizer.to_bytes().await.map(drop),
    ];
    assert!(
        outcomes.iter().all(|outcome| matches!(outcome, Err(Error::DeviceLost))),
        "{outcomes:?}"
    );
}
