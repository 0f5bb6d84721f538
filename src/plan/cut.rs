//! Cutting a run into pieces that each fit a dispatch.

use super::{Geometry, Piece};

/// A shorter run with a ragged end goes whole to the narrow kernel, which
/// costs less than binding its buffers for two dispatches.
const SPLIT_TAIL_FROM: u64 = 1 << 14;

pub(super) fn cut(run: Piece, geometry: &Geometry) -> impl Iterator<Item = Piece> {
    let splits = run.is_aligned() && run.len >= SPLIT_TAIL_FROM;
    let tail = if splits { run.len % geometry.block } else { 0 };
    let body = run.len - tail;
    let most = longest_piece(&run, geometry);
    let starts = (0..body.div_ceil(most)).map(move |index| index * most);
    starts
        .map(move |from| run.part(from, most.min(body - from)))
        .chain((tail > 0).then(|| run.part(body, tail)))
}

/// The roles may lie side by side in one buffer, where they must share a window.
fn longest_piece(run: &Piece, geometry: &Geometry) -> u64 {
    let spans = || run.spans.iter().flatten();
    let slack = spans().count() as u64 * geometry.alignment;
    let bytes_per_element: u64 = spans().map(|span| span.width).sum();
    let by_binding = (geometry.max_window_bytes - slack) / bytes_per_element;
    let most = by_binding.min(geometry.max_tiles * geometry.tile);
    let unit = if most >= geometry.tile { geometry.tile } else { geometry.block };
    most / unit * unit
}
