// Which row each entry of a chunk stands for. An entry is a row of the gradient.

const NO_ROW = 0xffffffffu;

fn entry_count(tile: Tile, rows: RowLayout) -> u32 {
    if HAS_COUNT {
        let count = read_count(rows, 0u);
        return min(count - min(count, rows.first_entry), rows.entries);
    }
    return rows.entries;
}

// An entry's row within the chunk. It is `rows.rows` or more if the chunk has no such row to step.
fn row_of(tile: Tile, rows: RowLayout, entry: u32) -> u32 {
    if SELECTION == SELECT_MASK {
        return select(NO_ROW, entry, read_selection(rows, entry) != 0u);
    } else if SELECTION == SELECT_LIST {
        let row = read_selection(rows, entry);
        // In a remap of weights, a negative source stands for the row of its complement.
        let complement = (tile.params.flags & NEGATIVE_SOURCES) != 0u && row > MAGNITUDE;
        return select(row, ~row, complement) - rows.first_row;
    }
    return entry;
}
