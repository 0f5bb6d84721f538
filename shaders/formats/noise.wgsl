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

// The noise of one block. Each stored quantity draws from a stream of its own.
struct Dice {
    key: u32,
    first_octet: u32,
}

// Eight elements share one hash and take evenly spread offsets from it.
// Each is still uniform, which is all that unbiased rounding needs.
fn roll(dice: Dice, stream: u32, quad: u32) -> vec4u {
    let octet = mix_bits((dice.key + stream * GOLDEN) ^ (dice.first_octet + quad / 2u));
    return octet + (vec4u(0u, 1u, 2u, 3u) + 4u * (quad % 2u)) * GOLDEN;
}
