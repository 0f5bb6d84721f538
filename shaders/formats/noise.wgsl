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

// What one block's noise is drawn from.
struct Dice {
    key: u32,
    step: u32,
    paired: u32,  // 0 or 1
    first_octet: u32,
}

// Eight elements share one hash and take evenly spread offsets from it.
// Each is still uniform, which is all that unbiased rounding needs.
fn quad_noise(key: u32, dice: Dice, quad: u32) -> u32 {
    return mix_bits(key ^ (dice.first_octet + quad / 2u)) + 4u * (quad % 2u) * GOLDEN;
}

// Fresh in every step.
fn weight_noise(dice: Dice, quad: u32) -> vec4u {
    return quad_noise(mix_bits(dice.key ^ mix_bits(dice.step)), dice, quad) + vec4u(0u, 1u, 2u, 3u) * GOLDEN;
}

// One draw for each four elements of a q8 block, which saves a sixteenth of its arithmetic.
//
// An average sums its rounding errors, so where steps are paired the second
// takes the opposite of the first's noise, and that part of the errors cancels.
fn moment_noise(dice: Dice, moment: u32) -> vec4u {
    let key = mix_bits(mix_bits(dice.key + moment + 1u) ^ mix_bits(dice.step >> dice.paired));
    let draws = vec4u(quad_noise(key, dice, 0u), quad_noise(key, dice, 1u), quad_noise(key, dice, 2u), quad_noise(key, dice, 3u));
    return draws ^ vec4u(0u - (dice.step & dice.paired));
}
