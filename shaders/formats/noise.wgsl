// Random bits for stochastic rounding: a pure function of the seed, the
// tensor's name, its step and the element's index, so layout plays no part.

const GOLDEN = 0x9e3779b9u;

// MurmurHash3's finalizer.
fn mix_bits(key: u32) -> u32 {
    var x = key;
    x = (x ^ (x >> 16u)) * 0x85ebca6bu;
    x = (x ^ (x >> 13u)) * 0xc2b2ae35u;
    return x ^ (x >> 16u);
}

// A draw for each of a thread's vec4s.
alias Noise = array<u32, VECS>;

// What a thread's noise is drawn from. With all fields zero, it rounds to nearest.
struct Rng {
    is_random: bool,
    key: u32,
    step: u32,
    paired: u32,  // 0 or 1
    first: u32,   // the first element's index in its tensor
    decays: bool, // whether L2 decay gives a gradient to elements that have none
}

fn rng_at(tile: Tile, params: StepParams, place: Place) -> Rng {
    return Rng(true, params.noise_key, params.step, u32(params.pairs_noise), tile.chunk.first + place.first, params.l2 != 0.0);
}

// One draw serves a vec4. Sixteen elements share one hash, and their four draws are evenly
// spread offsets from it. Each is still uniform, which is all that unbiased rounding needs.
fn draw(key: u32, rng: Rng, v: u32) -> u32 {
    let within = select(rng.first / 4u % 4u, 0u, VECS == 4u) + v;
    return select(0x80000000u, mix_bits(key ^ (rng.first / 16u)) + within * GOLDEN, rng.is_random);
}

// An average sums its rounding errors, so where steps are paired the second
// takes the opposite of the first's noise, and that part of the errors cancels.
fn moment_noise(rng: Rng, moment: u32) -> Noise {
    let key = mix_bits(mix_bits(rng.key + moment + 1u) ^ mix_bits(rng.step >> rng.paired));
    var draws: Noise;
    for (var v = 0u; v < VECS; v++) {
        draws[v] = draw(key, rng, v) ^ (0u - (rng.step & rng.paired));
    }
    return draws;
}

// The bits to store for new weights. For bf16 it adds a random share of the last place,
// so that cutting off the low bits keeps the mean. NaN and infinity stay what they are.
fn rounded_weights(weights: vec4f, rng: Rng, v: u32) -> vec4u {
    if !BF16_WEIGHTS {
        return bitcast<vec4u>(weights);
    }
    let noise = draw(mix_bits(rng.key ^ mix_bits(rng.step)), rng, v);
    let share = f32(noise >> 16u) * 0x1p-23f + 0x1p-25f;
    return bitcast<vec4u>(weights + share * bitcast<vec4f>(bitcast<vec4u>(weights) & vec4u(0xff800000u)));
}
