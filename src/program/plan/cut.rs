//! Cuts a tensor into chunks that each fit a dispatch.

use std::ops::Range;

use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::variant::{Pass, Variant};
use crate::program::records::{LineLayout, RowLayout};
use crate::program::span::{ByRole, Role, Selection, Span};
use crate::program::state::placement::{Page, Segment, rows_to_fill};
use crate::spec::error::{Result, require_limit};

/// A shorter tensor with a ragged end goes whole to the scalar kernel, which
/// costs less than binding its buffers for two dispatches.
const SPLIT_TAIL_FROM: u64 = 1 << 14;
/// Shorter rows that do not fill whole vec4s would waste too many of their lanes.
const STRADDLE_FROM: u64 = 16;
/// A thread of a walk by rows takes at least this many places, since few may be selected.
const LEAST_ROW_ROUNDS: u64 = 8;
/// A list gets at most this many workgroups, so that a short list in a long view starts few idle ones,
const LIST_TILES: u64 = 2048;
/// unless a full list would then give a thread more places than this.
const MOST_LIST_ROUNDS: u64 = 512;

/// A run of one tensor's elements that fits a binding.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// The caller's index of the tensor.
    pub tensor: usize,
    pub variant: Variant,
    pub spans: ByRole<Span>,
    /// The state's page and, in a remap, the old state's.
    pub pages: [Page; 2],
    /// The first element's index in the tensor.
    pub first: u64,
    /// Its index in the page.
    pub state: u64,
    /// In elements of the gradient.
    pub len: u64,
    pub tiles: u64,
    pub rows: Option<Box<RowLayout>>,
    pub lines: Option<Box<LineLayout>>,
}

pub fn pieces(range: Range<u64>, most: u64) -> impl Iterator<Item = Range<u64>> + Clone {
    let count = (range.end - range.start).div_ceil(most);
    (0..count).map(move |i| range.start + i * most..range.end.min(range.start + (i + 1) * most))
}

/// One pass over one tensor.
pub struct Cutter<'a> {
    pub options: &'a KernelOptions,
    pub tensor: usize,
    pub variant: Variant,
    pub spans: ByRole<Span>,
}

impl<'a> Cutter<'a> {
    pub fn new(options: &'a KernelOptions, tensor: usize, pass: Pass, spans: ByRole<Span>) -> Self {
        let variant = Variant::new(pass, spans.map(|span| Some(span?.dtype)));
        Self { options, tensor, variant, spans }
    }

    /// The bytes that the spans of a chunk may take. They may lie side by side in one buffer,
    /// where they must share a range.
    fn room(&self) -> u64 {
        let slack = Role::each(&self.spans).count() as u64 * (self.options.alignment() + 4);
        self.options.range_bytes().saturating_sub(slack)
    }

    fn float_spans(spans: &ByRole<Span>) -> impl Iterator<Item = (Role, &Span)> {
        Role::each(spans).filter(|(role, _)| !role.is_index())
    }

    /// The variant for spans that have runs of `len` elements.
    fn variant_for(&self, spans: &ByRole<Span>, len: u64) -> Variant {
        let aligned = |(role, span): (Role, &Span)| {
            span.start.is_multiple_of(4 * self.options.access(&self.variant, role).words())
        };
        let vectorized = len.is_multiple_of(self.options.unit(&self.variant))
            && Self::float_spans(spans).all(aligned);
        Variant { vectorized, ..self.variant }
    }

    fn chunk(&self, variant: Variant, spans: ByRole<Span>, segment: &Segment, first: u64) -> Chunk {
        Chunk {
            tensor: self.tensor,
            variant,
            spans,
            pages: [segment.page, Page::default()],
            first,
            state: segment.offset + first - segment.elements.start,
            len: 0,
            tiles: 0,
            rows: None,
            lines: None,
        }
    }

    /// Chunks for a flat walk.
    pub fn flat(&self, segments: &[Segment], chunks: &mut Vec<Chunk>) {
        let (unit, tile) = (self.options.unit(&self.variant), self.options.tile(&self.variant));
        let bytes: u64 = Self::float_spans(&self.spans).map(|(_, span)| span.dtype.size()).sum();
        let most = (self.room() / bytes).min(self.options.max_tiles().saturating_mul(tile));
        let most = if most >= tile { most / tile * tile } else { most / unit * unit };
        let slice = |run: &Range<u64>| self.spans.map(|span| Some(span?.slice(run.clone())));
        for segment in segments {
            let Range { start, end } = segment.elements;
            let splits = end - start >= SPLIT_TAIL_FROM
                && self.variant_for(&slice(&segment.elements), 0).vectorized;
            let body_end = if splits { end - (end - start) % unit } else { end };
            for run in pieces(start..body_end, most).chain(pieces(body_end..end, most)) {
                let (spans, len) = (slice(&run), run.end - run.start);
                let variant = self.variant_for(&spans, len);
                let tiles = len.div_ceil(self.options.tile(&variant));
                chunks.push(Chunk { len, tiles, ..self.chunk(variant, spans, segment, run.start) });
            }
        }
    }

    /// Whether a role has a row for each entry of a list, and not one for each row of the tensor.
    fn follows_entries(&self, role: Role) -> bool {
        self.variant.selection != Selection::List || matches!(role, Role::Grad | Role::Selection)
    }

