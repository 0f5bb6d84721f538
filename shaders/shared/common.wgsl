// What every kernel uses.
//
// Shaders may assume that no float is NaN or infinite, may flush subnormals, and may
// reassociate. Whatever depends on those works on the bits.

const MAGNITUDE = 0x7fffffffu;
const INFINITY = 0x7f800000u;
const LANES = vec4u(0u, 1u, 2u, 3u);

fn magnitude(bits: vec4u) -> vec4u {
    return bits & vec4u(MAGNITUDE);
}

fn largest(v: vec4u) -> u32 {
    return max(max(v.x, v.y), max(v.z, v.w));
}

// `x` itself. A compiler cannot know that `ones` has every bit set,
// so it cannot merge the products before this with those after it.
fn opaque(x: vec4f, ones: u32) -> vec4f {
    return bitcast<vec4f>(bitcast<vec4u>(x) & vec4u(ones));
}

// Grids have two dimensions, because devices limit the length of each.
fn flat_index(id: vec3u, grid: vec3u) -> u32 {
    return id.y * grid.x + id.x;
}

// The uniform holds only an offset, because lavapipe 22.3 compiles a kernel again
// at every dispatch when a uniform steers enough of it.
fn dispatch_params() -> DispatchParams {
    return load_dispatch_params(params_at.x);
}

// The record that a workgroup works on. A grid's spare workgroups get the last one.
fn item_of(params: DispatchParams, workgroup: u32) -> u32 {
    return table[params.items + min(workgroup, params.count - 1u)];
}
