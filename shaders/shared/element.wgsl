// Gathers what a rule sees of four elements.

fn table_floats(at: vec4u) -> vec4f {
    return bitcast<vec4f>(vec4u(table[at.x], table[at.y], table[at.z], table[at.w]));
}

fn element_at(tile: Tile, work: Work, place: Place, v: u32, weights: vec4u, grad: vec4u) -> Element {
    var x: Element;
    x.p = finite_or_zero(tile, weights);
    x.g = rule_gradient(tile, work.params, grad, x.p);
    x.lr = vec4f(work.hyper.lr);
    x.decay = work.params.decoupled * x.p;
    x.norm = work.params.norm;
    x.weight_norm = work.params.weight_norm;
    if HAS_COLUMN_LR {
        let rates = load_column_rates(tile.chunk.column_rates);
        x.lr *= read_column_lr(rates.at + position(place, v, rates.columns, rates.first_column).column);
    }
    if HAS_ROW_STATE {
        let lines = load_line_layout(tile.chunk.line_layout);
        let at = position(place, v, lines.columns, lines.first_column);
        // Lanes past the end of the tensor stay in its last row.
        let row = min(lines.first_row + at.row, vec4u(lines.rows - 1u));
        x.row = table_floats(lines.row_values + row);
        if HAS_COLUMN_STATE {
            let matrix = matrix_of(row, lines.rows_per_matrix);
            x.column = table_floats(lines.column_values + matrix * lines.columns + at.column);
            x.row_mean = table_floats(lines.row_means + matrix);
        }
    }
    return x;
}

fn matrix_of(row: vec4u, rows_per_matrix: u32) -> vec4u {
    if ALIGNED_COLUMNS {
        return vec4u(row.x / rows_per_matrix);
    }
    return row / rows_per_matrix;
}
