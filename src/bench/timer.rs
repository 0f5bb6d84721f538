//! Times jobs on a device.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_intrusive::channel::shared::oneshot_channel;
use serde::Serialize;
use web_time::Instant;

use crate::gpu::handle::Gpu;
use crate::gpu::view::View;
use crate::spec::error::{Error, Result};

const MIN_ROUNDS: usize = 9;
const MAX_ROUNDS: usize = 201;
/// More rounds are run until each job has had this long on average.
const BUDGET: Duration = Duration::from_millis(700);
const MAX_REPEATS: u32 = 256;

pub trait Job {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()>;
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

/// The GPU's timestamps where they work, and otherwise the host's clock.
pub struct Clock<'a> {
    /// The host's clock also sees a submission's latency, so short jobs repeat to fill this long.
    pub span_ms: f64,
    gpu: &'a Gpu,
    queries: Option<wgpu::QuerySet>,
    ticks: wgpu::Buffer,
}

impl<'a> Clock<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        let device = &gpu.device;
        let offered = device.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS);
        let queries =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        let ticks =
            wgpu::BufferDescriptor { label: None, size: 16, usage, mapped_at_creation: false };
        gpu.guarded("making a clock", || Self {
            span_ms: 30.0,
            gpu,
            queries: offered.then(|| device.create_query_set(&queries)),
            ticks: device.create_buffer(&ticks),
        })
    }

    /// False once a pair of timestamps has been zero or has not advanced, as on some Macs.
    pub fn uses_timestamps(&self) -> bool {
        self.queries.is_some()
    }

    /// Each job's medians over as many rounds as fit the budget.
    pub async fn medians(&mut self, jobs: &mut [&mut dyn Job]) -> Result<Vec<Timing>> {
        let budget = BUDGET * jobs.len() as u32;
        let more = |rounds, spent| rounds < MIN_ROUNDS || (rounds < MAX_ROUNDS && spent < budget);
        Ok(self.interleave(jobs, more).await?.iter().map(|runs| medians(runs)).collect())
    }

    /// Each job's time in each round, all by one clock. The jobs run in turn, so that drift in the
    /// machine touches them alike, for as long as `more` accepts the rounds and the time so far.
    pub async fn interleave(
        &mut self,
        jobs: &mut [&mut dyn Job],
        more: impl Fn(usize, Duration) -> bool,
    ) -> Result<Vec<Vec<Timing>>> {
        loop {
            let used_timestamps = self.uses_timestamps();
            let mut repeats = Vec::new();
            for job in jobs.iter_mut() {
                repeats.push(self.warm_up(*job).await?);
            }
            let (mut runs, start) = (vec![Vec::new(); jobs.len()], Instant::now());
            for _ in (0..).take_while(|&round| more(round, start.elapsed())) {
                for ((job, runs), &repeats) in jobs.iter_mut().zip(&mut runs).zip(&repeats) {
                    runs.push(self.time(*job, repeats).await?);
                }
                if self.uses_timestamps() != used_timestamps {
                    break;
                }
            }
            if self.uses_timestamps() == used_timestamps {
                return Ok(runs);
            }
        }
    }

    /// Runs the job, and returns how many repeats of it this clock needs.
    async fn warm_up(&mut self, job: &mut dyn Job) -> Result<u32> {
        self.time(job, 1).await?;
        let mut repeats = 1;
        while !self.uses_timestamps()
            && repeats < MAX_REPEATS
            && self.time(job, repeats).await?.median_ms * f64::from(repeats) < self.span_ms
        {
            repeats *= 4;
        }
        Ok(repeats)
    }

    /// The mean of some repeats of the job in one submission.
    async fn time(&mut self, job: &mut dyn Job, repeats: u32) -> Result<Timing> {
        let Gpu { device, queue } = self.gpu;
        let mut encoder = device.create_command_encoder(&Default::default());
        if let Some(queries) = &self.queries {
            encoder.write_timestamp(queries, 0);
        }
        let start = Instant::now();
        (0..repeats).try_for_each(|_| job.record(&mut encoder))?;
        let recorded = start.elapsed();
        if let Some(queries) = &self.queries {
            encoder.write_timestamp(queries, 1);
            encoder.resolve_query_set(queries, 0..2, &self.ticks, 0);
        }
        let [finished, submitted] = self.gpu.guarded("submitting timed work", || {
            let (commands, finished) = (encoder.finish(), start.elapsed());
            queue.submit([commands]);
            [finished, start.elapsed()]
        })?;
        wait(self.gpu).await?;
        let done = start.elapsed();

        // Read under either clock: a lost device drops work in silence, but fails a readback.
        let words = self.gpu.read(&View::f32(&self.ticks)).await?;
        let ticks = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words));
        let on_device = between(ticks, queue.get_timestamp_period());
        if on_device.is_none() {
            self.queries = None;
        }
        let on_device = on_device.filter(|_| self.uses_timestamps()).unwrap_or(done - finished);
        let ms = |span: Duration| span.as_secs_f64() * 1e3 / f64::from(repeats);
        Ok(Timing {
            median_ms: ms(on_device),
            wall_ms: ms(done),
            host_us: 1e3 * ms(recorded),
            submit_us: 1e3 * ms(submitted - recorded),
        })
    }
}

