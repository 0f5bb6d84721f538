//! A step's views, checked, planned and bound.

mod check;
mod schedule;
mod table;

use std::num::NonZero;

use wgpu::{BufferBinding, BufferUsages};

use crate::error::require_limit;
use crate::kernels::{Kernel, Pass, array_group, bind_group};
use crate::{Clip, Optimizer, Param, Result, Rule};
use schedule::{Sweep, schedule};
use table::{Omits, Row, Table};

/// The dispatches of a step over particular views, from [`Optimizer::bind`].
///
/// Keep it for as long as the views stay put: stepping with it again creates
/// nothing. It keeps their buffers alive.
#[derive(Debug)]
pub struct Bindings {
    /// The status buffer of the optimizer that made it.
    pub(crate) owner: wgpu::Buffer,
    commands: Vec<Command>,
}

/// What can be recorded with a [`Bindings`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Job {
    Step,
    /// The first half of a step.
    Measure,
    /// The second half.
    Apply,
    Refresh,
}

#[derive(Debug)]
struct Command {
    jobs: &'static [Job],
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    array: Option<wgpu::BindGroup>,
    grid: [u32; 2],
}

/// A command before the table that it binds exists.
struct Draft<'a> {
    jobs: &'static [Job],
    kernel: Kernel,
    launch: Row,
    workgroups: u64,
    /// The optimizer's own.
    buffers: Vec<BufferBinding<'a>>,
    /// The caller's.
    windows: Vec<BufferBinding<'a>>,
}

impl Bindings {
    /// How many dispatches a step takes.
    pub fn dispatches(&self) -> usize {
        self.commands(Job::Step).count()
    }

    fn commands(&self, job: Job) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(move |command| command.jobs.contains(&job))
    }

    pub(crate) fn new<R: Rule>(optimizer: &Optimizer<R>, params: &[Param]) -> Result<Self> {
        use Job::{Apply, Measure, Refresh, Step};
        let (entries, buffers) = check::check(optimizer, params)?;
        let (blueprint, state, tally) =
            (&optimizer.kernels.blueprint, &optimizer.state, &optimizer.tally);
        let options = &optimizer.config.options;
        let measures = if options.check {
            schedule(Pass::Measure, &entries, blueprint, state)
        } else {
            vec![]
        };
        let updates = schedule(Pass::Update, &entries, blueprint, state);

        let mut table =
            Table::new(&entries, &optimizer.config.tensors, blueprint.entry_rows(), &measures);

        let control = |jobs, kernel, omits: Omits, workgroups| {
            let launch = [omits as u32, 0, 0, 0];
            let buffers =
                [&tally.status, &tally.counters].map(wgpu::Buffer::as_entire_buffer_binding);
            Draft { jobs, kernel, launch, workgroups, buffers: buffers.to_vec(), windows: vec![] }
        };
        let mut sweep = |jobs, sweep: Sweep| {
            let launch = table.add(&sweep, state);
            let shard = state.shards[sweep.dispatch.shard]
                .buffers
                .iter()
                .map(wgpu::Buffer::as_entire_buffer_binding);
            let windows = sweep.dispatch.windows.iter().map(|window| BufferBinding {
                buffer: buffers[window.buffer],
                offset: window.bytes.start,
                size: NonZero::new(window.bytes.end - window.bytes.start),
            });
            let buffers = shard.take(blueprint.state_bindings(sweep.shape.pass)).collect();
            let windows = windows.collect();
            Draft {
                jobs,
                kernel: Kernel::Pass(sweep.shape),
                launch,
                workgroups: sweep.dispatch.tiles,
                buffers,
                windows,
            }
        };

        let tensors = entries.len() as u64;
        let mut drafts: Vec<_> =
            measures.into_iter().map(|each| sweep(&[Step, Measure], each)).collect();
        if matches!(options.clip, Some(Clip::TensorNorm(_))) {
            drafts.push(control(&[Step, Measure], Kernel::TotalTensors, Omits::Nothing, tensors));
        }
        if options.check {
            drafts.extend([
                control(&[Step], Kernel::Decide, Omits::Nothing, 1),
                control(&[Measure], Kernel::Decide, Omits::Verdict, 1),
                control(&[Apply], Kernel::Decide, Omits::Total, 1),
            ]);
        }
        let workgroups = tensors.div_ceil(blueprint.threads(&Kernel::Prepare).into()).max(1);
        drafts.extend([
            control(&[Step, Apply], Kernel::Prepare, Omits::Nothing, workgroups),
            control(&[Refresh], Kernel::Prepare, Omits::Step, workgroups),
        ]);
        drafts.extend(updates.into_iter().map(|each| sweep(&[Step, Apply, Refresh], each)));
        Ok(Self { owner: tally.status.clone(), commands: realise(optimizer, &table.rows, drafts)? })
    }

    pub(crate) fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        settings: &wgpu::BindGroup,
        job: Job,
    ) {
        let descriptor =
            wgpu::ComputePassDescriptor { label: Some("optimizer step"), timestamp_writes: None };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        pass.set_bind_group(1, settings, &[]);
        for Command { pipeline, bind_group, array, grid: [x, y], .. } in self.commands(job) {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[]);
            if let Some(array) = array {
                pass.set_bind_group(2, array, &[]);
            }
            pass.dispatch_workgroups(*x, *y, 1);
        }
    }
}

/// Uploads the table and the launches, and makes a bind group for each draft.
fn realise<R>(
    optimizer: &Optimizer<R>,
    table: &[Row],
    drafts: Vec<Draft<'_>>,
) -> Result<Vec<Command>> {
    let (gpu, kernels) = (&optimizer.gpu, &optimizer.kernels);
    let limits = gpu.device.limits();
    require_limit(
        "max_storage_buffer_binding_size",
        size_of_val(table) as u64,
        limits.max_storage_buffer_binding_size,
    )?;
    let table =
        gpu.buffer_with("step table", BufferUsages::empty(), bytemuck::cast_slice(table))?;

    let stride = (limits.min_uniform_buffer_offset_alignment as usize).max(size_of::<Row>());
    let mut launches = vec![Row::default(); drafts.len() * stride / size_of::<Row>()];
    for (row, draft) in launches.iter_mut().step_by(stride / size_of::<Row>()).zip(&drafts) {
        *row = draft.launch;
    }
    let launches =
        gpu.buffer_with("step launches", BufferUsages::UNIFORM, bytemuck::cast_slice(&launches))?;

    let command = |(index, draft): (usize, Draft<'_>)| {
        let compiled = kernels.pipeline(&draft.kernel)?;
        let size = NonZero::new(size_of::<Row>() as u64);
        let launch = BufferBinding { buffer: &launches, offset: (index * stride) as u64, size };
        let array =
            compiled.array_layout.map(|layout| array_group(&gpu.device, &layout, &draft.windows));
        let listed = if array.is_some() { vec![] } else { draft.windows };
        let buffers = [launch, table.as_entire_buffer_binding()]
            .into_iter()
            .chain(draft.buffers)
            .chain(listed);
        let bind_group = bind_group(&gpu.device, &compiled.layout, buffers);
        Ok(Command {
            jobs: draft.jobs,
            pipeline: compiled.pipeline,
            bind_group,
            array,
            grid: kernels.blueprint.grid(draft.workgroups)?,
        })
    };
    gpu.guarded("binding the views", || drafts.into_iter().enumerate().map(command).collect())?
}
