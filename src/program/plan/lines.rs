//! Plans the sums over rows and columns, for rules that have state for those.
//!
//! A streaming pass leaves partial sums in the table, trees of folds total them,
//! and `advance_lines` turns the totals into the values that the rule reads.

use std::collections::BTreeMap;

use super::builder::{Builder, Job};
use super::cut::{Chunk, Cutter, pieces};
use crate::program::kernel::variant::Kernel;
use crate::program::records::{BAND, FAN_IN, Fold, LineJob, LineLayout};
use crate::program::span::{BufferId, Role, Selection, Span, StateBuffer};
use crate::program::state::placement::Segment;
use crate::spec::error::Result;
use crate::spec::shape::Matrices;

/// The columns that one thread sums in each row. The rows' partial sums are that much less traffic.
const COLUMNS_PER_THREAD: u64 = 64;

/// Folds by their level in their trees. Each level is one dispatch, whatever the number of tensors.
#[derive(Default)]
struct Folds(Vec<Vec<Fold>>);

impl Folds {
    /// Sums an array `[outer, len, inner]` over `len`, times `scale`, and returns the result's offset.
    fn add(
        &mut self,
        builder: &mut Builder<'_>,
        mut input: u32,
        [outer, mut len, inner]: [u64; 3],
        mut scale: f32,
    ) -> Result<u32> {
        let mut level = 0;
        while len > 1 {
            let outputs = outer * len.div_ceil(FAN_IN) * inner;
            let output = builder.reserve(outputs)?;
            let [outputs, fold_len, inner] = [outputs, len, inner].map(|count| count as u32);
            self.0.resize_with(self.0.len().max(level + 1), Vec::new);
            self.0[level].push(Fold {
                first_tile: 0,
                input,
                output,
                outputs,
                len: fold_len,
                inner,
                scale,
            });
            (input, len, scale, level) = (output, len.div_ceil(FAN_IN), 1.0, level + 1);
        }
        Ok(input)
    }

    fn dispatch(self, builder: &mut Builder<'_>, jobs: &'static [Job]) -> Result<()> {
        self.0.into_iter().try_for_each(|level| {
            let folds = level
                .into_iter()
                .map(|fold| (fold.outputs, move |first_tile| Fold { first_tile, ..fold }));
            builder.add_tiled(jobs, Kernel::Fold, folds, None)
        })
    }
}

/// The small kernels between the sums and the rule, for all the tensors of a step.
#[derive(Default)]
pub struct Lines {
    sums: Folds,
    jobs: BTreeMap<(usize, StateBuffer), Vec<LineJob>>,
    means: Folds,
}

/// One tensor that has state for its rows, and perhaps for its columns.
pub struct LinedTensor {
    pub rule: usize,
    /// Beside a list, its rows are the gradient's.
    pub matrices: Matrices,
    pub row_state: Span,
    pub column_state: Option<Span>,
    pub step_params: u32,
}

impl Lines {
    /// Makes room for a tensor's sums. `widest` is the pass over it that binds the most.
    pub fn add(
        &mut self,
        builder: &mut Builder<'_>,
        tensor: &LinedTensor,
        widest: &Cutter<'_>,
    ) -> Result<LineLayout> {
        let (matrices, options) = (tensor.matrices, builder.options);
        let (rows, columns) = (matrices.all_rows(), matrices.columns);
        let height = BAND.min(matrices.rows).min(widest.most_rows(columns)?[1]);
        let bands_per_matrix = matrices.rows.div_ceil(height);
        let most_threads = options.max_tiles().saturating_mul(options.stream_threads().into());
        let threads_per_row = columns.div_ceil(COLUMNS_PER_THREAD).min(most_threads);
        let mut layout = LineLayout {
            rows: rows as u32,
            rows_per_matrix: matrices.rows as u32,
            columns: columns as u32,
            band_height: height as u32,
            bands_per_matrix: bands_per_matrix as u32,
            threads_per_row: threads_per_row as u32,
            row_partials: builder.reserve(rows * threads_per_row)?,
            row_values: builder.reserve(rows)?,
            ..LineLayout::default()
        };
        if widest.variant.selection != Selection::All {
            layout.targets = builder.reserve(rows)?;
        }
        let sums = self.sums.add(builder, layout.row_partials, [rows, threads_per_row, 1], 1.0)?;
        let job = LineJob { step_params: tensor.step_params, ..LineJob::default() };
        let (count, line_len, values) = (rows as u32, columns as f32, layout.row_values);
        let row_job = LineJob { count, line_len, sums, values, targets: layout.targets, ..job };
        self.add_job(tensor.rule, tensor.row_state, row_job);

        if let Some(state) = tensor.column_state {
            let partials = [matrices.count, bands_per_matrix, columns];
            layout.column_partials = builder.reserve(partials.iter().product())?;
            layout.column_values = builder.reserve(matrices.all_columns())?;
            let sums = self.sums.add(builder, layout.column_partials, partials, 1.0)?;
            let (count, line_len) = (matrices.all_columns() as u32, matrices.rows as f32);
            let values = layout.column_values;
            self.add_job(tensor.rule, state, LineJob { count, line_len, sums, values, ..job });
            let rows = [matrices.count, matrices.rows, 1];
            layout.row_means = self.means.add(builder, layout.row_values, rows, 1.0 / line_len)?;
        }
        Ok(layout)
    }

