//! What the tests share. A test fails when there is no adapter; none skips.

use std::sync::LazyLock;

use wgpu_optim::{
    Adam, AnyRule, Bindings, Blocking, Config, Dtype, Gpu, Optimizer, Param, Reference, Report,
    Result, Rule, Sgd, TensorState, View, wgpu,
};

/// A device with WebGPU's default limits.
pub fn gpu() -> &'static Gpu {
    static GPU: LazyLock<Gpu> = LazyLock::new(|| own_gpu(wgpu::Limits::default()));
    &GPU
}

pub fn own_gpu(limits: wgpu::Limits) -> Gpu {
    Gpu::open_adapter(&Gpu::find_adapter(None).block_on().unwrap(), limits).block_on().unwrap()
}

/// A device with all that the adapter has: binding arrays, for one.
pub fn best_gpu() -> &'static Gpu {
    static GPU: LazyLock<Gpu> = LazyLock::new(|| Gpu::open().block_on().unwrap());
    &GPU
}

pub fn adam() -> Config<Adam> {
    Config::new(Adam::default()).lr(0.1)
}

pub fn momentum() -> AnyRule {
    Sgd { momentum: 0.9, ..Sgd::default() }.into()
}

/// Each built-in rule with its defaults, and the variants that have other state.
pub fn every_rule() -> Vec<AnyRule> {
    AnyRule::variants().map(|(_, rule)| rule).collect()
}

pub fn main_rules() -> [AnyRule; 3] {
    ["adadelta", "adam", "yogi"].map(|name| name.parse().unwrap())
}

pub fn build<R: Rule>(config: Config<R>) -> Result<Optimizer<R>> {
    config.build(&gpu().device, &gpu().queue)
}

pub fn upload(dtype: Dtype, values: &[f32]) -> View {
    let view = gpu().alloc(dtype, values.len() as u64).unwrap();
    write(&view, values);
    view
}

pub fn indices(values: &[u32]) -> View {
    let view = gpu().alloc(Dtype::U32, values.len() as u64).unwrap();
    gpu().write_u32(&view, values).block_on().unwrap();
    view
}

pub fn write(view: &View, values: &[f32]) {
    gpu().write(view, values).block_on().unwrap();
}

