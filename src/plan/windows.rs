//! The ranges that a dispatch binds.
//!
//! Every window is bound writable, because one buffer cannot be bound both ways
//! in a dispatch. Writable bindings must not overlap, so ranges that would are merged.

use std::ops::Range;

use super::{Geometry, Piece};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub buffer: usize,
    pub bytes: Range<u64>,
    /// A bit for each role that lies in it.
    pub roles: u8,
}

impl Window {
    fn overlaps(&self, next: &Self) -> bool {
        self.buffer == next.buffer && next.bytes.start < self.bytes.end
    }

    fn joined(&self, next: &Self) -> Self {
        let bytes = self.bytes.start..self.bytes.end.max(next.bytes.end);
        Self { buffer: self.buffer, bytes, roles: self.roles | next.roles }
    }

    fn fits(&self, geometry: &Geometry) -> bool {
        self.bytes.end - self.bytes.start <= geometry.max_window_bytes
    }
}

/// Windows that cover `windows` and the piece too, if a dispatch can have such.
pub(super) fn cover(windows: &[Window], piece: &Piece, geometry: &Geometry) -> Option<Vec<Window>> {
    let added = piece.spans.iter().enumerate().filter_map(|(role, span)| {
        let span = span.as_ref()?;
        let start = span.start / geometry.alignment * geometry.alignment;
        let end = (span.start + piece.len * span.width).next_multiple_of(4);
        Some(Window { buffer: span.buffer, bytes: start..end, roles: 1 << role })
    });
    let mut all: Vec<_> = windows.iter().cloned().chain(added).collect();
    all.sort_by_key(|window| (window.buffer, window.bytes.start));
    merge_neighbours(&mut all, Window::overlaps);
    if !all.iter().all(|window| window.fits(geometry)) {
        return None;
    }
    merge_neighbours(&mut all, |a, b| a.buffer == b.buffer && a.joined(b).fits(geometry));
    (all.len() <= geometry.max_windows).then_some(all)
}

fn merge_neighbours(windows: &mut Vec<Window>, should: impl Fn(&Window, &Window) -> bool) {
    windows.dedup_by(|next, kept| {
        let merges = should(kept, next);
        if merges {
            *kept = kept.joined(next);
        }
        merges
    });
}
