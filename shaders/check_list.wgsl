// Checks a list of rows. Each row's stamp holds the number of the latest check that met it,
// so the cost follows the list's length and nothing needs clearing.

@compute @workgroup_size(THREADS)
fn check_list(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    if !tile.exists || is_frozen(tile) {
        return;
    }
    let rows = load_row_layout(tile.chunk.row_layout);
    if read_count(rows, 0u) > rows.capacity {
        table[HEADER_COUNT_TOO_LARGE] = SKIP_COUNT_TOO_LARGE;
    }
    let check = load_header(0u).checks + 1u;
    let entries = entry_count(tile, rows);
    for (var entry = tile.index * THREADS + thread; entry < entries; entry += rows.row_tiles * THREADS) {
        let row = read_selection(rows, entry);
        if row >= rows.rows {
            table[HEADER_ROW_OUT_OF_RANGE] = SKIP_ROW_OUT_OF_RANGE;
        } else if atomicExchange(&stamps[tile.chunk.state + row], check) == check {
            table[HEADER_REPEATED_ROW] = SKIP_REPEATED_ROW;
        }
    }
}
