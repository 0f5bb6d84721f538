//! A program on a device.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::pipelines::Pipelines;
use crate::gpu::backend::{Backend, Command};
use crate::gpu::buffer::Region;
use crate::program::kernel::shader::Binding;
use crate::program::plan::builder::{Dispatch, Job, Program, Resource};
use crate::program::span::BufferId;
use crate::spec::error::Result;

/// The size of the uniform that tells a dispatch where its parameters are.
const PARAMS_BYTES: u64 = 16;

/// It keeps every buffer that the program binds alive.
#[derive(Debug)]
pub struct Runner<D: Backend> {
    buffers: HashMap<BufferId, D::Buffer>,
    params: D::Buffer,
    params_stride: u64,
    /// Each dispatch is compiled and bound when a job first needs it.
    dispatches: Vec<(Dispatch, OnceLock<Command<D>>)>,
}

impl<D: Backend> Runner<D> {
    /// `buffer` gives those that are not the program's own.
    pub fn new(
        backend: &D,
        program: Program,
        buffer: impl Fn(BufferId) -> D::Buffer,
    ) -> Result<Self> {
        let with_contents = |label, words: &[u32]| {
            backend.create_buffer(label, size_of_val(words) as u64, bytemuck::cast_slice(words))
        };
        let mut buffers =
            HashMap::from([(BufferId::Table, with_contents("table", &program.table)?)]);
        if program.stamps > 0 {
            buffers
                .insert(BufferId::Stamps, backend.create_zeros("row stamps", 4 * program.stamps)?);
        }
        for (id, _) in
            program.dispatches.iter().flat_map(|d| d.resources.iter().flatten().flatten())
        {
            buffers.entry(*id).or_insert_with(|| buffer(*id));
        }
        let params_stride =
            PARAMS_BYTES.max(backend.limits().min_uniform_buffer_offset_alignment.into());
        let mut params = vec![0; program.dispatches.len().max(1) * params_stride as usize / 4];
        for (word, dispatch) in
            params.iter_mut().step_by(params_stride as usize / 4).zip(&program.dispatches)
        {
            *word = dispatch.params;
        }
        let dispatches = program.dispatches.into_iter().map(|dispatch| (dispatch, OnceLock::new()));
        let params = with_contents("dispatch parameters", &params)?;
        Ok(Self { buffers, params, params_stride, dispatches: dispatches.collect() })
    }

    pub fn table(&self) -> &D::Buffer {
        &self.buffers[&BufferId::Table]
    }

    /// Compiles and binds what a job needs, unless that has been done.
    pub fn make_ready(&self, backend: &D, pipelines: &Pipelines<D>, job: Job) -> Result<()> {
        for (index, (dispatch, command)) in self.dispatches.iter().enumerate() {
            if command.get().is_none() && dispatch.jobs.contains(&job) {
                _ = command.set(self.command(backend, pipelines, index)?);
            }
        }
        Ok(())
    }

    /// Those of a job that has been made ready.
    pub fn commands(&self, job: Job) -> impl Iterator<Item = &Command<D>> {
        let of_job =
            self.dispatches.iter().filter(move |(dispatch, _)| dispatch.jobs.contains(&job));
        of_job.map(|(_, command)| command.get().expect("the job has been made ready"))
    }

    fn region(&self, (id, bytes): &Resource) -> Region<'_, D::Buffer> {
        let buffer = &self.buffers[id];
        bytes.clone().map_or_else(|| Region::whole(buffer), |bytes| Region { buffer, bytes })
    }

    fn command(&self, backend: &D, pipelines: &Pipelines<D>, index: usize) -> Result<Command<D>> {
        let Dispatch { kernel, resources, grid, .. } = &self.dispatches[index].0;
        let (compiled, bindings) = (pipelines.get(kernel)?, kernel.bindings(&pipelines.options));
        let start = index as u64 * self.params_stride;
        let bind = |group: usize| {
            let regions =
                bindings[group].iter().zip(&resources[group]).map(|(binding, resources)| {
                    match binding {
                        Binding::Params => vec![Region {
                            buffer: &self.params,
                            bytes: start..start + PARAMS_BYTES,
                        }],
                        _ => resources.iter().map(|resource| self.region(resource)).collect(),
                    }
                });
            let layout = compiled.layouts[group].as_ref();
            layout
                .map(|layout| backend.create_bind_group(layout, &regions.collect::<Vec<_>>()))
                .transpose()
        };
        let bind_group = bind(0)?.expect("every kernel binds the table");
        Ok(Command { bind_group, arrays: bind(2)?, pipeline: compiled.pipeline, grid: *grid })
    }
}
