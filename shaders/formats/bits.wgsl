// Shaders may assume that no float is NaN or infinite, and may flush subnormals.
// Whatever depends on those works on the bits.

const MAGNITUDE = 0x7fffffffu;
const INFINITY = 0x7f800000u;

fn magnitude(bits: vec4u) -> vec4u {
    return bits & vec4u(MAGNITUDE);
}

fn largest(v: vec4u) -> u32 {
    return max(max(v.x, v.y), max(v.z, v.w));
}

fn smallest(v: vec4u) -> u32 {
    return min(min(v.x, v.y), min(v.z, v.w));
}
