// Visits the selected rows of a tile. A few neighbouring threads share each row,
// so a row that is not selected costs them one test.

fn walk(tile: Tile, work: Work, thread: u32) {
    let rows = load_row_layout(tile.chunk.row_layout);
    let threads_per_row = 1u << rows.log_threads_per_row;
    let rows_at_once = THREADS >> rows.log_threads_per_row;
    // The entries are dealt out evenly, so a short list leaves no tile long.
    let entries = entry_count(tile, rows);
    let height = ((entries + rows.row_tiles - 1u) / rows.row_tiles + rows_at_once - 1u) & ~(rows_at_once - 1u);
    let first_entry = tile.index / rows.column_tiles * height;
    let end_entry = min(first_entry + height, entries);

    let tile_start = tile.index % rows.column_tiles * rows.tile_columns;
    // Scalar accesses take every `threads_per_row`-th element, so that neighbouring threads stay side by side.
    let stride = select(1u, threads_per_row, INTERLEAVED);
    let first_offset = tile_start + (thread & (threads_per_row - 1u)) * select(WIDTH, 1u, INTERLEAVED);
    let turn = threads_per_row * WIDTH;

    for (var entry = first_entry + (thread >> rows.log_threads_per_row); entry < end_entry; entry += rows_at_once) {
        // Threads that run in step all find a row before any goes on.
        var row = row_of(tile, rows, entry);
        while row >= rows.rows && entry + rows_at_once < end_entry {
            entry += rows_at_once;
            row = row_of(tile, rows, entry);
        }
        if row >= rows.rows {
            break;
        }
        // A vec4 that straddles two rows belongs to the first of them that is selected.
        let lead = select(0u, row * rows.columns % 4u, STRADDLES);
        var offset = first_offset;
        var live_columns = rows.columns;
        if STRADDLES {
            let is_taken = read_selection(rows, max(entry, 1u) - 1u) != 0u;
            offset += select(0u, turn, offset == 0u && lead > 0u && is_taken);
            live_columns += select(0u, 3u, read_selection(rows, min(entry + 1u, entries - 1u)) != 0u);
        }
        let end = min(tile_start + rows.tile_columns, rows.columns + lead);
        for (; offset < end; offset += turn) {
            let column = offset - lead;
            let len = select(end - offset, live_columns, STRADDLES);
            visit(tile, work, Place(row * rows.columns + column, entry * rows.columns + column, stride, len, entry, column));
        }
    }
}

fn position(place: Place, v: u32, columns: u32, first_column: u32) -> Position {
    let column = place.column + (4u * v + LANES) * place.stride;
    let carry = vec4u(vec4<bool>(STRADDLES) & (bitcast<vec4i>(column) >= vec4i(i32(columns))));
    return Position(place.entry + carry, min(column - carry * columns, vec4u(columns - 1u)));
}
