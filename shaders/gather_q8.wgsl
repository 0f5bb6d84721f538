// Remaps q8 state whose blocks straddle rows: each new block decodes its elements from
// their old blocks, and is encoded again, rounding to nearest.

alias Work = RowLayout;

fn visit(tile: Tile, rows: RowLayout, place: Place) {
    let stored = load_state(tile, place);
    var next: NextState;
    for (var v = 0u; v < VECS; v++) {
        let at = position(place, v, rows.columns, 0u);
        var row: vec4u;
        for (var lane = 0u; lane < 4u; lane++) {
            row[lane] = read_selection(rows, min(at.row[lane], rows.entries - 1u)) - rows.first_row;
        }
        // The others keep what they have: fresh state, or rows from another part of the old state.
        let found = row < vec4u(rows.rows);
        let index = rows.old_state + select(vec4u(), row * rows.columns + at.column, found);
        set_state(&next, v, gather_state(rows, index, found, get_state(stored, v, vec4f())), vec4u(1u));
    }
    store_state(tile, place, stored, next, Rng());
}

@compute @workgroup_size(THREADS)
fn gather_q8(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = tile_at(id, grid);
    if tile.exists {
        walk(tile, load_row_layout(tile.chunk.row_layout), thread);
    }
}
