// A block of sixteen values as sixteen bytes and a 16-bit scale, rounded stochastically.
// docs/q8.md describes the three codes; src/program/state/q8.rs is the host's twin.

struct Encoded {
    codes: array<u32, VECS>,
    scale: u32,
    sizes: Values,     // with the noise added, so that their exponents are those stored
    overflowed: bool,  // whether any was not finite, and is stored as zero
}

fn bytes_of(word: u32) -> vec4u {
    return vec4u(word & 0xffu, extractBits(word, 8u, 8u), extractBits(word, 16u, 8u), word >> 24u);
}

// The word whose bytes are `values` less `offset`.
fn word_of(values: vec4u, offset: u32) -> u32 {
    return (((values.w << 8u) + values.z) << 16u) + (values.y << 8u) + values.x - offset * 0x01010101u;
}

// The `square` and `signed` codes count steps of 2^shift along the bits of an f32, from a base.
// Such grids nest, so a value that stands on one survives a change of scale.
// The scale holds the base, and the coarseness: shift − 16.
fn grid_sizes(codes: vec4u, scales: vec4u) -> vec4u {
    let sizes = (codes << (16u + (scales & vec4u(7u)))) + ((scales >> vec4u(3u)) << vec4u(18u));
    return select(sizes, vec4u(), codes == vec4u());
}

// Up to here, a grid grows coarser to hold any value. It has eight codes for each power of two.
const USUAL_COARSENESS = 4u;
// Codes that a span leaves free: for aligning the base, and for rounding up.
const SPARE_CODES = 5u;

// The finest grid whose codes up to `top` reach from `high` down to `low`.
// Below `low` it leaves a margin, for values that decay between two gradients.
fn coarseness_for(high: u32, low: u32, top: u32) -> u32 {
    let finest_reach = f32((top - SPARE_CODES - top / 15u) << 16u);
    let exponent = bitcast<u32>(f32(high - low) * (1.0 / finest_reach)) >> 23u;
    return clamp(exponent, 126u, 133u) - 126u;
}

fn peak_of(sizes: Values) -> u32 {
    var peak = 0u;
    for (var v = 0u; v < VECS; v++) {
        peak = max(max(max(max(peak, sizes[v].x), sizes[v].y), sizes[v].z), sizes[v].w);
    }
    return peak;
}

fn least_of(sizes: Values) -> u32 {
    var least = 0xffffffffu;
    for (var v = 0u; v < VECS; v++) {
        least = min(min(min(min(least, sizes[v].x), sizes[v].y), sizes[v].z), sizes[v].w);
    }
    return least;
}

// The least nonzero size, and the least of those that have a gradient. Each is negated, so that
// a maximum finds it and zero drops out.
fn negated_lows(sizes: Values, grads: Values) -> vec2u {
    var lows = vec2u();
    for (var v = 0u; v < VECS; v++) {
        let negated = 0u - sizes[v];
        lows = max(lows, vec2u(largest(negated), largest(select(negated, vec4u(), magnitude(grads[v]) == vec4u()))));
    }
    return lows;
}

struct Grid {
    base: u32,
    coarseness: u32,
}

// Beyond the usual grid, only an element with a gradient makes its block coarser. One whose gradient
// has died decays off the grid and becomes zero. If the peak has just jumped, all are kept.
fn fit_grid(sizes: Values, peak: u32, grads: Values, old_scale: u32, top: u32, rng: Rng) -> Grid {
    let allowed = max(USUAL_COARSENESS, old_scale & 7u);
    let least = least_of(sizes);
    var range = vec4u(peak, 0u - least, 0u, 0u);
    // A whole block that has no zero and fits the allowed grid needs no closer look.
    if VECS < 4u || coarseness_for(peak, least, top) > allowed || least == 0u {
        range = vec4u(peak, negated_lows(sizes, grads), 0u);
    }
    range = block_max(range);
    let high = range.x;
    var coarseness = coarseness_for(high, 0u - range.y, top);
    if coarseness > allowed && !rng.decays && high <= grid_sizes(vec4u(top + top / 15u), vec4u(old_scale)).x {
        coarseness = max(allowed, select(coarseness_for(high, 0u - range.z, top), 0u, range.z == 0u));
    }
    let reach = top << (16u + coarseness);
    let spare = (1u << max(16u + coarseness, 18u)) - 1u;
    return Grid((max(high, reach) - reach + spare) & ~spare, coarseness);
}

