// The measure pass: reads each gradient once and leaves one `Sums` for each tile.
// `scan` comes from a file under measure/, by how the gradient is laid out.

// A thread's sum of scaled squares, and the bits of its largest value.
struct Scan {
    squares: f32,
    peak: u32,
}

// Almost always one scan. A share whose peak is not ordinary is scanned again, scaled.
fn thread_sums(tile: Tile, thread: u32) -> Sums {
    var kind = ORDINARY;
    var found: Scan;
    loop {
        found = scan(tile, thread, scale_of(kind));
        if kind_of(found.peak) == kind {
            break;
        }
        kind = kind_of(found.peak);
    }
    if found.peak >= INFINITY {
        return sums_of(NOT_FINITE, 1.0);
    }
    return sums_of(kind, found.squares);
}

@compute @workgroup_size(THREADS)
fn measure(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    var own = Sums();
    if tile.exists && !is_frozen(tile) {
        own = thread_sums(tile, thread);
    }
    let total = workgroup_total(thread, own);
    if thread == 0u && tile.exists {
        store_partial(tile.chunk.partials + tile.index * PARTIAL_WORDS, Partial(total));
    }
}
