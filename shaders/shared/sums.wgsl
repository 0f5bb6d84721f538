// A sum of squares that neither overflows nor underflows (Blue, 1978): small,
// ordinary and large values are summed apart, each kind at a scale of its own.
// The last lane counts what was not finite. Sums combine by plain addition.
alias Sums = vec4f;

const SMALL = 0u;
const ORDINARY = 1u;
const LARGE = 2u;
const NOT_FINITE = 3u;

// Small values are summed times 2^SPREAD, and large ones divided by it.
const SPREAD = 84;

// The kind of some values, from the bits of the largest. From 2⁻⁴⁰ to 2⁴⁰ they need no scale.
fn kind_of(peak: u32) -> u32 {
    let small = peak > 0u && peak < (127u - 40u) << 23u;
    return ORDINARY - u32(small) + u32(peak >= (127u + 40u) << 23u);
}

fn scale_of(kind: u32) -> f32 {
    return bitcast<f32>((127 + SPREAD * (1 - i32(kind))) << 23u);
}

fn sums_of(kind: u32, scaled_squares: f32) -> Sums {
    return select(Sums(), Sums(scaled_squares), LANES == vec4u(kind));
}

var<workgroup> scratch: array<Sums, THREADS>;

// Thread 0 gets the total. The order is fixed, so runs repeat to the bit.
fn workgroup_total(thread: u32, own: Sums) -> Sums {
    var total = own;
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        if thread >= half && thread < 2u * half {
            scratch[thread] = total;
        }
        workgroupBarrier();
        if thread < half {
            total += scratch[thread + half];
        }
    }
    return total;
}
