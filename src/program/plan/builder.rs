//! A program, and the builder that lays out its table.

use std::ops::Range;

use bytemuck::Pod;

use super::batch::{Batch, batch};
use super::cut::Chunk;
use super::ranges::BindingRange;
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::shader::Binding;
use crate::program::kernel::variant::{Access, Kernel, Variant, ViewBindings};
use crate::program::records::{self, DispatchParams, Header, Location, RowLayout};
use crate::program::span::{BufferId, Role, StateBuffer};
use crate::spec::error::{Result, require_limit};

/// What can be recorded with a program. Each dispatch belongs to some of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// A whole step.
    Step,
    /// The measuring of the first `Bindings` of a step in parts.
    MeasureFirst,
    MeasureLater,
    /// The decision between the two halves of such a step.
    Decide,
    Apply,
    Refresh,
    EvalMode,
    TrainMode,
    GradientNorms,
    Remap,
}

/// A buffer, and a range of it unless it is bound whole.
pub type Resource = (BufferId, Option<Range<u64>>);

#[derive(Debug)]
pub struct Dispatch {
    pub jobs: &'static [Job],
    pub kernel: Kernel,
    /// The offset of its [`DispatchParams`] in the table.
    pub params: u32,
    pub grid: [u32; 2],
    /// For each bind group, the resources of each binding: several in an array, and none
    /// for the uniform and the hyper-parameters.
    pub resources: [Vec<Vec<Resource>>; 3],
}

/// Dispatches, and the buffers that are theirs alone.
#[derive(Debug)]
pub struct Program {
    pub table: Vec<u32>,
    /// The words of the buffer that `check_list` marks rows in.
    pub stamps: u64,
    pub dispatches: Vec<Dispatch>,
}

pub struct Builder<'a> {
    pub options: &'a KernelOptions,
    program: Program,
}

/// The parameters of a dispatch that has one of `count` items for each workgroup or thread.
pub fn params(items: u32, count: usize, flags: u32) -> DispatchParams {
    DispatchParams { items, count: count as u32, flags, plane_len: 0, ones: u32::MAX }
}

impl<'a> Builder<'a> {
    pub fn new(options: &'a KernelOptions) -> Self {
        let table = vec![0; Header::WORDS as usize];
        Self { options, program: Program { table, stamps: 0, dispatches: vec![] } }
    }

    pub fn finish(self) -> Result<Program> {
        self.require_room(self.program.table.len() as u64)?;
        Ok(self.program)
    }

    fn require_room(&self, words: u64) -> Result<()> {
        let limit = "max_storage_buffer_binding_size";
        require_limit(limit, words.saturating_mul(4), self.options.whole_buffer_bytes())
    }

    /// Appends records to the table, and returns their offset.
    pub fn push<T: Pod>(&mut self, records: &[T]) -> u32 {
        let at = self.program.table.len() as u32;
        self.program.table.extend(bytemuck::cast_slice::<_, u32>(records));
        at
    }

    /// Appends zeros for the kernels to fill.
    pub fn reserve(&mut self, words: u64) -> Result<u32> {
        let at = self.program.table.len();
        self.require_room(at as u64 + words)?;
        self.program.table.resize(at + words as usize, 0);
        Ok(at as u32)
    }

    pub fn reserve_stamps(&mut self, rows: u64) -> Result<u64> {
        self.program.stamps += rows;
        self.require_room(self.program.stamps).map(|()| self.program.stamps - rows)
    }

    /// Adds a dispatch of a small kernel, which binds `state` if it binds any.
    pub fn add_small(
        &mut self,
        jobs: &'static [Job],
        kernel: Kernel,
        params: DispatchParams,
        workgroups: u64,
        state: Option<StateBuffer>,
    ) -> Result<()> {
        self.add(jobs, kernel, params, workgroups, |_| {
            state.map(|buffer| (BufferId::State(buffer), None)).into_iter().collect()
        })
    }

    /// Adds a dispatch of a small kernel with a thread for each of the outputs of some records.
    /// `record` gets the index of each one's first workgroup.
    pub fn add_tiled<T: Pod>(
        &mut self,
        jobs: &'static [Job],
        kernel: Kernel,
        records: impl Iterator<Item = (u32, impl FnOnce(u32) -> T)>,
        state: Option<StateBuffer>,
    ) -> Result<()> {
        let mut items = Vec::new();
        for (outputs, record) in records {
            let at = self.push(&[record(items.len() as u32)]);
            items.resize(items.len() + outputs.div_ceil(self.options.small_threads()) as usize, at);
        }
        let params = params(self.push(&items), items.len(), 0);
        self.add_small(jobs, kernel, params, items.len() as u64, state)
    }

