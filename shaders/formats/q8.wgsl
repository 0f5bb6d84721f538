// Sixteen values as sixteen bytes and a 16-bit scale, rounded stochastically.
// docs/q8.md describes the three codes; src/state/q8.rs is the host's twin.

struct Coded {
    codes: vec4u,
    scale: u32,
}

const BYTE_SHIFTS = vec4u(0u, 8u, 16u, 24u);

fn split_bytes(word: u32) -> vec4u {
    return (vec4u(word) >> BYTE_SHIFTS) & vec4u(0xffu);
}

fn join_bytes(bytes: vec4u) -> u32 {
    return bytes.x + (bytes.y << 8u) + (bytes.z << 16u) + (bytes.w << 24u);
}

// The `square` and `signed` codes count steps of 2^shift along the bits of an
// f32. Such grids nest, so a value that stands on one survives a change of scale.
struct Grid {
    base: u32,
    shift: u32,
}

fn grid_of(scale: u32) -> Grid {
    return Grid((scale >> 3u) << 18u, 16u + (scale & 7u));
}

const USUAL_COARSEST = 4u;

// Whether three in four nonzero sizes are beyond the usual grids' reach. If fewer
// are, as when some units have died, they are not worth the others' precision.
fn peak_is_outlier(sizes: Block, high: u32, top: u32) -> bool {
    let bottom = vec4u(max(high - min(high, (top - 5u) << (16u + USUAL_COARSEST)), 1u));
    var votes = vec4i();
#for q in range(4)
    votes += select(vec4i(-3), vec4i(min(sizes[{{ q }}], vec4u(1u))), sizes[{{ q }}] < bottom);
#endfor
    // On a coarser grid, the top binade would round up to infinity.
    return votes.x + votes.y + votes.z + votes.w >= 0 && high < 0x7f000000u;
}

// The scale of the finest grid whose codes 1 to `top` span the block's nonzero sizes.
fn fit_scale(sizes: Block, top: u32) -> u32 {
    let high = largest(max(max(sizes[0], sizes[1]), max(sizes[2], sizes[3])));
    // Zero wraps round and drops out.
    let low = smallest(min(min(sizes[0] - 1u, sizes[1] - 1u), min(sizes[2] - 1u, sizes[3] - 1u))) + 1u;
    var coarseness = 32u - countLeadingZeros(((high - low) >> 16u) / (top - 5u));
    if coarseness > USUAL_COARSEST {
        coarseness = select(USUAL_COARSEST, min(coarseness, 7u), peak_is_outlier(sizes, high, top));
    }
    let reach = top << (16u + coarseness);
    let spare = (1u << max(16u + coarseness, 18u)) - 1u;
    let base = (max(high, reach) - reach + spare) & ~spare;
    return (base >> 15u) | coarseness;
}

fn grid_codes(sizes: vec4u, grid: Grid, noise: vec4u) -> vec4i {
    let dithered = sizes - grid.base + (noise >> vec4u(32u - grid.shift));
    return bitcast<vec4i>(dithered) >> vec4u(grid.shift);
}

fn grid_sizes(codes: vec4u, grid: Grid) -> vec4u {
    return select(grid.base + (codes << vec4u(grid.shift)), vec4u(0u), codes == vec4u(0u));
}

fn sizes_of(values: Block) -> Block {
    return Block(magnitude(values[0]), magnitude(values[1]), magnitude(values[2]), magnitude(values[3]));
}

// A positive value below the grid is raised onto it: a divisor never becomes zero.
fn encode_square(values: Block, noise: Block) -> Coded {
    let sizes = sizes_of(values);
    var coded = Coded(vec4u(), fit_scale(sizes, 255u));
#for q in range(4)
    let codes{{ q }} = max(grid_codes(sizes[{{ q }}], grid_of(coded.scale), noise[{{ q }}]), vec4i(1));
    coded.codes[{{ q }}] = join_bytes(min(vec4u(codes{{ q }}), sizes[{{ q }}]));
#endfor
    return coded;
}

fn decode_square(coded: Coded, quad: u32) -> vec4f {
    return bitcast<vec4f>(grid_sizes(split_bytes(coded.codes[quad]), grid_of(coded.scale)));
}

// A value below the grid becomes zero: a step never grows to an outlier's scale.
fn encode_signed(values: Block, noise: Block) -> Coded {
    let sizes = sizes_of(values);
    var coded = Coded(vec4u(), fit_scale(sizes, 127u));
#for q in range(4)
    let codes{{ q }} = max(grid_codes(sizes[{{ q }}], grid_of(coded.scale), noise[{{ q }}]), vec4i(0));
    coded.codes[{{ q }}] = join_bytes(vec4u(codes{{ q }}) | ((values[{{ q }}] >> vec4u(24u)) & vec4u(0x80u)));
#endfor
    return coded;
}

fn decode_signed(coded: Coded, quad: u32) -> vec4f {
    let codes = split_bytes(coded.codes[quad]);
    let sizes = grid_sizes(codes & vec4u(0x7fu), grid_of(coded.scale));
    return bitcast<vec4f>(sizes | ((codes & vec4u(0x80u)) << vec4u(24u)));
}

// The `ratio` code is linear in m / unit, where the unit is a power of two near
// √v. Its error is then the same small share of a step for every element.
const RATIO_LIMIT = 256.0;

fn half_exponent(square: vec4f) -> vec4u {
    return (bitcast<vec4u>(square) >> vec4u(1u)) & vec4u(0x3f800000u);
}

fn encode_ratio(values: Block, noise: Block, squares: Coded) -> Coded {
#for q in range(4)
    let per_unit{{ q }} = bitcast<vec4f>((190u << 23u) - half_exponent(decode_square(squares, {{ q }}u)));
    let x{{ q }} = clamp(bitcast<vec4f>(values[{{ q }}]) * per_unit{{ q }}, vec4f(-RATIO_LIMIT), vec4f(RATIO_LIMIT));
#endfor
    let peak = bitcast<f32>(largest(bitcast<vec4u>(max(max(abs(x0), abs(x1)), max(abs(x2), abs(x3))))));
    // The size of one code, rounded well up to a bf16.
    var coded = Coded(vec4u(), (bitcast<u32>(max(peak / 127.0, 0x1p-100f)) >> 16u) + 2u);
    let to_fixed = 65536.0 / bitcast<f32>(coded.scale << 16u);
#for q in range(4)
    let fixed{{ q }} = bitcast<vec4u>(vec4i(x{{ q }} * to_fixed)) + (noise[{{ q }}] >> vec4u(16u));
    coded.codes[{{ q }}] = join_bytes((fixed{{ q }} >> vec4u(16u)) & vec4u(0xffu));
#endfor
    return coded;
}

fn decode_ratio(coded: Coded, quad: u32, squares: Coded) -> vec4f {
    let codes = bitcast<vec4i>(vec4u(coded.codes[quad]) << (24u - BYTE_SHIFTS)) >> vec4u(24u);
    let unit = bitcast<vec4f>(half_exponent(decode_square(squares, quad)) + (64u << 23u));
    return vec4f(codes) * bitcast<f32>(coded.scale << 16u) * unit;
}
