//! Turns ranges of buffers into dispatches. No wgpu object is involved, so any size can be tested.
//!
//! A tensor is cut into pieces that fit a binding, and the pieces are
//! gathered into dispatches whose bindings are windows on the buffers.

mod cut;
#[cfg(test)]
mod tests;
mod windows;

pub(crate) use windows::Window;

use crate::view::ByRole;

/// What a dispatch can hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    /// Elements that a thread takes at a time.
    pub block: u64,
    /// Elements that a workgroup covers: a multiple of `block`.
    pub tile: u64,
    pub max_tiles: u64,
    /// At least as many as a piece has roles.
    pub max_windows: usize,
    /// At least [`Geometry::least_window_bytes`].
    pub max_window_bytes: u64,
    /// Where a window may start: a multiple of 16.
    pub alignment: u64,
    /// See [`crate::Tuning::gather_below`].
    pub gather_below: u64,
}

impl Geometry {
    /// Enough for 16 elements of every role, each at the worst offset.
    pub fn least_window_bytes(alignment: u64) -> u64 {
        4 * (alignment + 4 * 16)
    }
}

/// Where one role of a piece starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub buffer: usize,
    pub start: u64,
    /// Bytes in an element.
    pub width: u64,
}

/// A run of one tensor's elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    /// Which of the bound tensors.
    pub entry: usize,
    /// The first element's index in the tensor.
    pub first: u64,
    pub len: u64,
    pub spans: ByRole<Span>,
    /// Which state buffer. A dispatch binds one.
    pub shard: usize,
    /// The first element's index in that buffer.
    pub state: u64,
}

impl Piece {
    /// `len` elements from element `from` of this piece.
    pub fn part(&self, from: u64, len: u64) -> Self {
        let advance = |span: Span| Span { start: span.start + from * span.width, ..span };
        Self {
            first: self.first + from,
            len,
            spans: self.spans.map(|span| span.map(advance)),
            state: self.state + from,
            ..*self
        }
    }

    pub fn tiles(&self, geometry: &Geometry) -> u64 {
        self.len.div_ceil(geometry.tile)
    }

    fn is_aligned(&self) -> bool {
        self.spans.iter().flatten().all(|span| span.start.is_multiple_of(16))
    }

    /// Whether it can be moved 16 bytes at a time with no guard.
    fn is_wide(&self, geometry: &Geometry) -> bool {
        self.is_aligned() && self.len.is_multiple_of(geometry.block)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Dispatch {
    pub wide: bool,
    pub shard: usize,
    /// In slot order. No two overlap.
    pub windows: Vec<Window>,
    pub pieces: Vec<Piece>,
    pub tiles: u64,
    elements: u64,
}

impl Dispatch {
    /// The slot that holds a span of one of the pieces, and the span's byte offset in it.
    pub fn locate(&self, span: Span) -> (usize, u64) {
        let holds = |w: &Window| w.buffer == span.buffer && w.bytes.contains(&span.start);
        let slot = self.windows.iter().position(holds).expect("the windows cover every piece");
        (slot, span.start - self.windows[slot].bytes.start)
    }

    /// Takes in a piece if it fits.
    fn try_add(&mut self, piece: &Piece, geometry: &Geometry) -> bool {
        let tiles = self.tiles + piece.tiles(geometry);
        let alike = self.wide == piece.is_wide(geometry) && self.shard == piece.shard;
        if !alike || tiles > geometry.max_tiles {
            return false;
        }
        let Some(windows) = windows::cover(&self.windows, piece, geometry) else {
            return false;
        };
        let gathers = !self.pieces.is_empty() && windows.len() > self.windows.len();
        if gathers && self.elements + piece.len >= geometry.gather_below {
            return false;
        }
        (self.windows, self.tiles) = (windows, tiles);
        self.elements += piece.len;
        self.pieces.push(*piece);
        true
    }
}

/// Covers every element of the runs once. The runs have the same roles and types.
pub(crate) fn plan(runs: impl IntoIterator<Item = Piece>, geometry: &Geometry) -> Vec<Dispatch> {
    let mut pieces: Vec<_> = runs.into_iter().flat_map(|run| cut::cut(run, geometry)).collect();
    pieces.sort_by_cached_key(|piece| {
        let first_span = piece.spans.into_iter().flatten().next();
        (piece.is_wide(geometry), piece.shard, piece.len >= geometry.gather_below, first_span)
    });
    let mut dispatches: Vec<Dispatch> = Vec::new();
    for piece in &pieces {
        if dispatches.last_mut().is_some_and(|open| open.try_add(piece, geometry)) {
            continue;
        }
        let (wide, shard) = (piece.is_wide(geometry), piece.shard);
        let mut fresh = Dispatch { wide, shard, ..Dispatch::default() };
        assert!(fresh.try_add(piece, geometry), "a piece is cut to fit a dispatch of its own");
        dispatches.push(fresh);
    }
    // Dispatches with the same count of windows for each role then share a pipeline.
    for dispatch in &mut dispatches {
        dispatch.windows.sort_by_key(|window| window.roles);
    }
    dispatches
}
