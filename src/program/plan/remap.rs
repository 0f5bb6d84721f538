//! Plans the gathering of rows into a new order and length.

use super::builder::{Builder, Job, Program, params};
use super::cut::{Chunk, Cutter, pieces};
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::variant::{Kernel, Pass, Variant};
use crate::program::records::{self, COUNTS_REMAP, NEGATIVE_SOURCES, RowLayout, Tensor};
use crate::program::span::{BufferId, Role, Selection, Span, StateKind};
use crate::program::state::codec::Plane;
use crate::program::state::placement::{Placement, Segment, rows_to_fill};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::rule::signature::Scope;
use crate::spec::shape::Shape;

/// Some rows of an array, from `first_row` on.
struct RowRange {
    first_row: u64,
    span: Span,
}

struct Gatherer<'a> {
    options: &'a KernelOptions,
    sources: Span,
    chunks: Vec<Chunk>,
}

impl<'a> Gatherer<'a> {
    /// Fills the rows of `new` whose sources are in `old`.
    fn copy_rows(&mut self, old: &RowRange, new: &RowRange, columns: u64) -> Result<()> {
        if old.span.len == 0 || new.span.len == 0 {
            return Ok(());
        }
        let sources = self.sources.slice(new.first_row..new.first_row + new.span.len / columns);
        let spans = [Some(old.span), Some(new.span), None, None, Some(sources), None];
        let mut cutter = Cutter::new(self.options, 0, Pass::Gather, spans);
        cutter.variant.selection = Selection::List;
        let first = self.chunks.len();
        cutter.walk_rows(&[Segment::stateless(old.span.len)], columns, &mut self.chunks)?;
        for rows in self.chunks[first..].iter_mut().filter_map(|chunk| chunk.rows.as_mut()) {
            rows.first_row += old.first_row as u32;
        }
        Ok(())
    }

    /// Copies a plane whose rows are whole elements or blocks.
    fn copy_plane(
        &mut self,
        plane: &Plane,
        old: &Segment,
        new: &Segment,
        columns: u64,
    ) -> Result<()> {
        // Any type of the right size will do, since the bits are only moved.
        let dtype = if plane.bytes(columns).is_multiple_of(4) { Dtype::F32 } else { Dtype::Bf16 };
        let [old, new] = [old, new].map(|segment| {
            let ((buffer, start), elements) = (segment.start(plane), &segment.elements);
            let len = plane.bytes(elements.end - elements.start) / dtype.size();
            let span = Span { buffer: BufferId::State(buffer), start, len, dtype };
            RowRange { first_row: elements.start / columns, span }
        });
        self.copy_rows(&old, &new, plane.bytes(columns) / dtype.size())
    }

    /// Encodes the `q8` blocks of `new` again, with the rows whose sources are in `old`.
    fn recode(&mut self, rule: usize, old: &Segment, new: &Segment, columns: u64) {
        let dtypes = [None, None, None, None, Some(Dtype::U32), None];
        let variant = Variant {
            rule: Some(rule),
            selection: Selection::List,
            vectorized: false,
            ..Variant::new(Pass::GatherQ8, dtypes)
        };
        let (tile, unit) = (self.options.tile(&variant), rows_to_fill(columns, 16));
        let by_grid = self.options.max_tiles().saturating_mul(tile) / columns;
        let most = by_grid.min((self.options.range_bytes() - self.options.alignment()) / 4);
        let rows =
            |segment: &Segment| segment.elements.start / columns..segment.elements.end / columns;
        for entries in pieces(rows(new), (most / unit).max(1) * unit) {
            let (first, len) = (entries.start * columns, (entries.end - entries.start) * columns);
            let layout = RowLayout {
                columns: columns as u32,
                first_row: rows(old).start as u32,
                rows: (rows(old).end - rows(old).start) as u32,
                entries: (entries.end - entries.start) as u32,
                old_state: old.offset as u32,
                old_plane_len: old.page.len as u32,
                ..RowLayout::default()
            };
            self.chunks.push(Chunk {
                tensor: 0,
                variant,
                spans: Role::ALL.map(|role| {
                    (role == Role::Selection).then(|| self.sources.slice(entries.clone()))
                }),
                pages: [new.page, old.page],
                first,
                state: new.offset + first - new.elements.start,
                len,
                tiles: len.div_ceil(tile),
                rows: Some(layout.into()),
                lines: None,
            });
        }
    }

    fn into_builder(self, flags: u32) -> Result<Builder<'a>> {
        let mut builder = Builder::new(self.options);
        builder.add_pass(
            |_| &[Job::Remap],
            flags,
            self.chunks,
            |_, _| records::Chunk::default(),
        )?;
        Ok(builder)
    }
}

/// Gathers a tensor's state from its old shape and place into its new ones, which hold fresh state.
/// It has had `remaps` remaps before this one.
pub fn plan_remap(
    options: &KernelOptions,
    rule_index: usize,
    [old, new]: [(&Shape, &Placement); 2],
    sources: Span,
    remaps: u32,
) -> Result<Program> {
    let (rule, columns) = (&options.rules[rule_index], old.0.columns());
    let mut gatherer = Gatherer { options, sources, chunks: vec![] };
    let straddles = rule.codec.is_q8() && !columns.is_multiple_of(16);
    let pairs =
        new.1.segments.iter().flat_map(|new| old.1.segments.iter().map(move |old| (old, new)));
    for (old, new) in pairs.filter(|_| columns > 0) {
        for plane in
            rule.codec.planes.iter().filter(|plane| !straddles || plane.kind == StateKind::Floats)
        {
            gatherer.copy_plane(plane, old, new, columns)?;
        }
        if straddles {
            gatherer.recode(rule_index, old, new, columns);
        }
    }
    for scope in [Scope::Row, Scope::Column] {
        let part = |(shape, placement): (_, &Placement)| {
            Some(RowRange {
                first_row: 0,
                span: placement.line_span(&rule.signature, shape, scope)?,
            })
        };
        if let (Some(per_row), Some(old), Some(new)) =
            (rule.signature.len_per_row(scope, old.0), part(old), part(new))
        {
            gatherer.copy_rows(&old, &new, per_row)?;
        }
    }
    let (mut builder, (counters, counter)) = (gatherer.into_builder(0)?, old.1.counter);
    let tensor = builder.push(&[Tensor { counter: counter as u32, remaps, ..Tensor::default() }]);
    let count = params(builder.push(&[tensor]), 1, COUNTS_REMAP);
    builder.add_small(&[Job::Remap], Kernel::Prepare(rule_index), count, 1, Some(counters))?;
    builder.finish()
}

/// Gathers rows of `columns` from one of the caller's views into another.
pub fn plan_gather(
    options: &KernelOptions,
    [old, new, sources]: [Span; 3],
    columns: u64,
) -> Result<Program> {
    // Any type of the right size will do, since the bits are only moved.
    let dtype = if old.dtype.size() == 4 { Dtype::F32 } else { Dtype::Bf16 };
    let [old, new] = [old, new].map(|span| RowRange { first_row: 0, span: Span { dtype, ..span } });
    let mut gatherer = Gatherer { options, sources, chunks: vec![] };
    gatherer.copy_rows(&old, &new, columns)?;
    gatherer.into_builder(NEGATIVE_SOURCES)?.finish()
}
