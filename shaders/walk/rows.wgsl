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
    let end_column = min(tile_start + rows.tile_columns, rows.columns);
    // Scalar accesses take every `threads_per_row`-th element, so that neighbouring threads stay side by side.
    let stride = select(1u, threads_per_row, INTERLEAVED);
    let first_column = tile_start + (thread & (threads_per_row - 1u)) * select(WIDTH, 1u, INTERLEAVED);

    for (var entry = first_entry + (thread >> rows.log_threads_per_row); entry < end_entry; entry += rows_at_once) {
        let row = row_of(tile, rows, entry);
        if row < rows.rows {
            for (var column = first_column; column < end_column; column += threads_per_row * WIDTH) {
                let first = row * rows.columns + column;
                visit(tile, work, Place(first, entry * rows.columns + column, stride, end_column - column, entry, column));
            }
        }
    }
}

fn position(place: Place, v: u32, columns: u32, first_column: u32) -> Position {
    return Position(vec4u(place.entry), min(place.column + (4u * v + LANES) * place.stride, vec4u(columns - 1u)));
}