    fn add_job(&mut self, rule: usize, state: Span, job: LineJob) {
        let BufferId::State(buffer) = state.buffer else { unreachable!("it is a span of state") };
        let job = LineJob { state: (state.start / 4) as u32, ..job };
        self.jobs.entry((rule, buffer)).or_default().push(job);
    }

    pub fn dispatch(self, builder: &mut Builder<'_>, jobs: &'static [Job]) -> Result<()> {
        self.sums.dispatch(builder, jobs)?;
        for ((rule, buffer), line_jobs) in self.jobs {
            let records = line_jobs
                .into_iter()
                .map(|job| (job.count, move |first_tile| LineJob { first_tile, ..job }));
            builder.add_tiled(jobs, Kernel::AdvanceLines(rule), records, Some(buffer))?;
        }
        self.means.dispatch(builder, jobs)
    }
}

/// Chunks of whole bands, for a pass that sums over rows and columns of a tensor of `len` elements.
pub fn cut_bands(cutter: &Cutter<'_>, layout: LineLayout, len: u64) -> Result<Vec<Chunk>> {
    let [rows_per_matrix, columns, height, per_matrix, threads_per_row] = [
        layout.rows_per_matrix,
        layout.columns,
        layout.band_height,
        layout.bands_per_matrix,
        layout.threads_per_row,
    ]
    .map(u64::from);
    let first_row = |band: u64| band / per_matrix * rows_per_matrix + band % per_matrix * height;
    let threads = u64::from(cutter.options.stream_threads());
    let by_grid = cutter.options.max_tiles().saturating_mul(threads) / threads_per_row;
    let most = (cutter.most_rows(columns)?[1] / height).min(by_grid).max(1);

    let mut chunks = Vec::new();
    for bands in pieces(0..u64::from(layout.rows) / rows_per_matrix * per_matrix, most) {
        let (entries, count) =
            (first_row(bands.start)..first_row(bands.end), bands.end - bands.start);
        for mut chunk in cutter.rows(&Segment::stateless(len), columns, [entries].into_iter())? {
            chunk.rows.as_mut().expect("it has whole rows").row_tiles = count as u32;
            chunk.lines = Some(LineLayout { first_band: bands.start as u32, ..layout }.into());
            chunks.push(Chunk { tiles: (count * threads_per_row).div_ceil(threads), ..chunk });
        }
    }
    Ok(chunks)
}

/// The layout for a chunk of a pass that reads the rows' and columns' values.
pub fn layout_for(chunk: &Chunk, layout: LineLayout) -> LineLayout {
    let columns = u64::from(layout.columns);
    match chunk.rows.as_ref().filter(|_| chunk.variant.dtype(Role::Selection).is_some()) {
        Some(rows) => LineLayout { first_row: rows.first_entry, ..layout },
        None => LineLayout {
            first_row: (chunk.first / columns) as u32,
            first_column: (chunk.first % columns) as u32,
            ..layout
        },
    }
}
