// Visits the selected rows of a tile. A few neighbouring threads share each row,
// so a row that is not selected costs them one test.

fn walk(tile: Tile, work: Work, thread: u32) {
    let rows = load_row_layout(tile.chunk.row_layout);
    let sharers = 1u << rows.log_sharers;
    let abreast = THREADS >> rows.log_sharers;
    // The entries are dealt out evenly, so a short list leaves no tile long.
    let entries = entry_count(tile, rows);
    let band = ((entries + rows.bands - 1u) / rows.bands + abreast - 1u) & ~(abreast - 1u);
    let first_entry = tile.index / rows.segments * band;
    let end_entry = min(first_entry + band, entries);

    let segment = tile.index % rows.segments * rows.segment_len;
    let end_column = min(segment + rows.segment_len, rows.columns);
    // Scalar accesses take every `sharers`-th element, so that neighbouring threads stay side by side.
    let stride = select(1u, sharers, INTERLEAVED);
    let first_column = segment + (thread & (sharers - 1u)) * select(WIDTH, 1u, INTERLEAVED);

    for (var entry = first_entry + (thread >> rows.log_sharers); entry < end_entry; entry += abreast) {
        let row = row_of(tile, rows, entry);
        if row < rows.rows {
            for (var column = first_column; column < end_column; column += sharers * WIDTH) {
                let first = row * rows.columns + column;
                visit(tile, work, Place(first, entry * rows.columns + column, stride, end_column - column, entry, column));
            }
        }
    }
}

fn position(place: Place, v: u32, columns: u32, first_column: u32) -> Position {
    return Position(vec4u(place.entry), min(place.column + (4u * v + LANES) * place.stride, vec4u(columns - 1u)));
}
