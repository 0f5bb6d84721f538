use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const DEFAULT_LIMITS: Geometry = Geometry {
    block: 4,
    tile: 2048,
    max_tiles: 65535 * 65535,
    max_windows: 6,
    max_window_bytes: 128 << 20,
    alignment: 256,
    gather_below: u64::MAX,
};

fn run(entry: usize, len: u64, spans: &[(usize, u64, u64)]) -> Piece {
    let span = |role| spans.get(role).map(|&(buffer, start, width)| Span { buffer, start, width });
    Piece { entry, first: 0, len, spans: std::array::from_fn(span), shard: 0, state: 0 }
}

fn assert_sound(runs: &[Piece], geometry: &Geometry) {
    let dispatches = plan(runs.iter().copied(), geometry);
    for dispatch in &dispatches {
        assert!(dispatch.windows.len() <= geometry.max_windows);
        assert!(dispatch.tiles <= geometry.max_tiles);
        assert_eq!(dispatch.tiles, dispatch.pieces.iter().map(|p| p.tiles(geometry)).sum::<u64>());
        for (slot, a) in dispatch.windows.iter().enumerate() {
            assert_eq!((a.bytes.start % geometry.alignment, a.bytes.end % 4), (0, 0));
            assert!(a.bytes.end - a.bytes.start <= geometry.max_window_bytes);
            for b in dispatch.windows[..slot].iter().filter(|b| b.buffer == a.buffer) {
                assert!(a.bytes.end <= b.bytes.start || b.bytes.end <= a.bytes.start);
            }
        }
        for piece in &dispatch.pieces {
            assert_eq!((piece.shard, piece.first % geometry.block), (dispatch.shard, 0));
            assert!(!dispatch.wide || piece.len % geometry.block == 0);
            for (role, span) in piece.spans.iter().enumerate() {
                let Some(span) = *span else { continue };
                let (slot, offset) = dispatch.locate(span);
                let window = &dispatch.windows[slot];
                assert_eq!(offset % if dispatch.wide { 16 } else { 4 }, 0);
                assert!(span.start + piece.len * span.width <= window.bytes.end);
                assert_ne!(window.roles & 1 << role, 0);
                let whole = runs[piece.entry].spans[role].unwrap();
                assert_eq!(span.start, whole.start + piece.first * whole.width);
            }
        }
    }
    let mut pieces: Vec<_> = dispatches.iter().flat_map(|d| &d.pieces).collect();
    pieces.sort_by_key(|piece| piece.first);
    let mut covered = vec![0; runs.len()];
    for piece in pieces {
        assert_eq!((piece.first, piece.state), (covered[piece.entry], piece.first));
        covered[piece.entry] += piece.len;
    }
    assert_eq!(covered, runs.iter().map(|run| run.len).collect::<Vec<_>>());
}

#[test]
fn lengths_past_32_bits_are_covered_once() {
    for len in [(1 << 30) + 1, (1 << 31) + 1, (1 << 32) + 1, (1 << 33) + 5] {
        for max_window_bytes in [128 << 20, (1 << 31) - 4] {
            let geometry = Geometry { max_window_bytes, ..DEFAULT_LIMITS };
            assert_sound(&[run(0, len, &[(0, 0, 4), (1, 0, 4)])], &geometry);
            assert_sound(&[run(0, len, &[(0, 4, 4), (0, 4 + 4 * len, 2)])], &geometry);
        }
    }
}

#[test]
fn packed_tensors_take_one_dispatch_however_many() {
    for count in [1, 100, 100_000] {
        let runs =
            (0..count).map(|i| run(i, 64, &[(0, 256 * i as u64, 4), (1, 256 * i as u64, 4)]));
        assert_eq!(plan(runs, &DEFAULT_LIMITS).len(), 1);
    }
}

#[test]
fn separate_buffers_fill_the_bindings() {
    let runs = (0..200).map(|i| run(i, 4096, &[(i + 1, 0, 4), (0, 16384 * (199 - i as u64), 4)]));
    assert_eq!(plan(runs, &DEFAULT_LIMITS).len(), 40);
}

prop_compose! {
    fn geometries()(
        block in prop::sample::select(vec![4u64, 8, 16]),
        blocks in 1u64..600,
        max_tiles in prop::sample::select(vec![1u64, 9, 1 << 30]),
        max_windows in 4usize..9,
        spare in prop::sample::select(vec![0u64, 100, 5000, 1 << 27]),
        alignment in prop::sample::select(vec![16u64, 32, 256]),
        gather_below in prop::sample::select(vec![0u64, 5000, u64::MAX]),
    ) -> Geometry {
        let max_window_bytes = Geometry::least_window_bytes(alignment) + spare;
        let tile = block * blocks;
        Geometry { block, tile, max_tiles, max_windows, max_window_bytes, alignment, gather_below }
    }
}

prop_compose! {
    /// Ranges dealt out to a few buffers, with gaps of none, a word or many.
    fn layouts()(
        widths in prop::collection::vec(prop::sample::select(vec![2u64, 4]), 1..=4),
        buffers in 1usize..12,
        tensors in prop::collection::vec(
            (
                prop_oneof![0u64..40, 0u64..3000, 16_000u64..20_000],
                0usize..2,
                prop::array::uniform4((0usize..12, prop::sample::select(vec![4u64, 16, 4096]))),
            ),
            0..12,
        ),
    ) -> Vec<Piece> {
        let mut ends = vec![0u64; buffers];
        let places = tensors.into_iter().enumerate().map(|(entry, (len, shard, homes))| {
            let spans = widths.iter().zip(homes).map(|(&width, (buffer, alignment))| {
                let start = ends[buffer % buffers].next_multiple_of(alignment);
                ends[buffer % buffers] = start + len * width;
                (buffer % buffers, start, width)
            });
            Piece { shard, ..run(entry, len, &spans.collect::<Vec<_>>()) }
        });
        places.collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_layout_is_covered_once_by_disjoint_windows(runs in layouts(), geometry in geometries()) {
        assert_sound(&runs, &geometry);
    }
}
