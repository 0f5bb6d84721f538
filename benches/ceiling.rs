//! Checks the share of the ceiling that `wgpu-optim bench` reports, against a plain kernel with
//! bare Adam's traffic: `cargo bench --bench ceiling -- [PARAMS]`.
//!
//! The kernel, its buffers and its clock share no code with the ceiling's.

use std::time::Instant;

use anyhow::Result;
use wgpu_optim::bench::{Step, Workload, measure};
use wgpu_optim::verify::{Identity, fill_random};
use wgpu_optim::{Adam, Blocking, Dtype, Gpu, Tuning, View, wgpu};

const KERNEL: &str = "
@group(0) @binding(0) var<storage, read_write> p: array<Word>;
@group(0) @binding(1) var<storage, read_write> g: array<Word>;
@group(0) @binding(2) var<storage, read_write> m: array<Word>;
@group(0) @binding(3) var<storage, read_write> v: array<Word>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = (id.y * 32768u + id.x) * THREADS * ROUNDS;
    let end = min(first + THREADS * ROUNDS, arrayLength(&g));
    for (var i = first + thread; i < end; i += THREADS) {
        let grad = g[i];
        let weight = p[i];
        let mean = m[i];
        let variance = v[i];
        p[i] = weight + grad;
        m[i] = mean + grad;
        v[i] = variance + grad;
    }
}";
const RUNS: usize = 3;
const ROUNDS: usize = 15;

/// The types that the plain kernel can move on this device, and the f32 values in each.
fn words(gpu: &Gpu) -> &'static [(&'static str, u32)] {
    let all = &[("vec4u", 4), ("vec2<u64>", 4), ("vec4<u64>", 8)];
    if gpu.device.features().contains(wgpu::Features::SHADER_INT64) { all } else { &all[..1] }
}

/// Records the plain kernel, in workgroups like the step's.
fn plain_kernel(
    gpu: &Gpu,
    views: &[View],
    (word, values): (&str, u32),
) -> Result<impl Fn(&mut wgpu::CommandEncoder)> {
    let Tuning { threads, update_rounds, .. } = Tuning::for_device(&gpu.device);
    let source = format!(
        "alias Word = {word}; const THREADS = {threads}u; const ROUNDS = {update_rounds}u; {KERNEL}"
    );
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let mut checks = wgpu::ShaderRuntimeChecks::checked();
    checks.force_loop_bounding = false;
    #[expect(unsafe_code, reason = "the step's kernels have no loop counters either")]
    // SAFETY: the loop runs at most `ROUNDS` times.
    let module = unsafe {
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
        gpu.device.create_shader_module_trusted(descriptor, checks)
    };
    let pipeline = gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = (0..).zip(views).map(|(binding, view)| wgpu::BindGroupEntry {
        binding,
        resource: view.buffer.as_entire_binding(),
    });
    let buffers = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &entries.collect::<Vec<_>>(),
    });
    let workgroups = views[0].len.div_ceil(u64::from(values * threads * update_rounds)) as u32;
    Ok(move |encoder: &mut wgpu::CommandEncoder| {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &buffers, &[]);
        pass.dispatch_workgroups(workgroups.min(32768), workgroups.div_ceil(32768), 1);
    })
}

/// Milliseconds for one of several repeats in a submission, by the host's clock.
fn time(gpu: &Gpu, mut record: impl FnMut(&mut wgpu::CommandEncoder) -> Result<()>) -> Result<f64> {
    // On a GPU, one step is too short beside a submission's latency.
    let repeats = if Identity::of(gpu).software { 1 } else { 20 };
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    (0..repeats).try_for_each(|_| record(&mut encoder))?;
    let (commands, start) = (encoder.finish(), Instant::now());
    gpu.queue.submit([commands]);
    gpu.device.poll(wgpu::PollType::wait_indefinitely())?;
    Ok(start.elapsed().as_secs_f64() * 1e3 / f64::from(repeats))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<()> {
    let gpu = Gpu::open().block_on()?;
    let identity = Identity::of(&gpu);
    let given = std::env::args().skip(1).find(|argument| argument != "--bench");
    let params = given.map_or(Ok(1 << if identity.software { 24 } else { 26 }), |n| n.parse())?;
    let workload = Workload::new(Adam::default(), vec![params], Step::BARE);
    let mut rig = workload.build_random(&gpu).block_on()?;
    let views = (0..4).map(|_| gpu.alloc(Dtype::F32, params)).collect::<Result<Vec<_>, _>>()?;
    fill_random(&gpu, &views, 7).block_on()?;
    let kernels = words(&gpu).iter().map(|&word| plain_kernel(&gpu, &views, word));
    let kernels = kernels.collect::<Result<Vec<_>>>()?;

    println!("{identity}\n{}; bare Adam on {params} parameters\n", identity.driver);
    println!("        as reported             against the plain kernel");
    println!("step ms  ceiling ms  share     step ms  plain ms  share  fastest with");
    for _ in 0..RUNS {
        let reported = measure(&gpu, &workload).block_on()?;
        let (mut step_times, mut plain_times) = (Vec::new(), vec![Vec::new(); kernels.len()]);
        for _ in 0..ROUNDS {
            for (plain, times) in kernels.iter().zip(&mut plain_times) {
                // Between any two plain runs, so that none finds its buffers still in a cache.
                step_times.push(time(&gpu, |encoder| {
                    Ok(rig.optimizer.record(encoder, &rig.bindings)?)
                })?);
                times.push(time(&gpu, |encoder| {
                    plain(encoder);
                    Ok(())
                })?);
            }
        }
        let step_ms = median(step_times);
        let each = plain_times.into_iter().map(median).zip(words(&gpu));
        let (plain_ms, (word, _)) =
            each.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a word");
        println!(
            "{:7.2}  {:10.2}  {:4.0}%     {step_ms:7.2}  {plain_ms:8.2}  {:4.0}%  {word}",
            reported.timing.median_ms,
            reported.ceiling_ms,
            100.0 * reported.ceiling_ms / reported.timing.median_ms,
            100.0 * plain_ms / step_ms,
        );
    }
    Ok(())
}