    /// The most rows that fit a chunk: of the tensor, and of the gradient.
    pub fn most_rows(&self, columns: u64) -> Result<[u64; 2]> {
        let mut bytes = [0, 0];
        for (role, span) in Role::each(&self.spans).filter(|(role, _)| *role != Role::Count) {
            let per_row = if role.is_index() { 1 } else { columns } * span.dtype.size();
            bytes[usize::from(self.follows_entries(role))] += per_row;
        }
        let sides = bytes.iter().filter(|&&bytes| bytes > 0).count() as u64;
        let needed = self.options.range_bytes() - self.room() + sides * bytes[0].max(bytes[1]);
        require_limit("max_storage_buffer_binding_size", needed, self.options.range_bytes())?;
        Ok(bytes.map(|bytes| {
            let most = (self.room() / sides).checked_div(bytes).unwrap_or(u64::MAX >> 1);
            // Cut where both parts stay aligned, if there is room for that.
            let unit = rows_to_fill(columns, 16);
            if most >= unit { most / unit * unit } else { most }
        }))
    }

    /// Chunks of whole rows: each range of the gradient's rows, and beside a list,
    /// its pairing with each range of the tensor's. Their tiles are left to be counted.
    pub fn rows(
        &self,
        segment: &Segment,
        columns: u64,
        entry_ranges: impl Iterator<Item = Range<u64>>,
    ) -> Result<Vec<Chunk>> {
        let own_rows = segment.elements.start / columns..segment.elements.end / columns;
        let [most_rows, _] = self.most_rows(columns)?;
        let capacity = self.spans[Role::Selection as usize].map_or(0, |span| span.len);
        let mut chunks = Vec::new();
        for entries in entry_ranges {
            let is_list = self.variant.selection == Selection::List;
            for rows in pieces(if is_list { own_rows.clone() } else { entries.clone() }, most_rows)
            {
                let spans = Role::ALL.map(|role| {
                    let run = if self.follows_entries(role) { &entries } else { &rows };
                    let span = self.spans[role as usize]?;
                    Some(match role {
                        Role::Count => span,
                        Role::Selection => span.slice(run.clone()),
                        _ => span.slice(run.start * columns..run.end * columns),
                    })
                });
                let layout = RowLayout {
                    columns: columns as u32,
                    first_row: rows.start as u32,
                    rows: (rows.end - rows.start) as u32,
                    first_entry: entries.start as u32,
                    entries: (entries.end - entries.start) as u32,
                    capacity: capacity as u32,
                    ..RowLayout::default()
                };
                let variant = self.variant_for(&spans, columns);
                let chunk = self.chunk(variant, spans, segment, rows.start * columns);
                let len = (entries.end - entries.start) * columns;
                chunks.push(Chunk { len, rows: Some(layout.into()), ..chunk });
            }
        }
        Ok(chunks)
    }

    /// Chunks for a walk by rows, over segments that have whole rows.
    pub fn walk_rows(
        &self,
        segments: &[Segment],
        columns: u64,
        out: &mut Vec<Chunk>,
    ) -> Result<()> {
        let [_, most_entries] = self.most_rows(columns)?;
        let may_straddle = self.variant.selection == Selection::Mask
            && columns >= STRADDLE_FROM
            && !columns.is_multiple_of(4);
        for segment in segments {
            let entries = match (self.variant.selection, self.spans[Role::Selection as usize]) {
                (Selection::List, Some(list)) => 0..list.len,
                _ => segment.elements.start / columns..segment.elements.end / columns,
            };
            let Range { start, end } = entries;
            // Any four rows fill whole vec4s.
            let splits = may_straddle && (end - start) * columns >= SPLIT_TAIL_FROM;
            let body_end = if splits { end - (end - start) % 4 } else { end };
            let runs = [start..body_end, body_end..end].map(|run| pieces(run, most_entries));
            for mut chunk in self.rows(segment, columns, runs.into_iter().flatten())? {
                let variant = self.variant_for(&chunk.spans, chunk.len);
                let starts_aligned = [chunk.first, chunk.state].iter().all(|at| at % 4 == 0);
                if may_straddle && variant.vectorized && starts_aligned {
                    chunk.variant = Variant { straddles: true, ..variant };
                }
                out.push(self.tile_rows(chunk));
            }
        }
        Ok(())
    }

    /// Shares a chunk's rows out among threads and workgroups, as `walk/rows.wgsl` takes them.
    fn tile_rows(&self, mut chunk: Chunk) -> Chunk {
        let (options, rows) = (self.options, chunk.rows.as_mut().expect("it has whole rows"));
        let (threads, width) = (options.stream_threads().into(), options.width(&chunk.variant));
        let rounds = options.rounds(&chunk.variant).max(LEAST_ROW_ROUNDS);
        let lead = if chunk.variant.straddles { 3 } else { 0 };
        let places = (u64::from(rows.columns) + lead).div_ceil(width);
        let threads_per_row = places.next_power_of_two().min(threads);
        let column_tiles = places.div_ceil(threads_per_row * rounds).min(options.max_tiles());
        let rounds_per_row = places.div_ceil(threads_per_row * column_tiles);

        let all_rounds =
            u64::from(rows.entries).div_ceil(threads / threads_per_row) * rounds_per_row;
        let mut row_tiles = all_rounds.div_ceil(rounds);
        if chunk.variant.dtype(Role::Count).is_some() {
            row_tiles = row_tiles.min(LIST_TILES.max(all_rounds.div_ceil(MOST_LIST_ROUNDS)));
        }
        let row_tiles = row_tiles.min(options.max_tiles() / column_tiles);
        (rows.row_tiles, rows.column_tiles) = (row_tiles as u32, column_tiles as u32);
        rows.tile_columns = (rounds_per_row * threads_per_row * width) as u32;
        rows.log_threads_per_row = threads_per_row.ilog2();
        Chunk { tiles: row_tiles * column_tiles, ..chunk }
    }
}
