// Positive numbers with an exponent of their own, for norms and factors that
// leave the range of f32 on the way to a result inside it.

struct Extended {
    digits: f32,  // in [1, 2)
    exponent: i32,
}

// x·2^exponent. Zero gets an exponent so low that it stays zero.
fn extended(x: f32, exponent: i32) -> Extended {
    let bits = bitcast<u32>(x);
    let own = select(i32(bits >> 23u) - 127, -1000, bits < 0x800000u);
    return Extended(bitcast<f32>((bits & 0x7fffffu) | 0x3f800000u), exponent + own);
}

fn times(a: Extended, b: Extended) -> Extended {
    return extended(a.digits * b.digits, a.exponent + b.exponent);
}

fn over(a: Extended, b: Extended) -> Extended {
    // GPUs need not divide exactly, even by one.
    return extended(select(a.digits / b.digits, a.digits, b.digits == 1.0), a.exponent - b.exponent);
}

// The bits of the f32: zero below its range, infinity above.
fn to_bits(x: Extended) -> u32 {
    if x.exponent > 127 {
        return INFINITY;
    }
    return select(bitcast<u32>(x.digits) + (u32(x.exponent) << 23u), 0u, x.exponent < -126);
}
