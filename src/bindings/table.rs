//! Lays out the table that `shaders/shared/table.wgsl` and `tiles.wgsl` read.
//!
//! In order: the small kernels' briefs; a row of sums for each tile of the measure pass;
//! an entry for each bound tensor; then for each dispatch its pieces, and a word
//! for each of its tiles that holds the row of the tile's piece.

use super::check::Entry;
use super::schedule::Sweep;
use crate::config::TensorSpec;
use crate::kernels::Pass;
use crate::plan::Piece;
use crate::state::State;
use crate::view::Role;

pub(super) type Row = [u32; 4];

/// What a small kernel leaves out, which is also the row of its `Brief` in `shaders/shared/control.wgsl`.
#[derive(Clone, Copy)]
pub(super) enum Omits {
    Nothing,
    Total,
    Verdict,
    Step,
}

pub(super) struct Table<'a> {
    pub rows: Vec<Row>,
    /// Its row.
    first_entry: u32,
    entries: &'a [Entry],
    tensors: &'a [TensorSpec],
    entry_rows: usize,
    /// For each entry, the next of its rows of sums that no tile has yet.
    next_partial: Vec<u32>,
}

impl<'a> Table<'a> {
    /// With the sums and the entries. A tensor's sums are adjacent, wherever its tiles run.
    pub fn new(
        entries: &'a [Entry],
        tensors: &'a [TensorSpec],
        entry_rows: usize,
        measures: &[Sweep],
    ) -> Self {
        let mut counts = vec![0; entries.len()];
        for sweep in measures {
            for piece in &sweep.dispatch.pieces {
                counts[piece.entry] += piece.tiles(&sweep.geometry) as u32;
            }
        }
        let partials: u32 = counts.iter().sum();
        let briefs = [Omits::Nothing, Omits::Total, Omits::Verdict, Omits::Step];
        let mut first = briefs.len() as u32;
        let first_entry = first + partials;
        let mut rows = vec![Row::default(); first_entry as usize + entries.len() * entry_rows];
        for omits in briefs {
            rows[omits as usize] = [first_entry, entries.len() as u32, first, omits as u32];
        }
        let mut next_partial = Vec::with_capacity(entries.len());
        for (index, (entry, count)) in entries.iter().zip(counts).enumerate() {
            let has_average = entry.spans[Role::Average as usize].is_some();
            rows[first_entry as usize + index * entry_rows] =
                [entry.tensor as u32, first, count, has_average.into()];
            next_partial.push(first);
            first += count;
        }
        Self { rows, first_entry, entries, tensors, entry_rows, next_partial }
    }

    /// Adds a dispatch's pieces and tiles, and returns its `Launch`.
    pub fn add(&mut self, sweep: &Sweep, state: &State) -> Row {
        let mut tiles = Vec::with_capacity(sweep.dispatch.tiles as usize);
        for piece in &sweep.dispatch.pieces {
            let (row, first_tile) = (self.rows.len() as u32, tiles.len());
            tiles.resize(first_tile + piece.tiles(&sweep.geometry) as usize, row);
            self.add_piece(sweep, piece, first_tile as u32);
        }
        let (first_word, count) = (4 * self.rows.len() as u32, tiles.len() as u32);
        tiles.resize(tiles.len().next_multiple_of(4), 0);
        self.rows.extend(tiles.as_chunks().0);
        [first_word, count, state.plane_rows(sweep.dispatch.shard) as u32, 0]
    }

    fn add_piece(&mut self, sweep: &Sweep, piece: &Piece, first_tile: u32) {
        let cell = if sweep.dispatch.wide { 16 } else { 4 };
        let places =
            piece.spans.map(|span| span.map_or((0, 0), |span| sweep.dispatch.locate(span)));
        let slots = u32::from_le_bytes(places.map(|(slot, _)| slot as u8));
        let entry_row = self.first_entry + (piece.entry * self.entry_rows) as u32;
        let group = self.tensors[self.entries[piece.entry].tensor].group as u32;
        let partial = &mut self.next_partial[piece.entry];
        self.rows.extend([
            [piece.len as u32, first_tile, slots, entry_row],
            places.map(|(_, offset)| (offset / cell) as u32),
            [
                (piece.first / 8) as u32,
                (piece.state / sweep.geometry.block) as u32,
                group,
                *partial,
            ],
        ]);
        if sweep.shape.pass == Pass::Measure {
            *partial += piece.tiles(&sweep.geometry) as u32;
        }
    }
}
