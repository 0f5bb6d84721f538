// The 16-bit types, four values to two words. The built-in packing functions
// have no fixed rounding and may flush subnormals, so these use integers.

fn widen_bf16(words: vec2u) -> vec4u {
    return vec4u(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u);
}

// Cuts off the low bits: round first.
fn pack_bf16(bits: vec4u) -> vec2u {
    return (bits.xz >> vec2u(16u)) | (bits.yw & vec2u(0xffff0000u));
}

fn round_bf16(bits: vec4u) -> vec4u {
    let nearest_even = bits + 0x7fffu + ((bits >> vec4u(16u)) & vec4u(1u));
    return select(nearest_even, bits | vec4u(0x400000u), magnitude(bits) > vec4u(INFINITY));
}

const F16_REBIAS = (127u - 15u) << 23u;

fn widen_f16_bits(words: vec2u) -> vec4u {
    let high = widen_bf16(words);
    let size = magnitude(high) >> vec4u(3u);
    var bits = size + F16_REBIAS;
    bits = select(bits, bitcast<vec4u>(vec4f(size) * 0x1p-37f), size < vec4u(0x00800000u));
    bits = select(bits, size | vec4u(INFINITY), size >= vec4u(0x0f800000u));
    return bits | (high & vec4u(~MAGNITUDE));
}

// Rounds to nearest, ties to even.
fn pack_f16(bits: vec4u) -> vec2u {
    let size = magnitude(bits);
    // Below f16's least normal exponent, 113, the hidden bit joins the digits and more are cut off.
    let exponent = clamp(size >> vec4u(23u), vec4u(101u), vec4u(113u));
    let digits = max(size, vec4u(101u << 23u)) - ((exponent - 1u) << vec4u(23u));
    let cut = 126u - exponent;
    let odd = (digits >> cut) & vec4u(1u);
    let rounded = (digits + odd + (vec4u(0xffffffu) >> (exponent - 101u))) >> cut;
    let code = select(min(rounded, vec4u(0x7c00u)), vec4u(0x7e00u), size > vec4u(INFINITY));
    return pack_bf16((code << vec4u(16u)) | (bits & vec4u(~MAGNITUDE)));
}
