//! Times a remap of 2²⁰ rows of 59 beside a dense, checked Adam step of the same tensor:
//! `cargo bench --bench remap`.

use std::time::Instant;

use anyhow::Result;
use wgpu_optim::bench::{Step, Workload};
use wgpu_optim::{Adam, Blocking, Dtype, Gpu, fresh, wgpu};

const ROWS: u32 = 1 << 20;
const COLUMNS: u64 = 59;

/// The median milliseconds from the start of recording to completion.
fn time(
    gpu: &Gpu,
    mut record: impl FnMut(&mut wgpu::CommandEncoder) -> wgpu_optim::Result<()>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..7 {
        let start = Instant::now();
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        record(&mut encoder)?;
        gpu.queue.submit([encoder.finish()]);
        gpu.device.poll(wgpu::PollType::wait_indefinitely())?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

fn main() -> Result<()> {
    let gpu = Gpu::open().block_on()?;
    let step = Step { checked: true, ..Step::BARE };
    let workload = Workload::new(Adam::default(), vec![u64::from(ROWS) * COLUMNS], step);
    let rig = Workload { columns: Some(COLUMNS), ..workload }.build_random(&gpu).block_on()?;
    let (mut optimizer, name) = (rig.optimizer, rig.params[0].name());
    let step_ms = time(&gpu, |encoder| optimizer.record(encoder, &rig.bindings))?;
    drop(rig.bindings);

    // As in densification: a tenth of the rows are pruned, and as many clones are appended.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rows: Vec<_> = (0..ROWS).filter(|_| rng.u8(..10) > 0).collect();
    rows.resize_with(ROWS as usize, || fresh(rng.u32(..ROWS)));
    let sources = gpu.alloc(Dtype::U32, ROWS.into())?;
    gpu.write_u32(&sources, &rows).block_on()?;
    let remap_ms = time(&gpu, |encoder| optimizer.record_remap(encoder, name, &sources))?;

    println!("{}", gpu.device.adapter_info().name);
    println!("step {step_ms:.1} ms, remap {remap_ms:.1} ms: {:.2} steps", remap_ms / step_ms);
    Ok(())
}
