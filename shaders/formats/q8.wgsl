// Sixteen values as sixteen bytes and a 16-bit scale, rounded stochastically.
// docs/q8.md describes the three codes; src/state/q8.rs is the host's twin.

struct Coded {
    codes: Block,
    scale: u32,
}

fn split_bytes(words: vec4u) -> Block {
    return Block(
#for q in range(4)
        vec4u(words[{{ q }}] & 0xffu, extractBits(words[{{ q }}], 8u, 8u), extractBits(words[{{ q }}], 16u, 8u), words[{{ q }}] >> 24u),
#endfor
    );
}

fn join_bytes(bytes: Block) -> vec4u {
    return vec4u(
#for q in range(4)
        bytes[{{ q }}].x + (bytes[{{ q }}].y << 8u) + (bytes[{{ q }}].z << 16u) + (bytes[{{ q }}].w << 24u),
#endfor
    );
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
// Codes that a span leaves free: for aligning the base, and for rounding up.
const SPARE_CODES = 5u;

// Whether three in four nonzero sizes are beyond the usual grids' reach. If fewer
// are, as when some units have died, they are not worth the others' precision.
fn peak_is_outlier(sizes: Block, high: u32, top: u32) -> bool {
    let bottom = vec4u(max(high - min(high, (top - SPARE_CODES) << (16u + USUAL_COARSEST)), 1u));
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
    var coarseness = 32u - countLeadingZeros(((high - low) >> 16u) / (top - SPARE_CODES));
    if coarseness > USUAL_COARSEST {
        coarseness = select(USUAL_COARSEST, min(coarseness, 7u), peak_is_outlier(sizes, high, top));
    }
    let reach = top << (16u + coarseness);
    let spare = (1u << max(16u + coarseness, 18u)) - 1u;
    let base = (max(high, reach) - reach + spare) & ~spare;
    return (base >> 15u) | coarseness;
}

fn grid_codes(sizes: vec4u, grid: Grid, noise: u32) -> vec4i {
    let dithered = sizes + ((noise >> (32u - grid.shift)) - grid.base);
    return bitcast<vec4i>(dithered) >> vec4u(grid.shift);
}

fn grid_sizes(codes: vec4u, grid: Grid) -> vec4u {
    return select(grid.base + (codes << vec4u(grid.shift)), vec4u(0u), codes == vec4u(0u));
}

fn sizes_of(values: Block) -> Block {
    return Block(magnitude(values[0]), magnitude(values[1]), magnitude(values[2]), magnitude(values[3]));
}

// A positive value below the grid is raised onto it: a divisor never becomes zero.
fn encode_square(values: Block, noise: vec4u) -> Coded {
    let sizes = sizes_of(values);
    var coded = Coded(Block(), fit_scale(sizes, 255u));
#for q in range(4)
    let codes{{ q }} = max(grid_codes(sizes[{{ q }}], grid_of(coded.scale), noise[{{ q }}]), vec4i(1));
    coded.codes[{{ q }}] = min(vec4u(codes{{ q }}), sizes[{{ q }}]);
#endfor
    return coded;
}

fn decode_square(coded: Coded, quad: u32) -> vec4f {
    return bitcast<vec4f>(grid_sizes(coded.codes[quad], grid_of(coded.scale)));
}

// A value below the grid becomes zero: a step never grows to an outlier's scale.
fn encode_signed(values: Block, noise: vec4u) -> Coded {
    let sizes = sizes_of(values);
    var coded = Coded(Block(), fit_scale(sizes, 127u));
#for q in range(4)
    let codes{{ q }} = max(grid_codes(sizes[{{ q }}], grid_of(coded.scale), noise[{{ q }}]), vec4i(0));
    coded.codes[{{ q }}] = vec4u(codes{{ q }}) | ((values[{{ q }}] >> vec4u(24u)) & vec4u(0x80u));
#endfor
    return coded;
}

fn decode_signed(coded: Coded, quad: u32) -> vec4f {
    let codes = coded.codes[quad];
    let sizes = grid_sizes(codes & vec4u(0x7fu), grid_of(coded.scale));
    return bitcast<vec4f>(sizes | ((codes & vec4u(0x80u)) << vec4u(24u)));
}

// The `ratio` code is linear in m / unit, where the unit is a power of two near
// √v. Its error is then the same small share of a step for every element.
const RATIO_LIMIT = 256.0;

fn half_exponent(square: vec4f) -> vec4u {
    return (bitcast<vec4u>(square) >> vec4u(1u)) & vec4u(0x3f800000u);
}

fn encode_ratio(values: Block, noise: vec4u, squares: Coded) -> Coded {
#for q in range(4)
    let per_unit{{ q }} = bitcast<vec4f>((190u << 23u) - half_exponent(decode_square(squares, {{ q }}u)));
    let x{{ q }} = clamp(bitcast<vec4f>(values[{{ q }}]) * per_unit{{ q }}, vec4f(-RATIO_LIMIT), vec4f(RATIO_LIMIT));
#endfor
    let peak = bitcast<f32>(largest(bitcast<vec4u>(max(max(abs(x0), abs(x1)), max(abs(x2), abs(x3))))));
    // The size of one code, rounded well up to a bf16.
    var coded = Coded(Block(), (bitcast<u32>(max(peak / 127.0, 0x1p-100f)) >> 16u) + 2u);
    let per_code = 1.0 / bitcast<f32>(coded.scale << 16u);
    // From 128 up to 129, so that cutting off the fraction rounds down, and zero stays zero.
    let offsets = bitcast<vec4f>(vec4u(0x43000000u) | (noise >> vec4u(16u)));
#for q in range(4)
    coded.codes[{{ q }}] = vec4u(x{{ q }} * per_code + offsets[{{ q }}]) ^ vec4u(0x80u);
#endfor
    return coded;
}

fn decode_ratio(coded: Coded, quad: u32, squares: Coded) -> vec4f {
    let codes = extractBits(bitcast<vec4i>(coded.codes[quad]), 0u, 8u);
    let unit = bitcast<vec4f>(half_exponent(decode_square(squares, quad)) + (64u << 23u));
    return vec4f(codes) * bitcast<f32>(coded.scale << 16u) * unit;
}
