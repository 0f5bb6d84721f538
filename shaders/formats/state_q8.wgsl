// State in 8 bits: one plane of codes for each moment, and the scales of a
// block side by side, two to a word.

#include "formats/q8.wgsl"

#set scale_words = ((moments | length) + 1) // 2
@group(0) @binding(2) var<storage, read_write> planes: array<Row>;
@group(0) @binding(3) var<storage, read_write> scales: array<u32>;

fn load_state(piece: Piece, block: u32) -> States {
    let at = piece.state_block + block;
#for word in range(scale_words)
    let pair{{ word }} = scales[at * {{ scale_words }}u + {{ word }}u];
#endfor
#for moment in moments
#set i = moment.index
    let coded{{ i }} = Coded(split_bytes(words_of(planes[{{ i }}u * launch.plane_rows + at])), (pair{{ i // 2 }} >> {{ i % 2 * 16 }}u) & 0xffffu);
#endfor
    var states: States;
#for moment in moments
#for q in range(4)
    states[{{ q }}].{{ moment.name }} = decode_{{ moment.code }}(coded{{ moment.index }}, {{ q }}u{{ ", coded%d" | format(first_square) if moment.code == "ratio" else "" }});
#endfor
#endfor
    return states;
}

// Lanes past the end of a tensor must not stretch the scale of its last block.
fn live_lanes(piece: Piece, first: u32, values: vec4f) -> vec4u {
#if wide
    return bitcast<vec4u>(values);
#else
    return select(vec4u(0u), bitcast<vec4u>(values), first + vec4u(0u, 1u, 2u, 3u) < vec4u(piece.len));
#endif
}

fn store_state(piece: Piece, block: u32, states: States, dice: Dice) {
    let at = piece.state_block + block;
    var pairs: array<u32, {{ scale_words }}>;
    // Squares come first: a ratio is measured against the square as stored.
#for moment in moments | sort(attribute="code", reverse=true)
#set i = moment.index
    let coded{{ i }} = encode_{{ moment.code }}(
        Block(
#for q in range(4)
            live_lanes(piece, block * BLOCK + {{ 4 * q }}u, states[{{ q }}].{{ moment.name }}),
#endfor
        ),
        moment_noise(dice, {{ i }}u),
#if moment.code == "ratio"
        coded{{ first_square }},
#endif
    );
    planes[{{ i }}u * launch.plane_rows + at] = row_of(join_bytes(coded{{ i }}.codes));
    pairs[{{ i // 2 }}] |= coded{{ i }}.scale << {{ i % 2 * 16 }}u;
#endfor
#for word in range(scale_words)
    scales[at * {{ scale_words }}u + {{ word }}u] = pairs[{{ word }}];
#endfor
}
