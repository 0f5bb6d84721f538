//! Times jobs in turn, so that drift in the machine touches all of them alike.

use std::time::{Duration, Instant};

use anyhow::Result;
use wgpu_optim::{Blocking, Gpu, View, wgpu};

use super::Rig;

const WARM_UP: usize = 2;
const MIN_ROUNDS: usize = 9;
const MAX_ROUNDS: usize = 201;
/// More rounds are run until each job has had this long on average.
const BUDGET: Duration = Duration::from_millis(700);

pub trait Job {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()>;
}

impl Job for Rig {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        Ok(self.optimizer.record(encoder, &self.bindings)?)
    }
}

/// One run of a job, or the medians of many.
#[derive(Clone, Copy)]
pub struct Timing {
    /// By the GPU's timestamps, or from submission to completion where it has none.
    pub median_ms: f64,
    /// From the start of recording to completion.
    pub wall_ms: f64,
    /// Recording.
    pub host_us: f64,
    /// wgpu's `finish` and `submit`.
    pub submit_us: f64,
}

pub fn interleave(gpu: &Gpu, jobs: &mut [&mut dyn Job]) -> Result<Vec<Timing>> {
    let clock = Clock::new(gpu);
    for _ in 0..WARM_UP {
        jobs.iter_mut().try_for_each(|job| clock.time(*job).map(drop))?;
    }
    let mut runs = vec![Vec::new(); jobs.len()];
    let deadline = Instant::now() + BUDGET * jobs.len() as u32;
    for _ in (0..MAX_ROUNDS).take_while(|&round| round < MIN_ROUNDS || Instant::now() < deadline) {
        for (job, runs) in jobs.iter_mut().zip(&mut runs) {
            runs.push(clock.time(*job)?);
        }
    }
    Ok(runs.iter().map(|runs| medians(runs)).collect())
}

fn medians(runs: &[Timing]) -> Timing {
    let median = |field: fn(&Timing) -> f64| {
        let mut values: Vec<_> = runs.iter().map(field).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Timing {
        median_ms: median(|run| run.median_ms),
        wall_ms: median(|run| run.wall_ms),
        host_us: median(|run| run.host_us),
        submit_us: median(|run| run.submit_us),
    }
}

pub struct Clock<'a> {
    gpu: &'a Gpu,
    stamps: Option<(wgpu::QuerySet, wgpu::Buffer)>,
}

impl<'a> Clock<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        let stamps = Self::has_timestamps(gpu).then(|| {
            let queries =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
            let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
            let results =
                wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false };
            (gpu.device.create_query_set(&queries), gpu.device.create_buffer(&results))
        });
        Self { gpu, stamps }
    }

    pub fn has_timestamps(gpu: &Gpu) -> bool {
        gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS)
    }

    /// Runs the job once.
    pub fn time(&self, job: &mut dyn Job) -> Result<Timing> {
        let Gpu { device, queue } = self.gpu;
        let mut encoder = device.create_command_encoder(&Default::default());
        if let Some((queries, _)) = &self.stamps {
            encoder.write_timestamp(queries, 0);
        }
        let start = Instant::now();
        job.record(&mut encoder)?;
        let recorded = start.elapsed();
        if let Some((queries, results)) = &self.stamps {
            encoder.write_timestamp(queries, 1);
            encoder.resolve_query_set(queries, 0..2, results, 0);
        }
        let commands = encoder.finish();
        let finished = start.elapsed();
        queue.submit([commands]);
        let submitted = start.elapsed();
        device.poll(wgpu::PollType::wait_indefinitely())?;
        let done = start.elapsed();

        let ms = |span: Duration| span.as_secs_f64() * 1e3;
        let median_ms = match &self.stamps {
            Some((_, results)) => {
                let words = self.gpu.read(&View::f32(results)).block_on()?;
                let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&words);
                ticks[1].wrapping_sub(ticks[0]) as f64 * f64::from(queue.get_timestamp_period())
                    / 1e6
            }
            None => ms(done - finished),
        };
        Ok(Timing {
            median_ms,
            wall_ms: ms(done),
            host_us: 1e3 * ms(recorded),
            submit_us: 1e3 * ms(submitted - recorded),
        })
    }
}