fn encode_sizes(given: Values, grads: Values, old_scale: u32, top: u32, rng: Rng, noise: Noise) -> Encoded {
    var encoded = Encoded(array<u32, VECS>(), 0u, given, false);
    var peak = peak_of(given);
    if peak >= INFINITY {
        encoded.overflowed = true;
        for (var v = 0u; v < VECS; v++) {
            let size = magnitude(given[v]);
            encoded.sizes[v] = select(size, vec4u(), size >= vec4u(INFINITY));
        }
        peak = peak_of(encoded.sizes);
    }
    let grid = fit_grid(encoded.sizes, peak, grads, old_scale, top, rng);
    let shift = 16u + grid.coarseness;
    encoded.scale = (grid.base >> 15u) | grid.coarseness;
    // Rounding up must not reach infinity. For one vec4, the test would cost more than it saves.
    if VECS < 4u || peak > INFINITY - (1u << 23u) {
        for (var v = 0u; v < VECS; v++) {
            encoded.sizes[v] = min(encoded.sizes[v], vec4u(INFINITY - (1u << shift)));
        }
    }
    for (var v = 0u; v < VECS; v++) {
        encoded.sizes[v] += noise[v] >> (32u - shift);
        encoded.codes[v] = word_of(max(encoded.sizes[v], vec4u(grid.base)) >> vec4u(shift), grid.base >> shift);
    }
    return encoded;
}

fn encode_square(values: Values, grads: Values, old_scale: u32, rng: Rng, noise: Noise) -> Encoded {
    return encode_sizes(values, grads, old_scale, 255u, rng, noise);
}

fn decode_square(codes: vec4u, scales: vec4u) -> vec4f {
    return bitcast<vec4f>(grid_sizes(codes, scales));
}

fn encode_signed(values: Values, grads: Values, old_scale: u32, rng: Rng, noise: Noise) -> Encoded {
    var sizes: Values;
    for (var v = 0u; v < VECS; v++) {
        sizes[v] = magnitude(values[v]);
    }
    var encoded = encode_sizes(sizes, grads, old_scale, 127u, rng, noise);
    for (var v = 0u; v < VECS; v++) {
        encoded.codes[v] |= word_of(values[v] >> vec4u(31u), 0u) << 7u;
    }
    return encoded;
}

fn decode_signed(codes: vec4u, scales: vec4u) -> vec4f {
    return bitcast<vec4f>(grid_sizes(codes & vec4u(0x7fu), scales) | ((codes >> vec4u(7u)) << vec4u(31u)));
}

// The `ratio` code is linear in m / unit, where the unit is a power of two near
// √v. Its error is then the same small share of a step for every element.
const RATIO_LIMIT = 256.0;

fn encode_ratio(values: Values, squares: Encoded, noise: Noise) -> Encoded {
    var ratios: array<vec4f, VECS>;
    var peaks = vec4f();
    for (var v = 0u; v < VECS; v++) {
        let per_unit = (190u - (squares.sizes[v] >> vec4u(24u))) << vec4u(23u);
        ratios[v] = bitcast<vec4f>(values[v]) * bitcast<vec4f>(per_unit);
        peaks = max(peaks, abs(ratios[v]));
    }
    var peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    if squares.overflowed || peak > RATIO_LIMIT {
        var sizes: Values;
        for (var v = 0u; v < VECS; v++) {
            let lost = vec4<bool>(squares.overflowed) & (squares.sizes[v] < vec4u(0x800000u));
            ratios[v] = select(clamp(ratios[v], vec4f(-RATIO_LIMIT), vec4f(RATIO_LIMIT)), vec4f(), lost);
            sizes[v] = bitcast<vec4u>(abs(ratios[v]));
        }
        peak = bitcast<f32>(peak_of(sizes));
    }
    peak = bitcast<f32>(block_max(vec4u(bitcast<u32>(peak))).x);

    var encoded: Encoded;
    // The size of one code, rounded well up to a bf16.
    encoded.scale = (bitcast<u32>(max(peak / 127.0, 0x1p-100f)) >> 16u) + 2u;
    let per_code = 1.0 / bitcast<f32>(encoded.scale << 16u);
    for (var v = 0u; v < VECS; v++) {
        // From 384 up to 385. In that binade the code plus 128 is bits 15 to 22, and zero stays zero.
        let offset = bitcast<f32>(0x43c00000u | (noise[v] >> 17u));
        encoded.codes[v] = word_of(bitcast<vec4u>(ratios[v] * per_code + offset) >> vec4u(15u), 0x8700u) ^ 0x80808080u;
    }
    return encoded;
}

fn decode_ratio(codes: vec4u, scales: vec4u, squares: vec4f) -> vec4f {
    let unit = ((bitcast<vec4u>(squares) >> vec4u(24u)) << vec4u(23u)) + (64u << 23u);
    return vec4f(extractBits(bitcast<vec4i>(codes), 0u, 8u)) * bitcast<vec4f>(scales << vec4u(16u)) * bitcast<vec4f>(unit);
}
