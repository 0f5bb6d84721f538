// Sums the squares of `sample` over rows and over columns. A line is a row or a column.
//
// A band is up to BAND rows of one matrix. Several threads share a band, each taking some of its
// columns, and leave partial sums in the table: one for each row, and one for each of their columns.

fn sum_band(tile: Tile, work: Work, thread: u32) -> f32 {
    let rows = load_row_layout(tile.chunk.row_layout);
    let lines = load_line_layout(tile.chunk.line_layout);
    let index = tile.index * THREADS + thread;
    if index / lines.threads_per_row >= rows.row_tiles {
        return 0.0;
    }
    let band = lines.first_band + index / lines.threads_per_row;
    let sharer = index % lines.threads_per_row;
    let in_matrix = band % lines.bands_per_matrix * lines.band_height;
    let height = min(lines.band_height, lines.rows_per_matrix - in_matrix);
    let first_line = band / lines.bands_per_matrix * lines.rows_per_matrix + in_matrix;
    let first_entry = first_line - rows.first_entry;

    var row_of_line: array<u32, BAND>;
    let entries = entry_count(tile, rows);
    for (var i = 0u; i < BAND; i++) {
        row_of_line[i] = NO_ROW;
        if i < height && first_entry + i < entries {
            row_of_line[i] = row_of(tile, rows, first_entry + i);
        }
    }

    var row_sums: array<f32, BAND>;
    for (var column = 4u * sharer; column < rows.columns; column += 4u * lines.threads_per_row) {
        var column_sums = vec4f();
        var place = Place(0u, 0u, 1u, rows.columns - column, 0u, column);
        for (var i = 0u; i < BAND; i++) {
            if row_of_line[i] < rows.rows {
                place.first = row_of_line[i] * rows.columns + column;
                place.first_grad = (first_entry + i) * rows.columns + column;
                let g = sample(tile, work, place);
                column_sums += g * g;
                row_sums[i] += dot(g, g);
            }
        }
        for (var lane = 0u; lane < 4u; lane++) {
            if HAS_COLUMN_STATE && lane < place.len {
                table[lines.column_partials + band * rows.columns + column + lane] = bitcast<u32>(column_sums[lane]);
            }
        }
    }

    var total = 0.0;
    for (var i = 0u; i < BAND; i++) {
        let selected = row_of_line[i] < rows.rows;
        if selected {
            table[lines.row_partials + (first_line + i) * lines.threads_per_row + sharer] = bitcast<u32>(row_sums[i]);
            total += row_sums[i];
        }
        // One more than the row, or 0 for none. Only the measure pass sees all the rows at once.
        if SELECTION != SELECT_ALL && sharer == 0u && i < height && (selected || IS_MEASURE) {
            table[lines.targets + first_line + i] = select(0u, rows.first_row + row_of_line[i] + 1u, selected);
        }
    }
    return total;
}
