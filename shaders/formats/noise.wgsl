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
fn spread(key: u32, dice: Dice, quad: u32) -> vec4u {
    let octet = mix_bits(key ^ (dice.first_octet + quad / 2u));
    return octet + (vec4u(0u, 1u, 2u, 3u) + 4u * (quad % 2u)) * GOLDEN;
}

// Fresh in every step.
fn weight_noise(dice: Dice, quad: u32) -> vec4u {
    return spread(mix_bits(dice.key ^ mix_bits(dice.step)), dice, quad);
}

// An average sums its rounding errors, so where steps are paired the second
// takes the opposite of the first's noise, and that part of the errors cancels.
fn moment_noise(dice: Dice, moment: u32, quad: u32) -> vec4u {
    let key = mix_bits(dice.key + moment + 1u) ^ mix_bits(dice.step >> dice.paired);
    return spread(mix_bits(key), dice, quad) ^ vec4u(0u - (dice.step & dice.paired));
}