/// The time between two timestamps, if they can be believed.
fn between([start, end]: [u64; 2], nanoseconds_a_tick: f32) -> Option<Duration> {
    let ticks = end.checked_sub(start).filter(|_| start != 0)?;
    let nanoseconds = (ticks as f64 * f64::from(nanoseconds_a_tick)).ceil() as u64;
    (nanoseconds > 0).then(|| Duration::from_nanos(nanoseconds))
}

/// Waits for all submitted work. Outside a browser this blocks, which adds the least to a time.
async fn wait(gpu: &Gpu) -> Result<()> {
    let (sender, done) = oneshot_channel();
    gpu.queue.on_submitted_work_done(move || _ = sender.send(()));
    // wgpu panics if the device is lost during the poll.
    let poll = AssertUnwindSafe(|| gpu.device.poll(wgpu::PollType::wait_indefinitely()));
    match catch_unwind(poll) {
        Ok(Ok(_)) => done.receive().await.ok_or(Error::DeviceLost),
        _ => Err(Error::DeviceLost),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pollster::FutureExt;

    /// Calls the closure in place of recording.
    impl<F: FnMut()> Job for F {
        fn record(&mut self, _: &mut wgpu::CommandEncoder) -> Result<()> {
            self();
            Ok(())
        }
    }

    /// wgpu's noop device offers timestamps, and writes none.
    fn with_zero_timestamps() -> Gpu {
        let required_features =
            wgpu::Features::TIMESTAMP_QUERY | wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS;
        let (device, queue) =
            wgpu::Device::noop(&wgpu::DeviceDescriptor { required_features, ..Default::default() });
        Gpu::new(&device, &queue)
    }

    #[test]
    fn timestamps_of_zero_give_way_to_the_hosts_clock() {
        let gpu = with_zero_timestamps();
        let mut clock = Clock::new(&gpu).unwrap();
        assert!(clock.uses_timestamps());
        clock.span_ms = f64::INFINITY;
        let mut calls = 0;
        let runs = clock.interleave(&mut [&mut || calls += 1], |rounds, _| rounds < 3).block_on();
        assert!(!clock.uses_timestamps());
        let runs = runs.unwrap().remove(0);
        assert_eq!(runs.len(), 3);
        assert!(runs.iter().all(|run| 0.0 < run.median_ms && run.median_ms <= run.wall_ms));
        assert!(calls > 3 * MAX_REPEATS, "the host's clock needs repeats, and got {calls} calls");
    }

    #[test]
    fn only_timestamps_that_advance_are_believed() {
        assert_eq!(between([10, 14], 2.5), Some(Duration::from_nanos(10)));
        for ticks in [[0, 0], [0, 9], [9, 0], [9, 9], [9, 8]] {
            assert_eq!(between(ticks, 1.0), None, "{ticks:?}");
        }
        assert_eq!(between([10, 14], 0.0), None);
    }

    #[test]
    fn a_device_lost_between_rounds_is_an_error_under_either_clock() {
        for timestamps in [true, false] {
            let gpu = Gpu::open().block_on().unwrap();
            let mut clock = Clock::new(&gpu).unwrap();
            clock.queries.take_if(|_| !timestamps);
            let more = |rounds, _| {
                if rounds == 1 {
                    gpu.device.destroy();
                }
                rounds < 2
            };
            let runs = clock.interleave(&mut [&mut || ()], more).block_on();
            assert!(matches!(runs, Err(Error::DeviceLost)), "{runs:?}");
        }
    }

    #[test]
    fn a_panic_inside_the_poll_is_a_lost_device() {
        let gpu = with_zero_timestamps();
        let usage = wgpu::BufferUsages::MAP_READ;
        let buffer =
            wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false };
        let buffer = gpu.device.create_buffer(&buffer);
        // No driver loses a device on request, but a callback also runs inside the poll.
        buffer.map_async(wgpu::MapMode::Read, .., |_| panic!("as wgpu does on a lost device"));
        assert!(matches!(wait(&gpu).block_on(), Err(Error::DeviceLost)));
    }
}
