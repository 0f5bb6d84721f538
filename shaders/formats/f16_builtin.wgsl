// The built-in conversion is one instruction, but a GPU may flush subnormals in it or lose
// infinities. So it is tried on one of each, and its result stands only if both survive.
fn widen_f16(tile: Tile, words: vec2u) -> vec4u {
    var bits = bitcast<vec4u>(vec4f(unpack2x16float(words.x), unpack2x16float(words.y)));
    let trial = bitcast<vec2u>(unpack2x16float(tile.params.ones & 0x7c000001u));
    if any(trial != vec2u((127u - 24u) << 23u, INFINITY)) {
        bits = widen_f16_bits(words);
    }
    return bits;
}
