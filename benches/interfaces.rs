//! Times each interface of the library as tensors grow in number and in size.
//! It prints milliseconds: the best of three, but for the first bind and the first step.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use safetensors::tensor::TensorView;
use wgpu_optim::bench::{Layout, Step, Workload};
use wgpu_optim::trace::Trace;
use wgpu_optim::verify::{audit_step, random_gradient};
use wgpu_optim::{Blocking, Checkpoint, Gpu, Param, Reference, StateFormat, Yogi, wgpu};

type Column = Vec<(&'static str, f64)>;

fn best<T>(runs: u32, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    (0..runs).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        let made = black_box(work()?);
        let ms = start.elapsed().as_secs_f64() * 1e3;
        drop(made);
        Ok(best.min(ms))
    })
}

/// With no `expect`, so the reference runs too.
fn trace_of(tensors: &[Vec<f32>]) -> Result<tempfile::NamedTempFile> {
    let mut views = Vec::new();
    for (name, values) in tensors.iter().enumerate() {
        let view = TensorView::new(
            safetensors::Dtype::F32,
            vec![values.len()],
            bytemuck::cast_slice(values),
        )?;
        views.extend([(format!("param.{name}"), view.clone()), (format!("grad.1.{name}"), view)]);
    }
    let metadata = [("optimizer", r#"{"rule": "adam"}"#), ("steps", "1")]
        .map(|(key, value)| (key.into(), value.into()));
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, safetensors::serialize(views, Some(metadata.into()))?)?;
    Ok(file)
}

fn time_all(gpu: &Gpu, workload: &Workload) -> Result<Column> {
    let Gpu { device, queue } = gpu;
    let wait = || anyhow::Ok(device.poll(wgpu::PollType::wait_indefinitely())?);
    // Newer lavapipe maps memory for each bind group, and runs out past 65,000: keep one set at a time.
    let (config, params) = workload
        .build_random(gpu)
        .block_on()
        .map(|rig| (rig.optimizer.config().clone(), rig.params))?;
    let grads: Vec<_> = params.iter().map(|param| random_gradient(param.grad().len, 1)).collect();
    let (file, trace) = (tempfile::NamedTempFile::new()?, trace_of(&grads)?);

    let mut optimizer = config.clone().build(device, queue)?;
    let mut reference = Reference::new(config.clone())?;
    let mut column = vec![
        ("build", best(3, || Ok((config.clone().build(device, queue)?, wait()?)))?),
        ("first bind", best(1, || Ok(optimizer.bind(params.clone())?))?),
        ("rebind", best(3, || Ok(optimizer.bind(params.clone())?))?),
    ];
    let bindings = optimizer.bind(params.clone())?;
    let mut step = || Ok((optimizer.step(&bindings)?, wait()?));
    column.extend([("first step", best(1, &mut step)?), ("step", best(3, &mut step)?)]);
    let mut record = |finish: bool| {
        let mut encoder = device.create_command_encoder(&Default::default());
        optimizer.record(&mut encoder, &bindings)?;
        Ok(if finish { Ok(encoder.finish()) } else { Err(encoder) })
    };
    let (views, names) = (|| params.iter().map(Param::grad), || params.iter().map(Param::name));
    column.extend([
        ("record", best(3, || record(false))?),
        ("record, finish", best(3, || record(true))?),
    ]);
    drop(bindings);
    column.extend([
        ("upload", best(3, || Ok(gpu.write_all(views().zip(&grads)).block_on()?))?),
        ("readback", best(3, || Ok(gpu.read_all(views()).block_on()?))?),
        ("save", best(3, || Ok(optimizer.save(&file).block_on()?))?),
        (
            "load",
            best(3, || {
                Ok(Checkpoint::open(&file)?
                    .load::<Yogi>(config.lens(), device, queue)
                    .block_on()?)
            })?,
        ),
        (
            "reference step",
            best(3, || Ok(reference.step(names().zip(grads.iter().map(Vec::as_slice)))?))?,
        ),
        ("replay, 1 step", best(3, || Ok(Trace::open(&trace)?.replay(gpu, |_| ()).block_on()?))?),
        ("audit", best(3, || Ok(audit_step(&mut optimizer, &params).block_on()?))?),
    ]);
    Ok(column)
}

fn main() -> Result<()> {
    let gpu = Gpu::open().block_on()?;
    let yogi = |count, len| Workload::new(Yogi::default(), vec![len; count], Step::CLIPPED);
    let separate = |count| Workload {
        step: Step { layout: Layout::Separate, ..Step::CLIPPED },
        ..yogi(count, 100)
    };
    let q8 = Step { state: StateFormat::Q8, ..Step::CLIPPED };
    let workloads = [
        ("1×100", yogi(1, 100)),
        ("1e3×100", yogi(1000, 100)),
        ("1e4×100", yogi(10_000, 100)),
        ("1e5×100", yogi(100_000, 100)),
        ("1e3 separate", separate(1000)),
        ("1e4 separate", separate(10_000)),
        ("1e5 separate", separate(100_000)),
        ("1×2e7", yogi(1, 20_000_003)),
        ("1×2e7 q8", Workload { step: q8, ..yogi(1, 20_000_003) }),
    ];
    let columns = workloads
        .iter()
        .map(|(_, workload)| time_all(&gpu, workload))
        .collect::<Result<Vec<_>>>()?;

    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(["ms"].into_iter().chain(workloads.iter().map(|(name, _)| *name)));
    for (row, (name, _)) in columns[0].iter().enumerate() {
        let digits =
            |ms: f64| format!("{ms:.*}", (2.0 - ms.log10().floor()).clamp(0.0, 4.0) as usize);
        table.add_row(
            [name.to_string()]
                .into_iter()
                .chain(columns.iter().map(|column| digits(column[row].1))),
        );
    }
    println!("{}\n{table}", gpu.device.adapter_info().name);
    Ok(())
}
