// State as plain f32: one plane for each moment.

#if moments
@group(0) @binding(2) var<storage, read_write> planes: array<Row>;
#endif

fn state_row(piece: Piece, block: u32, moment: u32) -> u32 {
    return moment * launch.plane_rows + (piece.state_block + block) * {{ quads }}u;
}

fn load_state(piece: Piece, block: u32) -> States {
    var states: States;
#for moment in moments
#for q in range(quads)
    states[{{ q }}].{{ moment.name }} = bitcast<vec4f>(words_of(planes[state_row(piece, block, {{ moment.index }}u) + {{ q }}u]));
#endfor
#endfor
    return states;
}

fn store_state(piece: Piece, block: u32, states: States, dice: Dice) {
#for moment in moments
#for q in range(quads)
    planes[state_row(piece, block, {{ moment.index }}u) + {{ q }}u] = row_of(bitcast<vec4u>(states[{{ q }}].{{ moment.name }}));
#endfor
#endfor
}