pub fn read(view: &View) -> Vec<f32> {
    gpu().read(view).block_on().unwrap()
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

pub fn mean(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64
}

pub fn encoder() -> wgpu::CommandEncoder {
    gpu().device.create_command_encoder(&Default::default())
}

pub fn submit(encoder: wgpu::CommandEncoder) {
    gpu().queue.submit([encoder.finish()]);
}

/// Submits what `record` records.
pub fn submitted<T>(record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<T>) -> T {
    let mut encoder = encoder();
    let recorded = record(&mut encoder).unwrap();
    submit(encoder);
    recorded
}

/// Live buffers, bind groups and pipelines, and the buffers' bytes.
pub fn objects(gpu: &Gpu) -> [isize; 4] {
    gpu.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    let hal = gpu.device.get_internal_counters().hal;
    [&hal.buffers, &hal.bind_groups, &hal.compute_pipelines, &hal.buffer_memory]
        .map(|counter| counter.read())
}

/// To six digits.
#[track_caller]
pub fn assert_close<T: Copy + Into<f64> + std::fmt::Debug>(got: &[T], expected: &[f64]) {
    let close = |(&got, &expected): (&T, &f64)| {
        approx::relative_eq!(got.into(), expected, epsilon = 0.0, max_relative = 2e-6)
    };
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(close),
        "{got:?} is not {expected:?}"
    );
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

/// An optimizer with a view of its own for each tensor's weights, which start at 1, and gradient.
pub struct Run<R> {
    pub optimizer: Optimizer<R>,
    pub params: Vec<Param>,
}

impl<R: Rule> Run<R> {
    pub fn new(config: Config<R>) -> Self {
        Self::typed(config, Dtype::F32, Dtype::F32)
    }

    pub fn typed(config: Config<R>, weights: Dtype, grads: Dtype) -> Self {
        Self::over(build(config).unwrap(), weights, grads)
    }

    pub fn over(optimizer: Optimizer<R>, weights: Dtype, grads: Dtype) -> Self {
        let param = |(name, len): (&str, u64)| {
            Param::new(
                name,
                upload(weights, &vec![1.0; len as usize]),
                gpu().alloc(grads, len).unwrap(),
            )
        };
        Self { params: optimizer.config().lens().map(param).collect(), optimizer }
    }

    pub fn param(&self, name: &str) -> &Param {
        self.params.iter().find(|param| param.name() == name).unwrap()
    }

    /// Uploads these gradients, and binds their tensors only.
    pub fn bind(&self, grads: &[(&str, &[f32])]) -> Bindings {
        gpu()
            .write_all(grads.iter().map(|(name, grad)| (self.param(name).grad(), grad)))
            .block_on()
            .unwrap();
        self.optimizer.bind(grads.iter().map(|(name, _)| self.param(name).clone())).unwrap()
    }

    pub fn step(&mut self, grads: &[(&str, &[f32])]) -> Report {
        self.repeat(1, grads)
    }

    pub fn repeat(&mut self, steps: usize, grads: &[(&str, &[f32])]) -> Report {
        let (bindings, mut encoder) = (self.bind(grads), encoder());
        (0..steps).for_each(|_| self.optimizer.record(&mut encoder, &bindings).unwrap());
        submit(encoder);
        self.report()
    }

    pub fn report(&self) -> Report {
        self.optimizer.report().block_on().unwrap()
    }

    /// Gives a tensor a moving average, and returns its view.
    pub fn add_average(&mut self, name: &str) -> View {
        let param = self.params.iter_mut().find(|param| param.name() == name).unwrap();
        let average = gpu().alloc(Dtype::F32, param.weights().len).unwrap();
        *param = param.clone().average(average.clone());
        average
    }

    pub fn weights(&self, name: &str) -> Vec<f32> {
        read(self.param(name).weights())
    }

    pub fn state(&self, name: &str) -> TensorState {
        self.optimizer.read_state(name).block_on().unwrap()
    }
}

/// Steps a tensor of ones through these gradients, and requires both the GPU
/// and the reference to end at `expected`.
#[track_caller]
pub fn assert_steps<R: Rule>(config: Config<R>, grads: &[&[f32]], expected: &[f64]) -> Run<R> {
    let config = config.tensor("w", expected.len() as u64);
    let (mut run, mut reference) = (Run::new(config.clone()), Reference::new(config).unwrap());
    reference.set_weights("w", &vec![1.0; expected.len()]).unwrap();
    for &grad in grads {
        let (got, wanted) = (run.step(&[("w", grad)]), reference.step([("w", grad)]).unwrap());
        assert_eq!((got.skipped, got.skips), (wanted.skipped, wanted.skips));
    }
    assert_close(&reference.weights("w").unwrap(), expected);
    assert_close(&run.weights("w"), expected);
    run
}

/// Runs one test of this binary in a new process, with `CHILD` set to `argument`.
/// `shell` is run first, to set limits.
pub fn child(
    test: &str,
    argument: impl AsRef<std::ffi::OsStr>,
    shell: &str,
) -> std::process::Command {
    let program = std::env::current_exe().unwrap();
    let mut command = std::process::Command::new(&program);
    if !shell.is_empty() {
        command = std::process::Command::new("sh");
        command.args(["-c", &format!("{shell}\nexec \"$0\" \"$@\"")]).arg(program);
    }
    command.args(["--exact", test, "--nocapture"]).env("CHILD", argument);
    command
}

pub fn child_argument() -> Option<String> {
    std::env::var("CHILD").ok()
}

#[track_caller]
pub fn assert_child_passes(mut command: std::process::Command) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}