    /// Adds the dispatches of a streaming pass. `record` gives what a chunk's record takes from its tensor.
    pub fn add_pass(
        &mut self,
        jobs: impl Fn(&Variant) -> &'static [Job],
        flags: u32,
        chunks: Vec<Chunk>,
        mut record: impl FnMut(&mut Self, &Chunk) -> records::Chunk,
    ) -> Result<()> {
        for batch in batch(self.options, chunks)? {
            let (variant, views, pages) =
                (*batch.variant(), batch.view_bindings(), batch.chunks[0].pages);
            let arrays = [Access::Atomic, Access::Word, Access::Vec2, Access::Vec4]
                .map(|access| self.ranges_reached_as(&batch, &views, access));
            let mut items = Vec::with_capacity(batch.tiles as usize);
            let access = Role::ALL.map(|role| self.options.access(&variant, role));
            for chunk in &batch.chunks {
                let locate = |role: Role| {
                    let ranges = arrays[access[role as usize] as usize].iter().copied();
                    chunk.spans[role as usize]
                        .map_or(Location::default(), |span| Batch::locate(ranges, &span))
                };
                let rows = chunk.rows.as_deref().map(|&rows| RowLayout {
                    selection: locate(Role::Selection),
                    count: locate(Role::Count),
                    ..rows
                });
                let record = records::Chunk {
                    len: chunk.len as u32,
                    first_tile: items.len() as u32,
                    first: chunk.first as u32,
                    state: chunk.state as u32,
                    row_layout: self.push(rows.as_slice()),
                    line_layout: self.push(chunk.lines.as_deref().copied().as_slice()),
                    weights: locate(Role::Weights),
                    grad: locate(Role::Grad),
                    copy: locate(Role::Copy),
                    average: locate(Role::Average),
                    ..record(self, chunk)
                };
                items.resize(items.len() + chunk.tiles as usize, self.push(&[record]));
            }
            let params = params(self.push(&items), items.len(), flags);
            let params = DispatchParams { plane_len: pages[0].len as u32, ..params };
            let range = |range: &BindingRange| (range.buffer, Some(range.bytes.clone()));
            let resources = |binding| match binding {
                Binding::State(kind) => vec![(BufferId::State(pages[0].buffer(kind)), None)],
                Binding::OldState(kind) => vec![(BufferId::State(pages[1].buffer(kind)), None)],
                Binding::View(index) => vec![range(&batch.ranges[index])],
                Binding::Array(access) => {
                    arrays[access as usize].iter().copied().map(range).collect()
                }
                _ => vec![],
            };
            self.add(
                jobs(&variant),
                Kernel::Stream(variant, views),
                params,
                batch.tiles,
                resources,
            )?;
        }
        Ok(())
    }

    /// The ranges that a view of this element type chooses among.
    fn ranges_reached_as<'b>(
        &self,
        batch: &'b Batch,
        views: &ViewBindings,
        access: Access,
    ) -> Vec<&'b BindingRange> {
        let roles = Role::ALL.map(|role| self.options.access(batch.variant(), role) == access);
        let in_array =
            |range: &BindingRange| Role::ALL.iter().any(|&r| roles[r as usize] && range.has(r));
        batch
            .ranges
            .iter()
            .filter(|range| *views != ViewBindings::Arrays || in_array(range))
            .collect()
    }

    fn add(
        &mut self,
        jobs: &'static [Job],
        kernel: Kernel,
        params: DispatchParams,
        workgroups: u64,
        particular: impl Fn(Binding) -> Vec<Resource>,
    ) -> Result<()> {
        let resources = |binding| match binding {
            Binding::Params | Binding::Hyperparameters => vec![],
            Binding::Table { .. } => vec![(BufferId::Table, None)],
            Binding::Status => vec![(BufferId::Status, None)],
            Binding::Stamps => vec![(BufferId::Stamps, None)],
            _ => particular(binding),
        };
        let groups = kernel.bindings(self.options);
        let resources = groups.map(|group| group.into_iter().map(resources).collect());
        let (params, grid) = (self.push(&[params]), self.options.grid(workgroups)?);
        self.program.dispatches.push(Dispatch { jobs, kernel, params, grid, resources });
        Ok(())
    }
}
