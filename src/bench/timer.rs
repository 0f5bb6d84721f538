//! Times jobs on a device.

use std::time::Duration;

use futures_intrusive::channel::shared::oneshot_channel;
use serde::Serialize;
use web_time::Instant;

use super::Rig;
use crate::{Error, Gpu, Result, View};

const MIN_ROUNDS: usize = 9;
const MAX_ROUNDS: usize = 201;
/// More rounds are run until each job has had this long on average.
const BUDGET: Duration = Duration::from_millis(700);
/// The host's clock also sees a submission's latency, so short jobs repeat to fill this long.
const SPAN_MS: f64 = 30.0;
const MAX_REPEATS: u32 = 256;

pub trait Job {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()>;
}

impl Job for Rig {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.optimizer.record(encoder, &self.bindings)
    }
}

/// The medians of many runs of a step.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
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

impl Timing {
    /// The rate at which it moves this many bytes.
    pub fn gbps(&self, bytes: f64) -> f64 {
        bytes / self.median_ms / 1e6
    }
}

pub async fn interleave(gpu: &Gpu, jobs: &mut [&mut dyn Job]) -> Result<Vec<Timing>> {
    let clock = Clock::new(gpu)?;
    let mut repeats = Vec::new();
    for job in jobs.iter_mut() {
        repeats.push(clock.warm_up(*job).await?);
    }
    let mut runs = vec![Vec::new(); jobs.len()];
    let deadline = Instant::now() + BUDGET * jobs.len() as u32;
    for _ in (0..MAX_ROUNDS).take_while(|&round| round < MIN_ROUNDS || Instant::now() < deadline) {
        for ((job, runs), &repeats) in jobs.iter_mut().zip(&mut runs).zip(&repeats) {
            runs.push(clock.time(*job, repeats).await?);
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
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        let make = || {
            let queries =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
            let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
            let results =
                wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false };
            (gpu.device.create_query_set(&queries), gpu.device.create_buffer(&results))
        };
        let stamps = gpu.guarded("making a clock", || Self::has_timestamps(gpu).then(make))?;
        Ok(Self { gpu, stamps })
    }

    pub fn has_timestamps(gpu: &Gpu) -> bool {
        gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS)
    }

    /// Runs the job, and returns how many repeats of it this clock needs.
    pub async fn warm_up(&self, job: &mut dyn Job) -> Result<u32> {
        self.time(job, 1).await?;
        let mut repeats = 1;
        while self.time(job, repeats).await?.median_ms * f64::from(repeats) < SPAN_MS
            && self.stamps.is_none()
            && repeats < MAX_REPEATS
        {
            repeats *= 4;
        }
        Ok(repeats)
    }

    /// The mean of some repeats of the job in one submission.
    pub async fn time(&self, job: &mut dyn Job, repeats: u32) -> Result<Timing> {
        let Gpu { device, queue } = self.gpu;
        let mut encoder = device.create_command_encoder(&Default::default());
        if let Some((queries, _)) = &self.stamps {
            encoder.write_timestamp(queries, 0);
        }
        let start = Instant::now();
        (0..repeats).try_for_each(|_| job.record(&mut encoder))?;
        let recorded = start.elapsed();
        if let Some((queries, results)) = &self.stamps {
            encoder.write_timestamp(queries, 1);
            encoder.resolve_query_set(queries, 0..2, results, 0);
        }
        let [finished, submitted] = self.gpu.guarded("submitting timed work", || {
            let (commands, finished) = (encoder.finish(), start.elapsed());
            queue.submit([commands]);
            [finished, start.elapsed()]
        })?;
        self.wait().await?;
        let done = start.elapsed();

        let on_device = match &self.stamps {
            Some((_, results)) => {
                let words = self.gpu.read(&View::f32(results)).await?;
                let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&words);
                let period = f64::from(queue.get_timestamp_period());
                let ticks = ticks[1].wrapping_sub(ticks[0]).max(1);
                Duration::from_nanos((ticks as f64 * period).ceil() as u64)
            }
            None => done - finished,
        };
        let ms = |span: Duration| span.as_secs_f64() * 1e3 / f64::from(repeats);
        Ok(Timing {
            median_ms: ms(on_device),
            wall_ms: ms(done),
            host_us: 1e3 * ms(recorded),
            submit_us: 1e3 * ms(submitted - recorded),
        })
    }

    /// Outside a browser this blocks, which adds the least to the time.
    async fn wait(&self) -> Result<()> {
        let (sender, done) = oneshot_channel();
        self.gpu.queue.on_submitted_work_done(move || _ = sender.send(()));
        self.gpu.device.poll(wgpu::PollType::wait_indefinitely()).map_err(|_| Error::DeviceLost)?;
        done.receive().await.ok_or(Error::DeviceLost)
    }
}
